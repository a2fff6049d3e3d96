"""The soft class weights of all of an image's patches, and sums under them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from priorfield.estimator.engine import NUMBA, Engine
from priorfield.estimator.model import MixturePrior
from priorfield.images.patches import Grid, Tile
from priorfield.support.arrays import Array
from priorfield.support.threads import using_threads


class ClassWeights:
    """`w_sk = pi_k N(P_s x; mu_k, B_k^-1) / g(P_s x)`, for each patch `s` and class `k`."""

    def __init__(self, prior: MixturePrior, x: Array, cutoff: float, engine: Engine) -> None:
        """Weights below `cutoff` times a patch's largest are dropped."""
        with using_threads():
            classifier = engine.tables(prior.mixture.classifier("float64"), "float64")

        def e_step(tile: Tile) -> tuple[Any, float]:
            weights, log_g = engine.e_step(classifier, engine.gather(tile, x, "float64"), cutoff)
            return engine.stored(weights), float(log_g.sum())

        self._engine, layout = engine, (prior.patch, prior.channels, prior.channel_axis)
        self.grid = Grid(x.shape, *layout, engine.tile_patches)
        weights, sums = zip(*engine.map(e_step, self.grid.tiles), strict=True)
        self.tiles = list(zip(self.grid.tiles, weights, strict=True))
        self.energy = -math.fsum(sums) / math.prod(prior.patch)

    def blend(self, v: Array, means: Array, matrices: Array) -> Array:
        """`sum_s P_s' sum_k w_sk M_k (P_s v - mu_k)`."""
        engine = self._engine
        # Float64 leaves room to subtract the means after the product.
        maps = engine.tables(NUMBA.maps(means, matrices), "float64")
        return self._sum(
            lambda tile, w: engine.blend(w, engine.gather(tile, v, "float64"), maps)[
                :, : means.shape[1]
            ]
        )

    def average(self, values: Array) -> Array:
        """`sum_s P_s' sum_k w_sk values_k`."""
        table = self._engine.array(values, "float64")
        return self._sum(lambda tile, w: self._engine.average(w, len(tile), table))

    def _sum(self, rows: Callable[[Tile, Any], Array]) -> Array:
        engine = self._engine
        boxes = engine.map(lambda one: engine.scatter(one[0], rows(*one)), self.tiles)
        return self.grid.assemble(map(engine.to_numpy, boxes), np.zeros(self.grid.shape))
