"""What parallel and fan beams share."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from priorfield.images.fill import fill_gaps, fill_lines
from priorfield.images.header import Header
from priorfield.operators.protocol import Coverage
from priorfield.support.arrays import (
    Array,
    Shape,
    count,
    finite_array,
    format_shape,
    positive,
    real_array,
)
from priorfield.support.threads import using_threads
from priorfield.tomography.checks import (
    check_angles,
    check_line_integrals,
    check_turn,
    is_attenuation,
    is_truncated,
)
from priorfield.tomography.filters import WINDOWS, has_opposite, unwrapped, view_weights
from priorfield.tomography.scanner import Scanner

_WIDER = 1.5  # the grid's enlargement for an object that is wider than the detector


class Beam(Scanner):
    """Images (rows, columns) or (slices, rows, columns) to line integrals, with views first."""

    slice_axis = 1
    _checks_values = True

    def __init__(
        self,
        angles: ArrayLike,
        detectors: int,
        spacing: float,
        centre: float | None,
        shape: Sequence[int] | int | None,
        pixel: float,
    ) -> None:
        self.angles = check_angles(finite_array(angles, "angles"))
        self.detectors, self.spacing = count(detectors, "detectors"), positive(spacing, "spacing")
        self.centre = (detectors - 1) / 2 if centre is None else float(centre)
        if not -0.5 <= self.centre <= detectors - 0.5:
            raise ValueError(f"the centre, {centre}, lies outside the {detectors} detectors")
        sides = np.resize(detectors if shape is None else shape, 2)
        shape = tuple(count(side, "a side of the image") for side in sides)
        self.pixel = positive(pixel, "pixel")
        self._frame, self._is_widened = tuple(map(range, shape)), False
        super().__init__(shape, len(self.angles))

    @abstractmethod
    def _project(self, slices: Array) -> Array:
        """(slices, rows, columns) to (slices, views, detectors)."""

    @abstractmethod
    def _back_project(self, sinograms: Array) -> Array: ...

    @abstractmethod
    def filtered_back_projection(self, sinograms: Array, window: str) -> Array:
        """(slices, views, detectors) to (slices, rows, columns)."""

    def forward(self, x: Array) -> Array:
        x = _floats(x)
        if x.shape[-2:] != self.shape or x.ndim > 3:
            raise ValueError(
                f"the beam's image is {format_shape(self.shape)}, not {format_shape(x.shape)}"
            )
        sinograms = self._project(self._support * x.reshape(-1, *self.shape))
        return sinograms[0] if x.ndim == 2 else sinograms.swapaxes(0, 1)

    def adjoint(self, y: Array) -> Array:
        slices = self._support * self._back_project(self.by_slice(y))
        return slices[0] if np.ndim(y) == 2 else slices

    def fbp(self, sinogram: ArrayLike, window: str, threads: int | None) -> Array:
        if window not in WINDOWS:
            raise ValueError(f"window must be one of {', '.join(WINDOWS)}, but is {window!r}")
        sinograms = self.by_slice(sinogram).astype(np.float32)
        sinograms = fill_lines(sinograms, np.isfinite(sinograms))
        self._check(sinograms)
        with using_threads(threads):
            slices = self.framed(self.filtered_back_projection(sinograms, window))
        return slices[0] if np.ndim(sinogram) == 2 else slices

    def _check(self, sinograms: Array) -> None:
        check_turn(self.angles)
        if self._checks_values:
            check_line_integrals(sinograms)

    def believing(self) -> Self:
        """One that takes any values for line integrals."""
        other = copy.copy(self)
        other._checks_values = False
        return other

    def cropped(self, rows: slice, columns: slice) -> Self:
        """One that solves for the same image, and returns only this part of it."""
        other = copy.copy(self)
        other._frame = self._frame[0][rows], self._frame[1][columns]
        return other

    def by_slice(self, y: ArrayLike) -> Array:
        """A sinogram as (slices, views, detectors)."""
        y, expected = _floats(y), (len(self.angles), self.detectors)
        if y.ndim not in (2, 3) or (y.shape[0], y.shape[-1]) != expected:
            swapped = "; it is transposed" * (y.ndim > 1 and {*expected} <= {*y.shape})
            raise ValueError(
                f"the sinogram is {format_shape(y.shape)}, but the beam needs {expected[0]} views "
                f"on the first axis and {expected[1]} detectors on the last{swapped}"
            )
        return y.reshape(len(y), -1, self.detectors).swapaxes(0, 1)

    @property
    def view_order(self) -> Array:
        return np.argsort(unwrapped(self.angles), kind="stable")

    @property
    def _is_complete(self) -> bool:
        return bool(view_weights(self.angles).sum() > 0.95 * np.pi)

    @property
    def coverage(self) -> Coverage:
        return super().coverage._replace(lacks_wedge=not self._is_complete)

    def checked_shape(self, given: Shape, thoroughly: bool) -> Shape:
        self.by_slice(np.broadcast_to(np.float32(0), given))
        return given

    def image_header(self, measured: Header, shape: Shape) -> Header:
        return replace(super().image_header(measured, shape), steps=dict.fromkeys("yx", self.pixel))

    def for_block(self, y: Array, known: Array | None) -> Self:
        """A sample of the slices can miss the few that are wider than the detector."""
        if known is None or self._is_widened:
            return copy.copy(self)
        return self._fitted_to(self.by_slice(fill_lines(y, known)))

    def suited_to(self, y: Array, known: Array) -> Self:
        sinograms = self.by_slice(fill_lines(y, known))
        self._check(sinograms)
        other = self._fitted_to(sinograms)
        if is_attenuation(sinograms):
            other._least = 0.0
        return other

    def _fitted_to(self, sinograms: Array) -> Self:
        """What lies outside the frame must have somewhere to go, or it piles up at the rim."""
        radius = self.field_of_view / self.pixel / 2
        # In a full turn, what leaves the detector's nearer end is seen by its other side.
        ends = [self.centre > self.detectors / 2 - 1, self.centre < self.detectors / 2]
        if is_truncated(sinograms, ends if has_opposite(self.angles).all() else [True, True]):
            other = self._grown(_WIDER * radius)
            other._is_widened = True
            return other
        other = self._grown(radius if self._overflows(sinograms) else 0)
        if self._is_complete:
            # It never left the detector from any side, so there is nothing outside that circle.
            offsets = (np.arange(side) - (side - 1) / 2 for side in other.shape)
            other._support = np.hypot.outer(*offsets) < radius
        return other

    def _overflows(self, sinograms: Array) -> bool:
        """Whether the object casts a shadow where the frame has none."""
        if min(self.shape) * self.pixel >= self.field_of_view - 4 * self.pixel:
            return False
        beside = self._project(np.ones((1, *self.shape), np.float32))[0] == 0
        views = sinograms.max(axis=0)
        least = 0.1 * np.quantile(views, 0.95) + 4 * np.median(np.abs(np.diff(views)))
        return bool(np.count_nonzero(views[beside] > least) > len(views) / 10)

    def _grown(self, radius: float) -> Self:
        other, margin = copy.copy(self), max(math.ceil(radius - min(self.shape) / 2), 0)
        other.shape = tuple(side + 2 * margin for side in self.shape)
        other._frame = tuple(range(one.start + margin, one.stop + margin) for one in self._frame)
        other._support = True
        return other

    @property
    @abstractmethod
    def field_of_view(self) -> float:
        """The diameter in mm of the circle that the detector's farther end sweeps."""

    def framed(self, x: Array) -> Array:
        rows, columns = (slice(one.start, one.stop) for one in self._frame)
        return (self._support * x)[..., rows, columns]

    def direct(self, y: Array, known: Array) -> Array:
        slices = self.filtered_back_projection(self.by_slice(fill_lines(y, known)), "shepp-logan")
        return slices[0] if y.ndim == 2 else slices

    def first_guess(self, y: Array, known: Array) -> Array:
        slices = self.filtered_back_projection(self.by_slice(fill_lines(y, known)), "hann")
        slices = fill_gaps(slices, np.broadcast_to(self._support, slices.shape))
        return slices[0] if y.ndim == 2 else slices


def _floats(values: ArrayLike) -> Array:
    array = real_array(values, "the array")
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)
