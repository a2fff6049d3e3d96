"""A noise model, made ready to give any piece of the measurements its weights."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter

from priorfield.images.fill import fill_gaps, local_mean
from priorfield.noise import outliers
from priorfield.noise.estimation import Noise
from priorfield.noise.spectrum import autocorrelation
from priorfield.noise.stabilise import Stabiliser
from priorfield.noise.streaks import REACH
from priorfield.operators.protocol import Identity, Operator, Weigh
from priorfield.planning.options import Limits
from priorfield.support.arrays import Array, Shape

_WIDEST_RATIO = 1e8  # of a weight to the median; beyond it nothing changes but the rounding

_SPREAD_SIDE = 9  # of the local mean that tells how much noise to expect
_LEAST_SPREAD = 0.6  # in less noise than this share, a lone photon would pass for detail
_DIMMEST = 0.5  # of a magnitude, or of its surroundings if they are darker
_LIGHT_SIDE = 49  # of the regions whose mean is kept


@dataclass(frozen=True)
class Weighting:
    noise: Noise
    """Without its weights."""
    is_direct: bool
    weigh: Weigh | None = None
    """The operator's own weights, for a noise that has none."""
    median: float = 1.0
    """Of the weights."""
    lags: Array | None = None
    stabiliser: Stabiliser | None = None
    """For denoising, it makes noise that follows the signal even."""
    variance: float | None = None
    """The typical one, if such noise is evened out by weights instead."""

    @classmethod
    def of(
        cls,
        noise: Noise,
        operator: Operator | None,
        plane: Shape,
        y: Array,
        known: Array,
        weights: Array | None,
    ) -> Weighting:
        """From a sample. With no operator, the measurements are the pixels themselves."""
        is_open = noise.sigma is None and not noise.follows_signal
        weigh = operator.weighting(y, known) if operator and is_open and weights is None else None
        weights = weigh(y, known) if weigh else weights
        median = 1.0
        if weights is not None:
            if not (used := weights[known & (weights > 0)]).size:
                raise ValueError("no known measurement has a weight above 0")
            median = float(np.quantile(used[:: used.size // 100_003 + 1], 0.5, method="lower"))
        lags = None if noise.spectrum is None else autocorrelation(noise.spectrum, plane)
        own = cls(noise, operator is None, weigh, median, lags)
        sigma = noise.sigma or 0.0
        if is_open:
            relative = own._relative(y, weights)
            level = (operator or Identity()).noise_level(y, known & (relative > 0), relative)
            sigma = level / median**-0.5
        own = replace(own, noise=replace(noise, sigma=sigma, weights=None))
        if not (known.any() and own.noise.is_biased):
            return own
        if own.is_direct:
            return replace(own, stabiliser=Stabiliser(own.noise, y[known]))
        return replace(own, variance=float(np.median(own._variances(y, known)[known])))

    @property
    def sigma(self) -> float:
        """At a weight of 1."""
        even = self.stabiliser.sigma if self.stabiliser else self.noise.sigma or 0.0
        return (even if self.variance is None else self.variance**0.5) * self.median**-0.5

    def __call__(self, y: Array, known: Array, weights: Array | None) -> tuple[Array, Array]:
        """The values in which the noise is even, and their weights."""
        relative = self._relative(y, self.weigh(y, known) if self.weigh else weights)
        if self.stabiliser:
            # Few photons, clipping and a magnitude each leave less noise than elsewhere.
            y = self.stabiliser.forward(y)
            spreads = self.stabiliser.spread(local_mean(y, _SPREAD_SIDE))
            return y, relative / np.maximum(spreads, _LEAST_SPREAD) ** 2
        if self.is_direct:
            return y, relative
        if self.variance is not None:
            low, high = self.noise.clipped
            relative *= self.variance / self._variances(y, known) * (low < y) * (y < high)
        relative *= known
        return np.where(relative > 0, y, np.float32(0)), relative

    def bounds(self, limits: Limits) -> Limits:
        if self.stabiliser is None or limits is None:
            return limits
        low, high = self.stabiliser.forward(np.clip(limits, -1e100, 1e100)).clip(-1e38, 1e38)
        return float(low), float(high)

    @property
    def reach(self) -> int:
        """How far a pixel's influence spreads here, before and after the solver."""
        noise = self.noise
        reaches = (
            outliers.REACH * bool(noise.outliers),
            4 * REACH * noise.streaks,
            _LIGHT_SIDE * noise.follows_signal,
        )
        return sum(reaches) + _SPREAD_SIDE // 2 * noise.is_biased

    def inverse(self, x: Array, y: Array, weights: Array | None) -> Array:
        """Back from the values in which the noise of the measurements `y` is even."""
        if self.stabiliser is None:
            return x
        noise = self.noise
        if noise.rician:  # its floor is in proportion to its level
            roots = np.sqrt(self._relative(y, weights) * np.float32(self.median))
            bare = self.stabiliser.inverse(x * roots) / roots
            # Amid tissue, a value at the floor is seldom 0, which would upset a fit of logs.
            return np.maximum(bare, _DIMMEST * np.minimum(x, local_mean(bare, 3)))
        x = self.stabiliser.inverse(x)
        if not noise.follows_signal:
            return x
        # Where the noise is as large as the signal, a small error in its model would lose or make
        # light. So the mean of wide regions comes from the measurements, unless they are cut off.
        variances, heights = noise.variance(x) + 1e-300, np.maximum(x - noise.offset, 0)
        low, high = noise.clipped if noise.sigma else (-np.inf, noise.clipped[1])
        is_whole = np.minimum(x - low, high - x).clip(0) ** 2 > 4 * variances
        trust = (is_whole / (1 + heights**2 / variances / 10) ** 2).astype(np.float32)
        lost, total = (_wide_mean(one, _LIGHT_SIDE) for one in (trust * (y - x), trust))
        return (x + lost / np.maximum(total, 0.05)).clip(*noise.clipped)

    def _variances(self, y: Array, known: Array) -> Array:
        expected = local_mean(fill_gaps(y, known), 3) if y.ndim > 1 else y
        return self.noise.variance(expected) + self.noise.gain**2 / 2

    def _relative(self, y: Array, weights: Array | None) -> Array:
        """The weights over their median."""
        if weights is None:
            return np.ones(y.shape, np.float32)
        with np.errstate(over="ignore"):
            relative = np.minimum(weights / np.float64(self.median), _WIDEST_RATIO).astype(
                np.float32
            )
        if self.is_direct:  # a dropped pixel is filled in from its neighbours, and so is its weight
            return np.maximum(fill_gaps(relative, weights > 0, 1.0), 1 / _WIDEST_RATIO)
        return relative * (relative >= 1 / _WIDEST_RATIO)


def _wide_mean(values: Array, side: int) -> Array:
    return uniform_filter(uniform_filter(values, side, axes=(-2, -1)), side, axes=(-2, -1))
