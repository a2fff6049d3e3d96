"""Densities of a pixel given its neighbours."""

from dataclasses import dataclass, fields, replace
from typing import Protocol

import numpy as np
from scipy.special import log_softmax, logsumexp

from priorfield.kernels.predictors import derivatives
from priorfield.support.arrays import Array, finite_array, positive
from priorfield.support.threads import parallel_map

_SHARE = 1 << 14  # pixels for one thread at a time


class Conditional(Protocol):
    """What `ImplicitMRF` needs of a density `p_s(x_s | neighbours)`."""

    @property
    def radius(self) -> int:
        """The neighbours are the other pixels of a square of side `2 radius + 1`."""

    def derivatives(self, x: Array, neighbours: Array) -> tuple[Array, Array, Array]:
        """Derivatives of `-log p_s` at every pixel of one plane, so they may vary over it.

        `x` is (rows, columns), and `neighbours` (n, rows, columns) in C order. It returns `d_s`,
        the derivative in the pixel; `H_ss > 0`, the curvature of a parabola that lies above
        `-log p_s`; and `H_sr`, the derivative of `d_s` in each neighbour, or an approximation.
        Each broadcasts to the shape of `x`, `x` and `neighbours`.
        """


def gate_features(neighbours: Array, power: float) -> Array:
    """Equation 14, for rows of neighbours."""
    centred = neighbours - neighbours.mean(axis=-1, keepdims=True)
    norms = np.linalg.norm(centred, axis=-1, keepdims=True)
    return centred * np.maximum(norms, 1e-10) ** (power - 1)


@dataclass(frozen=True, eq=False)
class GatedPredictors:
    """Equations 11 to 14: a mixture of linear predictors, gated by the neighbours' pattern.

    Each predictor's coefficients sum to 1, so brightness makes no difference.
    """

    weights: Array
    """`pi_k`: (M)."""
    centres: Array
    """The gate's means: (M, n)."""
    gate_sigma: float
    predictors: Array
    """`A_k`: (M, n)."""
    intercepts: Array
    """`beta_k`: (M)."""
    sigmas: Array
    """`sigma_k`: (M)."""
    power: float = 0.5

    def __post_init__(self) -> None:
        if np.ndim(self.gate_sigma) or np.ndim(self.power):
            raise ValueError("gate_sigma and power are single numbers")
        for field in fields(self):
            finite_array(getattr(self, field.name), field.name)
        positive(
            min(self.weights.min(), self.sigmas.min(), self.gate_sigma), "each weight and sigma"
        )
        shape = (len(self.weights), (2 * self.radius + 1) ** 2 - 1)
        vectors = {self.weights.shape, self.intercepts.shape, self.sigmas.shape}
        if {self.centres.shape, self.predictors.shape} != {shape} or vectors != {shape[:1]}:
            raise ValueError("the arrays fit no square neighbourhood and number of classes")
        if not np.allclose(self.predictors.sum(axis=1), 1, atol=1e-4):
            raise ValueError("each predictor's coefficients must sum to 1")

    @property
    def radius(self) -> int:
        return round(np.sqrt(self.predictors.shape[-1] + 1)) // 2

    def rescaled(self, scale: float) -> GatedPredictors:
        stretch = abs(scale) ** self.power
        return replace(
            self,
            centres=self.centres * stretch * np.sign(scale),
            gate_sigma=self.gate_sigma * stretch,
            intercepts=self.intercepts * scale,
            sigmas=self.sigmas * abs(scale),
        )

    def log_density(self, values: Array, neighbours: Array) -> Array:
        """Equation 11, for pixels (...) and their neighbours (..., n)."""
        gaps = gate_features(neighbours, self.power)[..., None, :] - self.centres
        logits = np.log(self.weights) - (gaps**2).sum(axis=-1) / (2 * self.gate_sigma**2)
        errors = (
            values[..., None] - neighbours @ self.predictors.T - self.intercepts
        ) / self.sigmas
        log_normal = -(errors**2) / 2 - np.log(np.sqrt(2 * np.pi) * self.sigmas)
        return logsumexp(log_softmax(logits, axis=-1) + log_normal, axis=-1)

    def derivatives(self, x: Array, neighbours: Array) -> tuple[Array, Array, Array]:
        """Equations 7 and 8."""
        scale = float(np.median(self.sigmas))
        unit = self.rescaled(1 / scale)
        zeros, ones = np.zeros_like(unit.sigmas), np.ones_like(unit.sigmas)
        gate = np.column_stack([unit.centres, zeros, zeros]) / unit.gate_sigma**2
        errors = np.column_stack([-unit.predictors, ones, -unit.intercepts]) / unit.sigmas[:, None]
        biases = np.log(unit.weights / unit.sigmas)
        biases -= (unit.centres**2).sum(axis=1) / (2 * unit.gate_sigma**2)
        rows = np.vstack([self.sigmas, ones, -self.predictors.T]) / self.sigmas**2
        both, biases, rows = (
            np.array(table, x.dtype, order="C")
            for table in (np.vstack([gate, errors]), biases, rows)
        )
        flat = x.ravel(), np.ascontiguousarray(neighbours, x.dtype).reshape(-1, x.size)
        out = np.empty((len(rows), x.size), x.dtype)

        def part(first: int) -> None:
            derivatives(
                *flat,
                first,
                min(first + _SHARE, x.size),
                scale,
                self.power,
                both,
                biases,
                rows,
                out,
            )

        list(parallel_map(part, range(0, x.size, _SHARE)))
        planes = out.reshape(-1, *x.shape)
        return planes[0], planes[1], planes[2:]
