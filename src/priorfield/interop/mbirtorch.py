"""Cone-beam, helical and other scans, through mbirtorch's projectors."""

from typing import Any

import numpy as np

from priorfield.interop.outside_scanner import OutsideScanner
from priorfield.support.arrays import Array


class MbirtorchOperator(OutsideScanner):
    """A model such as `mbirtorch.ConeBeamModel`, as an operator for `reconstruct`.

    Sinograms are (views, rows, channels), as in mbirtorch. Volumes are (slices, rows, columns),
    where mbirtorch's have their slices last.
    """

    def __init__(self, model: Any) -> None:
        rows, columns, slices = model.get_params("recon_shape")
        super().__init__((slices, rows, columns), model.get_params("sinogram_shape"))
        self._model = model

    def _project(self, x: Array) -> Array:
        return self._model.forward_project(np.ascontiguousarray(np.moveaxis(x, 0, -1)))

    def _back_project(self, y: Array) -> Array:
        return np.moveaxis(self._model.back_project(y), -1, 0)

    def _direct(self, y: Array) -> Array:
        return np.moveaxis(self._model.recon_direct(y), -1, 0)
