"""The Gaussian-mixture MRF of Zhang, Bouman, Thibault and Sauer."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from priorfield.estimator.denoiser import Denoiser
from priorfield.estimator.engine import NUMBA, Engine, current_engine
from priorfield.estimator.mixture import checked_mixture
from priorfield.estimator.passes import Effort
from priorfield.estimator.schedule import Schedule
from priorfield.images.patches import Grid, Tile
from priorfield.priors.protocol import Prior, Quadratic
from priorfield.support.arrays import Array, Shape, count, finite_array, format_shape
from priorfield.support.threads import using_threads

EStep = Callable[[Tile], tuple[Array, Any, Array]]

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

    def _e_step(self, x: ArrayLike, cutoff: float, engine: Engine) -> tuple[Grid, EStep]:
        """The dense grid, and a function from a tile to its patches, weights and log-densities."""
        image = finite_array(x, "the image")
        with using_threads():
            classifier = engine.tables(self.mixture.classifier("float64"), "float64")

        def e_step(tile: Tile) -> tuple[Array, Any, Array]:
            patches = engine.gather(tile, image, "float64")
            return patches, *engine.classify(classifier, patches, cutoff)

        layout = self.patch, self.channels, self.channel_axis
        return Grid(image.shape, *layout, engine.tile_patches), e_step

    def energy(self, x: ArrayLike) -> float:
        """`u(x)`."""
        engine = current_engine()
        grid, e_step = self._e_step(x, _ALL_BUT_ONE, engine)
        sums = engine.map(lambda tile: float(e_step(tile)[2].sum()), grid.tiles)
        return -math.fsum(sums) / math.prod(self.patch)

    def surrogate(self, x: ArrayLike) -> Quadratic:
        """The classes' quadratics, summed under each patch's soft class weights at `x`."""
        engine, point = current_engine(), finite_array(x, "the image")
        grid, e_step = self._e_step(point, _CUTOFF, engine)
        overlap = math.prod(self.patch)
        inverses = NUMBA.invert(self.mixture.covariances)[0] / overlap
        means, origins, precisions, diagonals = (
            engine.array(table, "float64")
            for table in (self.means, 0 * self.means, inverses, np.einsum("kii->ki", inverses))
        )

        def put_back(tile: Tile, rows: Array) -> Array:
            return engine.to_numpy(engine.scatter(tile, rows))

        def expand(tile: Tile) -> tuple[Any, float, Array, Array]:
            patches, weights, log_densities = e_step(tile)
            gradient = put_back(tile, engine.blend(weights, patches, means, precisions))
            diagonal = put_back(tile, engine.average(weights, len(tile), diagonals))
            return engine.stored(weights), -float(log_densities.sum()) / overlap, gradient, diagonal

        expanded = engine.map(expand, grid.tiles)
        memberships, energies, gradients, diagonal = zip(*expanded, strict=True)

        def hessian(v: Array) -> Array:
            def multiply(n: int) -> Array:
                patches = engine.gather(grid.tiles[n], v, "float64")
                products = engine.blend(memberships[n], patches, origins, precisions)
                return put_back(grid.tiles[n], products)

            return grid.assemble(engine.map(multiply, range(len(grid.tiles))), np.zeros(v.shape))

        return Quadratic(
            point,
            math.fsum(energies),
            grid.assemble(gradients, np.zeros(point.shape)),
            hessian,
            grid.assemble(diagonal, np.zeros(point.shape)),
        )

    def class_weights(self, x: ArrayLike) -> Array:
        """The soft class weights of every patch, by its first pixel: (rows, columns, K) in 2-D."""
        grid, e_step = self._e_step(x, _CUTOFF, NUMBA)
        one_hot = np.eye(len(self.weights))
        rows = NUMBA.map(
            lambda tile: NUMBA.average(e_step(tile)[1], len(tile), one_hot), grid.tiles
        )
        table = grid.tabulate(rows, np.float64, depth=(len(one_hot),))
        return table.take(0, self.channel_axis % len(grid.shape)) if self.channels > 1 else table

    def classify(self, x: ArrayLike) -> Array:
        """For each pixel, the most probable class of the patch centred on it, or of the nearest."""
        grid, e_step = self._e_step(x, _ALL_BUT_ONE, NUMBA)

        def most_probable(tile: Tile) -> Array:
            best = e_step(tile)[1]
            labels = np.zeros(len(tile), np.int32)
            labels[best.members] = best.classes
            return labels

        labels = grid.tabulate(NUMBA.map(most_probable, grid.tiles), np.int32)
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
