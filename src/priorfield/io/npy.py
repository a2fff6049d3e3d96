"""NumPy's `.npy`, which holds values and says nothing about them."""

from pathlib import Path

import numpy as np

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.io.source import Request, Write, check_size


def read(path: Path, series: str | None) -> Image:
    mapped = np.lib.format.open_memmap(path, mode="r")
    check_size(mapped.shape)
    return Image(np.array(mapped))


def writer(header: Header, request: Request) -> Write:
    def write(path: Path, image: Image) -> None:
        values = np.ascontiguousarray(image.data)
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, np.lib.format.header_data_from_array_1_0(values)
            )
            file.write(values.data)  # np.save would not say why a write fell short

    return write
