"""Sample types, and an alpha channel that is carried along unchanged."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from priorfield.arrays import Array
from priorfield.io.source import Source


@dataclass(kw_only=True)
class Picture(Source):
    dtype: np.dtype[Any]
    alpha: Array | None


def split_alpha(samples: Array, colours: int) -> tuple[Array, Array | None]:
    """The first `colours` samples of each pixel, with no axis for one, and any others."""
    values = samples[..., 0] if colours == 1 else samples[..., :colours]
    return values, samples[..., colours:] if samples.shape[-1] > colours else None


def stored_as(values: Array, dtype: np.dtype[Any]) -> Array:
    """Integers are rounded, and saturate at the ends of their range."""
    if dtype.kind == "f":
        return values.astype(dtype)
    if not np.isfinite(values).all():
        raise ValueError(f"{dtype} cannot hold NaN or infinity; write .npy instead")
    limits = np.iinfo(dtype)
    wide = np.float32 if dtype.itemsize <= 2 else np.float64
    return np.clip(np.rint(values.astype(wide)), limits.min, limits.max).astype(dtype)
