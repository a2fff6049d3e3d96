"""From measurements and what the user says of their noise, to the problem that a solver takes."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from priorfield.images.fill import fill_gaps, local_mean
from priorfield.noise.channels import AnyNoise, ChannelNoise
from priorfield.noise.level import transmission_rate, transmission_weights, white_level
from priorfield.noise.model import Noise
from priorfield.noise.spectrum import Correlation, autocorrelation
from priorfield.noise.stabilise import Stabiliser
from priorfield.planning.measurements import Measurements
from priorfield.solvers.problem import Problem
from priorfield.support.arrays import Array
from priorfield.tomography.beam import Beam
from priorfield.tomography.scanner import Scanner

Limits = tuple[float, float] | None
GivenNoise = Noise | float | Sequence[Noise | float] | Literal["auto"] | None

_WIDEST_RATIO = 1e8  # of a weight to the median; beyond it nothing changes but the rounding


class Transform(NamedTuple):
    """Between the measurements' values and those in which their noise is even."""

    forward: Callable[[Array], Array] = np.asarray
    inverse: Callable[[Array], Array] = np.asarray


def as_noise(noise: GivenNoise) -> AnyNoise:
    if isinstance(noise, Noise):
        return noise
    if noise is None or (isinstance(noise, str) and noise == "auto"):
        return Noise()
    if isinstance(noise, Iterable) and np.ndim(noise) == 1:  # type: ignore[arg-type]
        return ChannelNoise(one if isinstance(one, Noise) else Noise(one) for one in noise)
    if isinstance(noise, str) or np.ndim(noise):  # type: ignore[arg-type]
        raise ValueError("noise must be a number, a Noise, or one of those for each channel")
    return Noise(noise)  # type: ignore[arg-type]


def is_rough(weights: Array | None) -> bool:
    """Whether the weights drop or single out pixels, so that a patch has no one level of noise."""
    if weights is None:
        return False
    if weights.min() == 0:
        return True
    logs = np.log(weights, dtype=np.float64)
    jumps = [np.abs(np.diff(logs, axis=axis)) for axis in range(logs.ndim) if logs.shape[axis] > 16]
    return any(jump.max() > np.log(1e3) or np.mean(jump > np.log(4)) > 0.1 for jump in jumps)


def settled_noise(noise: AnyNoise, measured: Measurements) -> AnyNoise:
    """`noise`, with whatever was left open estimated."""
    channels = measured.channels
    if isinstance(noise, Noise):
        if not channels or noise.sigma is not None or noise.weights is not None:
            return _settled(noise, measured)
        noise = ChannelNoise([noise] * channels)
    if len(noise) != channels:
        raise ValueError(
            f"noise has {len(noise)} values, one for each channel, but the image has {channels} "
            "channels; name their axis with channel_axis= (--channel-axis)"
        )
    return ChannelNoise(_settled(one, measured.channel(n)) for n, one in enumerate(noise))


def _settled(noise: Noise, measured: Measurements) -> Noise:
    if noise.sigma is not None:
        return noise
    if noise.gain:
        return replace(noise, sigma=0.0)
    if measured.is_direct and noise.weights is None:
        found = Noise.estimate(measured.image)
        return found if noise.spectrum is None else replace(found, spectrum=noise.spectrum)
    block, once = measured.operator.noise_block, measured.decisions.once
    values, known = measured.values, measured.known
    if isinstance(measured.operator, Beam):
        measured.operator.by_slice(values)  # it checks the shape
    if isinstance(measured.operator, Scanner) and noise.weights is None:
        rate = once("rate", lambda: transmission_rate(values, known, block))
        noise = replace(noise, weights=transmission_weights(values, known, rate))

    def level() -> float:
        weights, scale = _relative_weights(noise, measured)
        return white_level(values, known & (weights > 0), weights, block) / scale

    return replace(noise, sigma=once("level", level))


def pose(measured: Measurements, noise: AnyNoise, bounds: Limits) -> tuple[Problem, Transform]:
    """The problem, and the transform whose inverse takes its solution back to measured values."""
    if isinstance(noise, Noise):
        problem, transform = _pose_one(measured, noise, bounds)
        suited = measured.decisions.once(
            "operator", lambda: problem.operator.suited_to(problem.y, problem.weights > 0)
        )
        measured.operator = copy.copy(suited)  # it may keep what it derives from a block's weights
        problem = replace(problem, operator=measured.operator)
        return problem.with_gain(), transform
    posed = (_pose_one(measured.channel(n), one, bounds) for n, one in enumerate(noise))
    problems, transforms = zip(*posed, strict=True)
    sigma = max(one.sigma for one in problems)
    shares = [max(one.sigma / sigma, 1e-3) if sigma else 1.0 for one in problems]
    if bounds is not None:
        bounds = min(one.bounds[0] for one in problems), max(one.bounds[1] for one in problems)
    whole = Problem(
        np.array([one.y for one in problems]),
        measured.operator,
        np.array([one.weights / share**2 for one, share in zip(problems, shares, strict=True)]),
        sigma,
        bounds,
        replace(
            problems[0].correlation, planes=tuple(one.correlation.planes[0] for one in problems)
        ),
        measured.known if measured.is_direct else True,
        decisions=measured.decisions,
    )
    return whole.with_gain(), Transform(
        lambda y: np.array([one.forward(plane) for one, plane in zip(transforms, y, strict=True)]),
        lambda x: np.array([one.inverse(plane) for one, plane in zip(transforms, x, strict=True)]),
    )


def _pose_one(measured: Measurements, noise: Noise, bounds: Limits) -> tuple[Problem, Transform]:
    y, known = measured.values, measured.known
    weights, scale = _relative_weights(noise, measured)
    spectrum, once = noise.spectrum, measured.decisions.once
    plane = (
        None
        if spectrum is None
        else once("lags", lambda: autocorrelation(spectrum, measured.plane))
    )
    correlation = Correlation((plane,), tuple(noise.slice_correlation))
    sigma = noise.sigma or 0.0
    transform = Transform()
    follows_signal = known.any() and (noise.gain or (sigma and np.isfinite(noise.clipped).any()))
    if follows_signal and measured.is_direct:
        stabiliser = once("stabiliser", lambda: Stabiliser(noise, y[known]))
        y, sigma = stabiliser.forward(y), stabiliser.sigma
        transform = Transform(stabiliser.forward, stabiliser.inverse)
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
        decisions=measured.decisions,
    )
    return problem, transform


def _relative_weights(noise: Noise, measured: Measurements) -> tuple[Array, float]:
    """The weights over their median, and the noise at that median as a multiple of `sigma`."""
    if noise.weights is None:
        return np.ones(measured.values.shape, np.float32), 1.0
    weights = measured.arranged(noise.weights, "the noise's weights")

    def find_median() -> float:
        used = weights[measured.known & (weights > 0)]
        if used.size == 0:
            raise ValueError("no known measurement has a weight above 0")
        return float(np.quantile(used[:: used.size // 100_003 + 1], 0.5, method="lower"))

    median = measured.decisions.once("median weight", find_median)
    with np.errstate(over="ignore"):
        relative = np.minimum(weights / np.float64(median), _WIDEST_RATIO).astype(np.float32)
    if measured.is_direct:
        return np.maximum(relative, 1 / _WIDEST_RATIO), median**-0.5
    return relative * (relative >= 1 / _WIDEST_RATIO), median**-0.5
