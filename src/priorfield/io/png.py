"""PNG, of 8 or 16 bits. Palettes and fewer bits are promoted to 8."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from priorfield.arrays import Array, format_shape
from priorfield.image import Image
from priorfield.io.picture import Picture, split_alpha, stored_as
from priorfield.io.source import check_size

_HEADER_END = 33  # the signature and the IHDR chunk
_KEPT = (b"cHRM", b"eXIf", b"gAMA", b"iCCP", b"pHYs", b"sRGB")  # colour, orientation and pixel size


@dataclass(kw_only=True)
class Png(Picture):
    chunks: bytes


def read(path: Path, series: str | None) -> Image:
    encoded = path.read_bytes()
    if not imagecodecs.png_check(encoded) or len(encoded) < _HEADER_END:
        raise ValueError("it is not a PNG file")
    check_size(struct.unpack_from(">II", encoded, 16))
    samples = np.atleast_3d(imagecodecs.png_decode(encoded))
    colours = 3 if samples.shape[-1] >= 3 else 1
    values, alpha = split_alpha(samples, colours)
    source = Png(dtype=samples.dtype, alpha=alpha, chunks=_kept_chunks(encoded))
    return Image(values, channel_axis=-1 if colours > 1 else None, source=source)


def _kept_chunks(encoded: bytes) -> bytes:
    kept, start = b"", _HEADER_END
    while start + 8 <= len(encoded):
        length, name = struct.unpack_from(">I4s", encoded, start)
        if name in _KEPT:
            kept += encoded[start : start + length + 12]
        start += length + 12
    return kept


def write(path: Path, image: Image) -> None:
    source, axis = image.source, image.channel_axis
    values = image.data[..., None] if axis is None else np.moveaxis(image.data, axis, -1)
    if values.ndim != 3 or values.shape[-1] not in (1, 3, 4):
        raise ValueError(f"PNG holds one picture, not {format_shape(image.shape)}; write .tif")
    dtype = source.dtype if isinstance(source, Picture) else None
    if isinstance(source, Picture) and source.alpha is not None:
        values = np.concatenate([values, source.alpha], axis=-1)
    samples = stored_as(values, dtype if dtype in (np.uint8, np.uint16) else _depth(image.data))
    encoded = bytes(imagecodecs.png_encode(np.ascontiguousarray(samples), level=3))
    chunks = source.chunks if isinstance(source, Png) else b""
    path.write_bytes(encoded[:_HEADER_END] + chunks + encoded[_HEADER_END:])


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
