"""The level of uneven noise, from place to place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from priorfield.images.blocks import Cut, Region, Tiling
from priorfield.images.image import Image
from priorfield.images.volume import Volume
from priorfield.noise import flats
from priorfield.noise.stabilise import Stabiliser
from priorfield.support.arrays import Array, Shape
from priorfield.support.progress import track
from priorfield.support.threads import parallel_map

BODY = -400.0  # HU: above air and lung
_LARGEST_PLANE = 2**26  # values; a larger one is not read whole, and its noise counts as even


@dataclass(frozen=True)
class Gauge:
    """Reads levels from the flat blocks of one plane."""

    stabiliser: Stabiliser
    extremes: tuple[float, float]
    body: float | None
    """In CT, a value between the air's and the body's."""
    shape: Array | None = None
    """The spectrum over a block, unless it is white."""
    typical: float = 1.0

    def survey(self, values: Array, valid: Array) -> flats.Survey:
        stabiliser = self.stabiliser
        blocks = flats.survey(values, valid, self.extremes, stabiliser.sigma, stabiliser.forward)
        return blocks._replace(usable=blocks.usable & (blocks.means > stabiliser.lit))

    def favoured(self, blocks: flats.Survey) -> Array:
        """In CT the body's noise matters, not the air's."""
        body = blocks.usable & (self.body is None or blocks.means > self.body)
        return body if np.count_nonzero(body) >= 50 else blocks.usable

    def levels(self, blocks: flats.Survey) -> tuple[Array, Array]:
        """Standard deviations at all of a plane's blocks, and at its favoured flat ones."""
        shape, favoured = flats.WHITE if self.shape is None else self.shape, self.favoured(blocks)
        variances, flat = flats.flat_variances(blocks, shape, favoured, self.body is not None)
        if not flat.any():
            return np.full(flat.shape, np.nan), np.empty(0)
        levels = flats.smooth_levels(variances, flat, blocks.stride)
        return levels, levels[flat & favoured]

    def relative(self, levels: Array) -> Array:
        return np.nan_to_num(levels.astype(np.float32) / self.typical, nan=1.0)

    def grids(self, image: Image) -> Array:
        """The relative levels at the blocks of each plane."""
        planes = list(np.ndindex(image.shape[:-2]))
        surveyed = parallel_map(
            lambda n: self.levels(self.survey(image.data[n], image.valid[n])), planes
        )
        levels = [grid for grid, _ in surveyed]
        return self.relative(np.reshape(levels, image.shape[:-2] + levels[0].shape))


def _read_gauges(gauges: Sequence[Gauge | None], image: Image) -> list[Array | None]:
    grey = image.channel_axis is None
    return [
        None if gauge is None else gauge.grids(image if grey else image.channel(n))
        for n, gauge in enumerate(gauges)
    ]


def gauge_volume(gauges: Sequence[Gauge | None], volume: Volume) -> list[Array | None]:
    """The `grids` of each channel that has a gauge, from a few planes at a time."""
    stacked = volume.axes[:-2]
    cuts = [Cut() if axis in stacked else None for axis in range(len(volume.shape))]
    plane = int(
        np.prod([size for size, cut in zip(volume.shape, cuts, strict=True) if cut is None])
    )
    if not any(gauges) or plane > _LARGEST_PLANE:
        return [None] * len(gauges)
    regions = [block.core for block in Tiling.within(_LARGEST_PLANE, volume.shape, cuts).blocks()]
    readings = track(
        volume.map(partial(_read_gauges, gauges), regions), "Measuring the noise", len(regions)
    )
    totals: dict[int, Array] = {}
    for region, grids in zip(regions, readings, strict=True):
        for n, part in enumerate(grids):
            if part is not None:
                shape = (*(volume.shape[axis] for axis in stacked), *part.shape[-2:])
                totals.setdefault(n, np.empty(shape, np.float32))[
                    tuple(region[axis] for axis in stacked)
                ] = part
    return [totals.get(n) for n in range(len(gauges))]


@dataclass(frozen=True)
class LevelMap:
    """The noise's weights, interpolated from a gauge's grids only when a region is needed."""

    grids: Array
    stride: int
    pixels: tuple[range, ...]
    """The rows and the columns."""

    is_lazy = True

    @classmethod
    def of(cls, grids: Array, shape: Shape) -> "LevelMap":
        return cls(grids, flats.survey_stride(shape[-2:]), tuple(map(range, shape[-2:])))

    @property
    def shape(self) -> Shape:
        return (*self.grids.shape[:-2], *map(len, self.pixels))

    def __getitem__(self, region: Region) -> "LevelMap":
        pixels = tuple(axis[part] for axis, part in zip(self.pixels, region[-2:], strict=True))
        return replace(self, grids=self.grids[region[:-2]], pixels=pixels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        weights = np.empty(self.shape, dtype or np.float32)
        for plane in np.ndindex(self.shape[:-2]):
            weights[plane] = flats.to_pixels(self.grids[plane] ** -2, self.stride, self.pixels)
        return weights
