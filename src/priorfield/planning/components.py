"""Denoising channels together when no prior was made for them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from priorfield.noise.channels import principal_axes
from priorfield.priors.loading import load_prior
from priorfield.priors.protocol import Prior
from priorfield.solvers.problem import Problem
from priorfield.support.arrays import Array


@dataclass(frozen=True)
class Components:
    """The channels' principal components, each of which gets a grey prior.

    What the channels share gathers in the first, where it stands far above the noise. Channels that
    share nothing are their own components, so they lose nothing.
    """

    axes: Array
    scales: Array
    """Each channel's noise, which is divided out."""

    @classmethod
    def of(cls, problem: Problem) -> Components:
        scales, mixing = problem.scales.channels, problem.correlation.mixing
        if mixing is None:
            return cls(principal_axes((problem.y.T / scales).T, _real(problem)), scales)
        return cls(np.linalg.qr(mixing.T)[0].T.astype(np.float32), scales)

    def prior(self, number: int, chosen: Prior) -> Prior:
        """One in absolute units, such as `ct`, fits only a mean of the channels."""
        axis = self.axes[number]
        is_mean = number == 0 and chosen.span is None and abs(np.sign(axis).sum()) == len(axis)
        return chosen.rescaled(float(axis @ (1 / self.scales))) if is_mean else load_prior("photo")

    def values(self, problem: Problem) -> Array:
        return np.tensordot(self.axes, (problem.y.T / self.scales).T, 1)

    def split(self, problem: Problem) -> Iterator[Problem]:
        variances, shared = 1 / (problem.weights.T * self.scales**2).T, problem.correlation
        for n, (axis, y) in enumerate(zip(self.axes, self.values(problem), strict=True)):
            own = shared.planes[
                np.abs(axis).argmax() % len(shared.planes) if shared.mixing is None else n
            ]
            yield replace(
                problem,
                y=y,
                weights=1 / np.tensordot(axis**2, variances, 1),
                sigma=problem.sigma
                * (1 if shared.mixing is None else float(np.linalg.norm(shared.mixing[n]))),
                bounds=None,
                correlation=replace(problem.correlation, planes=(own,), mixing=None),
                real=_real(problem),
            )

    def join(self, components: Array) -> Array:
        return (np.tensordot(self.axes.T, components, 1).T * self.scales).T


def _real(problem: Problem) -> Array:
    return np.minimum.reduce(np.broadcast_to(problem.real, problem.y.shape))
