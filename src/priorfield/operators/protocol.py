"""What every operator offers a solver."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from priorfield.images.header import Header
from priorfield.noise.level import white_level
from priorfield.support.arrays import Array, Shape, format_shape, rms
from priorfield.support.outputs import PathLike

Linear = Callable[[Array], Array]
Proximal = Callable[[Array, float, Array], Array]
"""For a `target`, a `rho` and a start, lowers `sum weights (A x - y)^2 + rho |x - target|^2`."""
Weigh = Callable[[Array, Array], Array]
"""The weights of measurements, from their values and which are known."""


class Coverage(NamedTuple):
    """How fully an operator sees the image, by which a solver sets its pace."""

    known_share: float | None = None
    """Of the pixels, if it measures some and leaves the others out."""
    sparsity: float | None = None
    """For a scan, the image's side over the number of views."""
    lacks_wedge: bool = False
    """Whether a range of directions is missing from those."""
    least: float = -math.inf
    """The least value that a pixel is likely to have."""


class Operator(ABC):
    """A linear map `A` from an image to measurements. Only `forward` and `adjoint` are required."""

    axes: int | None = None
    """How many of the image's last axes it acts on; `None` for the whole array."""
    measured: Array | bool = True
    """False where a measurement is missing, whatever value stands there."""

    unit: str | None = None
    """The image's, if it is not that of the measurements."""
    noise_block: tuple[int, int] = (8, 8)
    """The blocks of measurements from which their noise is estimated."""
    is_picture = False
    """Whether the measurements are a picture too, with the image's unit, colours and padding."""
    keeps_grid = False
    """Whether that has the image's own pixels."""
    is_diagonal = False
    """Whether each of those measures only itself."""
    slice_axis: int | None = None
    """The axis of 3-D measurements, if any, whose entries each see just that slice of the image."""
    files: Sequence[PathLike] = ()
    """Those that it was made from, which no result may replace."""

    @property
    def coverage(self) -> Coverage:
        return Coverage()

    @abstractmethod
    def forward(self, x: Array) -> Array: ...

    @abstractmethod
    def adjoint(self, y: Array) -> Array: ...

    def checked_shape(self, given: Shape, thoroughly: bool) -> Shape:
        """That of its measurements, of which those `given` may be a flat form."""
        zeros = np.zeros(given, np.float32)
        shape = self.adjoint(zeros).shape  # it checks the shape
        if self.is_picture:
            return given
        if len(shape) < 2:
            raise ValueError("the operator's image has no rows and columns; give its shape")
        expected = self.forward(np.zeros(shape, np.float32)).shape
        if expected != given and (
            min(len(expected), zeros.ndim) > 1 or math.prod(expected) != zeros.size
        ):
            raise ValueError(
                f"the operator gives measurements of {format_shape(expected)}, "
                f"but y is {format_shape(zeros.shape)}"
            )
        if thoroughly:
            adjoint_test(self, shape)
        return expected

    def image_header(self, measured: Header, shape: Shape) -> Header:
        """The geometry and the unit of its image of `shape`, from those of the measurements."""
        if self.keeps_grid:
            return measured
        return Header(shape, Header.of(shape, None, measured.channel_axis).axes, unit=self.unit)

    def weighting(self, y: Array, known: Array) -> Weigh | None:
        """How to weigh measurements like these, if their noise is uneven by its nature."""
        return None

    def noise_level(self, y: Array, known: Array, weights: Array) -> float:
        """The standard deviation at a weight of 1, of the white noise that is most like that."""
        return white_level(y, known, weights, self.noise_block)

    def credible(self, y: Array, weights: Array) -> Array:
        """The measurements that have a weight, and are not plainly wrong."""
        return weights > 0

    def for_block(self, y: Array, known: Array | None) -> Self:
        """A copy to solve one block with. `known` is `None` for what `suited_to` has just seen."""
        return copy.copy(self)

    def suited_to(self, y: Array, known: Array) -> Self:
        """The operator to solve with, once it has seen and checked the measurements."""
        return self

    def first_guess(self, y: Array, known: Array) -> Array | None:
        """A rough image from the `known` measurements, or `None` to leave that to the solver."""
        return None

    def direct(self, y: Array, known: Array) -> Array:
        """The image without a prior, and so with all of its noise."""
        raise ValueError("keep= (--keep) is for denoising, and for a parallel or a fan beam")

    def preconditioner(self, weights: Array, curvature: Array | float) -> Linear | None:
        """Roughly the inverse of `A' diag(weights) A + diag(curvature)`, or `None`."""
        return None

    def proximal(self, y: Array, weights: Array) -> Proximal | None:
        """A way of its own to fit `y`, or `None` to leave that to conjugate gradients."""
        return None

    def framed(self, x: Array) -> Array:
        """The part of the estimated image that the user asked for."""
        return x


class Identity(Operator):
    is_picture = keeps_grid = is_diagonal = True

    def forward(self, x: Array) -> Array:
        return x

    def adjoint(self, y: Array) -> Array:
        return y

    def first_guess(self, y: Array, known: Array) -> Array:
        return y

    def preconditioner(self, weights: Array, curvature: Array | float) -> Linear:
        diagonal = weights + curvature
        return lambda v: v / diagonal

    def proximal(self, y: Array, weights: Array) -> Proximal:
        return lambda target, rho, _: (weights * y + rho * target) / (weights + rho)


def adjoint_test(operator: Operator, shape: Shape, tolerance: float = 1e-3) -> float:
    """Check `<A x, y> = <x, A' y>` for images of `shape`, and return the relative mismatch.

    >>> from priorfield import Subsample
    >>> adjoint_test(Subsample(2), (8, 8)) < 1e-12
    True
    """
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape)
    ax = np.asarray(operator.forward(x.copy()), np.float64)
    # For an unrelated y both products are near 0 on large images, even with a wrong adjoint.
    y = ax + rms(ax) * rng.standard_normal(ax.shape)
    aty = np.asarray(operator.adjoint(y.copy()), np.float64)
    if aty.shape != x.shape:
        raise ValueError(f"the adjoint returns the shape {aty.shape}, but the image has {x.shape}")
    left, right = np.vdot(ax, y), np.vdot(x, aty)
    if not (math.isfinite(left) and math.isfinite(right) and ax.any()):
        raise ValueError("the operator returns only zeros, or values that are not finite")
    mismatch = float(abs(left - right) / np.vdot(ax, ax))
    if mismatch > tolerance:
        raise ValueError(
            f"the adjoint is wrong: <A x, y> is {left:.6g}, but <x, A' y> is {right:.6g}"
        )
    return mismatch
