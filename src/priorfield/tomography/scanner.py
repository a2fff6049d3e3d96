"""How to solve with any CT projector, ours or another package's."""

import math
from functools import partial

import numpy as np
import scipy.fft

from priorfield.noise.level import level_between_views, transmission_rate, transmission_weights
from priorfield.operators.protocol import Coverage, Linear, Operator, Proximal, Weigh
from priorfield.support.arrays import Array, Shape
from priorfield.tomography.multipliers import Multipliers
from priorfield.tomography.strays import evident_strays, strays

_BLURRED = (
    1.25  # views that differ by less than this more than their detectors show only the object
)


class Scanner(Operator):
    """From attenuation to line integrals, with views first and detectors last."""

    unit: str | None = "1/mm"
    noise_block = (1, 32)  # neighbouring views may have little in common

    def __init__(self, shape: Shape, views: int) -> None:
        """`shape` is the image's: one slice, or all of them if rays cross between slices."""
        self.shape, self._views = shape, views
        self._least = -math.inf
        self._support: Array | bool = True

    @property
    def coverage(self) -> Coverage:
        return Coverage(sparsity=min(self.shape[-2:]) / self._views, least=self._least)

    def weighting(self, y: Array, known: Array) -> Weigh:
        """As photon counts have them."""
        return partial(transmission_weights, rate=transmission_rate(y, known, self.noise_block))

    @property
    def view_order(self) -> Array:
        """The views by their angle."""
        return np.arange(self._views)

    def noise_level(self, y: Array, known: Array, weights: Array) -> float:
        """A scintillator blurs the noise along a view, but not from one view to the next."""
        order, finest = self.view_order, super().noise_level(y, known, weights)
        return max(finest, level_between_views(y, np.where(known, weights, 0), order) / _BLURRED)

    def credible(self, y: Array, weights: Array) -> Array:
        order = self.view_order
        return (weights > 0) & ~evident_strays(y[order], weights[order])[np.argsort(order)]

    def strays(self, y: Array, residual: Array, weights: Array) -> Array:
        """The rays that disagree with the rest, by their `residual` from an estimate."""
        order = self.view_order
        return strays(y[order], residual[order], weights[order])[np.argsort(order)]

    def proximal(self, y: Array, weights: Array) -> Proximal:
        return Multipliers(self, self.shape, y, weights)

    def preconditioner(self, weights: Array, curvature: Array | float) -> Linear:
        """Diagonal, circulant, diagonal (Fessler and Booth, 1999)."""
        if getattr(self, "_weighed", (None,))[0] is not weights:
            self._weighed = weights, *self._certainty_and_response(weights)
        _, certainty, response = self._weighed
        level = float(np.mean(curvature))
        typical = float(np.median(certainty[..., ::7, ::7][certainty[..., ::7, ::7] > 0]))
        inverse = 1 / (typical * response + level)
        knee = float(np.sqrt(response.mean() * np.median(response[::7, ::7])))
        scaling = self._support * np.sqrt((typical * knee + level) / (certainty * knee + level))
        unseen = np.logical_not(self._support).astype(weights.dtype) / level
        size, (rows, columns) = self._transform_size, self.shape[-2:]

        def precondition(v: Array) -> Array:
            transform = scipy.fft.rfft2(scaling * v, size) * inverse
            filtered = scipy.fft.irfft2(transform, size, overwrite_x=True)
            return scaling * filtered[..., :rows, :columns] + unseen * v

        return precondition

    @property
    def _transform_size(self) -> Shape:
        return tuple(
            scipy.fft.next_fast_len(side + side // 8, real=True) for side in self.shape[-2:]
        )

    def _certainty_and_response(self, weights: Array) -> tuple[Array, Array]:
        """The mean weight of each pixel's rays, and the frequency response of `A' A`."""
        point = np.zeros(self.shape, weights.dtype)
        point[tuple(side // 2 for side in self.shape)] = 1
        shadow, plane = self.forward(point), self.shape[-2:]
        spread = self.adjoint(shadow).reshape(-1, *plane).sum(axis=0)
        rays = self.adjoint(np.ones_like(shadow))
        rows, columns = (np.bartlett(2 * (side // 2) + 1)[:side] for side in plane)
        padded = np.pad(
            spread * np.outer(rows, columns).astype(weights.dtype),
            [(0, n) for n in np.subtract(self._transform_size, plane)],
        )
        response = np.abs(scipy.fft.rfft2(padded))
        return self.adjoint(weights) / rays.max(), response
