"""The level of white noise in measurements that are no picture, or whose weights are known."""

from typing import NamedTuple

import numpy as np
from scipy.fft import dctn
from scipy.special import ndtri

from priorfield.images.fill import fill_lines, local_mean
from priorfield.images.patches import patches_at, spread
from priorfield.support.arrays import Array, Shape, format_shape

_BLOCKS = 16_000
_JOINED = 4  # detectors
_STILL = 1.25


class Blocks(NamedTuple):
    """Each block's mean, and the mean power of its coarse, fine and finest DCT coefficients.

    Blocks are chosen by the coarse power and measured by the fine. White noise leaves the two
    independent, so the choice does not bias the measurement.
    """

    means: Array
    coarse: Array
    fine: Array
    finest: Array

    def flattest(self, share: float) -> Blocks:
        """In an image that is nearly all texture, fewer than `share` are flat."""
        order = np.argsort(self.coarse)
        flat = np.count_nonzero(self.coarse <= 2.5 * self.coarse[order[len(order) // 100]])
        chosen = order[: max(min(round(share * len(order)), flat), 50)]
        return Blocks(*(part[chosen] for part in self))

    def white_level(self) -> float:
        if len(self.fine) == 0:
            return 0.0
        flat = self.flattest(0.1)
        # Where even these blocks hold texture, the finest coefficients hold the least of it.
        return float(np.sqrt(min(flat.fine.mean(), 1.15 * flat.finest.mean())))


def clipped_blocks(blocks: Array, extremes: tuple[float, float]) -> Array:
    """Which rows hide their noise: clamped air, saturated highlights and painted areas."""
    at_limits = np.count_nonzero((blocks <= extremes[0]) | (blocks >= extremes[1]), axis=-1)
    repeats = np.count_nonzero(blocks[..., 1:] == blocks[..., :-1], axis=-1)
    return (at_limits > 0.04 * blocks.shape[-1]) | (repeats > 0.8 * blocks.shape[-1])


def too_small(shape: Shape) -> ValueError:
    return ValueError(
        f"an image of {format_shape(shape)} is too small to estimate its noise; give the level as "
        "noise= (--noise), or check that its last two axes are the rows and the columns"
    )


def measure_blocks(
    values: Array, valid: Array, weights: Array | None = None, block: Shape = (8, 8)
) -> Blocks:
    """With `weights`, the powers are those that a weight of 1 would leave."""
    if (
        values.ndim < 2
        or np.less(
            values.shape[-2:], np.minimum(2 * np.array(block) - (np.array(block) == 1), 32)
        ).any()
    ):
        raise too_small(values.shape)
    chosen = spread(valid, block, _BLOCKS)
    blocks = patches_at(values, block, chosen)
    usable = ~clipped_blocks(blocks, (blocks.min(initial=np.inf), blocks.max(initial=-np.inf)))
    blocks = blocks[usable].astype(np.float64)
    power = dctn(blocks.reshape(-1, *block), axes=(1, 2), norm="ortho").reshape(blocks.shape) ** 2
    if weights is not None:
        power /= (1 / patches_at(weights, block, chosen[usable])).mean(axis=1, keepdims=True)
    frequency = np.indices(block).sum(axis=0).ravel() / (sum(block) - 2)
    bands = np.array([(frequency > 0) & (frequency < 0.55), frequency >= 0.55, frequency > 0.75])
    return Blocks(blocks.mean(axis=1), *(bands @ power.T / bands.sum(axis=1, keepdims=True)))


def white_level(values: Array, valid: Array, weights: Array | None, block: Shape) -> float:
    return measure_blocks(values, valid, weights, block).white_level()


def transmission_rate(line_integrals: Array, valid: Array, block: Shape) -> float:
    """The `b` that the noise shows, for weights `exp(-b y)` such as photon counts have."""
    blocks = measure_blocks(line_integrals, valid, None, block)
    order = np.argsort(blocks.means)
    groups = [Blocks(*(part[some] for part in blocks)) for some in np.array_split(order, 8)]
    rate = 0.0
    if len(order) >= 400 and np.ptp(blocks.means) > 0:
        means = np.array([group.means.mean() for group in groups])
        variances = np.array([group.white_level() ** 2 for group in groups])
        if variances.min() > 0:
            rate = np.clip(
                np.polyfit(means, np.log(variances), 1)[0], 0, min(1.2, 10 / np.ptp(means))
            )
    return float(rate)


def transmission_weights(line_integrals: Array, valid: Array, rate: float) -> Array:
    smooth = local_mean(fill_lines(line_integrals, valid)[..., None, :], 3)[..., 0, :]
    return np.exp(np.clip(-np.float32(rate) * smooth, -60, 60))


def level_between_views(y: Array, weights: Array, order: Array) -> float:
    """That of the white noise with as much power over a few detectors, or 0 if it does not show.

    Noise differs as much between adjacent views as between farther ones, and an object does not.
    """
    if len(y) < 16 or y.shape[-1] < 8 * _JOINED:
        return 0.0
    starts = np.arange(len(y) - 4)[:: y.size // 200_003 + 1]

    def level(lag: int) -> float:
        views = order[starts + lag * np.arange(3)[:, None]]
        before, middle, after = y[views] * (weights[views] > 0)
        least = weights[views].min(axis=0)
        steps = np.where(least > 0, (before + after - 2 * middle) * np.sqrt(least / 6), np.nan)
        kept = steps[..., : y.shape[-1] // _JOINED * _JOINED]
        sums = np.abs(kept.reshape(-1, _JOINED).sum(axis=1)) / _JOINED**0.5
        sums = sums[sums > 0]
        return float(np.median(sums) / ndtri(0.75)) if sums.size else 0.0

    near, far = level(1), level(2)
    # The object's share of a second difference grows at least in proportion to the lag.
    return max(near - 1.5 * max(far - near, 0), 0) if far < _STILL * near else 0.0
