"""Values as a file's sample type holds them."""

import warnings
from typing import Any

import numpy as np

from priorfield.support.arrays import Array

FLOAT32 = np.dtype(np.float32)
OVERSHOOT = 1 / 8
"""Of an image's range: how far past black or white noise and ringing may go unremarked."""


def stored_as(values: Array, dtype: np.dtype[Any]) -> Array:
    """Integers are rounded, and saturate at the ends of their range as a sensor's do."""
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    low, high, limits = float(values.min()), float(values.max()), np.iinfo(dtype)
    if not np.isfinite([low, high]).all():
        raise ValueError(f"{dtype} cannot hold NaN or infinity; write .npy instead")
    slack = max(OVERSHOOT * (min(high, limits.max) - max(low, limits.min)), 1)
    if low < limits.min - slack or high > limits.max + slack:
        warnings.warn(
            f"values from {low:.6g} to {high:.6g} were clipped to the range of {dtype}; to keep "
            'them, write a format such as TIFF with dtype="float32" (--dtype float32)',
            stacklevel=2,
        )
    wide = np.float32 if dtype.itemsize <= 2 else np.float64
    highest = np.nextafter(wide(limits.max), 0) if dtype.itemsize == 8 else limits.max
    return np.clip(np.rint(values.astype(wide)), limits.min, highest).astype(dtype)


def refuse_floats(floats: bool, name: str) -> None:
    if floats:
        raise ValueError(
            f"{name} holds only whole numbers; for fractions write TIFF, NIfTI, HDF5, Zarr or .npy"
        )
