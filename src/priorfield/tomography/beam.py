"""What parallel and fan beams share."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike

from priorfield.arrays import Array, Shape, count, finite_array, format_shape, positive, real_array
from priorfield.fill import fill_gaps, fill_lines
from priorfield.operators.protocol import Linear, Operator, Pace
from priorfield.tomography.checks import (
    check_angles,
    check_line_integrals,
    is_attenuation,
    is_truncated,
)
from priorfield.tomography.filters import view_weights

_WIDER = 1.5  # the grid's enlargement for an object that is wider than the detector


class Beam(Operator):
    """Images (rows, columns) or (slices, rows, columns) to line integrals, with views first."""

    unit = "1/mm"
    noise_block = (1, 32)  # neighbouring views may have little in common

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
        self.shape: Shape = tuple(count(side, "a side of the image") for side in sides)
        self.pixel = positive(pixel, "pixel")
        self._margin, self._least = 0, -math.inf
        self._support: Array | bool = True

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
    def pace(self) -> Pace:
        """Fewer views leave more to the prior, and make each pass cheaper."""
        sparsity = min(self.shape) / len(self.angles)
        share = float(np.interp(sparsity, (1.5, 5.5), (0, 1)))
        return Pace(
            stages=int(np.clip(4 + 0.75 * sparsity, 4, 16)),
            steps=round(3 + share),
            first=1.6,
            floor=0.33,
            pull=0.42 + 0.08 * share,
            momentum=0.66 + 0.22 * share,
            sparser=2,
            least=self._least,
        )

    def suited_to(self, y: Array, known: Array) -> Self:
        sinograms = self.by_slice(fill_lines(y, known))
        check_line_integrals(sinograms)
        other, radius = copy.copy(self), self.field_of_view / self.pixel / 2
        if is_attenuation(sinograms):
            other._least = 0.0
        if is_truncated(sinograms):
            # What lies outside the frame must have somewhere to go, or it piles up at the rim.
            other._margin = max(math.ceil(_WIDER * radius - min(self.shape) / 2), 0)
            other.shape = tuple(side + 2 * other._margin for side in self.shape)
        elif view_weights(self.angles).sum() > 0.95 * np.pi:
            # It never left the detector from any side, so there is nothing outside that circle.
            offsets = (np.arange(side) - (side - 1) / 2 for side in self.shape)
            other._support = np.hypot.outer(*offsets) < radius
        return other

    @property
    @abstractmethod
    def field_of_view(self) -> float:
        """The diameter in mm of the circle that the detector's farther end sweeps."""

    def framed(self, x: Array) -> Array:
        inner = slice(self._margin, -self._margin or None)
        return (self._support * x)[..., inner, inner]

    def first_guess(self, y: Array, known: Array) -> Array:
        slices = self.filtered_back_projection(self.by_slice(fill_lines(y, known)), "hann")
        slices = fill_gaps(slices, np.broadcast_to(self._support, slices.shape))
        return slices[0] if y.ndim == 2 else slices

    def preconditioner(self, weights: Array, curvature: Array | float) -> Linear:
        """Diagonal, circulant, diagonal (Fessler and Booth, 1999)."""
        if getattr(self, "_weighed", (None,))[0] is not weights:
            self._weighed = weights, *self._certainty_and_response(weights)
        _, certainty, response = self._weighed
        level = float(np.mean(curvature))
        typical = float(np.median(certainty[..., ::7, ::7][certainty[..., ::7, ::7] > 0]))
        inverse = 1 / (typical * response + level)
        knee = float(np.sqrt(response.mean() * np.median(response[::7, ::7])))
        scaling = self._support * np.sqrt((typical * knee + level) / (certainty * knee + level))
        unseen = np.logical_not(self._support).astype(weights.dtype) / level
        size, (rows, columns) = self._transform_size, self.shape

        def precondition(v: Array) -> Array:
            transform = scipy.fft.rfft2(scaling * v, size) * inverse
            filtered = scipy.fft.irfft2(transform, size, overwrite_x=True)
            return scaling * filtered[..., :rows, :columns] + unseen * v

        return precondition

    @property
    def _transform_size(self) -> Shape:
        return tuple(scipy.fft.next_fast_len(side + side // 8, real=True) for side in self.shape)

    def _certainty_and_response(self, weights: Array) -> tuple[Array, Array]:
        """The mean weight of each pixel's rays, and the frequency response of `A' A`."""
        point = np.zeros(self.shape, weights.dtype)
        middle = tuple(side // 2 for side in self.shape)
        point[middle] = 1
        spread = self.adjoint(self.forward(point))
        rays = self.adjoint(np.ones((len(self.angles), self.detectors), weights.dtype))
        rows, columns = (np.bartlett(2 * (side // 2) + 1)[:side] for side in self.shape)
        padded = np.pad(
            spread * np.outer(rows, columns).astype(weights.dtype),
            [(0, n) for n in np.subtract(self._transform_size, self.shape)],
        )
        response = np.abs(scipy.fft.rfft2(padded))
        return self.adjoint(weights) / rays.max(), response


def _floats(values: ArrayLike) -> Array:
    array = real_array(values, "the array")
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)
