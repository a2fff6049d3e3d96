"""The spectrum of noise and its level across the image, from the blocks that hold nothing else."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy import ndimage

from priorfield.images.fill import fill_gaps
from priorfield.noise.level import clipped_blocks
from priorfield.support.arrays import Array, Shape

SIDE = 16
_MOST_BLOCKS = 6000  # in one plane
_REACH = 16  # pixels: the standard deviation of the window that averages levels

_CYCLES = np.abs(scipy.fft.fftfreq(SIDE, 1 / SIDE))
RADII = np.hypot.outer(_CYCLES, _CYCLES).ravel()
_COARSE = (RADII > 0) & (RADII < 2.5)
_MIDDLE = (RADII >= 2.5) & (RADII < 5)
_FINE = RADII >= 5
WHITE = np.ones(SIDE**2)


class Survey(NamedTuple):
    """A plane's blocks, on a grid."""

    powers: Array
    """Each block's periodogram, flat."""
    means: Array
    usable: Array
    stride: int


def survey_stride(shape: Shape) -> int:
    size = math.prod(shape)
    return 4 if size < 200**2 else max(SIDE // 2, math.ceil(math.sqrt(size / _MOST_BLOCKS)))


def survey(
    plane: Array,
    valid: Array,
    extremes: tuple[float, float],
    scale: float,
    stabilised: Callable[[Array], Array] = np.asarray,
) -> Survey:
    """Powers are in units of `scale` squared, which keeps them within float32."""
    stride = survey_stride(plane.shape)

    def cut(image: Array) -> Array:
        views = np.lib.stride_tricks.sliding_window_view(image, (SIDE, SIDE))[::stride, ::stride]
        return views.reshape(*views.shape[:2], SIDE**2)

    whole = np.minimum.reduce(cut(valid), axis=-1)
    blocks = np.where(whole[..., None], cut(plane), 0)
    usable = whole & ~clipped_blocks(blocks, extremes)
    blocks = stabilised(blocks)
    means = blocks.mean(axis=-1)
    blocks = np.clip((blocks - means[..., None]) / np.float32(scale), -1e9, 1e9)
    # Shading is no noise, so each block loses its slopes too.
    ramp = np.linspace(-1, 1, SIDE, dtype=np.float32)
    slopes = np.array([np.repeat(ramp, SIDE), np.tile(ramp, SIDE)]) / np.sqrt(SIDE * ramp @ ramp)
    blocks -= blocks @ slopes.T @ slopes
    taper = np.sin(np.pi * (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE)
    window = np.outer(taper, taper) / (taper @ taper)
    transforms = scipy.fft.fft2(blocks.reshape(*means.shape, SIDE, SIDE) * window)
    return Survey(
        (transforms.real**2 + transforms.imag**2).reshape(blocks.shape), means, usable, stride
    )


def _whitened(powers: Array, shape: Array) -> tuple[Array, Array]:
    """Each block's variance, were it noise of the spectrum `shape`, and its excess of structure.

    The excess is about 1 for such noise, and more with anything else.
    """
    bands = np.array([_COARSE, _MIDDLE, _FINE, _MIDDLE | _FINE]) / (shape + 0.02)
    bands /= (bands @ shape)[:, None]
    coarse, middle, fine, level = np.moveaxis(powers @ bands.T.astype(np.float32), -1, 0) + 1e-20
    return level, np.maximum(0.94 * coarse / level, middle / fine)


def _loudest(levels: Array, is_ct: bool) -> float:
    """The variance above which a block is texture. In CT the noise itself is uneven."""
    return 2.2**2 * np.quantile(levels, 0.1) if is_ct else 1.6**2 * np.quantile(levels, 0.01)


def fit_spectrum(powers: Array, is_ct: bool, is_counted: bool) -> Array | None:
    """The spectrum, with a mean of 1, that the flat ones among these blocks share.

    CT noise is always correlated. Elsewhere texture must not pass for it, so that takes more
    proof, and `None` says that nothing here looks like noise.
    """
    levels = powers[:, RADII > 0].mean(axis=1)
    flat = levels <= min(np.quantile(levels, 0.2), _loudest(levels, is_ct))
    for _ in range(4):
        shape = (1 / levels[flat]) @ powers[flat] / np.count_nonzero(flat)
        shape = shape.astype(np.float64) / shape.mean()
        # A strict test would favour the blocks whose noise happens to lack coarse detail.
        levels, excess = _whitened(powers, shape)
        alike = excess < 1.7
        if np.count_nonzero(alike) < 4:
            break
        flat = alike & (levels <= max(_loudest(levels, is_ct), levels[alike].min()))
    if is_counted and _spread(shape, _FINE) < 2.2:
        return _separable(shape)
    if _spread(shape, RADII >= 3) < 1.3:
        return WHITE
    if is_ct:
        return shape
    if _spread(shape, RADII >= 3) < 2.2 or _spread(shape, _FINE) < 1.4:
        return WHITE
    # Noise puts many blocks at one level, and has less power at the lowest frequencies than scenes.
    quartile, median = np.quantile(levels, [0.25, 0.5]) / np.quantile(levels, 0.01)
    coarse = shape[_COARSE].mean() / shape[_MIDDLE].mean()
    return shape if (quartile < 1.45 and coarse < 3.3) or (median < 3 and coarse < 1.1) else None


def is_back_projected(powers: Array, has_air: bool) -> bool:
    """Such noise fills only a disc of frequencies, and is weaker at its middle than any scene.

    Air that scatters about 0 is proof enough for smooth filters and streaks to pass too.
    """
    shape = fit_spectrum(powers, is_ct=True, is_counted=False) if len(powers) >= 16 else None
    if shape is None:
        return False
    coarse, corners = (shape[band].mean() / shape[_MIDDLE].mean() for band in (_COARSE, RADII > 9))
    if has_air:
        return bool(corners < 0.5 and coarse < 6)
    quiet, loud = np.quantile(_whitened(powers, shape)[0], [0.01, 0.9])
    return bool(corners < 0.32 and coarse < 1.35 and loud < 10 * quiet)


def _separable(shape: Array) -> Array:
    """A scanning sensor smears counts along its axes. That shows even where the scene does not:
    the profile across is taken at high frequencies down, and the other way round."""
    square, high = shape.reshape(SIDE, SIDE), _CYCLES >= 5
    product = np.outer(square[:, high].mean(axis=1), square[high].mean(axis=0)).ravel()
    return product / product.mean() if _spread(product, RADII > 0) > 1.25 else WHITE


def _spread(shape: Array, band: Array) -> float:
    smooth = ndimage.uniform_filter(shape.reshape(SIDE, SIDE), 3, mode="wrap").ravel()
    low, high = np.quantile(smooth[band], [0.1, 0.9])
    return high / max(low, 1e-9)


def without_scene(shape: Array) -> Array:
    """The lowest frequencies hold what is left of the scene, so they follow those beside them."""
    beside = shape[(RADII >= 2) & (RADII < 2.5)].mean()
    shape = np.where(RADII < 2, np.minimum(shape, beside), shape)
    shape[RADII <= 1] = shape[(RADII > 1) & (RADII < 2)].mean()
    return shape


def flat_variances(
    blocks: Survey, shape: Array, favoured: Array, is_ct: bool
) -> tuple[Array, Array]:
    """Each block's variance, and whether it is flat. The `favoured` blocks say what is too loud."""
    levels, excess = _whitened(blocks.powers, shape)
    flat, white = blocks.usable & (excess < 1.35), shape is WHITE
    if favoured.any():
        loudest = _loudest(levels[favoured], is_ct)
        allowed = levels <= loudest * (0.7 if white and not is_ct else 1)
        if white or is_ct:
            # Where nearly every block around is flat, even a loud one is noise.
            crowd = ndimage.gaussian_filter(1.0 * flat, 1.5 * SIDE / blocks.stride)
            allowed |= (crowd > 0.5) & (levels < 16 * loudest)
        flat &= allowed
    if white:
        return blocks.powers[..., _FINE].mean(axis=-1), flat
    return levels * without_scene(shape).mean(), flat


def smooth_levels(variances: Array, flat: Array, stride: int) -> Array:
    """The standard deviation at every block, from the flat ones nearby."""
    reach = _REACH / stride
    logs = np.log(variances, out=np.zeros(variances.shape), where=flat)
    total, weight = (
        ndimage.gaussian_filter(one, reach, mode="constant") for one in (logs, 1.0 * flat)
    )
    # Where flat blocks are scarce, a much wider average takes over.
    wide = ndimage.gaussian_filter(fill_gaps(logs, flat), 2 * reach, mode="nearest")
    return np.exp((total + 0.05 * wide) / (weight + 0.05) / 2)


def to_pixels(grid: Array, stride: int, region: Iterable[range]) -> Array:
    """Values at the blocks' centres, interpolated to some rows and columns of pixels."""
    for axis, pixels in enumerate(region):
        places = np.clip(
            (np.arange(pixels.start, pixels.stop) - (SIDE - 1) / 2) / stride,
            0,
            grid.shape[axis] - 1,
        )
        before, share = places.astype(int), np.expand_dims(places % 1, 1 - axis).astype(np.float32)
        after = np.minimum(before + 1, grid.shape[axis] - 1)
        grid = (1 - share) * grid.take(before, axis) + share * grid.take(after, axis)
    return grid
