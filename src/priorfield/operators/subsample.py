"""A coarser grid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from priorfield.images.fill import fill_gaps
from priorfield.images.header import Header
from priorfield.operators.protocol import Linear, Operator
from priorfield.support.arrays import Array, Shape, count, format_shape


class Subsample(Operator):
    """Keeps every `factor`-th row and column, from the first, or with `average` their block means.

    A sequence gives one factor for each of the last axes. The image's sides are whole multiples
    of the factors.

    >>> Subsample(2, average=True).forward(np.eye(2))
    array([[0.5]])
    """

    is_picture = True

    def __init__(self, factor: int | Sequence[int], average: bool = False) -> None:
        factors = factor if isinstance(factor, Sequence) else (factor, factor)
        self.factors = tuple(count(one, "the factor") for one in factors)
        self.average = average
        self.axes = len(self.factors)
        self._kept: Any = (..., *(slice(None, None, one) for one in self.factors))

    def image_header(self, measured: Header, shape: Shape) -> Header:
        axes = sorted(measured.solving_order[-len(self.factors) :])
        factors = {measured.axes[n]: one for n, one in zip(axes, self.factors, strict=False)}
        steps = {name: step / factors.get(name, 1) for name, step in measured.steps.items()}
        scales = np.array([1 / factors.get(name, 1) for name in "xyz"])
        to_coarse = np.diag([*scales, 1.0])
        to_coarse[:3, 3] = self.average * (scales - 1) / 2  # a mean lies in the middle of its block
        affine = None if measured.affine is None else measured.affine @ to_coarse
        return replace(measured, shape=shape, steps=steps, affine=affine)

    def forward(self, x: Array) -> Array:
        x = np.asarray(x)
        if (np.array(x.shape[-len(self.factors) :]) % self.factors).any():
            raise ValueError(
                f"an image of {format_shape(x.shape)} does not divide by "
                f"{format_shape(self.factors)}; crop it first"
            )
        if not self.average:
            return x[self._kept].copy()
        for axis, factor in enumerate(self.factors, start=x.ndim - len(self.factors)):
            x = x.reshape(*x.shape[:axis], -1, factor, *x.shape[axis + 1 :]).mean(axis + 1)
        return x

    def adjoint(self, y: Array) -> Array:
        spread = self._repeat(np.asarray(y))
        if self.average:
            return spread / int(np.prod(self.factors))
        x = np.zeros_like(spread)
        x[self._kept] = y
        return x

    def _repeat(self, y: Array) -> Array:
        for axis, factor in enumerate(self.factors, start=-len(self.factors)):
            y = y.repeat(factor, axis)
        return y

    def first_guess(self, y: Array, known: Array) -> Array:
        from scipy.ndimage import affine_transform

        steps = 1 / np.array((1,) * (y.ndim - len(self.factors)) + self.factors)
        first = (steps - 1) / 2 if self.average else 0.0
        shape = tuple(np.rint(y.shape / steps).astype(int))
        return affine_transform(fill_gaps(y, known), steps, first, shape, order=1, mode="nearest")

    def preconditioner(self, weights: Array, curvature: Array | float) -> Linear:
        # No two measurements share a pixel, so the Woodbury identity inverts it exactly.
        inverse = np.broadcast_to(1 / curvature, self._repeat(weights).shape).astype(weights.dtype)
        if not self.average:
            diagonal = self.adjoint(weights) + curvature
            return lambda v: v / diagonal
        gains = weights / (1 + weights * self.forward(inverse) / int(np.prod(self.factors)))
        return lambda v: inverse * (v - self.adjoint(gains * self.forward(inverse * v)))
