"""Making noise that follows the signal even, and taking the bias out of the result.

The bias comes from that transform, from clipping and from the magnitude in MRI.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, ndtri, xlogy

from priorfield.noise.model import NoiseModel
from priorfield.support.arrays import Array

_NODES = 64
_MOST_EASING = 0.45  # the power that gave fully developed speckle the least error
_FEW = 24  # photons, below which their count is far from a smooth distribution
_NORMAL = ndtri((np.arange(_NODES) + 0.5) / _NODES)
_NORMAL /= _NORMAL.std()
_OTHER = np.array([-1.53, -0.68, -0.44, 0.0, 0.44, 0.68, 1.53])[:, None, None]
_OTHER /= _OTHER.std()


class Response(NamedTuple):
    """Of stabilised measurements, at some true values."""

    truths: Array
    means: Array
    spreads: Array


class Stabiliser:
    """The generalised Anscombe transform, scaled to leave typical `values` as they are."""

    def __init__(self, noise: NoiseModel, values: Array) -> None:
        self._noise = replace(noise, weights=None, spectrum=None)
        typical = float(np.median(values[:: values.size // 9973 + 1]))
        self._typical = max(typical, noise.offset) if noise.follows_signal else typical
        # Speckle has no noise at all in the dark, where the curve would be endlessly steep.
        self._floor = (
            3 / 8 * noise.gain**2 + (noise.speckle * (self._typical - noise.offset) / 30) ** 2
        )
        self._floor = self._floor or (noise.speckle * float(np.ptp(values)) / 300) ** 2
        # A logarithm would give strong speckle a long dark tail, so it is eased towards a root.
        self._easing = min(noise.speckle, _MOST_EASING)
        self.sigma = float(self._root(self._typical))
        """The standard deviation of the stabilised noise."""

    def _root(self, x: Array | float) -> Array:
        return np.sqrt(self._noise.variance(x) + self._floor)

    def forward(self, y: Array) -> Array:
        """About the integral of `sigma` over the noise's standard deviation."""
        noise = self._noise
        if not noise.follows_signal:
            return y
        root = self._root(y)
        above = 2 * (np.maximum(y, noise.offset) - self._typical) / (root + self.sigma)
        # Below the offset the noise is even, so the curve goes on as a straight line.
        below = np.minimum(y - noise.offset, 0) / root
        if noise.speckle:
            above, below = np.interp(y, *self._curve), below * (root / self.sigma) ** self._easing
        return (self._typical + self.sigma * (above + below)).astype(y.dtype)

    @cached_property
    def _curve(self) -> tuple[Array, Array]:
        """Values above the offset, and the standard deviations from the typical one to each."""
        values = self._noise.offset + self._floor**0.5 * np.sinh(np.linspace(0, 25, 2000))
        roots = self._root((values[1:] + values[:-1]) / 2)
        steps = np.r_[0, np.cumsum(np.diff(values) * (roots / self.sigma) ** self._easing / roots)]
        return values, steps - np.interp(self._typical, values, steps)

    def _measurements(self, truths: Array) -> tuple[Array, Array]:
        """Values on the first and last axes, and their chances, for a column of `truths`."""
        noise, chances = self._noise, np.full((len(truths), _NODES), 1 / _NODES)
        spread, heights = np.sqrt(noise.variance(truths)), np.maximum(truths - noise.offset, 0)
        if noise.rician:
            return np.hypot(truths + spread * _NORMAL, spread * _OTHER), chances
        # Wilson and Hilferty's cube gives quantiles with the skew of photons and of speckle.
        third = noise.gain**2 * heights + 2 * noise.speckle**4 * heights**3
        bend = np.clip(third / np.maximum(spread, 1e-100) ** 3, 1e-4, 2) / 6
        cubes = np.maximum(1 + bend * _NORMAL, 0) ** 3
        values = truths + spread * (cubes - cubes.mean(1, keepdims=True)) / cubes.std(
            1, keepdims=True
        )
        # Only read noise goes below darkness.
        values = np.maximum(
            values,
            truths - heights + _NORMAL[0] * np.sqrt(noise.variance(noise.offset) + self._floor),
        )
        if not noise.gain or noise.speckle:
            return values[None], chances
        photons, counts = heights / noise.gain, np.arange(_NODES)
        exact = truths - heights + noise.gain * counts + (noise.sigma or 0) * _OTHER
        poisson = np.exp(xlogy(counts, photons) - photons - gammaln(counts + 1))
        return np.where(photons < _FEW, exact, values), np.where(photons < _FEW, poisson, chances)

    @cached_property
    def response(self) -> Response:
        noise = self._noise
        low, high = max(noise.clipped[0], 0 if noise.rician else -np.inf), noise.clipped[1]
        # Fixed steps, which grow away from the dark, give every block the same curve.
        steps = self.sigma * np.sinh(np.arange(-320, 321) / 20) / 8
        anchor = noise.offset if noise.follows_signal else self._typical
        ends = [low + np.abs(steps[320:480]), high - np.abs(steps[320:480])]
        truths = np.concatenate([anchor + steps, *ends]).clip(low, high)
        truths = np.unique(truths[np.isfinite(truths)])
        values, chances = self._measurements(truths[:, None])
        even = self.forward(np.clip(values, *noise.clipped))
        means = np.sum(even.mean(axis=0) * chances, axis=1)
        variances = np.sum(np.mean((even - means[:, None]) ** 2, axis=0) * chances, axis=1)
        return Response(truths, np.maximum.accumulate(means), np.sqrt(variances))

    def mean(self, truth: Array) -> Array:
        """Of its stabilised measurements."""
        return np.interp(truth, self.response.truths, self.response.means).astype(np.float32)

    def inverse(self, x: Array) -> Array:
        """The values whose stabilised measurements average `x`."""
        return np.interp(x, self.response.means, self.response.truths).astype(np.float32)

    def spread(self, x: Array) -> Array:
        """Of stabilised measurements that average `x`, as a share of `sigma`."""
        response = self.response
        return np.interp(x, response.means, response.spreads / self.sigma).astype(np.float32)
