"""Fitting a sinogram by way of one Lagrange multiplier for each ray.

The image that lowers `sum w (A x - y)^2 + rho |x - target|^2` is `target + A' m`, where
`(A A' + rho / w) m = y - A target`. With few views `A' A` is nearly singular, but `A A'` is nearly
one filter along each view, so conjugate gradients on `m` need a fraction of the steps.
"""

import copy
from itertools import islice

import numpy as np
import scipy.fft

from priorfield.operators.conjugate_gradients import conjugate_steps, dot
from priorfield.operators.protocol import Linear, Operator
from priorfield.support.arrays import Array, Shape

_LEVELS = 3  # of weight, each with a filter of its own
_KEPT = 0.8  # of the last call's multipliers, as the next one's start
_MISMATCH = 0.1  # pixels cannot fit a sinogram exactly, and trying to would diverge
_MOST_STEPS = 8
_SETTLED = 0.15  # a step that gains less than this share of all so far is the last


class Multipliers:
    """A `Proximal` that carries its multipliers from call to call."""

    def __init__(self, operator: Operator, shape: Shape, y: Array, weights: Array) -> None:
        """`shape` is that of the smallest image that `operator` takes."""
        self._operator, self._y = operator, y
        self._size = scipy.fft.next_fast_len(y.shape[-1] * 5 // 4, real=True)
        self._response = self._measure_response(shape)
        chords = operator.forward(np.ones(shape, y.dtype))
        chords = np.maximum(chords / chords.max(), 0.05) ** 0.7
        self._chords = chords if chords.ndim == y.ndim else chords[:, None]
        self._least_slack = _MISMATCH * float(np.median(self._response)) * self._chords
        self._multipliers = np.zeros_like(y)
        self._spread: Array | float = 0.0
        self._weigh(weights)

    def reweighted(self, y: Array, weights: Array) -> Multipliers:
        """For slightly other measurements. It goes on from where this one has got to."""
        other = copy.copy(self)
        other._y, other._multipliers = y, self._multipliers * (weights > 0)
        other._spread = self._operator.adjoint(other._multipliers)
        other._weigh(weights)
        return other

    def _weigh(self, weights: Array) -> None:
        used = weights > 0
        self._variances = 1 / np.where(used, weights, 1)
        logs = np.log(self._chords / self._variances)
        low, high = np.quantile(logs[used][:: used.sum() // 9973 + 1], [0.02, 0.98])
        levels = np.linspace(low, high + 1e-3, _LEVELS)
        self._weights = np.exp(levels).tolist()
        self._shares = [
            (used * np.sqrt(np.interp(logs, levels, peak) / self._chords)).astype(weights.dtype)
            for peak in np.eye(_LEVELS)
        ]

    def _measure_response(self, shape: Shape) -> Array:
        """Of `A A'` along a view, to the shadow of a point."""
        point = np.zeros(shape, self._y.dtype)
        point[tuple(side // 2 for side in shape)] = 1
        shadow = self._operator.forward(point)
        shadow = shadow / shadow.max()
        echo = self._operator.forward(self._operator.adjoint(shadow))
        given, found = (
            scipy.fft.rfft(one.reshape(-1, one.shape[-1]), self._size) for one in (shadow, echo)
        )
        powers = np.sum(np.abs(given) ** 2, axis=0)
        response = np.sum((found * given.conj()).real, axis=0) / (powers + 1e-3 * powers.max())
        taper = (1 - 2 * np.arange(self._size, dtype=response.dtype) / self._size) ** 2
        return np.abs(scipy.fft.rfft(scipy.fft.irfft(response, self._size) * taper))

    def _preconditioner(self, rho: float) -> Linear:
        filters = [1 / (self._response + rho / weight) for weight in self._weights]

        def precondition(rays: Array) -> Array:
            total = np.zeros_like(rays)
            for share, gains in zip(self._shares, filters, strict=True):
                transform = gains * scipy.fft.rfft(share * rays, self._size)
                total += share * scipy.fft.irfft(transform, self._size)[..., : rays.shape[-1]]
            return total

        return precondition

    def __call__(self, target: Array, rho: float, x: Array) -> Array:
        forward, precondition = self._operator.forward, self._preconditioner(rho)
        slack = rho * self._variances + self._least_slack
        multipliers, spread = _KEPT * self._multipliers, _KEPT * self._spread
        residual = self._y - forward(target + spread) - slack * multipliers
        steps = conjugate_steps(
            self._operator.adjoint,
            lambda rays, image: dot(image, image) + dot(rays, slack * rays),
            lambda rays, image: forward(image) + slack * rays,
            residual,
            precondition,
        )
        gained = 0.0
        for length, rays, image, gain in islice(steps, _MOST_STEPS):
            multipliers, spread = multipliers + length * rays, spread + length * image
            if gain < _SETTLED * (gained := gained + gain):
                break
        self._multipliers, self._spread = multipliers, spread
        return target + spread
