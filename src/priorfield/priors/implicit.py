"""The implicit prior of Haneda and Bouman: an MRF known only by its conditional densities."""

import copy
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from priorfield.images.patches import full_window
from priorfield.priors.conditional import Conditional, GatedPredictors
from priorfield.priors.protocol import Prior, Quadratic
from priorfield.priors.stencil import Stencil, neighbourhood, pairs, row_sums
from priorfield.support.arrays import Array, Shape, finite_array, non_negative, positive

_DOMINANCE = 1.01


class ImplicitMRF(Prior):
    """A prior with surrogates but no energy. Beyond its border, an image is mirrored.

    Args:
        conditional: The density of a pixel given its neighbours.
        lam: The energy is divided by `lam^2` (equation 15). `None` lets `solve` choose it, as a
            trained prior does, and counts as 1 elsewhere.
        alpha: The share by which `B`'s diagonal is enlarged (equation 9).
    """

    kind = "implicit"

    def __init__(
        self, conditional: Conditional, lam: float | None = 1.0, alpha: float = 0.45
    ) -> None:
        self.conditional = conditional
        self.lam = None if lam is None else positive(lam, "lam")
        self.alpha = non_negative(alpha, "alpha")
        self._scale, self._offset = 1.0, 0.0

    def __repr__(self) -> str:
        side, model = self.patch[0], self.conditional
        what = (
            f"{len(model.weights)} predictors" if isinstance(model, GatedPredictors) else "density"
        )
        return f"ImplicitMRF({what} on {side}x{side} neighbourhoods)"

    @property
    def patch(self) -> Shape:
        return (2 * self.conditional.radius + 1,) * 2

    def surrogate(self, x: ArrayLike) -> Quadratic:
        """Equation 3, with `d` from equation 4 and `B` from equations 8 and 9."""
        single = getattr(x, "dtype", None) == np.float32
        point = finite_array(x, "the image").astype(np.float32 if single else np.float64)
        full_window(self.patch, point.shape)
        everyone = neighbourhood(self.conditional.radius)
        offsets = everyone[len(everyone) // 2 :]
        gradient, diagonal = np.empty((2, *point.shape), point.dtype)
        links = np.zeros((len(offsets), *point.shape), point.dtype)
        weight = 1 / ((self.lam or 1.0) * self._scale) ** 2
        for plane in np.ndindex(point.shape[:-2]):
            slope, diagonal[plane], couplings = self._derivatives(point[plane])
            gradient[plane] = weight * self._scale * slope
            for n, offset in enumerate(offsets):
                here, there = pairs(offset)
                outward, back = couplings[len(offsets) + n], couplings[len(offsets) - 1 - n]
                np.add(outward[here], back[there], out=links[n][plane][here])
        links *= weight / 2
        # Alpha alone does not make B positive definite. A strictly dominant diagonal does.
        diagonal *= weight * (1 + self.alpha)
        np.maximum(diagonal, _DOMINANCE * row_sums(offsets, links), out=diagonal)
        return Quadratic(point, None, gradient, Stencil(diagonal, offsets, links), diagonal)

    def _derivatives(self, plane: Array) -> tuple[Array, Array, Array]:
        radius = self.conditional.radius
        own = (plane - self._offset) / self._scale
        views = np.lib.stride_tricks.sliding_window_view(
            np.pad(own, radius, "symmetric"), own.shape
        )
        neighbours = np.stack([views[radius + i, radius + j] for i, j in neighbourhood(radius)])
        slope, curvature, couplings = self.conditional.derivatives(own, neighbours)
        if not (np.isfinite(slope).all() and np.min(curvature) > 0):
            raise ValueError("the conditional density must have a finite slope and a curvature > 0")
        return slope, curvature, np.broadcast_to(couplings, neighbours.shape)

    def calibrated(self, contrast: float, noise: float) -> Self:
        other = copy.copy(self)
        if self.lam is None:
            # Near the best on validation photos, whatever their noise or blur.
            other.lam = 1 + 0.22 / self.conditional.radius**2
        return other

    def _rescale(self, scale: float, offset: float) -> None:
        self._scale, self._offset = scale * self._scale, scale * self._offset + offset

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        if not isinstance(self.conditional, GatedPredictors):
            raise ValueError("a prior with your own conditional is code, and cannot be saved")
        model = asdict(self.conditional.rescaled(self._scale))
        return {"lam": self.lam, "alpha": self.alpha}, model

    @classmethod
    def _from_contents(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        model: dict[str, Any] = {k: v if v.ndim else float(v) for k, v in arrays.items()}
        return cls(GatedPredictors(**model), **settings)
