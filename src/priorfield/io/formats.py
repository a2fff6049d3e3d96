"""File formats. Each is a module with `read(path, series)` and `write(path, image)`."""

import importlib
from pathlib import Path
from types import ModuleType

from priorfield.image import Image

KNOWN = "DICOM (.dcm), NIfTI, TIFF, PNG, HDF5 or .npy"

_BY_SUFFIX = {
    (".dcm", ".dicom", ".ima"): "dicom",
    (".h5", ".hdf", ".hdf5"): "hdf5",
    (".nii", ".nii.gz"): "nifti",
    (".npy",): "npy",
    (".png",): "png",
    (".tif", ".tiff"): "tiff",
}


def named_format(path: Path) -> str | None:
    return next(
        (name for ends, name in _BY_SUFFIX.items() if path.name.lower().endswith(ends)), None
    )


def format_of(path: Path) -> str | None:
    """Of an existing file."""
    if name := named_format(path):
        return name
    # Scanners name their files freely, but the standard puts this mark after a 128-byte preamble.
    with path.open("rb") as file:
        return "dicom" if file.read(132)[128:] == b"DICM" else None


def module(name: str) -> ModuleType:
    """Loaded on first use, since each brings a large library with it."""
    return importlib.import_module(f"priorfield.io.{name}")


def read_file(path: Path, series: str | None = None) -> Image:
    name = format_of(path)
    if name is None:
        raise ValueError(f"{path} is not a {KNOWN} file")
    reader = module(name).read
    try:
        return reader(path, series)
    except Exception as error:  # every decoder raises its own
        raise ValueError(f"cannot read {path}: {error}") from error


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
        raise FileNotFoundError(f"{path} holds no {KNOWN} files")
    return found
