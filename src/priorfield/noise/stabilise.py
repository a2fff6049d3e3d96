"""Making photon noise even, and taking the bias of that and of clipping out of the result."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from priorfield.noise.model import NoiseModel
from priorfield.support.arrays import Array


class Stabiliser:
    """The generalised Anscombe transform, scaled to leave typical `values` as they are."""

    def __init__(self, noise: NoiseModel, values: Array) -> None:
        self._noise = replace(noise, weights=None, spectrum=None)
        typical = float(np.median(values[:: values.size // 9973 + 1]))
        self._typical = max(typical, noise.offset) if noise.gain else typical
        self.sigma = float(self._root(self._typical))
        """The standard deviation of the stabilised noise."""

    @property
    def lit(self) -> float:
        """The stabilised value below which photons are too few for their noise to be made even."""
        noise = self._noise
        return (
            float(self.forward(np.array(noise.offset + 2 * noise.gain))) if noise.gain else -np.inf
        )

    def _root(self, x: Array | float) -> Array:
        return np.sqrt(self._noise.variance(x) + 3 / 8 * self._noise.gain**2)

    def forward(self, y: Array) -> Array:
        noise = self._noise
        if not noise.gain:
            return y
        root = self._root(y)
        # Below the offset the noise is even, so the curve goes on as a straight line.
        above = 2 * (np.maximum(y, noise.offset) - self._typical) / (root + self.sigma)
        steps = above + np.minimum(y - noise.offset, 0) / root
        return (self._typical + self.sigma * steps).astype(y.dtype)

    def inverse(self, x: Array) -> Array:
        """The values whose stabilised measurements average `x`."""
        noise = self._noise
        # Fixed steps, which grow away from the dark, give every block the same curve.
        steps = self.sigma * np.sinh(np.arange(-600, 601) / 40) / 2
        anchor = noise.offset if noise.gain else self._typical
        ends = [
            end + side * np.abs(steps[::4])
            for end, side in zip(noise.clipped, (1, -1), strict=True)
        ]
        truths = np.concatenate([anchor + steps, *ends]).clip(*noise.clipped)
        truths = np.unique(truths[np.isfinite(truths)])[:, None]
        spread = np.sqrt(noise.variance(truths))
        photons = noise.gain * np.maximum(truths - noise.offset, 0)
        skew = np.minimum(noise.gain * photons / np.maximum(spread, 1e-100) ** 3, 1.5)
        normal = ndtri((np.arange(100) + 0.5) / 100)
        # Cornish and Fisher's expansion gives quantiles with the skew of photon counts.
        quantiles = truths + spread * (normal + skew / 6 * (normal**2 - np.mean(normal**2)))
        means = self.forward(np.clip(quantiles, *noise.clipped)).mean(axis=1)
        return np.interp(x, np.maximum.accumulate(means), truths[:, 0]).astype(np.float32)
