"""The Gaussian-mixture MRF of Zhang, Bouman, Thibault and Sauer."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from priorfield.arrays import Array, Shape, count, finite_array, format_shape
from priorfield.patches import Grid, Tile
from priorfield.priors.filtering import PatchFilter
from priorfield.priors.mixture import Memberships, Mixture, checked_mixture, invert
from priorfield.priors.protocol import Prior, Quadratic
from priorfield.priors.schedule import Schedule
from priorfield.priors.widening import Widening
from priorfield.threads import parallel_map, using_threads

EStep = Callable[[Tile], tuple[Array, Memberships, Array]]

_CUTOFF = 1e-9  # smaller class weights are dropped from sums over classes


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
        self._trained = checked_mixture(weights, means, covariances)
        size = self._trained.size
        sides = (math.isqrt(size),) * 2 if patch is None else patch
        self._patch = tuple(count(side, "a side of the patch") for side in sides)
        self.channels, left_over = divmod(size, math.prod(self._patch))
        if left_over or (patch is None and self.channels != 1):
            raise ValueError(f"means of {size} values fit no {format_shape(self._patch)} patch")
        self.unit = unit
        self.schedule = schedule or Schedule(stride=max(round(max(self._patch) / 3), 1))
        # Rescaled copies share the trained mixture and its factors, which take time to make.
        self._scale, self._offset = 1.0, 0.0
        self._widenings: dict[int, Widening] = {}

    def __repr__(self) -> str:
        channels = f" with {self.channels} channels" if self.channels > 1 else ""
        return f"GMMRF({len(self.weights)} classes of {format_shape(self.patch)} patches{channels})"

    @property
    def mixture(self) -> Mixture:
        return self._trained.rescaled(self._scale, self._offset)

    @property
    def weights(self) -> Array:
        return self._trained.weights.copy()

    @property
    def means(self) -> Array:
        return self._scale * self._trained.means + self._offset

    @property
    def covariances(self) -> Array:
        return self.mixture.covariances

    @property
    def patch(self) -> Shape:
        return self._patch

    def marginal(self, pixels: Array) -> Mixture:
        """The mixture over some of the patch's pixels."""
        return self._trained.marginal(pixels).rescaled(self._scale, self._offset)

    def _e_step(self, x: Array, cutoff: float) -> tuple[Grid, EStep]:
        """The dense grid, and a function from a tile to its patches, weights and log-densities."""
        with using_threads():
            classify = self.mixture.classifier(np.float64)

        def e_step(tile: Tile) -> tuple[Array, Memberships, Array]:
            patches = tile.gather(x, np.float64)
            return patches, *classify(patches, cutoff)

        return Grid(x.shape, self.patch, self.channels, self.channel_axis), e_step

    def energy(self, x: ArrayLike) -> float:
        """`u(x)`."""
        grid, e_step = self._e_step(finite_array(x, "the image"), 1.0)
        return -math.fsum(grid.map(lambda tile: e_step(tile)[2].sum())) / math.prod(self.patch)

    def surrogate(self, x: ArrayLike) -> Quadratic:
        """The classes' quadratics, summed under each patch's soft class weights at `x`."""
        point = finite_array(x, "the image")
        grid, e_step = self._e_step(point, _CUTOFF)
        overlap = math.prod(self.patch)
        means = self.means
        with using_threads():
            precisions = invert(self.covariances)[0] / overlap
        diagonals = np.diagonal(precisions, axis1=1, axis2=2).copy()

        def expand(tile: Tile) -> tuple[Memberships, float, Array, Array]:
            patches, weights, log_densities = e_step(tile)
            gradient = tile.scatter(weights.blend(patches, means, precisions))
            diagonal = tile.scatter(weights.average(len(tile), diagonals))
            return weights, -log_densities.sum() / overlap, gradient, diagonal

        memberships, energies, gradients, diagonal = zip(*grid.map(expand), strict=True)
        origins = np.zeros_like(means)

        def hessian(v: Array) -> Array:
            def multiply(pair: tuple[Tile, Memberships]) -> Array:
                tile, weights = pair
                return tile.scatter(weights.blend(tile.gather(v, np.float64), origins, precisions))

            pairs = list(zip(grid.tiles, memberships, strict=True))
            return grid.assemble(parallel_map(multiply, pairs), np.float64)

        return Quadratic(
            point,
            math.fsum(energies),
            grid.assemble(gradients, np.float64),
            hessian,
            grid.assemble(diagonal, np.float64),
        )

    def class_weights(self, x: ArrayLike) -> Array:
        """The soft class weights of every patch, by its first pixel: (rows, columns, K) in 2-D."""
        grid, e_step = self._e_step(finite_array(x, "the image"), _CUTOFF)
        one_hot = np.eye(len(self.weights))
        rows = grid.map(lambda tile: e_step(tile)[1].average(len(tile), one_hot))
        table = grid.tabulate(rows, np.float64, depth=(len(one_hot),))
        return table.take(0, self.channel_axis % len(grid.shape)) if self.channels > 1 else table

    def classify(self, x: ArrayLike) -> Array:
        """For each pixel, the most probable class of the patch centred on it, or of the nearest."""
        grid, e_step = self._e_step(finite_array(x, "the image"), 1.0)

        def most_probable(tile: Tile) -> Array:
            best = e_step(tile)[1]
            labels = np.zeros(len(tile), np.int32)
            labels[best.members] = best.classes
            return labels

        labels = grid.tabulate(grid.map(most_probable), np.int32)
        margins = [((side - 1) // 2, side // 2) for side in grid.window]
        labels = np.pad(labels, margins, mode="edge")
        return labels.take(0, self.channel_axis) if self.channels > 1 else labels

    def widened(self, noise: Array | None = None) -> PatchFilter:
        """The filter for noise whose covariance over a patch is a multiple of `noise`, or white."""
        rank = self.schedule.rank
        if noise is not None:
            widening = Widening(self._trained, noise, rank)
        else:
            if rank not in self._widenings:
                self._widenings[rank] = Widening(self._trained, np.eye(self._trained.size), rank)
            widening = self._widenings[rank]
        widening = widening.rescaled(self._scale, self._offset)
        return PatchFilter(widening, self.patch, self.channels, self.channel_axis)

    def _rescale(self, scale: float, offset: float) -> None:
        self._scale, self._offset = scale * self._scale, scale * self._offset + offset

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        rows, columns = np.tril_indices(self._trained.size)
        triangles = self.covariances[:, rows, columns]
        settings = {"patch": self.patch, "schedule": self.schedule.to_json()}
        return settings, {"weights": self.weights, "means": self.means, "covariances": triangles}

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
            schedule=Schedule.from_json(settings["schedule"]),
        )
