"""PNG, of 8 or 16 bits. Palettes and fewer bits are promoted to 8."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL.Image import Exif

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.io import picture
from priorfield.io.note import note_of, with_note
from priorfield.io.picture import Picture
from priorfield.io.samples import OVERSHOOT, refuse_floats, stored_as
from priorfield.io.source import DEFLATE, Request, Write, check_size, check_stored, template
from priorfield.support.arrays import Array

_HEADER_END = 33  # the signature and the IHDR chunk
_COLOUR = (b"cHRM", b"gAMA", b"iCCP", b"sRGB")
_PLACEMENT = (b"eXIf", b"pHYs")
_SOFTWARE = b"Software\0"  # the keyword of the text that holds our note
_FEWEST_LEVELS = 16  # below this range, fractions are the picture


@dataclass(kw_only=True)
class Png(Picture):
    chunks: dict[bytes, bytes]
    orientation: int


def read(path: Path, series: str | None) -> Image:
    encoded = path.read_bytes()
    if not imagecodecs.png_check(encoded) or len(encoded) < _HEADER_END:
        raise ValueError("it is not a PNG file")
    *size, bits = struct.unpack_from(">IIB", encoded, 16)
    check_size(tuple(size))
    check_stored(tuple(size), len(encoded), 8 * DEFLATE / max(bits, 1))
    chunks, exif = list(_chunks(encoded)), Exif()
    if int.from_bytes(dict(chunks).get(b"acTL", b"")[:4]) > 1:
        raise ValueError("it is animated; save its frames as a TIFF stack or as numbered images")
    exif.load(dict(chunks).get(b"eXIf", b""))
    orientation = exif.get(picture.ORIENTATION, 1)
    samples = picture.upright(np.atleast_3d(imagecodecs.png_decode(encoded)), 0, orientation)
    values, alpha = picture.split_alpha(samples, 3 if samples.shape[-1] >= 3 else 1)
    texts = (data for name, data in chunks if name == b"tEXt" and data.startswith(_SOFTWARE))
    source = Png(
        dtype=samples.dtype,
        alpha=alpha,
        note=next(texts, b"").removeprefix(_SOFTWARE).decode("latin-1"),
        chunks={name: data for name, data in chunks if name in _COLOUR + _PLACEMENT},
        orientation=orientation,
    )
    header = with_note(Header(values.shape, "yxc"[: values.ndim], source=source), source.note)
    return Image.of(header, values.reshape(header.shape))


def _chunks(encoded: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = _HEADER_END
    while start + 8 <= len(encoded):
        length, name = struct.unpack_from(">I4s", encoded, start)
        if name != b"IDAT":
            yield name, encoded[start + 8 : start + 8 + length]
        start += length + 12


def _chunk(name: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def writer(header: Header, request: Request) -> Write:
    refuse_floats(request.floats, "PNG")
    if getattr(header.source, "is_inverted", False):
        raise ValueError("its lowest value is white, which PNG cannot say; write .tif")
    # A bare array's fourth colour is alpha, but a file's fourth dye must not become that.
    is_bare = header.source is None and header.axes == "yxc" and not (header.steps or header.unit)
    stored, order = picture.one_picture(header, "PNG", (1, 3, 4) if is_bare else (1, 3))
    same, alpha = template(header, Png), picture.alpha_of(header)
    own = header.source.chunks if isinstance(header.source, Png) else {}
    chunks = {name: data for name, data in own.items() if same or name in _COLOUR}
    chunks[b"tEXt"] = _SOFTWARE + note_of(stored, request).encode()

    def write(path: Path, image: Image) -> None:
        samples = stored_as(image.data, sample_type(header, image.data)).transpose(order)
        samples = samples.reshape(header.length("y"), header.length("x"), -1)
        samples = samples if alpha is None else picture.joined(samples, alpha)
        samples = picture.as_stored(samples, 0, same.orientation if same else 1)
        encoded = bytes(imagecodecs.png_encode(np.ascontiguousarray(samples), level=3))
        extra = b"".join(_chunk(*chunk) for chunk in reversed(chunks.items()))
        path.write_bytes(encoded[:_HEADER_END] + extra + encoded[_HEADER_END:])

    return write


def check_any(header: Header, guesses: Sequence[Array]) -> None:
    """Raise what `sample_type` does, unless it takes one of them."""
    for values in guesses[1:]:
        with suppress(ValueError):
            sample_type(header, values)
            return
    sample_type(header, guesses[0])


def sample_type(header: Header, values: Array) -> np.dtype[Any]:
    """The source picture's, or the depth that holds `values` but for their noise's overshoot."""
    if isinstance(header.source, Picture) and header.source.dtype in (np.uint8, np.uint16):
        return header.source.dtype
    if not np.isfinite(values).all():
        raise ValueError("PNG cannot hold NaN or infinity; write .tif or .npy")
    least, low, high, most = np.quantile(values, [0, 0.005, 0.995, 1])
    is_too_fine = high - low < _FEWEST_LEVELS and (values != np.rint(values)).any()
    for dtype in () if is_too_fine else (np.uint8, np.uint16):
        white, slack, far = np.iinfo(dtype).max, OVERSHOOT * (high - low), max(high - low, 1)
        if -slack <= low and high <= white + slack and -far <= least and most <= white + far / 2:
            return np.dtype(dtype)
    raise ValueError(
        f"PNG holds whole numbers from 0 to 65535, but the values run from {least:.4g} to "
        f"{most:.4g}; write .tif or .npy, or rescale them"
    )
