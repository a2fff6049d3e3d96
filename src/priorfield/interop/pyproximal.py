"""Our priors in PyProximal's solvers."""

from collections.abc import Sequence
from typing import Any

from priorfield.api.prox import prox
from priorfield.planning.choose_prior import given_prior
from priorfield.priors.protocol import Prior
from priorfield.support.arrays import Array, non_negative
from priorfield.support.extras import require
from priorfield.support.outputs import PathLike

ProxOperator: Any = require("pyproximal", "pyproximal", "this plug-in").ProxOperator


class PriorOperator(ProxOperator):  # type: ignore[misc]
    """`strength u(x)`, for flat arrays that are images of `shape`.

    The prior is used as it is, so it must be in the images' unit. `options` are those of `prox`.
    """

    def __init__(
        self, prior: Prior | PathLike, shape: Sequence[int], strength: float = 1.0, **options: Any
    ) -> None:
        super().__init__(None, hasgrad=True)
        self.prior: Any = given_prior(prior, None, has_channels=True)
        self.shape, self.strength = tuple(shape), non_negative(strength, "strength")
        self._options = options

    def __call__(self, x: Array) -> float:
        """0 for a prior without an energy, since solvers only print it."""
        has_energy = hasattr(self.prior, "energy")
        return self.strength * self.prior.energy(x.reshape(self.shape)) if has_energy else 0.0

    def prox(self, x: Array, tau: float) -> Array:
        image = prox(self.prior, x.reshape(self.shape), float(tau) * self.strength, **self._options)
        return image.reshape(x.shape)

    def grad(self, x: Array) -> Array:
        return self.strength * self.prior.gradient(x.reshape(self.shape)).reshape(x.shape)
