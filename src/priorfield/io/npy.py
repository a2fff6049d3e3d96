"""NumPy's `.npy`."""

from pathlib import Path

import numpy as np

from priorfield.image import Image
from priorfield.io.source import check_size


def read(path: Path, series: str | None) -> Image:
    mapped = np.lib.format.open_memmap(path, mode="r")
    check_size(mapped.shape)
    return Image(np.array(mapped))


def write(path: Path, image: Image) -> None:
    with path.open("wb") as file:
        np.save(file, image.data)
