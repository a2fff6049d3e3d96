"""JPEG pictures. They are lossy, so only what came from one is written as one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL.JpegImagePlugin import JpegImageFile

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.io import picture
from priorfield.io.picture import Picture
from priorfield.io.samples import refuse_floats, stored_as
from priorfield.io.source import Request, Write, check_size, check_stored, template

_PIXELS_A_BYTE = 8 * 64  # a block of 8x8 takes a bit at least


@dataclass(kw_only=True)
class Jpeg(Picture):
    metadata: dict[str, Any]
    orientation: int


def read(path: Path, series: str | None) -> Image:
    with JpegImageFile(path) as file:
        if file.mode not in ("L", "RGB"):
            raise ValueError(f"it is {file.mode}; only grey and RGB JPEG pictures are read")
        check_size(file.size)
        check_stored(file.size, path.stat().st_size, _PIXELS_A_BYTE)
        exif = file.getexif()
        # Written anew, Exif loses its thumbnail of the picture as it was.
        metadata = {"exif": exif.tobytes(), "icc_profile": file.info.get("icc_profile") or b""}
        metadata |= (
            {"dpi": file.info["dpi"]} if "jfif_density" in file.info and "dpi" in file.info else {}
        )
        orientation = exif.get(picture.ORIENTATION, 1)
        # Pillow refuses a truncated file, where libjpeg alone would fill it in with grey.
        values = picture.upright(np.asarray(file), 0, orientation)
    source = Jpeg(dtype=values.dtype, metadata=metadata, orientation=orientation)
    return Image.of(Header(values.shape, "yxc"[: values.ndim], source=source), values)


def writer(header: Header, request: Request) -> Write:
    refuse_floats(request.floats, "JPEG")
    source = template(header, Jpeg)
    if source is None:
        raise ValueError("JPEG is a lossy format, only for what was read from it; write .png")

    def write(path: Path, image: Image) -> None:
        samples = picture.as_stored(stored_as(image.data, source.dtype), 0, source.orientation)
        PIL.Image.fromarray(samples).save(
            path, "JPEG", quality=100, subsampling=0, comment=request.stamp, **source.metadata
        )

    return write
