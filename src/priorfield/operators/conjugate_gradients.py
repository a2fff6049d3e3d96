"""Preconditioned conjugate gradients on shaped arrays."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from priorfield.operators.protocol import Linear
from priorfield.support.arrays import Array


class Step(NamedTuple):
    length: float
    direction: Array
    half_product: Array
    gain: float
    """Twice the amount by which it lowers the quadratic."""


def conjugate_steps(
    start: Linear,
    curvature: Callable[[Array, Array], float],
    finish: Callable[[Array, Array], Array],
    residual: Array,
    precondition: Linear,
    reduction: float = 0.0,
) -> Iterator[Step]:
    """The steps towards `M x = residual`, until the residual has shrunk by `reduction`.

    The product comes in two halves, so that the last step taken needs only the first: for a
    direction `d` and `h = start(d)`, `curvature(d, h)` is `d' M d` and `finish(d, h)` is `M d`.
    """
    direction = precondition(residual)
    energy = first_energy = dot(residual, direction)
    while energy > reduction**2 * max(first_energy, 0):
        half = start(direction)
        if (divisor := curvature(direction, half)) == 0:  # it has underflowed
            return
        length = energy / divisor
        yield Step(length, direction, half, length * energy)
        residual = residual - length * finish(direction, half)
        preconditioned = precondition(residual)
        energy, last_energy = dot(residual, preconditioned), energy
        direction = preconditioned + energy / last_energy * direction


def conjugate_gradients(
    multiply: Linear, target: Array, precondition: Linear, steps: int, reduction: float
) -> Array:
    """Approach `multiply(x) = target` from 0. Every step lowers the quadratic, so few are safe."""
    x = np.zeros_like(target)
    every = conjugate_steps(
        multiply, dot, lambda _, product: product, target, precondition, reduction
    )
    for step in islice(every, steps):
        x += step.length * step.direction
    return x


def dot(one: Array, other: Array) -> float:
    return float(np.vdot(one, other))
