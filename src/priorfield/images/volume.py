"""An image whose values stay where they are, in a file or a Dask graph, until a part is needed."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from priorfield.images.blocks import Region
from priorfield.images.header import UNNAMED, Header
from priorfield.images.image import Image
from priorfield.support.arrays import Array, Shape, is_dask, is_xarray

Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

SAMPLE_VALUES = 2**23
"""Whatever concerns a larger image as a whole is decided from a sample of this size."""
_WINDOW = 5, 256, 256


@dataclass(frozen=True)
class Transposed:
    """Of values that stay unread."""

    data: Any
    order: tuple[int, ...]

    is_lazy = True

    @property
    def shape(self) -> Shape:
        return tuple(self.data.shape[axis] for axis in self.order)

    def __getitem__(self, region: Region) -> Array:
        own = tuple((region or (slice(None),) * len(self.order))[n] for n in np.argsort(self.order))
        return np.transpose(self.data[own], self.order)


def transposed(values: Any, order: Any) -> Any:
    if list(order) == sorted(order):
        return values
    return (
        values.transpose(order)
        if hasattr(values, "transpose")
        else Transposed(values, tuple(order))
    )


@dataclass(frozen=True)
class Volume:
    data: Any = field(repr=False)
    """Anything with a `shape` that can be sliced."""
    header: Header
    valid: Array | None = field(default=None, repr=False)
    mapper: Mapper = field(default=map, repr=False, compare=False)
    """Runs work on regions, in order: here, or on a cluster."""

    @classmethod
    def of(cls, values: Any, channel_axis: int | None = None, axes: str | None = None) -> Volume:
        if isinstance(values, Image):
            values = cls(values.data, values.header, values.valid)
        if is_xarray(values):
            values = cls(values.data, Header.of_xarray(values))
        shape = tuple(values.shape)
        if not all(size > 0 for size in shape):
            raise ValueError(f"the image is empty, or its size is not known: it is {shape}")
        if isinstance(values, Volume):
            return replace(values, header=values.header.renamed(axes, channel_axis))
        return cls(values, Header.of(shape, axes, channel_axis))

    @property
    def shape(self) -> Shape:
        return self.header.shape

    @property
    def channel_axis(self) -> int | None:
        return self.header.channel_axis

    @property
    def axes(self) -> list[int]:
        """All but the channels'."""
        return [axis for axis in range(len(self.shape)) if axis != self.channel_axis]

    @property
    def bare(self) -> Volume:
        """Without its values or its file, so small enough to send to every worker."""
        return replace(self, data=None, header=replace(self.header, source=None), mapper=map)

    def transposed(self, order: Sequence[int]) -> Volume:
        shape, axes = (
            tuple(self.shape[n] for n in order),
            "".join(self.header.axes[n] for n in order),
        )
        valid = None if self.valid is None else transposed(self.valid, order)
        header = replace(self.header, shape=shape, axes=axes, source=None)
        return replace(self, data=transposed(self.data, order), header=header, valid=valid)

    def image(self, values: Any, region: Region) -> Image:
        """The `values` that were read from `region`."""
        return Image.of(self.header, values, None if self.valid is None else self.valid[region])

    def read(self, region: Region = ()) -> Image:
        return self.image(self.data[region], region)

    def map[Outcome](
        self, work: Callable[[Image], Outcome], regions: Sequence[Region]
    ) -> Iterable[Outcome]:
        if not is_dask(self.data):
            return self.mapper(partial(_read_and, work, replace(self, mapper=map)), regions)
        import dask

        # No lambda: Dask can send an h5py dataset only in a graph that plain pickle can send.
        task = dask.delayed(partial(_work_on, work, self.bare))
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
        header = replace(self.bare.header, shape=data.shape, axes=UNNAMED + self.header.axes)
        return Image.of(header, data, valid), list(places)


def _read_and[Outcome](work: Callable[[Image], Outcome], volume: Volume, region: Region) -> Outcome:
    return work(volume.read(region))


def _work_on[Outcome](
    work: Callable[[Image], Outcome], volume: Volume, values: Any, region: Region
) -> Outcome:
    return work(volume.image(values, region))


def _same(image: Image) -> Image:
    return image


def _varies(image: Image) -> bool:
    return bool(image.valid.any() and np.ptp(image.data[image.valid]) > 0)
