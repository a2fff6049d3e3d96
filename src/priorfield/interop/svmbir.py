"""Our priors with svmbir's projector and its proximal mode."""

from functools import partial
from typing import Any

import numpy as np
import svmbir
from numpy.typing import ArrayLike

from priorfield.interop.outside_scanner import OutsideScanner
from priorfield.operators.protocol import Proximal
from priorfield.support.arrays import Array, Shape, finite_array

_SWEEPS = 4  # of coordinate descent in each proximal step


class SvmbirOperator(OutsideScanner):
    """An operator for `reconstruct`, whose steps towards the measurements are svmbir's.

    Args:
        angles: In svmbir's own convention.
        sinogram_shape: (views, slices, channels).
        shape: The image's rows and columns; by default one for each channel.
        geometry: The keywords that `svmbir.project` and `svmbir.recon` share, such as
            `delta_channel`, `center_offset` or `geometry="fan-flat"`.
    """

    def __init__(
        self, angles: ArrayLike, sinogram_shape: Shape, shape: Shape | None = None, **geometry: Any
    ) -> None:
        _, slices, channels = sinogram_shape
        rows, columns = shape or (channels, channels)
        super().__init__((slices, rows, columns), sinogram_shape)
        self._shared = {"angles": finite_array(angles, "angles"), "verbose": 0} | geometry
        self._sides = {"num_rows": rows, "num_cols": columns}

    def _project(self, x: Array) -> Array:
        return svmbir.project(x, num_channels=self.data_shape[-1], **self._shared)

    def _back_project(self, y: Array) -> Array:
        return svmbir.backproject(y, **self._sides, **self._shared)

    def proximal(self, y: Array, weights: Array) -> Proximal:
        return partial(self._sweep, y, weights)

    def _sweep(self, y: Array, weights: Array, target: Array, rho: float, x: Array) -> Array:
        moved = svmbir.recon(
            y,
            weights=weights,
            sigma_y=1.0,
            prox_image=np.ascontiguousarray(target),
            sigma_p=rho**-0.5,
            init_image=np.ascontiguousarray(self._support * x),
            positivity=False,
            max_resolutions=0,
            max_iterations=_SWEEPS,
            stop_threshold=0.0,  # its own threshold stops proximal steps far too early
            **self._sides,
            **self._shared,
        )
        return np.where(self._support, moved, target).astype(x.dtype)
