"""Blur kernels, from an image, `.npy` or a text table."""

from pathlib import Path

import numpy as np

from priorfield.io import read
from priorfield.io.formats import format_of
from priorfield.io.table import read_table
from priorfield.support.arrays import Array, finite_array


def read_kernel(path: Path) -> Array:
    """The kernel in `path`, scaled to sum to 1."""
    if format_of(path) in (None, "npy"):
        values = read_table(path)
    else:
        image = read(path)
        values = image.data if image.channel_axis is None else image.data.mean(image.channel_axis)
    kernel = finite_array(values, f"the kernel {path}")
    if not kernel.any():
        raise ValueError(f"the kernel {path} is all zero")
    if abs(kernel.sum()) < 1e-6 * np.abs(kernel).sum():
        raise ValueError(f"the kernel {path} sums to 0, so it cannot be scaled to sum to 1")
    return kernel / kernel.sum()
