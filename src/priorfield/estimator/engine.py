"""The few array operations that a mixture's algorithms are written in, here with Numba.

`priorfield.estimator.tensors` has the same ones in PyTorch, for a GPU and for gradients.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from priorfield.estimator.classifier import Classifier
from priorfield.images.patches import Tile
from priorfield.images.resampling import Taps, resample
from priorfield.kernels import mixture, patches
from priorfield.kernels.classification import class_weights
from priorfield.kernels.context import residual_convolution
from priorfield.kernels.inverse import invert, noise_filters
from priorfield.kernels.products import LANES
from priorfield.support.arrays import Array, Shape
from priorfield.support.threads import parallel_map, thread_count


class Memberships(NamedTuple):
    """Soft class weights of some patches: sparse, and sorted by class."""

    starts: Array
    members: Array
    weights: Array

    @property
    def classes(self) -> Array:
        """The class of each entry."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


class Maps(NamedTuple):
    """One for each class, from a patch `z` to `z @ matrix + offset`."""

    matrices: Array
    offsets: Array


class Engine:
    xp: Any = np
    """The array library."""
    tile_patches = 576, 2304
    """The fewest and the most to work on at a time."""

    def array(self, values: Any, dtype: str) -> Array:
        return np.asarray(values, dtype, order="C")

    def tables[Tables: tuple[Any, ...]](self, tables: Tables, dtype: str) -> Tables:
        """A named tuple, with every array in it made ready for this engine."""

        def ready(field: Any) -> Any:
            if isinstance(field, tuple):
                return self.tables(field, dtype)
            return self.array(field, dtype) if getattr(field, "ndim", 0) else field

        return type(tables)(*map(ready, tables))

    def to_numpy(self, values: Array) -> Array:
        return values

    def zeros(self, shape: Shape, dtype: str) -> Array:
        return np.zeros(shape, dtype)

    def map[Item, Outcome](
        self, work: Callable[[Item], Outcome], items: Sequence[Item]
    ) -> Iterable[Outcome]:
        return parallel_map(work, items)

    def product(self, left: Array, right: Array) -> Array:
        return left @ right

    def invert(self, matrices: Array) -> tuple[Array, Array]:
        """The inverse and the log-determinant of each positive definite matrix."""
        return invert(matrices)

    def noise_filters(self, covariances: Array, factors: Array, noise: Array) -> Array:
        """`(factors[k] covariances[k] + noise)^-1 noise`."""
        return noise_filters(covariances, factors, noise)

    def gather(self, tile: Tile, image: Array, dtype: str) -> Array:
        """The tile's patches, one to a row."""
        return patches.gather(np.array(image[tile.box], dtype, order="C").ravel(), *tile.indices)

    def scatter(self, tile: Tile, rows: Array) -> Array:
        """The sum of the patches `rows`, each put back in its place in the tile's box."""
        total = np.zeros(tile.shape, rows.dtype)
        patches.scatter(rows, *tile.indices, total.ravel())
        return total

    def scatter_votes(
        self,
        tile: Tile,
        residuals: Array,
        noise: Array,
        factors: Array,
        window: Array,
        bends: Array,
        limit: float,
    ) -> Array:
        """For each pixel of the box, the sum of the patches' weighted changes and weights."""
        total = np.zeros((*tile.shape, 2), noise.dtype)
        flat, factors = total.reshape(-1, 2), np.ascontiguousarray(factors)
        patches.scatter_votes(residuals, noise, factors, window, bends, limit, *tile.indices, flat)
        return total

    def shrink_detail(self, rows: Array, divisors: Array) -> Array:
        """Patches with their departures from their own means divided. It may reuse `rows`."""
        patches.shrink_detail(rows, divisors)
        return rows

    def residual_convolution(
        self, context: Array, kernel: Array, offset: Array, reach: int
    ) -> Array:
        """`context` (planes, rows, columns, features) plus a 3x3 convolution of its positive part,
        whose taps are `reach` apart."""
        features = len(offset)
        if features % LANES:
            kernel = self.padded(self.padded(kernel.reshape(9, features, -1)).mT).mT
            kernel = np.ascontiguousarray(kernel.reshape(-1, kernel.shape[-1]))
        context, offset = np.ascontiguousarray(self.padded(context)), self.padded(offset)
        return residual_convolution(context, kernel, offset, reach)[..., :features]

    def classify(
        self, classifier: Classifier, rows: Array, cutoff: float, activations: Array | None = None
    ) -> Any:
        """The class weights less `cutoff` times each patch's largest."""
        activations = np.empty((len(rows), 0), rows.dtype) if activations is None else activations
        unwanted = np.empty(0, rows.dtype)
        return Memberships(*class_weights(rows, activations, *classifier, cutoff, unwanted))

    def e_step(self, classifier: Classifier, rows: Array, cutoff: float) -> tuple[Any, Array]:
        """With each patch's log-density too."""
        none, log_densities = np.empty((len(rows), 0), rows.dtype), np.empty(len(rows), rows.dtype)
        found = class_weights(rows, none, *classifier, cutoff, log_densities)
        return Memberships(*found), log_densities

    def stored(self, memberships: Any) -> Any:
        """In the main memory, to be used again later."""
        return memberships

    def maps(self, means: Array, matrices: Array) -> Maps:
        """From `z` to `(z - mu_k) M_k`."""
        offsets = -self.product(means[:, None], matrices)[:, 0]
        return Maps(self.padded(matrices), self.padded(offsets))

    def padded(self, table: Array) -> Array:
        """With zeros, to a whole number of vectors along its last axis."""
        missing = -table.shape[-1] % LANES
        zeros = self.xp.zeros((*table.shape[:-1], missing), dtype=table.dtype, device=table.device)
        return self.xp.concat([table, zeros], axis=-1) if missing else table

    def blend(self, memberships: Memberships, rows: Array, maps: Maps) -> Array:
        """For each patch, the sum of its images under the `maps`, by its class weights.

        Its rows are `padded`.
        """
        return mixture.blend(rows, *memberships, *maps)

    def resample(self, values: Array, taps: Taps, axis: int) -> Array:
        return resample(values, taps, axis)

    def average(self, memberships: Memberships, count: int, values: Array) -> Array:
        """For each of `count` patches, the sum over classes of `w_k values[k]`."""
        return mixture.average(count, *memberships, values)

    def moments(self, found: Sequence[tuple[Memberships, Array]], means: Array) -> Array:
        """Each class's weighted moments of `[z - mu_k, 1]`, from memberships and their patches."""
        sums = np.zeros((len(means), means.shape[1] + 1, means.shape[1] + 1))

        # Threads share out the classes, since a copy of the sums for each would be large.
        def add_classes(some: Array) -> None:
            for memberships, rows in found:
                mixture.add_moments(rows, *memberships, means, some, sums)

        shares = min(thread_count(), len(means))
        list(parallel_map(add_classes, [np.arange(n, len(means), shares) for n in range(shares)]))
        return sums


NUMBA = Engine()
_engine = ContextVar("engine", default=NUMBA)


def current_engine() -> Engine:
    return _engine.get()


@contextmanager
def using_engine(engine: Engine) -> Iterator[None]:
    token = _engine.set(engine)
    try:
        yield
    finally:
        _engine.reset(token)
