"""Restoring an image."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from priorfield.api.choose_prior import default_prior, given_prior, scaled_to
from priorfield.arrays import Array, count, non_negative
from priorfield.atomic import PathLike
from priorfield.fill import fill_gaps
from priorfield.image import Image, as_image
from priorfield.learning.white_noise import white_level
from priorfield.noise import Noise
from priorfield.patches import full_window
from priorfield.priors.gm_mrf import GMMRF
from priorfield.priors.protocol import Prior
from priorfield.solvers.annealing import anneal
from priorfield.solvers.majorization import majorize
from priorfield.solvers.result import Estimate, Result
from priorfield.threads import using_threads

Method = Literal["auto", "map"]


class Options(TypedDict, total=False):
    """The keywords of `solve`."""

    prior: Prior | PathLike | None
    noise: Noise | float | None
    strength: float
    method: Method
    iterations: int
    channel_axis: int | None
    threads: int | None
    callback: Callable[[Array], object] | None


def solve(
    y: ArrayLike,
    operator: None = None,
    *,
    prior: Prior | PathLike | None = None,
    noise: Noise | float | None = None,
    strength: float = 1.0,
    method: Method = "auto",
    iterations: int = 100,
    channel_axis: int | None = None,
    threads: int | None = None,
    callback: Callable[[Array], object] | None = None,
) -> Result[Any]:
    """Estimate the image behind the measurements `y`.

    Args:
        y: An array or an `Image`. It is never modified, and its units are kept.
        operator: What turned the image into `y`; `None` for denoising.
        prior: A prior, a shipped prior's name or a prior file. `None` picks a shipped one.
        noise: The standard deviation of white noise, or a `Noise`. `None` estimates it.
        strength: The prior's weight; larger is smoother.
        method: `"auto"` gives the least error. `"map"` minimises the cost
            `|y - x|^2 / (2 sigma^2) + strength u(x)`.
        iterations: The most iterations that a minimisation may take.
        channel_axis: The axis of `y` that holds channels, if any.
        threads: At most this many threads; by default, one for each core.
        callback: Called with the estimate after each pass or iteration.

    >>> y = np.random.default_rng(0).normal(100, 5, (64, 64))
    >>> round(solve(y).noise.sigma)
    5
    """
    image = as_image(y, channel_axis)
    strength = non_negative(strength, "strength")
    count(iterations, "iterations")
    if method not in ("auto", "map"):
        raise ValueError(f'method must be "auto" or "map", but is {method!r}')
    values, valid = image.to_planes(image.data), image.to_planes(image.valid)

    def finished(x: Array) -> Array:
        return np.where(image.valid, image.from_planes(x), image.data).astype(np.float32)

    def report(x: Array) -> None:
        if callback is not None:
            callback(finished(x))

    with using_threads(threads):
        chosen = None if prior is None else given_prior(prior, image)
        if noise is None:
            noise = white_level(values, valid)
        if not isinstance(noise, Noise):
            noise = Noise(noise)
        chosen = chosen or default_prior(values, valid, image.unit, noise.sigma)
        full_window(chosen.patch, values.shape)
        if noise.sigma * strength == 0 or not valid.any() or np.ptp(values[valid]) == 0:
            estimate = Estimate(values, [] if method == "map" else None)
        else:
            chosen = scaled_to(chosen, values, valid)
            on_planes = chosen.with_channel_axis(0)
            assert isinstance(on_planes, GMMRF)
            filled = fill_gaps(values, valid)
            width = noise.sigma * math.sqrt(strength)
            if method == "auto":
                estimate = anneal(filled, on_planes, width, report)
            else:
                start = anneal(filled, on_planes, width, lambda _: None).x
                estimate = majorize(
                    filled, start, on_planes, noise.sigma, strength, iterations, report
                )
    restored: Any = finished(estimate.x)
    if isinstance(y, Image):
        processing = f"Denoised by priorfield: prior {chosen.name or chosen}, noise {noise}"
        restored = replace(image, data=restored, processing=processing)
    return Result(restored, estimate.costs, estimate.converged, noise, strength, chosen)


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
    return solve(y, **options).image
