"""Pixel values, with what is known about them."""

import math
import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from priorfield.arrays import Array, Shape, format_shape, positive, real_array

_BELOW_AIR = -1100.0  # HU
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(init=False, eq=False)
class Image:
    """An image or a stack, with axes (slices, rows, columns) and perhaps one for channels.

    >>> scan = Image(np.zeros((4, 4)), spacing=(0.7, 0.7), unit="HU")
    >>> np.asarray(scan).dtype
    dtype('float32')
    """

    data: Array = field(repr=False)
    """float32, in physical units."""
    spacing: tuple[float, ...] | None
    """The pixel size in mm, one number for each axis but the channels'. It is NaN along time, and
    wherever it is not known."""
    unit: str | None
    valid: Array = field(repr=False)
    """False at padding, NaN and infinity. Such pixels are neither learned from nor changed."""
    channel_axis: int | None
    affine: Array | None = field(repr=False)
    """From (column, row, slice, 1) to mm towards the patient's right, front and head."""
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
    ) -> None:
        values = real_array(data, "the image")
        try:
            with np.errstate(over="raise"):
                self.data = values.astype(np.float32, copy=False)
        except FloatingPointError:
            raise ValueError(f"the image has values past float32's {_LARGEST:.1e}") from None
        channel_axis = find_channel_axis(values.shape, channel_axis, spacing)
        axes = values.ndim - (channel_axis is not None)
        self.spacing = None if spacing is None else _checked_spacing(spacing, axes)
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
        self.unit, self.channel_axis = unit, channel_axis
        self.affine, self.source, self.processing = affine, source, processing

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def slice_spacing(self) -> float | None:
        """In mm, if the axis before the rows is known to run through space."""
        known = self.spacing is not None and len(self.spacing) > 2
        return (
            self.spacing[-3] if known and self.spacing and math.isfinite(self.spacing[-3]) else None
        )

    def axis_names(self) -> str:
        return axis_names(self.data.ndim, self.spacing, self.channel_axis)

    def channel(self, index: int) -> "Image":
        data, valid = self.to_planes(self.data)[index], self.to_planes(self.valid)[index]
        return Image(data, self.spacing, self.unit, valid)

    def to_planes(self, array: Array) -> Array:
        """A view of an array that is laid out as the image is, with any channels first."""
        return array if self.channel_axis is None else np.moveaxis(array, self.channel_axis, 0)

    def from_planes(self, array: Array) -> Array:
        return array if self.channel_axis is None else np.moveaxis(array, 0, self.channel_axis)


def as_image(values: ArrayLike, channel_axis: int | None = None) -> Image:
    if isinstance(values, str | os.PathLike):
        raise ValueError(f"{values!r} is not an array of numbers; open a file with pf.read")
    if not isinstance(values, Image):
        return Image(values, channel_axis=channel_axis)
    return values if channel_axis is None else replace(values, channel_axis=channel_axis)


def axis_names(axes: int, spacing: tuple[float, ...] | None, channel_axis: int | None) -> str:
    """X, Y, Z, C for channels, T for the axis before a known Z, and Q for any other."""
    count = axes - (channel_axis is not None)
    has_z = spacing is not None and count > 2 and math.isfinite(spacing[-3])
    names = list(("TZYX" if has_z else "YX")[-count:].rjust(count, "Q"))
    if channel_axis is not None:
        names.insert(channel_axis, "C")
    return "".join(names)


def find_channel_axis(shape: Shape, named: int | None, spacing: ArrayLike | None) -> int | None:
    axis = None if named is None else normalize_axis_index(named, len(shape), "channel_axis")
    if named is None and spacing is None and len(shape) > 2 and shape[-1] in (3, 4):
        # No image is that narrow, so these are colours.
        axis = len(shape) - 1 if shape[-2] > 8 else None
    if len(shape) - (axis is not None) < 2:
        raise ValueError(f"an image needs rows and columns, but has the shape {shape}")
    return axis


def _checked_spacing(spacing: ArrayLike, axes: int) -> tuple[float, ...]:
    sizes = np.full(axes, spacing) if np.ndim(spacing) == 0 else np.ravel(spacing)
    if len(sizes) != axes:
        raise ValueError(f"spacing needs one number for each of {axes} axes, but has {len(sizes)}")
    return tuple(math.nan if math.isnan(size) else positive(size, "spacing") for size in sizes)


def find_padding(data: Array) -> Array:
    """Where a CT scanner filled the frame with one value far below air and below all the rest."""
    lowest = np.fmin.reduce(data, axis=None)
    if lowest < _BELOW_AIR:
        padding = data == lowest
        if np.count_nonzero(data < lowest + 50) == np.count_nonzero(padding) >= 16:
            return padding
    return np.zeros(data.shape, bool)
