"""NumPy's `.npy`."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from priorfield.image import Image


def read(path: Path) -> Image:
    with path.open("rb") as file:
        return Image(np.lib.format.read_array(file, allow_pickle=False))


def write(file: BinaryIO, image: Image) -> None:
    np.save(file, image.data)
