"""MAP estimation: minimise the cost with the prior replaced by its surrogate, and repeat."""

from dataclasses import dataclass

import numpy as np

from priorfield.priors.protocol import Prior, Quadratic
from priorfield.solvers.problem import Callback, Problem
from priorfield.solvers.result import Estimate
from priorfield.support.arrays import Array, rms
from priorfield.support.progress import track


@dataclass(frozen=True)
class Majorization:
    """Minimises the problem's misfit plus `strength u(x)`, until the RMS change is small."""

    problem: Problem
    prior: Prior
    strength: float
    iterations: int
    callback: Callback

    def _inner_loop(self, at: Quadratic, steps: int) -> Array:
        weight = self.strength * self.problem.sigma**2
        return self.problem.surrogate(at.point).descend(
            at.point,
            weight * at.gradient,
            lambda v: weight * at.hessian(v),
            weight * at.diagonal,
            steps=steps,
            reduction=0.1,
        )

    def _cost(self, at: Quadratic) -> float:
        assert at.value is not None
        return self.problem.misfit(at.point) + self.strength * at.value

    def minimise(self, start: Array, tolerance: float) -> Estimate:
        """For a prior with an energy. Momentum is dropped whenever it would raise the cost."""
        at = self.prior.surrogate(start.astype(np.float64))
        costs, last, streak = [self._cost(at)], at.point, 0
        for _ in track(range(self.iterations), "Minimising"):
            before, x = at.point, self._inner_loop(at, steps=10)
            at = self.prior.surrogate(self.problem.clip(x + streak / (streak + 3) * (x - last)))
            cost, last, streak = self._cost(at), x, streak + 1
            if cost > costs[-1]:
                at = self.prior.surrogate(x)
                cost, streak = self._cost(at), 0
            if cost > costs[-1]:  # only rounding can do this, at the minimum
                return Estimate(before, costs)
            costs.append(cost)
            self.callback(self.problem.whole(at.point))
            if rms(at.point - before) < tolerance:
                return Estimate(at.point, costs)
        return Estimate(at.point, costs, converged=False)

    def settle(self, x: Array, tolerance: float) -> Estimate:
        """For an implicit prior: the fixed point.

        Its conditionals need not be those of any joint density, so some pixels would cycle for
        ever. Each pixel's step is halved whenever it turns back, and grows again while it does not.
        """
        damping, last = np.ones_like(x), np.zeros_like(x)
        for _ in track(range(self.iterations), "Settling"):
            step = self._inner_loop(self.prior.surrogate(x), steps=4) - x
            onward = step * last >= 0
            damping = np.where(onward, np.minimum(damping * 1.2, 1), damping / 2)
            last = damping * (step + 0.55 * onward * last)
            x = self.problem.clip(x + last)
            self.callback(self.problem.whole(x))
            if rms(last) < tolerance:
                return Estimate(x)
        return Estimate(x, converged=False)
