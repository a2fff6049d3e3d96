"""The Gaussian-mixture MRF of Zhang, Bouman, Thibault and Sauer."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import starmap
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from priorfield.estimator.denoiser import Denoiser
from priorfield.estimator.engine import NUMBA, current_engine
from priorfield.estimator.mixture import checked_mixture
from priorfield.estimator.passes import Effort
from priorfield.estimator.schedule import Schedule
from priorfield.images.patches import Tile
from priorfield.priors.class_weights import ClassWeights
from priorfield.priors.protocol import Prior, Quadratic
from priorfield.support.arrays import Array, Shape, count, finite_array, format_shape

_CUTOFF = 1e-9  # smaller class weights are dropped from sums over classes
_ALL_BUT_ONE = 1 - 1e-12


class GMMRF(Prior):
    """The energy `u(x) = sum_s -log g(P_s x) / eta`, over all the patches that lie inside `x`.

    `g` is the mixture of `weights` (K), `means` (K, d) and `covariances` (K, d, d), with a patch's
    pixels in C order, and `eta` is the number of pixels in a `patch`. If `d` is a multiple of that,
    images have that many channels, which come last. Axes before the patch's are independent.

    >>> prior = GMMRF([1.0], np.zeros((1, 4)), [np.eye(4)], patch=(2, 2))
    >>> prior.gradient(np.ones((3, 3)))[1]
    array([0.5, 1. , 0.5])
    """

    kind = "gm-mrf"
    tuned_error: float | None = None
    """On what `tune` has just returned: its validation error, as a share of that before."""

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        patch: Sequence[int] | None = None,
        *,
        unit: str | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        self.mixture = checked_mixture(weights, means, covariances)
        size = self.mixture.size
        sides = (math.isqrt(size),) * 2 if patch is None else patch
        self._patch = tuple(count(side, "a side of the patch") for side in sides)
        self.channels, left_over = divmod(size, math.prod(self._patch))
        if left_over or (patch is None and self.channels != 1):
            raise ValueError(f"means of {size} values fit no {format_shape(self._patch)} patch")
        self.unit = unit
        self.schedule = schedule or Schedule(stride=max(round(max(self._patch) / 3), 1))
        if self.schedule.tuning and self.schedule.tuning.means.shape != self.mixture.means.shape:
            raise ValueError("the schedule was tuned for a mixture of another size")

    def __repr__(self) -> str:
        channels = f" with {self.channels} channels" if self.channels > 1 else ""
        tuned = ", tuned" if self.schedule.tuning else ""
        classes = f"{len(self.weights)} classes of {format_shape(self.patch)} patches"
        return f"GMMRF({classes}{channels}{tuned})"

    @property
    def weights(self) -> Array:
        return self.mixture.weights.copy()

    @property
    def means(self) -> Array:
        return self.mixture.means.copy()

    @property
    def covariances(self) -> Array:
        return self.mixture.covariances.copy()

    @property
    def patch(self) -> Shape:
        return self._patch

    @property
    def magnitude(self) -> float:
        variances = np.einsum("kii->ki", self.mixture.covariances)
        return float(np.sqrt(self.weights @ (self.means**2 + variances).mean(axis=1)))

    def denoiser(self, effort: Effort) -> Denoiser:
        return Denoiser(self, effort)

    def energy(self, x: ArrayLike) -> float:
        """`u(x)`."""
        image = finite_array(x, "the image")
        return ClassWeights(self, image, _ALL_BUT_ONE, current_engine()).energy

    def surrogate(self, x: ArrayLike) -> Quadratic:
        """`sum_s sum_k w_sk |P_s v - mu_k|^2_Bk / (2 eta)`, with the class weights `w` of `x`."""
        point = finite_array(x, "the image")
        w = ClassWeights(self, point, _CUTOFF, current_engine())
        precisions = NUMBA.invert(self.mixture.covariances)[0] / math.prod(self.patch)
        gradient = w.blend(point, self.means, precisions)
        hessian = partial(w.blend, means=0 * self.means, matrices=precisions)
        diagonal = w.average(np.einsum("kii->ki", precisions))
        return Quadratic(point, w.energy, gradient, hessian, diagonal)

    def class_weights(self, x: ArrayLike) -> Array:
        """The soft class weights of every patch, by its first pixel: (rows, columns, K) in 2-D."""
        found = ClassWeights(self, finite_array(x, "the image"), _CUTOFF, NUMBA)
        grid, one_hot = found.grid, np.eye(len(self.weights))
        rows = (NUMBA.average(weights, len(tile), one_hot) for tile, weights in found.tiles)
        table = grid.tabulate(rows, np.float64, depth=(len(one_hot),))
        return table.take(0, self.channel_axis % len(grid.shape)) if self.channels > 1 else table

    def classify(self, x: ArrayLike) -> Array:
        """For each pixel, the most probable class of the patch centred on it, or of the nearest."""
        found = ClassWeights(self, finite_array(x, "the image"), _ALL_BUT_ONE, NUMBA)

        def most_probable(tile: Tile, best: Any) -> Array:
            labels = np.zeros(len(tile), np.int32)
            labels[best.members] = best.classes
            return labels

        grid = found.grid
        labels = grid.tabulate(starmap(most_probable, found.tiles), np.int32)
        margins = [((side - 1) // 2, side // 2) for side in grid.window]
        labels = np.pad(labels, margins, mode="edge")
        return labels.take(0, self.channel_axis) if self.channels > 1 else labels

    def _rescale(self, scale: float, offset: float) -> None:
        self.mixture = self.mixture.rescaled(scale, offset)
        self.schedule = self.schedule.rescaled(scale, offset)

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        rows, columns = np.tril_indices(self.mixture.size)
        triangles = self.covariances[:, rows, columns]
        schedule, tuning = self.schedule.contents()
        arrays = {"weights": self.weights, "means": self.means, "covariances": triangles}
        return {"patch": self.patch, "schedule": schedule}, arrays | tuning

    @classmethod
    def _from_contents(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        size = arrays["means"].shape[1]
        if arrays["covariances"].shape[1] != size * (size + 1) // 2:
            raise ValueError("its means and covariances differ in size")
        places = np.zeros((size, size), np.intp)
        places[np.tril_indices(size)] = np.arange(arrays["covariances"].shape[1])
        return cls(
            arrays["weights"],
            arrays["means"],
            arrays["covariances"].take(np.maximum(places, places.T), axis=1),
            settings["patch"],
            schedule=Schedule.from_contents(settings["schedule"], arrays),
        )
