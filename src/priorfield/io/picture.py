"""What TIFF, PNG and JPEG share: a sample type, an alpha channel, and a way up."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from priorfield.images.header import Header
from priorfield.io.source import Source
from priorfield.support.arrays import Array, format_shape

ORIENTATION = 274
"""The tag, in TIFF and Exif. From 5 on, its values swap the rows and the columns."""
_MIRRORED = {2: "x", 3: "yx", 4: "y", 6: "x", 7: "yx", 8: "y"}  # after any swap


@dataclass(kw_only=True)
class Picture(Source):
    dtype: np.dtype[Any]
    alpha: Array | None = None
    """It is carried along unchanged."""
    note: str = ""


def split_alpha(samples: Array, colours: int) -> tuple[Array, Array | None]:
    """The first `colours` samples of each pixel, with no axis for one, and any others."""
    values = samples[..., 0] if colours == 1 else samples[..., :colours]
    return values, samples[..., colours:] if samples.shape[-1] > colours else None


def alpha_of(header: Header) -> Array | None:
    """That of the image's source, unless the image has been cut or rearranged since."""
    source = header.source
    fits = isinstance(source, Picture) and source.as_read and source.as_read.shape == header.shape
    return source.alpha if fits else None


def joined(samples: Array, alpha: Array) -> Array:
    """The inverse of `split_alpha`. Both have a last axis for a pixel's samples."""
    return np.concatenate(
        [samples, alpha.reshape(*samples.shape[:-1], -1)], -1, dtype=samples.dtype
    )


def upright(samples: Array, rows: int, orientation: int) -> Array:
    """As a viewer shows them. `rows` is their axis, and the columns' is the next."""
    swapped = samples.swapaxes(rows, rows + 1) if 5 <= orientation <= 8 else samples
    mirrored = tuple(rows + "yx".index(name) for name in _MIRRORED.get(orientation, ""))
    return np.flip(swapped, mirrored)


def as_stored(samples: Array, rows: int, orientation: int) -> Array:
    """The inverse of `upright`."""
    return upright(samples, rows, {6: 8, 8: 6}.get(orientation, orientation))


def one_picture(header: Header, name: str, colours: tuple[int, ...]) -> tuple[Header, list[int]]:
    """As `Header.ordered` gives it, for a format of one picture with so many `colours`."""
    planes = np.prod(header.shape) // np.prod([header.length(axis) for axis in "yxc"])
    if planes > 1 or header.length("c") not in colours:
        raise ValueError(f"{name} holds one picture, not {format_shape(header.shape)}; write .tif")
    return header.ordered("?trzyxc")
