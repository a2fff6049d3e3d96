"""Convolution."""

from typing import Any, Literal, get_args

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike

from priorfield.images.fill import fill_gaps
from priorfield.images.image import files_of
from priorfield.operators.protocol import Linear, Operator
from priorfield.support.arrays import Array, Shape, finite_array, format_shape

Boundary = Literal["unknown", "wrap", "reflect"]


class Blur(Operator):
    """Convolution with `kernel`, whose centre is at index `side // 2` on each axis.

    `boundary` says what lies beyond the frame. If that is `"unknown"`, the image that `forward`
    takes includes the margin that the kernel reaches. It is estimated with the rest, and cut from
    the result. `"wrap"` and `"reflect"` are the modes of `scipy.ndimage.convolve`.

    >>> Blur(np.ones((3, 3)) / 9).forward(np.ones((10, 10))).shape
    (8, 8)
    """

    is_picture = keeps_grid = True

    def __init__(self, kernel: ArrayLike, boundary: Boundary = "unknown") -> None:
        self.kernel = np.atleast_2d(finite_array(kernel, "the kernel"))
        if not self.kernel.any():
            raise ValueError("the kernel is all zero")
        if boundary not in get_args(Boundary):
            raise ValueError(f"boundary must be one of {get_args(Boundary)}, but is {boundary!r}")
        self.boundary, self.files = boundary, files_of(kernel)
        self.axes = self.kernel.ndim
        self._margins = [((side - 1) // 2, side // 2) for side in self.kernel.shape]
        self._inside: Any = (
            ...,
            *(slice(before, -after or None) for before, after in self._margins),
        )
        self._responses: dict[tuple[Shape, str], Array] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Without its cache, so that a repeated batch knows it for the same."""
        return vars(self) | {"_responses": {}}

    def forward(self, x: Array) -> Array:
        x = self._checked(x)
        if self.boundary == "wrap":
            return self._convolve(x)
        return self._convolve(self._extend(x) if self.boundary == "reflect" else x)[self._inside]

    def adjoint(self, y: Array) -> Array:
        y = self._checked(y)
        if self.boundary == "wrap":
            return self._convolve(y, mirrored=True)
        x = self._convolve(self._extend(y, "constant"), mirrored=True)
        return self._fold(x) if self.boundary == "reflect" else x

    def first_guess(self, y: Array, known: Array) -> Array | None:
        gain = self.kernel.sum()
        if abs(gain) < 0.1 * np.abs(self.kernel).sum():  # such as a derivative
            return None
        guess = fill_gaps(self._checked(y), known) / float(gain)
        return self._extend(guess, "edge") if self.boundary == "unknown" else guess

    def preconditioner(self, weights: Array, curvature: Array | float) -> Linear:
        # Exact for even weights and curvature on a wrapped image.
        level = float(np.mean(curvature))
        margins = 0 if self.boundary != "unknown" else np.array(self.kernel.shape) - 1
        size = self._transform_size(tuple(np.add(weights.shape[-self.kernel.ndim :], margins)))
        power = np.abs(self._response(size, weights.dtype)) ** 2
        inverse = 1 / (float(weights.mean()) * power + level)
        return lambda v: self._filter(v, inverse, size)

    def framed(self, x: Array) -> Array:
        return x[self._inside] if self.boundary == "unknown" else x

    def _checked(self, image: Array) -> Array:
        image = np.asarray(image)
        sizes = image.shape[-self.kernel.ndim :]
        if len(sizes) < self.kernel.ndim or np.less(sizes, self.kernel.shape).any():
            raise ValueError(
                f"the kernel ({format_shape(self.kernel.shape)}) is larger than "
                f"the image ({format_shape(image.shape)})"
            )
        return image if image.dtype == np.float32 else image.astype(np.float64, copy=False)

    def _extend(
        self, x: Array, mode: Literal["symmetric", "constant", "edge"] = "symmetric"
    ) -> Array:
        return np.pad(x, [(0, 0)] * (x.ndim - self.kernel.ndim) + self._margins, mode)

    def _fold(self, x: Array) -> Array:
        """The adjoint of extending by reflection."""
        for axis, (before, after) in enumerate(self._margins, start=-self.kernel.ndim):
            lines = np.moveaxis(x, axis, 0)
            end = len(lines) - after
            lines[before : 2 * before] += lines[:before][::-1]
            lines[end - after : end] += lines[end:][::-1]
        return x[self._inside]

    def _transform_size(self, sizes: Shape) -> Shape:
        if self.boundary == "wrap":
            return sizes
        return tuple(scipy.fft.next_fast_len(int(size), real=True) for size in sizes)

    def _response(self, size: Shape, dtype: np.dtype[np.floating]) -> Array:
        if (size, dtype.char) not in self._responses:
            padded = np.pad(self.kernel, [(0, n) for n in np.subtract(size, self.kernel.shape)])
            centred = np.roll(padded, [-after for _, after in self._margins], range(len(size)))
            self._responses[size, dtype.char] = scipy.fft.rfftn(centred.astype(dtype))
        return self._responses[size, dtype.char]

    def _convolve(self, x: Array, mirrored: bool = False) -> Array:
        size = self._transform_size(x.shape[-self.kernel.ndim :])
        response = self._response(size, x.dtype)
        return self._filter(x, response.conj() if mirrored else response, size)

    def _filter(self, x: Array, response: Array, size: Shape) -> Array:
        filtered = scipy.fft.irfftn(scipy.fft.rfftn(x, size) * response, size, overwrite_x=True)
        return filtered[tuple(map(slice, x.shape))]
