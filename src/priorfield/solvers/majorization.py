"""MAP estimation: minimise the cost with the prior replaced by its surrogate, and repeat."""

from collections.abc import Callable

import numpy as np

from priorfield.arrays import Array, rms
from priorfield.priors.protocol import Prior, Quadratic
from priorfield.progress import track
from priorfield.solvers.conjugate_gradients import conjugate_gradients
from priorfield.solvers.result import Estimate


def majorize(
    y: Array,
    start: Array,
    prior: Prior,
    sigma: float,
    strength: float,
    iterations: int,
    callback: Callable[[Array], None],
) -> Estimate:
    """Minimise `|y - x|^2 / (2 sigma^2) + strength u(x)`."""

    def cost(at: Quadratic) -> float:
        return float(np.sum((y - at.point) ** 2)) / (2 * sigma**2) + strength * (at.value or 0)

    def best_step(at: Quadratic) -> Array:
        diagonal = 1 / sigma**2 + strength * at.diagonal
        return conjugate_gradients(
            lambda v: v / sigma**2 + strength * at.hessian(v),
            (y - at.point) / sigma**2 - strength * at.gradient,
            lambda v: v / diagonal,
            steps=20,
            reduction=0.1,
        )

    surrogate = prior.surrogate(start.astype(np.float64))
    costs = [cost(surrogate)]
    for _ in track(range(iterations), "Minimising"):
        step = best_step(surrogate)
        surrogate = prior.surrogate(surrogate.point + step)
        costs.append(cost(surrogate))
        callback(surrogate.point)
        if rms(step) < 2e-3 * sigma:
            return Estimate(surrogate.point, costs)
    return Estimate(surrogate.point, costs, converged=False)
