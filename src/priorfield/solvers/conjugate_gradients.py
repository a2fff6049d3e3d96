"""Preconditioned conjugate gradients on shaped arrays."""

import numpy as np

from priorfield.arrays import Array
from priorfield.operators.protocol import Linear


def conjugate_gradients(
    multiply: Linear, target: Array, precondition: Linear, steps: int, reduction: float
) -> Array:
    """Approach `multiply(x) = target` from 0, until the residual has shrunk by `reduction`.

    Every step lowers the quadratic, so stopping early is safe.
    """
    x = np.zeros_like(target)
    residual = target.copy()
    direction = precondition(residual)
    energy = first_energy = np.vdot(residual, direction)
    for _ in range(steps):
        if energy <= reduction**2 * first_energy:
            break
        product = multiply(direction)
        length = energy / np.vdot(direction, product)
        x += length * direction
        residual = residual - length * product
        preconditioned = precondition(residual)
        energy, last_energy = np.vdot(residual, preconditioned), energy
        direction = preconditioned + energy / last_energy * direction
    return x
