"""Outside operators, and ours on other layouts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from priorfield.operators.protocol import Linear, Operator
from priorfield.support.arrays import Array, Shape, format_shape, real_array


def as_operator(
    forward: Any,
    adjoint: Linear | None = None,
    *,
    shape: Sequence[int] | None = None,
    data_shape: Sequence[int] | None = None,
) -> Operator:
    """An operator from a matrix, a SciPy `LinearOperator` or the like, or a pair of functions.

    Functions take and return shaped arrays. A matrix acts on the image flattened in C order, and
    needs the image's `shape` unless it is square. It gives measurements of `data_shape`: by
    default the image's shape if it is square, and otherwise a vector.

    >>> as_operator(np.ones((1, 4)), shape=(2, 2)).forward(np.eye(2))
    array([2.])
    """
    if isinstance(forward, Operator):
        return forward
    if isinstance(forward, tuple) and len(forward) == 2 and callable(forward[0]):
        forward, adjoint = forward
    if adjoint is not None:
        return Functions(forward, adjoint)
    if hasattr(forward, "matvec") and hasattr(forward, "rmatvec"):
        return Matrix(forward.matvec, forward.rmatvec, forward.shape, shape, data_shape)
    if callable(forward):
        raise ValueError("a function needs its adjoint: as_operator(forward, adjoint)")
    matrix = forward if hasattr(forward, "tocsr") else real_array(forward, "the matrix")
    if matrix.ndim != 2:
        raise ValueError(f"a matrix has two axes, but this has the shape {matrix.shape}")
    return Matrix(lambda x: matrix @ x, lambda y: matrix.T @ y, matrix.shape, shape, data_shape)


def _call(function: Linear, values: Array) -> Array:
    """On a copy, in case the function works in place; the result keeps a float input's type."""
    values = np.array(values)
    outcome = real_array(function(values), "the operator's result")
    return outcome.astype(np.result_type(values, np.float32))


class Functions(Operator):
    def __init__(self, forward: Linear, adjoint: Linear) -> None:
        self._forward, self._adjoint = forward, adjoint

    def forward(self, x: Array) -> Array:
        return _call(self._forward, x)

    def adjoint(self, y: Array) -> Array:
        return _call(self._adjoint, y)


class Matrix(Functions):
    def __init__(
        self,
        forward: Linear,
        adjoint: Linear,
        size: Shape,
        shape: Sequence[int] | None,
        data_shape: Sequence[int] | None,
    ) -> None:
        super().__init__(forward, adjoint)
        self._rows, self._columns = size
        square = self._rows == self._columns
        if shape is None and not square:
            raise ValueError(
                f"a {format_shape(size)} matrix needs the image's shape: as_operator(A, shape=...)"
            )
        self._shape = shape
        self._data_shape = data_shape or (shape if square else (self._rows,))
        for given, length in ((shape, self._columns), (self._data_shape, self._rows)):
            if given is not None:
                self._check(tuple(given), length)

    def _check(self, shape: Shape, length: int) -> None:
        if math.prod(shape) != length:
            raise ValueError(
                f"an array of {format_shape(shape)} does not fit a "
                f"{self._rows}x{self._columns} matrix; for a blur kernel, pass Blur(kernel)"
            )

    def forward(self, x: Array) -> Array:
        self._check(np.shape(x), self._columns)
        return super().forward(np.ravel(x)).reshape(self._data_shape or np.shape(x))

    def adjoint(self, y: Array) -> Array:
        self._check(np.shape(y), self._rows)
        return super().adjoint(np.ravel(y)).reshape(self._shape or np.shape(y))


class Permuted(Operator):
    """`operator`, for arrays whose last axes must first be put in that `order`."""

    def __init__(self, operator: Operator, order: Sequence[int]) -> None:
        self._operator = operator
        self._places = [axis - len(order) for axis in order], range(-len(order), 0)
        self.measured = self._first(operator.measured)
        for name in ("unit", "is_picture", "keeps_grid", "is_diagonal"):
            setattr(self, name, getattr(operator, name))

    def _first(self, array: Any) -> Any:
        return np.moveaxis(array, *self._places[::-1]) if np.ndim(array) else array

    def _own(self, array: Any) -> Any:
        return np.moveaxis(array, *self._places) if np.ndim(array) else array

    def forward(self, x: Array) -> Array:
        return self._first(self._operator.forward(self._own(x)))

    def adjoint(self, y: Array) -> Array:
        return self._first(self._operator.adjoint(self._own(y)))

    def first_guess(self, y: Array, known: Array) -> Array | None:
        return self._operator.first_guess(y, known) if self.is_diagonal else None

    def preconditioner(self, weights: Array, curvature: Array | float) -> Linear | None:
        inner = self._operator.preconditioner(self._own(weights), self._own(curvature))
        return None if inner is None else lambda v: self._first(inner(self._own(v)))

    def framed(self, x: Array) -> Array:
        return self._first(self._operator.framed(self._own(x)))
