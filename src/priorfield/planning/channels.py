"""Denoising channels together when no prior was made for them."""

from dataclasses import replace

import numpy as np

from priorfield.planning.choose_prior import detail_covariance
from priorfield.planning.scaling import fitted_prior
from priorfield.priors.loading import load_prior
from priorfield.priors.protocol import Prior
from priorfield.solvers.choice import Solver
from priorfield.solvers.problem import Callback, Problem
from priorfield.solvers.result import Estimate
from priorfield.support.arrays import Array


def denoise_components(
    problem: Problem, prior: Prior, solver: Solver, strength: Array | float, callback: Callback
) -> Estimate:
    """Denoise the channels' principal components, each with a grey prior.

    What the channels share gathers in the first, where it stands far above the noise. Channels that
    share nothing are their own components, so they lose nothing.
    """
    real = np.minimum.reduce(np.broadcast_to(problem.real, problem.y.shape))
    scales = problem.channel_scales()
    column = (slice(None), *(None,) * real.ndim)
    even = problem.y / scales[column]
    detail = problem.decisions.once("detail", lambda: detail_covariance(even, real))
    axes = np.linalg.eigh(detail)[1].T[::-1].astype(np.float32)
    variances = 1 / (problem.weights * scales[column] ** 2)
    components = np.tensordot(axes, even, 1)
    converged = True

    def channels() -> Array:
        return np.tensordot(axes.T, components, 1) * scales[column]

    for n, axis in enumerate(axes):
        planes = problem.correlation.planes
        own = planes[np.abs(axis).argmax() % len(planes)]
        one = replace(
            problem,
            y=components[n].copy(),
            weights=1 / np.tensordot(axis**2, variances, 1),
            bounds=None,
            correlation=replace(problem.correlation, planes=(own,)),
            real=real,
            decisions=problem.decisions.part(f"component {n}"),
        )
        if np.ptp(one.y[real]) == 0:
            continue
        is_mean = n == 0 and prior.span is None and abs(np.sign(axis).sum()) == len(axis)
        own_prior = prior.rescaled(float(axis @ (1 / scales))) if is_mean else load_prior("photo")
        fitted, contrast = fitted_prior(own_prior, one, one.y)
        pixels = strength.mean(axis=0) if isinstance(strength, np.ndarray) else strength
        estimate = solver(one, fitted, one.y, contrast, pixels)
        components[n], converged = estimate.x, converged and estimate.converged
        callback(channels())
    return Estimate(problem.clip(channels()), None, converged)
