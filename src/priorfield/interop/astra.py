"""Our priors with any of ASTRA's 2-D projectors."""

import astra

from priorfield.interop.outside_scanner import OutsideScanner
from priorfield.support.arrays import Array


class AstraOperator(OutsideScanner):
    """The projector that `astra.create_projector` returned, as an operator for `reconstruct`.

    It needs a matched back-projector, which the CPU ones have and the CUDA one has not.
    """

    def __init__(self, projector: int) -> None:
        self._tomo = astra.OpTomo(projector)
        if len(self._tomo.vshape) != 2:
            raise ValueError("ASTRA's 3-D projectors have no exact adjoint; use MbirtorchOperator")
        super().__init__(self._tomo.vshape, self._tomo.sshape)

    def _project(self, x: Array) -> Array:
        return self._tomo.FP(x)

    def _back_project(self, y: Array) -> Array:
        return self._tomo.BP(y)
