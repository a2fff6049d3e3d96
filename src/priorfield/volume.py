"""An image whose values stay where they are, in a file or a Dask graph, until a part is needed."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from priorfield.arrays import Array, Shape, is_dask
from priorfield.blocks import Region
from priorfield.image import Image, find_channel_axis

Outcome = TypeVar("Outcome")
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

SAMPLE_VALUES = 2**23
"""Whatever concerns a larger image as a whole is decided from a sample of this size."""
_WINDOW = 5, 256, 256


@dataclass(frozen=True)
class Volume:
    data: Any = field(repr=False)
    """Anything with a `shape` that can be sliced."""
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    channel_axis: int | None = None
    source: Any = field(default=None, repr=False)
    valid: Array | None = field(default=None, repr=False)
    mapper: Mapper = field(default=map, repr=False, compare=False)
    """Runs work on regions, in order: here, or on a cluster."""

    @classmethod
    def of(cls, values: Any, channel_axis: int | None = None) -> "Volume":
        if isinstance(values, Image):
            about = values.spacing, values.unit, values.channel_axis, values.source
            values = cls(values.data, *about, values.valid)
        volume = values if isinstance(values, Volume) else cls(values)
        if not all(size > 0 for size in volume.shape):
            raise ValueError(f"the image is empty, or its size is not known: it is {volume.shape}")
        named = volume.channel_axis if channel_axis is None else channel_axis
        return replace(volume, channel_axis=find_channel_axis(volume.shape, named, volume.spacing))

    @property
    def shape(self) -> Shape:
        return tuple(self.data.shape)

    @property
    def axes(self) -> list[int]:
        """All but the channels'."""
        return [axis for axis in range(len(self.shape)) if axis != self.channel_axis]

    def image(self, values: Any, region: Region) -> Image:
        """The `values` that were read from `region`."""
        valid = None if self.valid is None else self.valid[region]
        return Image(values, self.spacing, self.unit, valid, self.channel_axis, None, self.source)

    def read(self, region: Region = ()) -> Image:
        return self.image(self.data[region], region)

    def map(self, work: Callable[[Image], Outcome], regions: Sequence[Region]) -> Iterable[Outcome]:
        if not is_dask(self.data):
            return self.mapper(partial(_read_and, work, replace(self, mapper=map)), regions)
        import dask

        bare = replace(self, data=None, source=None)
        task = dask.delayed(lambda values, region: work(bare.image(values, region)))
        return dask.compute(*(task(self.data[region], region) for region in regions))

    def windows(self, sides: Shape) -> Iterator[Region]:
        """Endlessly many of these `sides` along the last axes, evenly scattered."""
        sizes = np.array(self.shape)
        lengths = sizes.copy()
        lengths[self.axes] = np.minimum(
            ((1,) * len(sizes) + sides)[-len(self.axes) :], sizes[self.axes]
        )
        strides = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])[np.arange(len(sizes)) % 8]
        for n in itertools.count():
            corner = ((0.5 + n * strides) % 1 * (sizes - lengths + 1)).astype(int).tolist()
            yield tuple(
                slice(first, first + int(side)) for first, side in zip(corner, lengths, strict=True)
            )

    def sample(self) -> tuple[Image, list[Region] | None]:
        """A small image itself. Otherwise windows along a new first axis, and where they lay."""
        if math.prod(self.shape) <= SAMPLE_VALUES:
            return next(iter(self.map(_same, [()]))), None
        windows = self.windows(_WINDOW)
        size = math.prod(side.stop - side.start for side in next(windows))
        count = max(SAMPLE_VALUES // size, 1)
        found: list[tuple[Image, Region]] = []
        # A masked volume can be blank nearly everywhere.
        for _ in range(8):
            regions = list(itertools.islice(windows, count))
            read = list(zip(self.map(_same, regions), regions, strict=True))
            found += [pair for pair in read if _varies(pair[0])]
            if 2 * len(found) >= count:
                break
        images, places = zip(*(found or read)[:count], strict=True)
        data, valid = (
            np.stack([getattr(one, name) for one in images]) for name in ("data", "valid")
        )
        spacing = None if self.spacing is None else (math.nan, *self.spacing)
        channel_axis = None if self.channel_axis is None else self.channel_axis + 1
        return Image(data, spacing, self.unit, valid, channel_axis), list(places)


def _read_and(work: Callable[[Image], Outcome], volume: Volume, region: Region) -> Outcome:
    return work(volume.read(region))


def _same(image: Image) -> Image:
    return image


def _varies(image: Image) -> bool:
    return bool(image.valid.any() and np.ptp(image.data[image.valid]) > 0)
