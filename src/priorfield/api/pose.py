"""From measurements and what the user says of their noise, to the problem that a solver takes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorfield.api.measurements import Measurements
from priorfield.arrays import Array
from priorfield.fill import fill_gaps, local_mean
from priorfield.noise.level import white_level
from priorfield.noise.model import Noise
from priorfield.noise.spectrum import autocorrelation
from priorfield.noise.stabilise import Stabiliser
from priorfield.solvers.problem import Problem

_WIDEST_RATIO = 1e8  # of a weight to the median; beyond it nothing changes but the rounding


def is_rough(weights: Array | None) -> bool:
    """Whether the weights drop or single out pixels, so that a patch has no one level of noise."""
    if weights is None:
        return False
    if weights.min() == 0:
        return True
    logs = np.log(weights, dtype=np.float64)
    jumps = [np.abs(np.diff(logs, axis=axis)) for axis in range(logs.ndim) if logs.shape[axis] > 16]
    return any(jump.max() > np.log(1e3) or np.mean(jump > np.log(4)) > 0.1 for jump in jumps)


def settled_noise(noise: Noise, measured: Measurements) -> Noise:
    """`noise`, with whatever was left open estimated."""
    if noise.sigma is not None:
        return noise
    if noise.gain:
        return replace(noise, sigma=0.0)
    if measured.is_direct and noise.weights is None:
        found = Noise.estimate(measured.image)
        return found if noise.spectrum is None else replace(found, spectrum=noise.spectrum)
    weights, scale = _relative_weights(noise, measured)
    level = white_level(measured.values, measured.known & (weights > 0), weights)
    return replace(noise, sigma=level / scale)


def pose(
    measured: Measurements, noise: Noise, bounds: tuple[float, float] | None
) -> tuple[Problem, Callable[[Array], Array]]:
    """The problem, and the function that takes its solution back to the measurements' values."""
    y, known = measured.values, measured.known
    weights, scale = _relative_weights(noise, measured)
    correlation = None if noise.spectrum is None else autocorrelation(noise.spectrum, y.shape)
    sigma = noise.sigma or 0.0
    unstabilise: Callable[[Array], Array] = np.asarray
    follows_signal = known.any() and (noise.gain or (sigma and np.isfinite(noise.clipped).any()))
    if follows_signal and measured.is_direct:
        stabiliser = Stabiliser(noise, y[known])
        y, sigma, unstabilise = stabiliser.forward(y), stabiliser.sigma, stabiliser.inverse
        if bounds is not None:
            low, high = stabiliser.forward(np.clip(bounds, -1e100, 1e100)).clip(-1e38, 1e38)
            bounds = float(low), float(high)
    elif follows_signal:
        expected = local_mean(fill_gaps(y, known), 3) if y.ndim > 1 else y
        variances = noise.variance(expected) + noise.gain**2 / 2
        sigma = float(np.sqrt(np.median(variances[known])))
        weights *= sigma**2 / variances * (noise.clipped[0] < y) * (y < noise.clipped[1])
    if not measured.is_direct:
        weights *= known
        y = np.where(weights > 0, y, np.float32(0))
    problem = Problem(
        y,
        measured.operator,
        weights,
        sigma * scale,
        bounds,
        correlation,
        known if measured.is_direct else True,
    )
    return problem.with_gain(), unstabilise


def _relative_weights(noise: Noise, measured: Measurements) -> tuple[Array, float]:
    """The weights over their median, and the noise at that median as a multiple of `sigma`."""
    if noise.weights is None:
        return np.ones(measured.values.shape, np.float32), 1.0
    weights = measured.arranged(noise.weights, "the noise's weights")
    used = weights[measured.known & (weights > 0)]
    if used.size == 0:
        raise ValueError("no known measurement has a weight above 0")
    median = float(np.quantile(used[:: used.size // 100_003 + 1], 0.5, method="lower"))
    with np.errstate(over="ignore"):
        relative = np.minimum(weights / np.float64(median), _WIDEST_RATIO).astype(np.float32)
    if measured.is_direct:
        return np.maximum(relative, 1 / _WIDEST_RATIO), median**-0.5
    return relative * (relative >= 1 / _WIDEST_RATIO), median**-0.5
