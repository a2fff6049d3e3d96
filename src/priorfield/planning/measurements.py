"""Users' measurements as a solver needs them, and its estimate as users need it."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorfield.images.fill import fill_gaps
from priorfield.images.header import Header
from priorfield.images.image import Image, as_image, files_of
from priorfield.io.source import Source
from priorfield.operators.blur import Blur
from priorfield.operators.mask import Mask
from priorfield.operators.protocol import Identity, Operator, adjoint_test
from priorfield.operators.subsample import Subsample
from priorfield.operators.wrappers import ChannelsFirst, as_operator
from priorfield.support.arrays import Array, Shape, format_shape, one_for_each, real_array
from priorfield.support.decisions import Decisions
from priorfield.tomography.beam import Beam


class Measurements:
    """`values`, which of them are `known`, and their `operator`, all with any channels first."""

    def __init__(
        self,
        y: ArrayLike,
        operator: Any,
        channel_axis: int | None,
        decisions: Decisions | None = None,
    ) -> None:
        self.decisions = decisions or Decisions()
        self._given = Identity() if operator is None else as_operator(operator)
        self.is_direct = operator is None
        """Whether the measurements are the image's own pixels."""
        self._returns_image = isinstance(y, Image)
        self._masked = self.is_direct and isinstance(y, np.ma.MaskedArray)
        self._in_place = isinstance(self._given, Identity | Blur)
        self.is_picture = self._in_place or isinstance(self._given, Subsample)
        self.operator: Operator = self._given
        if self.is_picture or self._returns_image or channel_axis is not None:
            self.image = as_image(y, channel_axis)
            values, valid = self.image.data, self.image.valid
        else:
            values = real_array(y, "y").astype(np.float32)
            valid = np.isfinite(values)
            self.image = Image(np.zeros((1, 1)))
        self._given_shape = values.shape
        axis = self.image.channel_axis
        if axis is not None and operator is not None and self._given.axes in (None, values.ndim):
            self.operator = ChannelsFirst(self._given, axis)
        values, valid = self.image.to_planes(values), self.image.to_planes(valid)
        if operator is None:
            far = self.decisions.once("filling", lambda: _typical(values, valid))
            self.values, self.known = fill_gaps(values, valid, far), valid
            return
        outside = not self.is_picture and not isinstance(self._given, Beam)
        expected = self._check_outside_operator(values) if outside else values.shape
        if self.is_picture:
            self.operator.adjoint(np.zeros_like(values))  # it checks the shape
        self.known = valid.reshape(expected) & self.operator.measured
        self.values = np.where(self.known, values.reshape(expected), np.float32(0))
        if not self.known.any():
            raise ValueError("no measurement is known: all are missing, padding or not finite")

    def _check_outside_operator(self, values: Array) -> tuple[int, ...]:
        """The shape of the operator's measurements, which `values` may be a flat form of."""
        given, shape = values.shape, self.operator.adjoint(np.zeros_like(values)).shape
        if len(shape) < 2:
            raise ValueError("the operator's image has no rows and columns; give its shape")
        expected = self.operator.forward(np.zeros(shape, np.float32)).shape
        if expected != given and (
            min(len(expected), len(given)) > 1 or np.prod(expected) != np.prod(given)
        ):
            raise ValueError(
                f"the operator gives measurements of {format_shape(expected)}, "
                f"but y is {format_shape(given)}"
            )
        adjoint_test(self.operator, shape)
        return expected

    @property
    def plane(self) -> Shape:
        """The rows and columns of the whole image, of which these may be a part."""
        return self.decisions.once("plane", lambda: self.values.shape[-2:])

    @property
    def channels(self) -> int:
        return 0 if self.image.channel_axis is None else len(self.values)

    def channel(self, index: int) -> "Measurements":
        """One channel's values, for whatever concerns its noise."""
        one = copy.copy(self)
        one.image, one.values, one.known = (
            self.image.channel(index),
            self.values[index],
            self.known[index],
        )
        one._given_shape, one.decisions = one.values.shape, self.decisions.part(f"channel {index}")
        return one

    def arranged(self, array: Array, name: str) -> Array:
        """An array that broadcasts to the user's measurements, laid out as `values` is."""
        whole = one_for_each(array, self._given_shape, name)
        return self.image.to_planes(whole).reshape(self.values.shape)

    @property
    def unit(self) -> str | None:
        """The unit of the image to be found."""
        return self.image.unit if self.is_picture else self._given.unit

    def array(self, x: Array, bounds: tuple[float, float] | None, exact: bool = False) -> Array:
        """The estimate in the user's layout, with padding, and any `exact` pixels, as they were."""
        restored = self.image.from_planes(self.operator.framed(x)).astype(np.float32, order="C")
        if bounds is not None:
            restored.clip(*bounds, out=restored)
        if not self._in_place:
            return restored
        measured = self.image.from_planes(np.broadcast_to(self.operator.measured, self.known.shape))
        kept = measured & ~self.image.valid
        if not self.is_direct:
            kept &= np.isfinite(self.image.data)
        if exact and bounds is None and isinstance(self._given, Mask):
            kept |= measured & self.image.valid
        np.copyto(restored, self.image.data, where=kept)
        return restored

    def picture(self, restored: Array, processing: str) -> Image | Array:
        """`restored`, as an `Image` if the measurements were one."""
        if self._masked:
            return np.ma.masked_array(restored, ~self.image.valid)
        if not self._returns_image:
            return restored
        header = self.image.header
        source = copy.copy(header.source) if self._in_place else Source()
        if files := [*files_of(self.image), *self._given.files]:
            source = source or Source()
            source.paths = files
        if self._in_place:
            valid = self.image.valid | (restored != self.image.data)
            return Image.of(replace(header, source=source), restored, valid, processing)
        if isinstance(self._given, Subsample):
            header = self._given.enlarged(header, restored.shape)
        else:
            steps = dict.fromkeys("yx", self._given.pixel) if isinstance(self._given, Beam) else {}
            axes = Header.of(restored.shape, None, header.channel_axis).axes
            header = Header(restored.shape, axes, steps, self.unit)
        return Image.of(replace(header, source=source), restored, processing=processing)


def _typical(values: Array, valid: Array) -> float:
    step = values.size // 9973 + 1
    some = values.flat[::step][valid.flat[::step]]
    return float(np.median(some)) if some.size else 0.0
