"""The level of noise, and how it rises with the signal, from the fine detail of flat blocks."""

from typing import NamedTuple

import numpy as np
from scipy.fft import dctn

from priorfield.images.fill import fill_lines, local_mean
from priorfield.images.patches import patches_at, spread
from priorfield.support.arrays import Array, Shape, format_shape

_BLOCKS = 16_000


class Blocks(NamedTuple):
    """Each block's mean, and the mean power of its coarse, fine and finest DCT coefficients.

    Blocks are chosen by the coarse power and measured by the fine. White noise leaves the two
    independent, so the choice does not bias the measurement.
    """

    means: Array
    coarse: Array
    fine: Array
    finest: Array

    def flattest(self, share: float) -> "Blocks":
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

    def cautious_level(self) -> float:
        """Lower still if the spectrum falls to its very end, since no noise has shown itself."""
        level, flat = self.white_level(), self.flattest(0.1) if len(self.fine) else None
        if flat is None or not level or flat.coarse.mean() < 2 * flat.fine.mean():
            return level
        return level * float(np.sqrt(min(flat.finest.mean() / flat.fine.mean(), 1)))


def clipped_blocks(blocks: Array, extremes: tuple[float, float]) -> Array:
    """Which rows hide their noise: clamped air, saturated highlights and painted areas."""
    at_limits = np.count_nonzero((blocks <= extremes[0]) | (blocks >= extremes[1]), axis=-1)
    repeats = np.count_nonzero(blocks[..., 1:] == blocks[..., :-1], axis=-1)
    return (at_limits > 0.04 * blocks.shape[-1]) | (repeats > 0.8 * blocks.shape[-1])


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
        raise ValueError(
            f"an image of {format_shape(values.shape)} is too small to estimate its noise; "
            "give the level as noise= (--noise), or check that its last two axes are the rows "
            "and the columns"
        )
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


def photon_curve(blocks: Blocks) -> tuple[float, float, float] | None:
    """`sigma`, `gain` and `offset`, if the variance clearly rises in line with the signal."""
    if len(blocks.means) < 600:
        return None
    # Bright pixels are rare in fluorescence, so the bins are half by number and half by value.
    low, high = np.quantile(blocks.means, [0.002, 0.998])
    edges = np.union1d(np.quantile(blocks.means, np.linspace(0, 1, 9)), np.linspace(low, high, 9))
    bins = np.digitize(blocks.means, edges[1:-1])
    groups = [Blocks(*(part[bins == n] for part in blocks)) for n in range(len(edges) - 1)]
    groups = [group.flattest(0.3) for group in groups if len(group.means) >= 60]
    roughness = [group.coarse.mean() / (group.fine.mean() or np.inf) for group in groups]
    limit = min(2 * min(roughness, default=0) + 1, 4)
    groups = [group for group, rough in zip(groups, roughness, strict=True) if rough < limit]
    # Texture's spectrum goes on falling to its end.
    groups = [group for group in groups if group.finest.mean() > 0.72 * group.fine.mean()]
    if len(groups) < 4:
        return None
    means, variances = np.array([(group.means.mean(), group.fine.mean()) for group in groups]).T
    # Below one photon the line bends, so the darkest bins must not dominate.
    scales = variances + variances.mean() / 4
    trust = np.ones(len(groups))
    for _ in range(5):  # texture only ever raises a bin, so those above the line count for less
        gain, dark = np.polyfit(means - means[0], variances, 1, w=trust / scales)
        excess = (variances - dark - gain * (means - means[0])) / scales
        trust = 1 / (1 + (np.maximum(excess, 0) / 0.15) ** 2)
    if gain * np.ptp(means) <= 0.6 * abs(dark) or np.median(np.abs(excess)) > 0.15:
        return None
    # The line runs down to the darkest pixels, or to where little variance is left.
    offset = max(means[0] - 3 * abs(dark) ** 0.5, means[0] + (variances[0] / 10 - dark) / gain)
    return float(np.sqrt(dark + gain * (offset - means[0]))), float(gain), float(offset)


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
