"""PNG, of 8 or 16 bits. Palettes and fewer bits are promoted to 8."""

from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from priorfield.arrays import Array, format_shape
from priorfield.image import Image
from priorfield.io.picture import Picture, samples_of, split_alpha


def read(path: Path) -> Image:
    samples = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    colours = 3 if samples.shape[-1] >= 3 else 1
    values, alpha = split_alpha(samples, colours)
    return Image(
        values, channel_axis=-1 if colours > 1 else None, source=Picture(samples.dtype, alpha)
    )


def write(file: BinaryIO, image: Image) -> None:
    if image.channel_axis is None and image.shape[2:] in ((3,), (4,)):
        image = replace(image, channel_axis=-1, spacing=None)
    dtype = image.source.dtype if isinstance(image.source, Picture) else None
    samples = samples_of(image, dtype if dtype in (np.uint8, np.uint16) else _depth(image.data))
    if samples.ndim != 3 or samples.shape[-1] > 4:
        raise ValueError(f"PNG holds one picture, not {format_shape(image.shape)}; write .tif")
    file.write(imagecodecs.png_encode(np.ascontiguousarray(samples), level=3))


def _depth(values: Array) -> np.dtype[Any]:
    """The depth that holds `values`, but for a little overshoot."""
    low, high = np.quantile(values, [0.005, 0.995])
    slack = (high - low) / 8
    too_fine = high - low < 16 and (values != np.rint(values)).any()
    if not (low >= -slack and high <= 65535 + slack) or too_fine:
        raise ValueError(
            f"PNG holds whole numbers from 0 to 65535, but the values run from {low:.4g} to "
            f"{high:.4g}; write .tif or .npy, or rescale them"
        )
    return np.dtype(np.uint8 if high <= 255 + slack and values.max() < 384 else np.uint16)
