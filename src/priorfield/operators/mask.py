"""Missing pixels."""

import numpy as np
from numpy.typing import ArrayLike

from priorfield.images.fill import fill_gaps
from priorfield.images.image import files_of
from priorfield.operators.protocol import Coverage, Identity, Linear
from priorfield.support.arrays import Array, format_shape, real_array


class Gaps(Identity):
    """Of pixels whose weights drop all but about a share of them."""

    def __init__(self, known_share: float) -> None:
        self._known_share = known_share

    @property
    def coverage(self) -> Coverage:
        return Coverage(self._known_share)

    def first_guess(self, y: Array, known: Array) -> Array:
        return fill_gaps(y, known)


class Mask(Gaps):
    """Keeps the pixels where `known` is true. The measurements' other pixels are ignored.

    >>> Mask([[True, False]]).forward(np.array([[3.0, np.nan]]))
    array([[3., 0.]])
    """

    def __init__(self, known: ArrayLike) -> None:
        flags = real_array(known, "the mask")
        if not np.isin(flags, (0, 1)).all():
            raise ValueError("a mask takes booleans, true where the pixel is known")
        if not flags.any():
            raise ValueError("the mask leaves no pixel known")
        self.known = self.measured = flags.astype(bool)
        super().__init__(float(self.known.mean()))
        self.axes, self.files = flags.ndim, files_of(known)

    def forward(self, x: Array) -> Array:
        if np.shape(x)[-self.known.ndim :] != self.known.shape:
            raise ValueError(
                f"the mask is {format_shape(self.known.shape)}, "
                f"but the image is {format_shape(np.shape(x)[-self.known.ndim :])}"
            )
        return np.where(self.known, x, 0)

    def adjoint(self, y: Array) -> Array:
        return self.forward(y)

    def preconditioner(self, weights: Array, curvature: Array | float) -> Linear:
        return super().preconditioner(self.forward(weights), curvature)
