"""Denoising an image whose range is far wider than its noise, as beside beads or open beam."""

import math

import numpy as np

from priorfield.estimator.denoiser import Denoiser, Dim
from priorfield.images.fill import local_mean
from priorfield.solvers.problem import Problem
from priorfield.support.arrays import Array

_WIDEST, _DIM = 150, (25, 100)  # standard deviations from black to white, and to the dim parts' top


def dim_parts(problem: Problem, black: float, span: float) -> Dim | None:
    """A prior that is stretched far beyond the noise takes that for the grain of a clean photo."""
    if span < _WIDEST * problem.sigma:
        return None
    most = float(np.quantile(problem.y.flat[:: problem.y.size // 9973 + 1], 0.9)) - black
    dim = float(np.clip(2 * most, *np.multiply(_DIM, problem.sigma)))
    return Dim(black, black + dim, span / dim)


def denoised(problem: Problem, denoiser: Denoiser, strength: Array | float) -> Array:
    """`strength` multiplies the noise's variance."""
    prior = denoiser.prior
    noise, sigma, levels = problem.patch_noise(prior.patch, prior.channels)
    if isinstance(strength, np.ndarray):
        levels = np.sqrt(strength) * (1 if levels is None else levels)
    else:
        sigma *= math.sqrt(strength)
    x = denoiser(problem.y, noise, sigma, levels)
    if denoiser.dim is None:
        return x
    black, white, gain = denoiser.dim
    y = black + gain * (np.minimum(problem.y, white) - black)
    dim = problem.y + (denoiser(y, noise, gain * sigma, levels) - y) / gain
    is_bright = local_mean((problem.y > white).astype(np.float32), 5) > 0
    return x + (1 - local_mean(is_bright.astype(np.float32), 3)) * (dim - x)
