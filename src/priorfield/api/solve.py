"""Restoring an image."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from priorfield.estimator.passes import Effort
from priorfield.images.image import Image, as_image, files_of
from priorfield.images.volume import SAMPLE_VALUES, Volume
from priorfield.io.source import Source
from priorfield.noise.channels import AnyNoise
from priorfield.noise.model import Noise
from priorfield.operators.mask import Mask
from priorfield.planning.devices import device_of, from_tensor, like
from priorfield.planning.job import Bounds, Job
from priorfield.planning.plan import can_be_cut
from priorfield.planning.pose import GivenNoise, as_noise, is_rough
from priorfield.planning.strength import Strength
from priorfield.priors.protocol import Prior
from priorfield.running.blockwise import solve_in_memory, solve_lazily
from priorfield.solvers.choice import Method
from priorfield.solvers.result import Result
from priorfield.support.arrays import Array, is_dask, is_lazy, one_for_each
from priorfield.support.outputs import PathLike


class Options(TypedDict, total=False):
    """The keywords of `solve`."""

    prior: Prior | PathLike | None
    noise: GivenNoise
    strength: Strength
    keep: float
    method: Method
    effort: Effort
    bounds: Bounds | None
    iterations: int
    tolerance: float | None
    channel_axis: int | None
    device: Any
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
    effort: Effort = "balanced",
    bounds: Bounds | None = None,
    iterations: int = 200,
    tolerance: float | None = None,
    channel_axis: int | None = None,
    device: Any = None,
    threads: int | None = None,
    callback: Callable[[Array], object] | None = None,
) -> Result[Any]:
    """Estimate the image `x` behind the measurements `y = A x + noise`.

    Args:
        y: An array, a tensor, a Dask array or an `Image`; the result is of the same kind. It is
            never modified, and its units are kept.
        operator: `A`: an operator, or anything that `as_operator` takes. `None` denoises.
        prior: A prior, a shipped prior's name or a prior file. `None` picks a shipped one.
        noise: The standard deviation of white noise, a `Noise`, or one for each channel. `None`
            estimates it, and 0 says that the measurements are exact.
        strength: The prior's weight; larger is smoother. For denoising it may be a mapping from
            ranges of values or tissues, such as `{(-200, 200): 1.5, "bone": 0.5}`, and 1 elsewhere.
        keep: For denoising, the share of the original noise to leave in.
        method: `"auto"` gives the least error. `"map"` minimises the cost
            `|y - A x|^2 / (2 sigma^2) + strength u(x)`. They differ only for a `GMMRF`.
        effort: `"fast"`, `"balanced"` or `"best"`: how much time a `GMMRF` spends on less error.
        bounds: The least and greatest value of a pixel, such as `(0, None)`.
        iterations: The most iterations that a minimisation may take.
        tolerance: It stops at an RMS change of this share of the noise.
        channel_axis: The axis of `y` that holds channels, if any.
        device: Where PyTorch runs a `GMMRF`, such as `"cuda"`. `None` is the GPU of a tensor that
            is on one, and otherwise the CPU without PyTorch.
        threads: At most this many threads; by default, one for each core.
        callback: Called with the estimate as it improves.

    >>> y = np.random.default_rng(0).normal(100, 5, (64, 64))
    >>> round(solve(y).noise.sigma)
    5
    """
    job = Job.of(
        operator,
        prior=prior,
        strength=strength,
        keep=keep,
        method=method,
        effort=effort,
        bounds=bounds,
        iterations=iterations,
        tolerance=tolerance,
        device=device or device_of(y),
        threads=threads,
    )
    model, values = as_noise(noise), from_tensor(y)
    weights = model.weights if isinstance(model, Noise) else None
    if operator is None and weights is not None and not is_lazy(weights) and is_rough(weights):
        job = replace(
            job, operator=Mask(one_for_each(weights, np.shape(y), "the noise's weights") > 0)
        )
    if is_dask(y):
        if callback is not None or not can_be_cut(job.operator, np.shape(y)):
            raise ValueError(
                "a Dask array can be denoised, or reconstructed from (views, slices, detectors), "
                "without a callback or weights that drop pixels; otherwise pass y.compute()"
            )
        return solve_lazily(job, Volume.of(y, channel_axis), model)
    large = math.prod(np.shape(values)) > SAMPLE_VALUES and not np.ma.isMaskedArray(values)
    if (
        large
        and method == "auto"
        and callback is None
        and can_be_cut(job.operator, np.shape(values))
    ):
        result = _solve_large(job, values, model, channel_axis)
    else:
        result = job(values, model, channel_axis, callback=callback)
    return replace(result, image=like(result.image, y))


def _solve_large(job: Job, y: Any, noise: AnyNoise, channel_axis: int | None) -> Result[Any]:
    """In blocks, so that the memory needed beyond the input and the result is bounded."""
    image = as_image(y, channel_axis)
    result: Result[Any] = solve_in_memory(job, Volume.of(image), noise)
    if not isinstance(y, Image):
        return result
    if job.operator is None:
        return replace(
            result, image=replace(image, data=result.image, processing=job.describe(result))
        )
    spacing = math.nan, job.operator.pixel, job.operator.pixel
    source, words = Source(paths=files_of(y)), job.describe(result)
    picture = Image(result.image, spacing, job.operator.unit, source=source, processing=words)
    return replace(result, image=picture)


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
