"""Which solver runs, by what the prior offers."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from priorfield.estimator.denoiser import Denoiser
from priorfield.priors.pairwise import QGGMRF
from priorfield.priors.protocol import Prior
from priorfield.solvers.annealing import anneal, anneal_noise
from priorfield.solvers.majorization import Majorization
from priorfield.solvers.problem import Callback, Problem
from priorfield.solvers.result import Estimate
from priorfield.support.arrays import Array

Method = Literal["auto", "map"]

_EXACT = 0.01  # of the image's contrast: what "exact" comes to in a solver


def _ignore(_: Array) -> None:
    pass


@dataclass(frozen=True)
class Solver:
    method: Method
    iterations: int
    tolerance: float | None
    """A share of the noise, or of the image's contrast where there is little noise."""

    def __call__(
        self,
        problem: Problem,
        prior: Prior,
        denoiser: Denoiser | None,
        guess: Array,
        contrast: float,
        strength: Array | float = 1.0,
        callback: Callback = _ignore,
    ) -> Estimate:
        """`strength` may differ from pixel to pixel if the measurements are the pixels."""
        report = callback if self.method == "auto" else _ignore
        if denoiser and problem.is_direct:
            annealed = anneal_noise(problem, denoiser, strength, report)
            if self.method == "auto":
                return annealed
            guess = annealed.x  # the cost has many poor minima near a rough start
        # The other solvers know only white noise and one strength.
        sigma = problem.sigma or _EXACT * contrast * problem.scales.gain
        problem = replace(problem, sigma=sigma * problem.correlation.white_equivalent)
        if isinstance(strength, np.ndarray):
            problem, strength = replace(problem, weights=problem.weights / strength), 1.0
        if denoiser and not problem.is_direct:
            guess, problem = anneal(problem, denoiser, guess, contrast, strength, report)
            if self.method == "auto":
                return problem.concluded(Estimate(guess))
        scale, has_energy = max(problem.image_noise, contrast / 2), hasattr(prior, "energy")
        # A quick pairwise estimate shows which measurements to trust. It also saves an implicit
        # prior many of its short steps.
        for _ in range(0 if denoiser or not contrast else problem.reweightings or not has_energy):
            pairwise = QGGMRF().calibrated(contrast, problem.pixel_noise)
            rough = Majorization(problem, pairwise, strength, self.iterations, _ignore)
            guess = rough.minimise(guess, 0.03 * scale).x.astype(guess.dtype)
            if (problem := problem.reweighted(guess)) is rough.problem:
                break
        solver = Majorization(problem, prior, strength, self.iterations, callback)
        if has_energy:
            return problem.concluded(solver.minimise(guess, (self.tolerance or 2e-3) * scale))
        return problem.concluded(solver.settle(guess, (self.tolerance or 0.013) * scale))
