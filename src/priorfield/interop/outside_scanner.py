"""What other packages' CT projectors share."""

import copy
from typing import Self

import numpy as np

from priorfield.images.fill import fill_gaps, fill_lines
from priorfield.support.arrays import Array, Shape, format_shape
from priorfield.tomography.checks import check_line_integrals, is_attenuation
from priorfield.tomography.scanner import Scanner


class OutsideScanner(Scanner):
    """A subclass projects, back-projects and perhaps has a direct reconstruction, in float32."""

    unit = None  # per whatever length the geometry was given in

    def __init__(self, shape: Shape, data_shape: Shape) -> None:
        super().__init__(tuple(map(int, shape)), int(data_shape[0]))
        self.data_shape = tuple(map(int, data_shape))

    def _project(self, x: Array) -> Array:
        raise NotImplementedError

    def _back_project(self, y: Array) -> Array:
        raise NotImplementedError

    def _direct(self, y: Array) -> Array | None:
        return None

    def forward(self, x: Array) -> Array:
        projected = self._project(_checked(self._support * x, self.shape, "image"))
        return projected.astype(np.result_type(x, np.float32), copy=False)

    def adjoint(self, y: Array) -> Array:
        spread = self._support * self._back_project(_checked(y, self.data_shape, "sinogram"))
        return spread.astype(np.result_type(y, np.float32), order="C", copy=False)

    def suited_to(self, y: Array, known: Array) -> Self:
        sinograms = fill_lines(y, known).reshape(len(y), -1, y.shape[-1]).swapaxes(0, 1)
        check_line_integrals(sinograms)
        other = copy.copy(self)
        other._support = self.adjoint(np.ones_like(y)) > 0
        other._least = 0.0 if is_attenuation(sinograms) else other._least
        return other

    def first_guess(self, y: Array, known: Array) -> Array | None:
        direct = self._direct(np.ascontiguousarray(fill_lines(y, known)))
        if direct is None:
            return None
        return fill_gaps(np.ascontiguousarray(direct), np.broadcast_to(self._support, self.shape))

    def framed(self, x: Array) -> Array:
        return self._support * x


def _checked(values: Array, shape: Shape, name: str) -> Array:
    if values.shape != shape:
        raise ValueError(f"the {name} is {format_shape(values.shape)}, not {format_shape(shape)}")
    return np.ascontiguousarray(values, np.float32)
