"""Restoring an image."""

import warnings
from collections.abc import Callable
from typing import Any, Unpack, overload

from numpy.typing import ArrayLike

from priorfield.estimator.passes import Effort
from priorfield.images.image import Image
from priorfield.planning import plan as planning
from priorfield.planning.options import Bounds, GivenNoise, Keywords, Options
from priorfield.planning.strength import Strength
from priorfield.priors.protocol import Prior
from priorfield.running.route import Route
from priorfield.solvers.choice import Method
from priorfield.solvers.result import Result
from priorfield.support.arrays import Array
from priorfield.support.outputs import PathLike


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
    link: bool = True,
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
        y: An array, a tensor, a Dask array, a `DataArray` or an `Image`; the result is of the
            same kind. It is never modified, and its units are kept.
        operator: `A`: an operator, or anything that `as_operator` takes. `None` denoises.
        prior: A prior, a shipped prior's name or a prior file. `None` picks a shipped one.
        noise: The standard deviation of white noise, a `Noise`, or one for each channel. `None`
            estimates it, and 0 says that the measurements are exact.
        strength: The prior's weight; larger is smoother. For denoising it may be a mapping from
            ranges of values or tissues, such as `{(-200, 200): 1.5, "bone": 0.5}`, and 1 elsewhere.
        keep: The share of the noise to leave in: the image's own, or for a beam, that of FBP.
        method: `"auto"` gives the least error. `"map"` minimises the cost
            `|y - A x|^2 / (2 sigma^2) + strength u(x)`. They differ only for a `GMMRF`.
        effort: `"fast"`, `"balanced"` or `"best"`: how much time a `GMMRF` spends on less error.
        link: Whether the slices or frames of a stack help each other, as far as they are alike.
        bounds: The least and greatest value of a pixel, such as `(0, None)`.
        iterations: The most iterations that a minimisation may take.
        tolerance: It stops at an RMS change of this share of the noise.
        channel_axis: The axis of `y` that holds channels, if any.
        device: Where PyTorch runs a `GMMRF`, such as `"cuda"`. `None` is the GPU of a tensor that
            is on one, and otherwise the CPU without PyTorch.
        threads: At most this many threads; by default, one for each core.
        callback: Called with the estimate as it improves.

    >>> import numpy as np
    >>> y = np.random.default_rng(0).normal(100, 5, (64, 64))
    >>> round(solve(y).noise.sigma)
    5
    """
    options = {name: value for name, value in locals().items() if name != "y"}
    return Route.decide(y, Options.of(**options)).solve()


class Plan(planning.Plan):
    """The noise, the prior and its scale, as `plan` decided them. It can be pickled."""

    @property
    def noise(self) -> Any:
        """Without the weights of uneven noise, which are found anew in each image."""
        return self.posing.noise

    def solve(self, y: ArrayLike) -> Result[Any]:
        """As `solve` does, with these decisions, for any measurements of the same kind."""
        return Route.following(self, y).solve()

    def __repr__(self) -> str:
        options, is_uneven = self.options, any(one and one.is_uneven for one in self.posing.gauges)
        facts = {
            "noise": self.noise.describe(self.header.unit) + ", uneven" * is_uneven,
            "prior": f"{self.prior.name or 'your own'}: {self.prior}",
            "links": self.describe_links(),
            "strength": options.strength,
            "method": f"{options.method}, with {options.effort} effort",
        }
        return "\n".join(f"{name:<10}{fact}" for name, fact in facts.items())


def plan(sample: ArrayLike, operator: Any = None, **options: Unpack[Keywords]) -> Plan:
    """Decide all that `solve` would for `sample`, so that a preview and a full run agree.

    >>> import numpy as np
    >>> y = np.random.default_rng(0).normal(100, 5, (64, 64))
    >>> bool((plan(y).solve(y).image == solve(y).image).all())
    True
    """
    return Plan(**vars(Route.decide(sample, Options.of(operator, **options)).plan))


def warn_unless_converged(converged: bool) -> None:
    if not converged:
        message = "the solve stopped before it had converged; allow more iterations="
        warnings.warn(message, RuntimeWarning, stacklevel=3)


@overload
def denoise(y: Image, **options: Unpack[Keywords]) -> Image: ...
@overload
def denoise(y: ArrayLike, **options: Unpack[Keywords]) -> Array: ...
def denoise(y: ArrayLike, **options: Unpack[Keywords]) -> Image | Array:
    """`y` without its noise. The options are those of `solve`.

    >>> import numpy as np
    >>> y = np.random.default_rng(0).normal(0, 40, (64, 64))
    >>> bool(denoise(y, prior="ct", noise=40).std() < 10)
    True
    """
    result = solve(y, **options)
    warn_unless_converged(result.converged)
    return result.image


@overload
def reconstruct(y: Image, operator: Any, **options: Unpack[Keywords]) -> Image: ...
@overload
def reconstruct(y: ArrayLike, operator: Any, **options: Unpack[Keywords]) -> Array: ...
def reconstruct(y: ArrayLike, operator: Any, **options: Unpack[Keywords]) -> Image | Array:
    """The image that `operator` turned into `y`. The options are those of `solve`.

    >>> import numpy as np
    >>> from priorfield import Subsample
    >>> reconstruct(np.eye(16), Subsample(2), noise=0).shape
    (32, 32)
    """
    result = solve(y, operator, **options)
    warn_unless_converged(result.converged)
    return result.image
