"""Restoring an image."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from priorfield.api.channels import denoise_components
from priorfield.api.choose_prior import default_prior, given_prior
from priorfield.api.measurements import Measurements
from priorfield.api.pose import GivenNoise, as_noise, is_rough, pose, settled_noise
from priorfield.api.scaling import measure_contrast, scaled_to
from priorfield.api.strength import Strength, pixel_strengths
from priorfield.arrays import Array, one_for_each
from priorfield.atomic import PathLike
from priorfield.image import Image
from priorfield.noise.model import Noise
from priorfield.operators.mask import Mask
from priorfield.patches import full_window
from priorfield.priors.protocol import Prior
from priorfield.solvers.choice import Method, Solver
from priorfield.solvers.result import Estimate, Result
from priorfield.threads import using_threads

Bounds = tuple[float | None, float | None]

_EXACT = 0.01  # of the image's contrast: what "exact" comes to in a solver


class Options(TypedDict, total=False):
    """The keywords of `solve`."""

    prior: Prior | PathLike | None
    noise: GivenNoise
    strength: Strength
    keep: float
    method: Method
    bounds: Bounds | None
    iterations: int
    tolerance: float | None
    channel_axis: int | None
    threads: int | None
    callback: Callable[[Array], object] | None


def solve(
    y: ArrayLike,
    operator: Any = None,
    *,
    prior: Prior | PathLike | None = None,
    noise: GivenNoise = None,
    strength: Strength = 1.0,
    keep: float = 0.0,
    method: Method = "auto",
    bounds: Bounds | None = None,
    iterations: int = 200,
    tolerance: float | None = None,
    channel_axis: int | None = None,
    threads: int | None = None,
    callback: Callable[[Array], object] | None = None,
) -> Result[Any]:
    """Estimate the image `x` behind the measurements `y = A x + noise`.

    Args:
        y: An array or an `Image`. It is never modified, and its units are kept.
        operator: `A`: an operator, or anything that `as_operator` takes. `None` denoises.
        prior: A prior, a shipped prior's name or a prior file. `None` picks a shipped one.
        noise: The standard deviation of white noise, a `Noise`, or one for each channel. `None`
            estimates it, and 0 says that the measurements are exact.
        strength: The prior's weight; larger is smoother. For denoising it may be a mapping from
            ranges of values or tissues, such as `{(-200, 200): 1.5, "bone": 0.5}`, and 1 elsewhere.
        keep: For denoising, the share of the original noise to leave in.
        method: `"auto"` gives the least error. `"map"` minimises the cost
            `|y - A x|^2 / (2 sigma^2) + strength u(x)`. They differ only for a `GMMRF`.
        bounds: The least and greatest value of a pixel, such as `(0, None)`.
        iterations: The most iterations that a minimisation may take.
        tolerance: It stops at an RMS change of this share of the noise.
        channel_axis: The axis of `y` that holds channels, if any.
        threads: At most this many threads; by default, one for each core.
        callback: Called with the estimate after each pass or iteration.

    >>> y = np.random.default_rng(0).normal(100, 5, (64, 64))
    >>> round(solve(y).noise.sigma)
    5
    """
    solver = Solver(method, iterations, tolerance)
    limits = _checked_bounds(bounds)
    if not 0 <= keep <= 1 or (keep and operator is not None):
        raise ValueError(f"keep is a share from 0 to 1, for denoising only, but is {keep}")
    model = as_noise(noise)
    verb = "Denoised" if operator is None else "Restored"
    weights = model.weights if isinstance(model, Noise) else None
    if operator is None and weights is not None and is_rough(weights):
        operator = Mask(one_for_each(weights, np.shape(y), "the noise's weights") > 0)
    with using_threads(threads):
        measured = Measurements(y, operator, channel_axis)
        chosen = None if prior is None else given_prior(prior, measured.unit, measured.channels > 0)
        strengths = pixel_strengths(strength, measured)
        model = settled_noise(model, measured)
        problem, unstabilise = pose(measured, model, limits)
        guess = problem.first_guess()
        real = np.broadcast_to(problem.real, guess.shape)
        chosen = chosen or default_prior(measured, guess, real, problem.image_noise)
        full_window(chosen.patch, guess.shape)

        def finished(x: Array) -> Array:
            x = unstabilise(x)
            if keep:
                x = x + np.float32(keep) * measured.known * (measured.values - x)
            return measured.array(x, limits, exact=problem.sigma == 0)

        def report(x: Array) -> None:
            if callback is not None:
                callback(finished(x))

        untouched = measured.is_direct and (problem.sigma == 0 or strength == 0)
        if untouched or not real.any() or np.ptp(guess[real]) == 0:
            estimate = Estimate(guess, [] if method == "map" else None)
            restored = measured.array(measured.values if measured.is_direct else guess, limits)
        elif prior is None and measured.is_direct and measured.channels > chosen.channels:
            estimate = denoise_components(problem, chosen, solver, strengths, report)
            restored = finished(estimate.x)
        else:
            contrast = measure_contrast(guess, real)
            chosen = scaled_to(chosen, guess, real).calibrated(contrast, problem.pixel_noise)
            solvable = replace(problem, sigma=problem.sigma or _EXACT * contrast * problem.gain)
            estimate = solver(
                solvable, chosen.with_channel_axis(0), guess, contrast, strengths, report
            )
            restored = finished(estimate.x)
    processing = (
        f"{verb} by priorfield: prior {chosen.name or chosen}; noise {model}; "
        f"strength {strength}" + (f"; keep {keep}" if keep else "")
    )
    picture = measured.picture(restored, processing)
    return Result(picture, estimate.costs, estimate.converged, model, strength, chosen)


def _checked_bounds(bounds: Bounds | None) -> tuple[float, float] | None:
    low, high = bounds or (None, None)
    limits = (-math.inf if low is None else float(low), math.inf if high is None else float(high))
    if not limits[0] < limits[1]:
        raise ValueError(f"bounds must be (least, greatest), but are {bounds}")
    return None if limits == (-math.inf, math.inf) else limits


def warn_unless_converged(converged: bool) -> None:
    if not converged:
        message = "the solve stopped before it had converged; allow more iterations="
        warnings.warn(message, RuntimeWarning, stacklevel=3)


@overload
def denoise(y: Image, **options: Unpack[Options]) -> Image: ...
@overload
def denoise(y: ArrayLike, **options: Unpack[Options]) -> Array: ...
def denoise(y: ArrayLike, **options: Unpack[Options]) -> Image | Array:
    """`y` without its noise. The options are those of `solve`.

    >>> y = np.random.default_rng(0).normal(0, 40, (64, 64))
    >>> bool(denoise(y, prior="ct", noise=40).std() < 10)
    True
    """
    result = solve(y, **options)
    warn_unless_converged(result.converged)
    return result.image


@overload
def reconstruct(y: Image, operator: Any, **options: Unpack[Options]) -> Image: ...
@overload
def reconstruct(y: ArrayLike, operator: Any, **options: Unpack[Options]) -> Array: ...
def reconstruct(y: ArrayLike, operator: Any, **options: Unpack[Options]) -> Image | Array:
    """The image that `operator` turned into `y`. The options are those of `solve`.

    >>> from priorfield import Subsample
    >>> reconstruct(np.eye(16), Subsample(2), noise=0).shape
    (32, 32)
    """
    result = solve(y, operator, **options)
    warn_unless_converged(result.converged)
    return result.image
