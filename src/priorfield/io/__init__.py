"""Images from files and folders, and back."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from numpy.typing import ArrayLike

from priorfield.atomic import PathLike, check_writable, whole_output
from priorfield.image import Image, as_image
from priorfield.io import numbered
from priorfield.io.formats import (
    CHUNKED,
    KNOWN,
    find_images,
    format_of,
    module,
    named_format,
    read_file,
    write_file,
)
from priorfield.io.source import Source
from priorfield.volume import Volume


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
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if path.is_dir() and not format_of(path):
        files = find_images(path)
        slices = [file for file in files if format_of(file) == "dicom"]
        try:
            image = (
                module("dicom").read_series(slices, name) if slices else numbered.read(files, name)
            )
        except ValueError as error:
            raise ValueError(f"cannot read {path}: {error}") from error
    else:
        files, image = [], read_file(path, name)
    image.source = image.source or Source()
    image.source.paths = [one.resolve() for one in (path, *files)]
    return image


def _from_dicom(image: Image | Volume) -> bool:
    return type(image.source).__module__.startswith("priorfield.io.dicom")


def _is_store(path: PathLike) -> bool:
    return named_format(Path(path)) == "zarr"


def _is_folder(path: PathLike, image: Image | Volume) -> bool:
    """A name without a format's suffix is a folder, except for what came from one DICOM file."""
    if os.fspath(path).endswith(("/", os.sep)) or Path(path).is_dir() or _is_store(path):
        return True
    if named_format(Path(path)):
        return False
    if Path(path).suffix[1:].isalpha():
        raise ValueError(f"cannot tell the format from the name {path}; write {KNOWN}")
    return not _from_dicom(image) or image.source.paths[0].is_dir()


def check_destination(
    path: PathLike, image: Image | Volume, overwrite: bool, inputs: Sequence[Path] = ()
) -> None:
    """Raise the error that `write` would raise about `path`, which must also spare the `inputs`."""
    target, folder = Path(path).resolve(), _is_folder(path, image)
    for source in getattr(image.source, "paths", inputs):
        if source.is_relative_to(target):
            raise ValueError(f"{path} is or holds the input; write somewhere else")
        if target.is_relative_to(source) and format_of(source):
            raise ValueError(f"{path} is inside the input; write somewhere else")
    check_writable(path, overwrite, folder)
    if (
        target.exists()
        and (kind := format_of(target)) in CHUNKED
        and module(kind).holds_more(target)
    ):
        raise FileExistsError(f"will not replace {path}: it holds more than one dataset")
    if _is_store(path):
        module("zarr")  # it may be missing
        if target.exists() and any(target.iterdir()) and not format_of(target):
            raise FileExistsError(f"will not replace {path}: it is not a Zarr store")
    elif folder and target.exists():
        for entry in target.iterdir():
            if entry.is_dir() or not (entry.name.startswith(".") or format_of(entry)):
                raise FileExistsError(
                    f"will not replace {path}: {entry.name} in it is not an image"
                )
    if not folder and named_format(Path(path)) == "dicom":
        if not _from_dicom(image):
            raise ValueError(f"cannot write {path}: DICOM needs an image that was read from DICOM")
        if len(image.source.datasets) > 1:
            raise ValueError(f"cannot write {path}: a series of slices needs a folder")


def write(path: PathLike, image: ArrayLike, overwrite: bool = False) -> None:
    """Write an array or an `Image` in its own units, in the format that the suffix names.

    A folder gets a DICOM series if the image came from DICOM, and otherwise numbered images.
    """
    image = as_image(image)
    check_destination(path, image, overwrite)
    folder = _is_folder(path, image)
    if folder and not _is_store(path):
        writer = module("dicom").write_series if _from_dicom(image) else numbered.write
    else:
        writer = partial(write_file, named_format(Path(path)) or "dicom")
    with whole_output(path, overwrite, folder) as draft:
        try:
            writer(draft, image)
        except ValueError as error:
            raise ValueError(f"cannot write {path}: {error}") from error
