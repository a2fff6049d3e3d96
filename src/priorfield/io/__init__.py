"""Images from files and to files. Each format is a module with `read` and `write`."""

import importlib
from pathlib import Path
from types import ModuleType

from numpy.typing import ArrayLike

from priorfield.atomic import PathLike, check_writable, whole_file
from priorfield.image import Image, as_image

# Modules load on first use, since each brings a large library with it.
_BY_SUFFIX = {
    ".dcm": "dicom",
    ".dicom": "dicom",
    ".ima": "dicom",
    ".npy": "npy",
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
}
_KNOWN = "DICOM (.dcm), PNG, TIFF or .npy"


def format_of(path: Path) -> str | None:
    if path.suffix.lower() in _BY_SUFFIX:
        return _BY_SUFFIX[path.suffix.lower()]
    # Scanners name their files freely, but the standard puts this mark after a 128-byte preamble.
    with path.open("rb") as file:
        return "dicom" if file.read(132)[128:] == b"DICM" else None


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"priorfield.io.{name}")


def read(path: PathLike) -> Image:
    """The image in a DICOM, PNG, TIFF or `.npy` file, in the file's own units.

    >>> from pydicom.data import get_testdata_file
    >>> read(get_testdata_file("CT_small.dcm")).unit
    'HU'
    """
    path = Path(path)
    if not path.is_file():
        cause = "is a folder; give one file" if path.is_dir() else "does not exist"
        raise FileNotFoundError(f"{path} {cause}")
    name = format_of(path)
    if name is None:
        raise ValueError(f"{path} is not a {_KNOWN} file")
    reader = _module(name).read
    try:
        return reader(path)
    except Exception as error:  # every decoder raises its own
        raise ValueError(f"cannot read {path}: {error}") from error


def check_destination(path: PathLike, image: Image, overwrite: bool) -> ModuleType:
    """The format that `write` would use, or the error that it would raise about `path`."""
    check_writable(path, overwrite)
    from_dicom = type(image.source).__module__ == "priorfield.io.dicom"
    suffix = Path(path).suffix.lower()
    if suffix not in _BY_SUFFIX and not (from_dicom and not suffix[1:].isalpha()):
        raise ValueError(f"cannot tell the format from the name {path}; write {_KNOWN}")
    name = _BY_SUFFIX.get(suffix, "dicom")
    if name == "dicom" and not from_dicom:
        raise ValueError(f"cannot write {path}: DICOM needs an image that was read from DICOM")
    return _module(name)


def write(path: PathLike, image: ArrayLike, overwrite: bool = False) -> None:
    """Write an array or an `Image` in the format that the suffix names, in its own units."""
    image = as_image(image)
    writer = check_destination(path, image, overwrite).write
    with whole_file(path, overwrite) as file:
        try:
            writer(file, image)
        except ValueError as error:
            raise ValueError(f"cannot write {path}: {error}") from error


def find_images(path: Path) -> list[Path]:
    """`path` itself, or the image files in and below that folder."""
    if not path.is_dir():
        return [path]
    visible = (
        file
        for file in sorted(path.rglob("*"))
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    found = [
        file
        for file in visible
        if file.is_file() and file.name.upper() != "DICOMDIR" and format_of(file)
    ]
    if not found:
        raise FileNotFoundError(f"{path} holds no {_KNOWN} files")
    return found
