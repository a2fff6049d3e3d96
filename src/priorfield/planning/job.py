"""One solve of measurements that are in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorfield.estimator.passes import Effort
from priorfield.images.patches import full_window
from priorfield.noise.channels import AnyNoise
from priorfield.planning.channels import denoise_components
from priorfield.planning.choose_prior import default_prior, given_prior
from priorfield.planning.devices import checked_device, on_device
from priorfield.planning.measurements import Measurements
from priorfield.planning.pose import Limits, pose, settled_noise
from priorfield.planning.scaling import fitted_prior
from priorfield.planning.strength import Strength, pixel_strengths
from priorfield.priors.loading import public_name
from priorfield.priors.protocol import Prior
from priorfield.solvers.choice import Method, Solver
from priorfield.solvers.result import Estimate, Result
from priorfield.support.arrays import Array
from priorfield.support.decisions import Decisions
from priorfield.support.outputs import PathLike
from priorfield.support.threads import using_threads

Bounds = tuple[float | None, float | None]

_EXACT = 0.01  # of the image's contrast: what "exact" comes to in a solver


@dataclass(frozen=True)
class Job:
    """Everything that `solve` was told, but for the measurements and their noise."""

    operator: Any
    prior: Prior | PathLike | None
    strength: Strength
    keep: float
    limits: Limits
    solver: Solver
    device: Any
    threads: int | None

    @classmethod
    def of(
        cls,
        operator: Any = None,
        *,
        prior: Prior | PathLike | None,
        strength: Strength,
        method: Method,
        effort: Effort,
        bounds: Bounds | None,
        iterations: int,
        device: Any,
        threads: int | None,
        keep: float = 0.0,
        tolerance: float | None = None,
    ) -> "Job":
        """From `solve`'s arguments, checked before any long work."""
        if not 0 <= keep <= 1 or (keep and operator is not None):
            raise ValueError(f"keep is a share from 0 to 1, for denoising only, but is {keep}")
        low, high = bounds or (None, None)
        limits = (
            -math.inf if low is None else float(low),
            math.inf if high is None else float(high),
        )
        if not limits[0] < limits[1]:
            raise ValueError(f"bounds must be (least, greatest), but are {bounds}")
        if device is not None:
            checked_device(device)
        solver = Solver(method, iterations, tolerance, effort)
        bounded = None if limits == (-math.inf, math.inf) else limits
        return cls(operator, prior, strength, keep, bounded, solver, device, threads)

    def __call__(
        self,
        y: ArrayLike,
        noise: AnyNoise,
        channel_axis: int | None = None,
        decisions: Decisions | None = None,
        callback: Callable[[Array], object] | None = None,
    ) -> Result[Any]:
        with using_threads(self.threads), on_device(self.device):
            measured = Measurements(y, self.operator, channel_axis, decisions)
            return self._solve(measured, noise, callback)

    def describe(self, result: Result[Any]) -> str:
        return (
            f"{'Denoised' if self.operator is None else 'Restored'} by priorfield: "
            f"prior {public_name(result.prior)}; noise {result.noise}; "
            f"strength {self.strength}" + (f"; keep {self.keep}" if self.keep else "")
        )

    def _solve(
        self, measured: Measurements, noise: AnyNoise, callback: Callable[[Array], object] | None
    ) -> Result[Any]:
        given = measured.decisions.once(
            "given prior",
            lambda: (
                self.prior is not None
                and given_prior(self.prior, measured.unit, measured.channels > 0)
            ),
        )
        strengths = pixel_strengths(self.strength, measured)
        noise = settled_noise(noise, measured)
        problem, transform = pose(measured, noise, self.limits)
        guess = problem.first_guess()
        real = np.broadcast_to(problem.real, guess.shape)
        prior = given or measured.decisions.once(
            "prior", lambda: default_prior(measured, guess, real, problem.image_noise)
        )
        full_window(prior.patch, guess.shape)

        def finished(x: Array) -> Array:
            x = transform.inverse(x)
            if self.keep:
                x = x + np.float32(self.keep) * measured.known * (measured.values - x)
            return measured.array(x, self.limits, exact=problem.sigma == 0)

        def report(x: Array) -> None:
            if callback is not None:
                callback(finished(x))

        untouched = measured.is_direct and (problem.sigma == 0 or self.strength == 0)
        if untouched or guess.max(initial=-np.inf, where=real) <= guess.min(
            initial=np.inf, where=real
        ):
            estimate = Estimate(guess, [] if self.solver.method == "map" else None)
            restored = measured.array(measured.values if measured.is_direct else guess, self.limits)
        elif not given and measured.is_direct and measured.channels > prior.channels:
            estimate = denoise_components(problem, prior, self.solver, strengths, report)
            restored = finished(estimate.x)
        else:
            prior, contrast = fitted_prior(prior, problem, guess)
            solvable = replace(problem, sigma=problem.sigma or _EXACT * contrast * problem.gain)
            estimate = self.solver(
                solvable, prior.with_channel_axis(0), guess, contrast, strengths, report
            )
            restored = finished(estimate.x)
        result: Result[Any] = Result(
            restored, estimate.costs, estimate.converged, noise, self.strength, prior
        )
        return replace(result, image=measured.picture(restored, self.describe(result)))
