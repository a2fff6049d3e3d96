"""Images from files and folders, and back."""

from pathlib import Path

from numpy.typing import ArrayLike, DTypeLike

from priorfield.images.image import Image, as_image
from priorfield.io import numbered
from priorfield.io.destination import Destination
from priorfield.io.formats import (
    check_present,
    find_images,
    format_of,
    module,
    note_origin,
    read_file,
)
from priorfield.support.outputs import PathLike


def read(path: PathLike, series: str | int | None = None) -> Image:
    """The image in a file, a folder of DICOM slices or a folder of numbered images.

    Values are in the file's own units. If there are several images, the error lists the names
    that `series` takes.

    >>> from pydicom.data import get_testdata_file
    >>> read(get_testdata_file("CT_small.dcm")).unit
    'HU'
    """
    path, name = Path(path), None if series is None else str(series)
    if path.is_file() and path.name.upper() == "DICOMDIR":
        path = path.parent
    check_present(path)
    if not path.is_dir() or format_of(path):
        return read_file(path, name)
    files = find_images(path)
    slices = [file for file in files if format_of(file) == "dicom"]
    try:
        image = module("dicom").read_series(slices, name) if slices else numbered.read(files, name)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    note_origin(image.header, list(dict.fromkeys([path, *files, *image.source.paths])))
    return image


def write(
    path: PathLike, image: ArrayLike, overwrite: bool = False, dtype: DTypeLike | None = None
) -> None:
    """Write an array or an `Image` in its own units, in the format that the suffix names.

    A folder gets a DICOM series if the image came from DICOM, and otherwise numbered images. An
    image that was read as integers is written as those, unless `dtype` is `"float32"`.
    """
    image = as_image(image)
    Destination.of(path, image.header, dtype).save(image, overwrite)
