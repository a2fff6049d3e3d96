"""The q-generalised Gaussian MRF: equations 16 and 17 of Haneda and Bouman."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from priorfield.images.patches import full_window
from priorfield.priors.protocol import Prior, Quadratic
from priorfield.priors.stencil import Stencil, neighbourhood, pairs, row_sums
from priorfield.support.arrays import Array, Shape, finite_array, non_negative, positive
from priorfield.support.threads import parallel_map

# Unless p = 2, rho's curvature is infinite at 0. Within this share of sigma it is a parabola.
_ROUNDING = 0.01
_STRIP = 2**15  # values at a time, so that the temporaries stay in the cache


class QGGMRF(Prior):
    """`u(x) = sum b rho(x_i - x_j) / (p sigma^p)` with `rho(t) = |t|^p / (1 + |t / c|^(p - q))`.

    The sum is over neighbouring pairs. A pixel's 8 (or 26) `b` fall with distance and sum to 1.
    `q = p` is the GGMRF. `c = 0` is the limit `|t|^q / (q sigma^q)`; with `q = 1`, total variation.

    Args:
        p: The power for small differences, up to 2.
        q: The power for large differences, from 1 to `p`.
        c: The difference at which one power gives way to the other.
        sigma: The scale. `solve` derives `c` and `sigma` from the data unless they are given;
            elsewhere they count as 1.
        dimensions: 2, or 3 to link slices too.
        spacing: The pixel's size along each of those axes, if they differ.

    >>> QGGMRF(p=1, q=1, c=0, sigma=1).energy(np.ones((3, 3))) < 0.02
    True
    """

    kind = "qggmrf"

    def __init__(
        self,
        p: float = 2.0,
        q: float | None = None,
        c: float | None = None,
        sigma: float | None = None,
        dimensions: int = 2,
        spacing: Sequence[float] | None = None,
    ) -> None:
        q = min(1.2, p) if q is None else q
        if not 1 <= q <= p <= 2:
            raise ValueError(f"a QGGMRF needs 1 <= q <= p <= 2, but has p = {p} and q = {q}")
        if dimensions not in (2, 3) or (spacing is not None and len(spacing) != dimensions):
            raise ValueError("dimensions must be 2 or 3, and spacing needs one number for each")
        self.p, self.q, self.dimensions = float(p), float(q), dimensions
        self.c = 1.0 if c is None else non_negative(c, "c")
        self.sigma = 1.0 if sigma is None else positive(sigma, "sigma")
        self._derived = [name for name, value in (("c", c), ("sigma", sigma)) if value is None]
        self.spacing = None if spacing is None else tuple(positive(s, "spacing") for s in spacing)

    def __repr__(self) -> str:
        given = (name for name in ("p", "q", "c", "sigma") if name not in self._derived)
        return f"QGGMRF({', '.join(f'{name}={getattr(self, name):.4g}' for name in given)})"

    @property
    def patch(self) -> Shape:
        return (2,) * self.dimensions

    @property
    def _power(self) -> float:
        """The power at small differences."""
        return self.p if self.c else self.q

    def _potential(self, size: Array) -> tuple[Array, Array]:
        """For differences of `size` sigmas: `rho / (p sigma^p)`, and its slope over the size."""
        power = self._power
        held = size if power == 2 else np.maximum(size, _ROUNDING)
        curvature = np.ones_like(size) if power == 2 else held ** (power - 2)
        value = curvature * held**2 / power
        if self.c:
            ratio = (held * (self.sigma / self.c)) ** (self.p - self.q)
            share = 1 / (1 + ratio)
            value *= share
            curvature *= share**2 * (1 + self.q / self.p * ratio)
        if power < 2:
            value += curvature * (size**2 - held**2) / 2
        return value, curvature

    def energy(self, x: ArrayLike) -> float:
        """`u(x)`."""
        return self.surrogate(x).value or 0.0

    def surrogate(self, x: ArrayLike) -> Quadratic:
        """Each `rho` becomes the parabola about 0 that touches it at the present difference."""
        point = finite_array(x, "the image")
        full_window(self.patch, point.shape)
        everyone = neighbourhood(1, self.dimensions)
        offsets = everyone[len(everyone) // 2 :]
        nearness = 1 / np.linalg.norm(np.multiply(offsets, self.spacing or 1), axis=1)
        weights = nearness / (2 * nearness.sum())
        links = np.zeros((len(offsets), *point.shape))

        rows = max(_STRIP * point.shape[-2] // point.size, 1)

        def link(n: int) -> float:
            here, there = pairs(offsets[n])
            total = 0.0
            for top in range(0, point.shape[-2], rows):
                strip = np.s_[..., top : top + rows, :]
                sizes = np.abs(point[here][strip] - point[there][strip]) / self.sigma
                value, curvature = self._potential(sizes)
                links[n][here][strip] = curvature * (-weights[n] / self.sigma**2)
                total += value.sum()
            return weights[n] * total

        energy = math.fsum(parallel_map(link, range(len(offsets))))
        hessian = Stencil(row_sums(offsets, links), offsets, links)
        return Quadratic(point, energy, hessian(point), hessian, hessian.diagonal)

    def calibrated(self, contrast: float, noise: float) -> Self:
        # The constants gave the least error on validation photos, from noise 5 to 50.
        typical = contrast**0.4 * max(noise, contrast / 2) ** 0.6
        other = copy.copy(self)
        other._derived = []
        if "c" in self._derived:
            other.c = 0.15 * typical
        if "sigma" in self._derived:
            # The scale at which the potential has a set slope at a typical difference.
            other.sigma = typical
            curvature = float(other._potential(np.ones(1))[1][0])
            other.sigma *= (curvature / 2) ** (1 / other._power)
        return other

    def _rescale(self, scale: float, offset: float) -> None:
        self.c, self.sigma = abs(scale) * self.c, abs(scale) * self.sigma

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        names = ("p", "q", "c", "sigma", "dimensions")
        return {name: getattr(self, name) for name in names} | {"derived": self._derived}, {}

    @classmethod
    def _from_contents(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        derived = list(settings.pop("derived"))
        prior = cls(**settings)
        prior._derived = derived
        return prior
