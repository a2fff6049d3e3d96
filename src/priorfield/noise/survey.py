"""What each block of a plane shows of the noise. None of it changes with a gain or an offset."""

import math
from typing import NamedTuple

import numpy as np

from priorfield.noise.bands import COARSE, SIDE, band_powers
from priorfield.noise.spikes import Spikes
from priorfield.support.arrays import Array, Shape

_BLOCKS = 32, 160  # along a side: as many as a small plane is given, and the most
_SKEWED = 0.3
_HAAR = np.subtract, np.add
_FAINTEST = 1e-7  # of a plane's range, which is about what float32 resolves


class Survey(NamedTuple):
    """Each field is on the grid of blocks."""

    logs: Array
    """Of the power in each band, in units of `scale` squared."""
    brightness: Array
    """The log of the height above the darkest blocks, in units of `scale`."""
    shapes: Array
    """Measures of the values' distribution, and of the spikes."""
    usable: Array
    """Whether it is valid throughout."""
    means: Array
    """Without the spikes, and with them."""
    varies: Array
    scale: float

    @property
    def is_plain(self) -> Array:
        """Whether a block is far from both ends of the range, and the noise is about normal."""
        is_normal = (
            np.abs(np.median(self.shapes[..., 3][self.varies] if self.varies.any() else 0))
            < _SKEWED
        )
        return (
            is_normal
            & (self.shapes[..., :2].max(axis=-1) == 0)
            & (self.shapes[..., 6] > np.log1p(1) / 2)
        )


def stride_for(shape: Shape) -> int:
    """It is even."""
    usual, longest = (2 * math.ceil(math.sqrt(math.prod(shape)) / count / 2) for count in _BLOCKS)
    return max(min(max(usual, 4), SIDE), longest)


def cut(plane: Array, stride: int) -> Array:
    """Blocks on a grid, flat."""
    views = np.lib.stride_tricks.sliding_window_view(plane, (SIDE, SIDE))[::stride, ::stride]
    return views.reshape(*views.shape[:2], SIDE**2)


def block_powers(plane: Array, stride: int) -> Array:
    """In each band, and then in the coarse ones. The plane is within about 1 of 0."""
    rows, columns = (side // 2 * 2 for side in plane.shape)
    pairs = plane[:rows:2, :columns] + plane[1:rows:2, :columns]
    binned = np.pad((pairs[:, ::2] + pairs[:, 1::2]) / 2, SIDE // 4, "symmetric")
    fine, coarse = (
        band_powers(one - _mean(one)[..., None])
        for one in (cut(plane, stride), cut(binned, stride // 2))
    )
    return np.concatenate([fine, coarse[..., :COARSE]], axis=-1)


def survey(plane: Array, valid: Array, spikes: Spikes, stride: int) -> Survey:
    """`plane` has its gaps filled, and its `spikes` still in it."""
    mended = spikes.removed_from(plane)
    low, high = float(mended.min()), float(mended.max())
    scale = float(plane.max()) - float(plane.min()) if high == low else high - low
    scale = scale or 1.0
    mended = (mended - np.float32(low)) / np.float32(scale)
    blocks = cut(mended, stride)
    lowest, highest = blocks.min(axis=-1), blocks.max(axis=-1)
    means = _mean(blocks)
    detail = blocks - means[..., None]
    variances = _mean(detail, detail) + _FAINTEST**2
    steps = np.diff(blocks.reshape(*means.shape, SIDE, SIDE), axis=-2).reshape(*means.shape, -1)
    roughness = _mean(steps, steps) + _FAINTEST**2
    squares = np.square(steps) / roughness[..., None]
    standard = detail / np.sqrt(variances)[..., None]

    def by_block(values: Array) -> Array:
        return _sums(spikes.places, values, means.shape, stride)

    heights = (plane[spikes.places].astype(np.float64) - spikes.mended) / scale
    shapes = [
        np.sqrt(_mean(blocks == 0)),
        np.sqrt(_mean(blocks == 1)),
        _mean(steps == 0),
        np.arcsinh(_mean(np.square(standard), standard)),
        np.log(_mean(squares, squares) / 3 + 0.1),
        np.log1p(means / np.sqrt(variances)) / 2,
        np.log1p(lowest / np.sqrt(variances)) / 2,
        np.log1p(by_block(heights > 0)),
        np.log1p(by_block(heights < 0)),
        np.log1p(by_block(heights**2) / SIDE**2 / (roughness + 1e-8)) / 2,
        np.log1p(by_block(spikes.sharpness**2)) / 4,
        *_grain(detail.reshape(*means.shape, SIDE, SIDE)),
    ]
    usable = (
        np.ones(means.shape, bool) if valid.all() else np.minimum.reduce(cut(valid, stride), -1)
    )
    darkest = means[usable].min(initial=1)
    varying = roughness[usable & (highest > lowest)]
    quietest = np.quantile(varying, 0.2) if varying.size else 1.0
    return Survey(
        np.log(block_powers(mended, stride) + np.float32(1e-4 * quietest)),
        np.log(np.maximum(means - darkest, 0) + np.float32(quietest**0.5 / 4)),
        np.stack(shapes, axis=-1, dtype=np.float32),
        usable,
        low + scale * np.array([means, means + by_block(heights) / SIDE**2]),
        (highest > lowest) | (by_block(heights**2) > 0),
        scale,
    )


def _grain(blocks: Array) -> list[Array]:
    """How far the detail is from normal, at three scales. A scene's is sparser than noise."""
    found = []
    for _ in range(3):
        down, sums = (step(blocks[..., ::2, :], blocks[..., 1::2, :]) for step in _HAAR)
        across, blocks = (step(sums[..., ::2], sums[..., 1::2]) for step in _HAAR)
        diagonal, down = (step(down[..., ::2], down[..., 1::2]) for step in _HAAR)
        flat = blocks.reshape(*blocks.shape[:2], -1)
        fine, edges = (
            one.reshape(flat.shape) + np.float32(_FAINTEST**2)
            for one in (diagonal**2, across**2 + down**2)
        )
        spread = np.sqrt(_mean(flat, flat)) + _FAINTEST
        found += [
            *(2 * np.log(_mean(np.sqrt(one)) ** 2 / _mean(one)) + 1 for one in (fine, edges)),
            2 * _mean(edges, flat) / (_mean(edges) * spread),  # photons are noisier where bright
        ]
    return found


def _mean(blocks: Array, other: Array | None = None) -> Array:
    """Over each block, of the values or of their products with `other`."""
    if other is None:
        other = np.ones(blocks.shape[-1], np.float32)
    return np.vecdot(blocks.astype(np.float32, copy=False), other) / np.float32(blocks.shape[-1])


def _sums(places: tuple[Array, ...], values: Array, grid: Shape, stride: int) -> Array:
    """Of some pixels' values, over each block that they lie in."""
    total = np.zeros(grid)
    for back in np.ndindex((-(-SIDE // stride),) * 2):
        cells = np.array(places) // stride - np.array(back)[:, None]
        inside = (cells >= 0) & (cells < np.array(grid)[:, None]) & (places < cells * stride + SIDE)
        np.add.at(total, tuple(cells[:, inside.all(axis=0)]), values[inside.all(axis=0)])
    return total
