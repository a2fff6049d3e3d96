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
        annealed = None
        if denoiser and problem.is_direct:
            annealed = anneal_noise(problem, denoiser, strength, report)
            if self.method == "auto":
                return annealed
        # The other solvers know only white noise and one strength.
        sigma = problem.sigma or _EXACT * contrast * problem.scales.gain
        problem = replace(problem, sigma=sigma * problem.correlation.white_equivalent)
        if isinstance(strength, np.ndarray):
            problem, strength = replace(problem, weights=problem.weights / strength), 1.0
        if denoiser:
            annealed = annealed or anneal(problem, denoiser, guess, contrast, strength, report)
            if self.method == "auto":
                return annealed
            guess = annealed.x  # the cost has many poor minima near a rough start
        scale = max(problem.image_noise, contrast / 2)
        solver = Majorization(problem, prior, strength, self.iterations, callback)
        if hasattr(prior, "energy"):
            return solver.minimise(guess, (self.tolerance or 2e-3) * scale)
        if contrast:
            # An implicit prior takes short steps, so a quick pairwise estimate saves it many.
            pairwise = QGGMRF().calibrated(contrast, problem.pixel_noise)
            rough = Majorization(problem, pairwise, strength, self.iterations, _ignore)
            guess = rough.minimise(guess, 0.03 * scale).x.astype(guess.dtype)
        return solver.settle(guess, (self.tolerance or 0.013) * scale)
