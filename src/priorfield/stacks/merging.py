"""Averaging planes with each other, as far as they show the same thing.

In each tile, the covariance `C` between the planes is that of the data less that of the noise,
`N`. Plane `t` becomes the sum with the weights `w` that minimise
`(w - e_t)' C (w - e_t) + cost w' N w`. The first term is what is taken wrongly
from other planes. The second is the noise that is left, most of which a prior then removes.
That is done for the pixels and for the means of blocks, and a plane keeps what either keeps.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from priorfield.kernels.matching import add_tiles
from priorfield.noise.spectrum import Correlation
from priorfield.stacks.motion import tracks
from priorfield.support.arrays import Array
from priorfield.support.threads import parallel_map

TILE = 32
_PUSH = TILE // 4
_NOISE_COST = 0.1  # about the share of that noise which the prior leaves
_BLOCK, _COARSE_COST = 4, 0.2  # pixels along a side; a prior leaves more of their noise
_BLOCK_GRAIN = 1.3  # a margin, since there are few blocks and chance goes beyond the law
_COPIED = 0.6  # of the least variance that noise gives; the estimate of it may be that far off
_CHANCE = 1.5  # times their errors' variance, by which means may differ and yet be the same
_TILES_AT_ONCE = 16
_UNCOVERED = np.float32(1e-12)  # below the weight of any tile's corner
_MOVED = 0.97  # following a tile must leave at most this share of its variation


def _taper(length: int) -> Array:
    return np.sin(np.pi * (np.arange(length, dtype=np.float32) + 0.5) / length) ** 2


def _starts(size: int, side: int) -> Array:
    """Of windows that overlap by half."""
    step = max(side // 2, 1)
    return np.unique(np.arange(0, size - side + step, step).clip(0, size - side))


def _inside(corners: Array, last: Array) -> Array:
    """A track that leaves the image by a little moves back whole, so that it stays aligned."""
    below, above = -corners.min(axis=1, keepdims=True), corners.max(axis=1, keepdims=True) - last
    return (corners + below.clip(0, _PUSH) - above.clip(0, _PUSH)).clip(0, last)


def _signal(variances: Array, aspect: float) -> Array:
    """The eigenvalues of the signal, from those of whitened data with that many planes a sample.

    Noise alone spreads them up to the edge of the Marchenko-Pastur law.
    """
    excess = variances - 1 - aspect
    root = np.sqrt(np.maximum(excess**2 - 4 * aspect, 0))
    return np.where(excess > 2 * math.sqrt(aspect), (excess + root) / 2, 0)


def _kept(scatter: Array, aspect: float, cost: float) -> tuple[Array, Array]:
    """The weights for whitened planes with that `scatter`, and its eigenvalues."""
    variances, axes = np.linalg.eigh(scatter)
    signal = _signal(variances, aspect)
    gains = signal / (signal + cost)
    gains[..., -1] = 1
    return (axes * gains[..., None, :]) @ axes.mT, variances


def mixing(detail: Array, roots: Array, noise: Correlation) -> tuple[Array, Array]:
    """For tiles (..., planes, rows, columns) with a mean of 0: the weights, and the variance of
    the noise that they leave in each plane. Between planes, that was `roots @ roots.mT`."""
    whiten, (planes, rows, columns) = np.linalg.inv(roots), detail.shape[-3:]
    # Where nothing shows, the planes are taken to share detail that is as strong as their noise.
    own = np.linalg.norm(roots, axis=-1)
    shared = own[..., None] * own[..., None, :]

    def kept(values: Array, grain: float, cost: float) -> tuple[Array, Array]:
        aspect = (planes - 1) * grain / math.prod(values.shape[-2:])
        return _kept(whiten @ (_scatter(values) + shared) @ whiten.mT, aspect, cost)

    fine, variances = kept(detail, noise.grain, _NOISE_COST)
    # A smooth change is plain in the means of blocks, even if it is lost among the pixels.
    down, across = (
        np.equal.outer(np.arange(n) // _BLOCK, range(n // _BLOCK)) for n in (rows, columns)
    )
    blocks = down.T.astype(float) @ detail @ across.astype(float)
    coarse = kept(
        blocks / math.sqrt(noise.covariance((_BLOCK, _BLOCK)).sum()), _BLOCK_GRAIN, _COARSE_COST
    )[0]
    either = roots @ (fine + coarse - coarse @ fine)
    # Noise that the differences lack, as between copies of a frame, is in what the planes share.
    least = _COPIED * max(1 - math.sqrt(planes * noise.grain / (rows * columns)), 0.01) ** 2
    lacking = np.maximum(1 - variances / least, 0).sum(axis=-1, keepdims=True) / planes
    return either @ whiten, np.square(either).sum(axis=-1) + lacking * own**2


def _scatter(tiles: Array) -> Array:
    rows = tiles.reshape(*tiles.shape[:-2], -1)
    return rows @ rows.mT / rows.shape[-1]


def _steadied(means: Array, errors: Array) -> Array:
    """A tile's mean in each plane, drawn to that in all if they differ by about their `errors`."""
    overall = np.average(means, -1, errors**-2, keepdims=True)
    excess = np.mean(((means - overall) / errors) ** 2, axis=-1, keepdims=True)
    return overall + (1 - _CHANCE / np.maximum(excess, _CHANCE)) * (means - overall)


def _variation(scatter: Array) -> Array:
    """Of a tile from plane to plane."""
    return np.linalg.trace(scatter) - scatter.sum(axis=-1).mean(axis=-1)


def merged(
    y: Array, spreads: Array, noise: Correlation, flows: Array | None, span: int
) -> tuple[Array, Array]:
    """(planes, rows, columns), merged over `span` planes, and the share of its noise that is left.

    That noise has the standard deviations `spreads`. Tiles follow the `flows` where that helps.
    """
    span, sides = min(span, len(y)), np.minimum(TILE, y.shape[1:])
    window = np.einsum("i,j,k->ijk", *map(_taper, (span, *sides)))
    root = np.linalg.cholesky(noise.covariance((span, 1, 1)))
    mean_error = noise.after_blur(math.sqrt(sides.prod() / (4 * math.pi)))
    last = np.subtract(y.shape[1:], sides)
    axes = map(_starts, y.shape[1:], sides, strict=True)
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    views, variances = (sliding_window_view(one, sides, (1, 2)) for one in (y, spreads**2))

    def merge_tiles(job: tuple[int, Array]) -> tuple[Array, Array, Array]:
        first, starts = job
        planes = np.arange(first, first + span)

        def cut(moved: Array) -> tuple[Array, Array, Array, Array]:
            corners = _inside(starts[:, None] + moved, last)
            tiles = views[planes, corners[..., 0], corners[..., 1]]
            means = tiles.mean(axis=(2, 3), dtype=np.float64)
            detail = tiles - means[..., None, None]
            return corners, detail, means, _scatter(detail)

        found = cut(np.zeros((span, 2), int))
        if flows is not None:
            followed = cut(tracks(starts + sides / 2, flows[first : first + span - 1]))
            moves = _variation(followed[-1]) < _MOVED * _variation(found[-1])
            for still, moving in zip(found, followed, strict=True):
                still[moves] = moving[moves]
        corners, detail, means, _ = found
        some = variances[planes, corners[..., 0], corners[..., 1], 1::3, 1::3]
        own = np.sqrt(some.mean(axis=(2, 3)))
        weights, left = mixing(detail, own[..., None] * root, noise)
        tiles = (
            weights @ detail.reshape(*own.shape, -1) + _steadied(means, own * mean_error)[..., None]
        )
        levels = np.minimum(np.sqrt(left) / own, 1)
        return tiles.astype(np.float32).reshape(detail.shape), levels.astype(np.float32), corners

    # Where no track passes, a plane stays as it is.
    sums = _UNCOVERED * np.stack([y, np.ones_like(y), np.ones_like(y)])
    parts = np.array_split(grid, math.ceil(len(grid) / _TILES_AT_ONCE))
    jobs = [(first, part) for first in _starts(len(y), span).tolist() for part in parts]
    for (first, _), found in zip(jobs, parallel_map(merge_tiles, jobs), strict=True):
        add_tiles(*found, window, sums, first)
    return sums[0] / sums[2], sums[1] / sums[2]
