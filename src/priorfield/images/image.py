"""Pixel values, with what is known about them."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from priorfield.images.header import Header
from priorfield.images.hounsfield import BELOW_AIR
from priorfield.support.arrays import Array, format_shape, is_xarray, real_array

_LARGEST = float(np.finfo(np.float32).max)
_FEWEST_LEVELS = 256  # between an image's least and greatest value, if it is to survive rounding


@dataclass(init=False, eq=False)
class Image:
    """An image or a stack. Without `axes`, its last two axes are the rows and the columns.

    >>> movie = Image(np.zeros((9, 4, 4)), axes="tyx", spacing=0.7, interval=0.04)
    >>> movie.spacing, np.asarray(movie).dtype
    ((nan, 0.7, 0.7), dtype('float32'))
    """

    data: Array = field(repr=False)
    """float32, in physical units."""
    axes: str
    """A letter for each axis: t, c for channels, z, y, x, r for repeats such as echoes, and ? where
    nothing says what it is."""
    spacing: tuple[float, ...] | None
    """The pixel size in mm, one number for each axis but the channels'. It is NaN along time, and
    wherever it is not known."""
    interval: float | None
    """The seconds from one frame to the next."""
    unit: str | None
    valid: Array = field(repr=False)
    """False at padding, NaN and infinity. Such pixels are neither learned from nor changed."""
    affine: Array | None = field(repr=False)
    """From (column, row, slice, 1) to mm towards the patient's right, front and head."""
    channel_names: tuple[str, ...]
    """One for each channel, or none."""
    source: Any = field(repr=False)
    """What the reader kept of the file, so that `write` can return the same kind of file."""
    processing: str
    """What has been done to the values since they were read."""

    def __init__(
        self,
        data: ArrayLike,
        spacing: ArrayLike | None = None,
        unit: str | None = None,
        valid: ArrayLike | None = None,
        channel_axis: int | None = None,
        affine: Array | None = None,
        source: Any = None,
        processing: str = "",
        *,
        axes: str | None = None,
        interval: float | None = None,
        channel_names: Sequence[str] = (),
    ) -> None:
        values = real_array(data, "the image")
        if is_xarray(data):
            own = Header.of_xarray(data).renamed(axes, channel_axis)
            axes, unit = own.axes, unit or own.unit
        self.data = as_float32(values)
        affine = None if affine is None else np.asarray(affine)
        header = Header.of(values.shape, axes, channel_axis, spacing, interval, affine=affine)
        if channel_names and len(channel_names) != header.length("c"):
            raise ValueError(f"{len(channel_names)} names are for {header.length('c')} channels")
        self.axes, self.spacing, self.interval = header.axes, header.spacing, header.steps.get("t")
        self.valid = np.isfinite(self.data)
        if valid is None:
            self.valid &= ~find_padding(self.data)
        elif np.shape(valid) == values.shape:
            self.valid &= np.asarray(valid, bool)
        else:
            raise ValueError(
                f"valid is {format_shape(np.shape(valid))}, "
                f"but the image is {format_shape(values.shape)}"
            )
        if isinstance(data, np.ma.MaskedArray):
            self.valid &= ~np.ma.getmaskarray(data)
        self.unit, self.affine, self.channel_names = unit, affine, tuple(channel_names)
        self.source, self.processing = source, processing

    @classmethod
    def of(
        cls, header: Header, data: ArrayLike, valid: ArrayLike | None = None, processing: str = ""
    ) -> Image:
        """The image that `header` describes, or a region of it."""
        return cls(
            data,
            header.spacing,
            header.unit,
            valid,
            affine=header.affine,
            source=header.source,
            processing=processing,
            axes=header.axes,
            interval=header.steps.get("t"),
            channel_names=header.channel_names,
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def channel_axis(self) -> int | None:
        return self.axes.index("c") if "c" in self.axes else None

    @property
    def header(self) -> Header:
        facts = {
            name: getattr(self, name) for name in ("unit", "affine", "channel_names", "source")
        }
        return Header.of(self.shape, self.axes, None, self.spacing, self.interval, **facts)

    @property
    def slice_spacing(self) -> float | None:
        """In mm, if the axis before the rows is known to run through space."""
        return self.header.steps.get("z") if self.axes.replace("c", "").endswith("zyx") else None

    def channel(self, index: int) -> Image:
        data, valid = self.to_planes(self.data)[index], self.to_planes(self.valid)[index]
        header = replace(self.header, shape=data.shape, axes=self.axes.replace("c", ""))
        return Image.of(header, data, valid)

    def to_planes(self, array: Array) -> Array:
        """A view of an array that is laid out as the image is, with any channels first."""
        return array if self.channel_axis is None else np.moveaxis(array, self.channel_axis, 0)


def as_image(values: ArrayLike, channel_axis: int | None = None, axes: str | None = None) -> Image:
    if isinstance(values, str | os.PathLike):
        raise ValueError(f"{values!r} is not an array of numbers; open a file with pf.read")
    if not isinstance(values, Image):
        return Image(values, channel_axis=channel_axis, axes=axes)
    if channel_axis is None and axes is None:
        return values
    header = values.header.renamed(axes, channel_axis)
    return Image.of(header, values.data, values.valid, values.processing)


def files_of(values: object) -> list[Path]:
    """Those that it was read from, if it is an `Image`."""
    return getattr(values.source, "paths", []) if isinstance(values, Image) else []


def as_float32(values: Array) -> Array:
    """Its 24 bits hold whatever a detector records, but not small changes on a large offset."""
    try:
        with np.errstate(over="raise"):
            rounded = values.astype(np.float32, copy=False)
    except FloatingPointError:
        raise ValueError(f"the image has values past float32's {_LARGEST:.1e}") from None
    if np.can_cast(values.dtype, np.float32):
        return rounded
    low, high = (float(end.reduce(values, axis=None)) for end in (np.fmin, np.fmax))
    largest = max(-low, high)
    step = float(np.spacing(np.float32(largest))) if largest < _LARGEST else 0.0
    # A float64 that varies only in its last digits is a constant.
    is_lost = 1e-12 * largest < high - low < _FEWEST_LEVELS * step
    if values.dtype.kind != "f" and (step <= 1 or np.array_equal(rounded, values)):
        return rounded
    message = f"values from {low:.12g} to {high:.12g} are held as float32, in steps of {step:.4g}"
    if is_lost and values.dtype.kind != "f":
        raise ValueError(f"{message}; subtract their offset first")
    if is_lost or values.dtype.kind != "f":
        warnings.warn(message, stacklevel=3)
    return rounded


def find_padding(data: Array) -> Array:
    """Where a CT scanner filled the frame with one value far below air and below all the rest."""
    lowest = np.fmin.reduce(data, axis=None)
    if lowest < BELOW_AIR:
        padding = data == lowest
        if np.count_nonzero(data < lowest + 50) == np.count_nonzero(padding) >= 16:
            return padding
    return np.zeros(data.shape, bool)
