"""Between the user's container and order of axes, and the solvers' arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorfield.images.header import UNNAMED, Header
from priorfield.images.image import Image, as_float32, as_image, files_of
from priorfield.images.volume import Volume, transposed
from priorfield.io.source import Source
from priorfield.operators.protocol import Operator
from priorfield.operators.wrappers import Permuted
from priorfield.planning.devices import from_tensor, like
from priorfield.support.arrays import is_dask, is_lazy, is_xarray, real_array


@dataclass(frozen=True)
class Layout:
    """Solvers have any channels first. For a picture, they also have z, y and x last."""

    given: Any
    volume: Volume
    """The measurements, in the user's order."""
    order: tuple[int, ...]

    @classmethod
    def of(cls, y: Any, operator: Operator | None, channel_axis: int | None) -> Layout:
        is_picture = operator is None or operator.is_picture
        values = y.data if is_xarray(y) else from_tensor(y)
        if not is_picture and channel_axis is None and not isinstance(y, Image | Volume):
            volume = _bare(values)
        else:
            named = y if is_xarray(y) and is_picture else values
            is_unread = isinstance(values, Volume) or is_dask(values)
            volume = Volume.of(named if is_unread else as_image(named, channel_axis), channel_axis)
        header, axis = volume.header, volume.channel_axis
        if is_picture:
            return cls(y, volume, tuple(header.solving_order))
        if operator and axis is not None and axis == operator.slice_axis:  # each is a slice
            header = replace(header, axes=header.axes.replace("c", UNNAMED))
        elif operator and axis is not None and operator.slice_axis is not None:
            raise ValueError("a scan's channels must take the place of its slices, on axis 1")
        order = sorted(range(len(header.axes)), key=lambda n: header.axes[n] != "c")
        return cls(y, replace(volume, header=header), tuple(order))

    @property
    def measurements(self) -> Volume:
        """In the solvers' order."""
        return self.volume.transposed(self.order)

    def arranged(self, operator: Operator) -> Operator:
        """For arrays in the solvers' order."""
        own = np.argsort(self.order[-(operator.axes or len(self.order)) :]).tolist()
        return operator if own == sorted(own) else Permuted(operator, own)

    def aligned(self, weights: Any, is_one_channel: bool) -> Any:
        """A `DataArray` goes by its dimensions' names, if the measurements have such too."""
        if not (is_xarray(weights) and is_xarray(self.given)):
            return weights.data if is_xarray(weights) else weights
        y = self.given
        y = y.isel({y.dims[self.volume.channel_axis]: 0}) if is_one_channel else y
        if not set(weights.dims) <= set(y.dims):
            raise ValueError(f"the weights have the dimensions {weights.dims}, not {y.dims}")
        return weights.variable.set_dims(dict(y.sizes)).data

    def image_header(self, operator: Operator | None) -> Header:
        """Of the image that is to be found."""
        if operator is None or operator.keeps_grid:
            return self.volume.header
        own, shape = self.arranged(operator), list(self.measurements.shape)
        axis = own.slice_axis if len(shape) == 3 else None
        if axis is not None:  # one slice will tell
            slices, shape[axis] = shape[axis], 1
        x = self.outward(own.framed(own.adjoint(np.zeros(shape, np.float32))))
        whole = x.shape if axis is None else (slices, *x.shape[1:])
        return replace(operator.image_header(self.volume.header, whole), source=None)

    def order_of(self, is_one_channel: bool) -> Any:
        """For arrays like the measurements, or like one of their channels."""
        return np.argsort(np.argsort(self.order[1:])) if is_one_channel else self.order

    def inward(self, values: Any, is_one_channel: bool = False) -> Any:
        return transposed(values, self.order_of(is_one_channel))

    def outward(self, values: Any, is_one_channel: bool = False) -> Any:
        return transposed(values, np.argsort(self.order_of(is_one_channel)).tolist())

    def array(self, x: Any) -> Any:
        """An estimate, in the user's order."""
        x = self.outward(x)
        return x if is_lazy(x) else np.ascontiguousarray(x)

    def restore(self, x: Any, operator: Operator, processing: str) -> Any:
        """An estimate, in the user's order and kind of container."""
        y, x, keeps_grid = self.given, self.array(x), operator.keeps_grid
        if is_dask(x) and keeps_grid:
            x = x.rechunk(self.volume.data.chunks)
        if is_xarray(y) and not keeps_grid:
            if not operator.is_picture:
                return type(y)(x, dims=[*(f"dim_{n}" for n in range(x.ndim - 2)), "y", "x"])
            resized = {
                dim for dim, size in zip(y.dims, x.shape, strict=True) if size != y.sizes[dim]
            }
            coords = {key: one for key, one in y.coords.items() if not resized & set(one.dims)}
            return type(y)(x, coords, y.dims, y.name, y.attrs)
        if isinstance(y, np.ma.MaskedArray) and operator.is_diagonal and operator.measured is True:
            return np.ma.masked_array(x, ~np.asarray(self.volume.valid))
        if not isinstance(y, Image):
            return like(x, y)
        header = operator.image_header(self.volume.header, x.shape)
        source = replace(y.source) if keeps_grid and y.source else None
        if files := [*files_of(y), *operator.files]:
            source = replace(source or Source(), paths=files)
        valid = y.valid | (x != y.data) if keeps_grid else None
        return Image.of(replace(header, source=source), x, valid, processing)


def _bare(values: Any) -> Volume:
    """Measurements that are no picture have neither colours nor padding, and may be a vector."""
    if is_dask(values):
        return Volume.of(values, axes="yx".rjust(values.ndim, UNNAMED))
    values = np.atleast_2d(as_float32(real_array(values, "y")))
    return Volume(
        values, Header(values.shape, "yx".rjust(values.ndim, UNNAMED)), np.isfinite(values)
    )
