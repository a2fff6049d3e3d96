"""What PNG and TIFF share: a sample type, and an alpha channel that is carried along unchanged."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from priorfield.arrays import Array
from priorfield.image import Image


@dataclass(frozen=True)
class Picture:
    dtype: np.dtype[Any]
    alpha: Array | None


def split_alpha(samples: Array, colours: int) -> tuple[Array, Array | None]:
    """The first `colours` samples of each pixel, with no axis for one, and any others."""
    values = samples[..., 0] if colours == 1 else samples[..., :colours]
    return values, samples[..., colours:] if samples.shape[-1] > colours else None


def samples_of(image: Image, dtype: np.dtype[Any]) -> Array:
    """The image as `dtype`, with a last axis for its channels and its alpha."""
    axis = image.channel_axis
    values = image.data[..., None] if axis is None else np.moveaxis(image.data, axis, -1)
    if isinstance(image.source, Picture) and image.source.alpha is not None:
        values = np.concatenate([values, image.source.alpha], axis=-1)
    return stored_as(values, dtype)


def stored_as(values: Array, dtype: np.dtype[Any]) -> Array:
    """Integers are rounded, and saturate at the ends of their range."""
    if dtype.kind == "f":
        return values.astype(dtype)
    if not np.isfinite(values).all():
        raise ValueError(f"{dtype} cannot hold NaN or infinity; write .npy instead")
    limits = np.iinfo(dtype)
    wide = np.float32 if dtype.itemsize <= 2 else np.float64
    return np.clip(np.rint(values.astype(wide)), limits.min, limits.max).astype(dtype)
