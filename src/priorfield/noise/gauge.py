"""What the noise is from place to place in a plane, and from plane to plane."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from priorfield.images.blocks import Cut, Region, Tiling
from priorfield.images.fill import fill_gaps
from priorfield.images.image import Image
from priorfield.images.volume import Volume
from priorfield.noise.bands import SIDE
from priorfield.noise.channels import ChannelNoise
from priorfield.noise.lines import line_offsets
from priorfield.noise.model import NoiseModel
from priorfield.noise.sighting import Sighting
from priorfield.noise.survey import stride_for
from priorfield.support.arrays import Array, Shape
from priorfield.support.progress import track
from priorfield.support.threads import parallel_map

_LARGEST_PLANE = 2**26  # values; a larger one is not read whole, and its noise counts as even


class Grids(NamedTuple):
    """Each has first axes for the planes. Whichever the noise lacks is `None`."""

    levels: Array | None
    """At each block, the standard deviation as a multiple of what the model gives."""
    streaks: Array | None
    """At each block, as `Sighting` has them."""
    rows: Array | None
    columns: Array | None
    """Their offsets."""


@dataclass(frozen=True)
class Gauge:
    """Reads whatever a kind of noise leaves open in each plane."""

    noise: NoiseModel
    """Without its weights."""
    is_uneven: bool
    is_wary: bool = False
    """Of texture, which CT hardly has."""

    @classmethod
    def of(cls, noise: NoiseModel, is_uneven: bool = False, is_wary: bool = False) -> Gauge | None:
        is_needed = is_uneven or noise.lines or noise.streaks
        return (
            cls(replace(noise, weights=None, spectrum=None), is_uneven, is_wary)
            if is_needed
            else None
        )

    def read(self, plane: Array, valid: Array, seen: Sighting | None = None) -> Grids:
        """`seen` is the plane's, if that is at hand."""
        noise = self.noise
        if self.is_uneven or noise.streaks:
            seen = seen or Sighting.of(plane, valid, noise.lines)
        lines = seen.lines if seen else line_offsets(fill_gaps(plane, valid))
        return Grids(
            seen.relative_levels(noise, self.is_wary) if seen and self.is_uneven else None,
            seen.streaks if seen and noise.streaks else None,
            *(lines if noise.lines else (None, None)),
        )

    def grids(self, image: Image, seen: dict[Any, Sighting] | None = None) -> Grids:
        def read(n: Any) -> Grids:
            return self.read(image.data[n], image.valid[n], (seen or {}).get(n))

        fields = zip(*parallel_map(read, list(np.ndindex(image.shape[:-2]))), strict=True)
        return Grids(
            *(
                None if one[0] is None else np.reshape(one, image.shape[:-2] + one[0].shape)
                for one in fields
            )
        )


@dataclass(frozen=True)
class NoiseMap:
    """A gauge's grids, which are brought to pixels only when a region is needed.

    As an array, it is the noise's weights.
    """

    grids: Grids
    stride: int
    pixels: tuple[range, ...]
    """Along every axis."""

    is_lazy = True

    @classmethod
    def of(cls, grids: Grids, shape: Shape) -> NoiseMap:
        return cls(grids, stride_for(shape[-2:]), tuple(map(range, shape)))

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.pixels))

    def __getitem__(self, region: Region) -> NoiseMap:
        pixels = tuple(axis[part] for axis, part in zip(self.pixels, region, strict=True))
        grids = Grids(*(None if one is None else one[region[:-2]] for one in self.grids))
        return replace(self, grids=grids, pixels=pixels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        assert self.grids.levels is not None
        return self._at_pixels(self.grids.levels**-2).astype(dtype or np.float32, copy=False)

    @property
    def has_weights(self) -> bool:
        return self.grids.levels is not None

    @property
    def streaks(self) -> Array | None:
        return None if self.grids.streaks is None else self._at_pixels(self.grids.streaks)

    def without_lines(self, values: Array) -> Array:
        if self.grids.rows is None or self.grids.columns is None:
            return values
        down, across = (slice(axis.start, axis.stop) for axis in self.pixels[-2:])
        return values - self.grids.rows[..., down, None] - self.grids.columns[..., None, across]

    def _at_pixels(self, grid: Array) -> Array:
        """Linear interpolation between the blocks' centres."""
        for axis, pixels in zip((-1, -2), self.pixels[::-1], strict=False):
            last = grid.shape[axis] - 1
            places = ((np.arange(pixels.start, pixels.stop) - (SIDE - 1) / 2) / self.stride).clip(
                0, last
            )
            before, share = (
                places.astype(int),
                np.float32(places % 1).reshape(-1, *[1] * (-1 - axis)),
            )
            steps = np.diff(grid, axis=axis, append=grid.take([last], axis)).take(before, axis)
            steps *= share
            grid = np.add(steps, grid.take(before, axis), out=steps)
        return grid


def _read_gauges(gauges: Sequence[Gauge | None], kind: Any, image: Image) -> list[Grids | None]:
    channels = kind.channels_of(image) if isinstance(kind, ChannelNoise) else [image]
    return [
        one.grids(channel) if one else None for one, channel in zip(gauges, channels, strict=True)
    ]


def map_noise(gauges: Sequence[Gauge | None], kind: Any, volume: Volume) -> list[NoiseMap | None]:
    """For each channel that has a gauge, from a few planes at a time. `kind` is the whole noise."""
    stacked, shape = volume.axes[:-2], tuple(volume.shape[axis] for axis in volume.axes)
    cuts = [Cut() if axis in stacked else None for axis in range(len(volume.shape))]
    plane = np.prod([size for size, cut in zip(volume.shape, cuts, strict=True) if cut is None])
    if not any(gauges) or plane > _LARGEST_PLANE or min(shape[-2:]) < SIDE:
        return [None] * len(gauges)
    regions = [block.core for block in Tiling.within(_LARGEST_PLANE, volume.shape, cuts).blocks()]
    readings = volume.map(partial(_read_gauges, gauges, kind), regions)
    totals: dict[int, Grids] = {}
    for region, found in zip(
        regions, track(readings, "Measuring the noise", len(regions)), strict=True
    ):
        for n, grids in enumerate(found):
            if grids is None:
                continue
            if n not in totals:
                totals[n] = Grids(
                    *(
                        None
                        if one is None
                        else np.empty(shape[:-2] + one.shape[len(stacked) :], one.dtype)
                        for one in grids
                    )
                )
            for total, part in zip(totals[n], grids, strict=True):
                if total is not None:
                    total[tuple(region[axis] for axis in stacked)] = part
    return [NoiseMap.of(totals[n], shape) if n in totals else None for n in range(len(gauges))]
