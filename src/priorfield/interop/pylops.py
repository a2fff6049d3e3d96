"""Our priors with PyLops' operators."""

from typing import Any

from priorfield.operators.protocol import Operator
from priorfield.operators.wrappers import as_operator


def pylops_operator(operator: Any) -> Operator:
    """An operator for `reconstruct`, with the shapes in the PyLops one's `dims` and `dimsd`."""
    return as_operator(operator, shape=operator.dims, data_shape=operator.dimsd)
