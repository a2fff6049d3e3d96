"""The proximal map, through which other optimisers use a prior."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorfield.api.solve import warn_unless_converged
from priorfield.operators.protocol import Identity
from priorfield.planning.devices import device_of, from_tensor, like, on_device
from priorfield.priors.loading import load_prior
from priorfield.priors.protocol import Prior
from priorfield.solvers.choice import Solver
from priorfield.solvers.problem import Problem
from priorfield.support.arrays import count, finite_array, non_negative, positive
from priorfield.support.outputs import PathLike
from priorfield.support.threads import using_threads


def prox(
    prior: Prior | PathLike,
    v: ArrayLike,
    tau: float,
    *,
    iterations: int = 1000,
    tolerance: float = 1e-4,
    device: Any = None,
    threads: int | None = None,
) -> Any:
    """A stationary point of `tau u(x) + |x - v|^2 / 2`; for an implicit prior, the fixed point.

    The prior is used exactly as it is, and nothing is derived from `v`. It stops at an RMS change
    of `tolerance` times `sqrt(tau)`. The result is float64 if `v` is, and otherwise float32,
    and a tensor or `DataArray` if `v` is. `device` and `threads` are as in `solve`.

    >>> from priorfield import QGGMRF
    >>> prox(QGGMRF(sigma=1, c=1), np.eye(2), tau=1e4).round(2)
    array([[0.5, 0.5],
           [0.5, 0.5]])
    """
    if not isinstance(prior, Prior):
        prior = load_prior(prior)
    values = np.asarray(from_tensor(v))
    point = finite_array(values, "v")
    dtype = np.float64 if values.dtype == np.float64 else np.float32
    if non_negative(tau, "tau") == 0:
        return like(point.astype(dtype), v)
    problem = Problem(point, Identity(), np.ones_like(point), math.sqrt(tau), None, is_direct=True)
    solver = Solver("map", count(iterations, "iterations"), positive(tolerance, "tolerance"))
    denoiser = prior.denoiser("balanced")
    if denoiser is not None:
        noise = problem.patch_noise(prior.patch, prior.channels)
        denoiser = denoiser.adapted(point, np.ones(point.shape, bool), *noise)
    elif device is not None:
        raise ValueError(f"device= is for a GM-MRF, but the prior is {prior}; leave it out")
    with using_threads(threads), on_device(device or device_of(v)):
        estimate = solver(problem, prior, denoiser, point, contrast=0.0)
    warn_unless_converged(estimate.converged)
    return like(estimate.x.astype(dtype), v)
