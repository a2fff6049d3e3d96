"""File formats. Each is a module with `read(path, series)` and `write(path, image)`.

A chunked one has `open_volume`, `holds_more`, `create`, `store`, `read_mark` and `write_mark`
instead.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from priorfield.image import Image
from priorfield.io.source import check_size
from priorfield.volume import Volume

KNOWN = "DICOM (.dcm), NIfTI, TIFF, PNG, HDF5, Zarr or .npy"
CHUNKED = "hdf5", "zarr"

_BY_SUFFIX = {
    (".dcm", ".dicom", ".ima"): "dicom",
    (".h5", ".hdf", ".hdf5", ".nx", ".nxs"): "hdf5",
    (".nii", ".nii.gz"): "nifti",
    (".npy",): "npy",
    (".png",): "png",
    (".tif", ".tiff"): "tiff",
    (".zarr",): "zarr",
}


def named_format(path: Path) -> str | None:
    return next(
        (name for ends, name in _BY_SUFFIX.items() if path.name.lower().endswith(ends)), None
    )


def format_of(path: Path) -> str | None:
    """Of an existing file, or of a folder that is one image."""
    if path.is_dir():
        marks = (path / name for name in ("zarr.json", ".zarray", ".zgroup"))
        return "zarr" if any(mark.exists() for mark in marks) else None
    if name := named_format(path):
        return name
    # Scanners name their files freely, but the standard puts this mark after a 128-byte preamble.
    with path.open("rb") as file:
        return "dicom" if file.read(132)[128:] == b"DICM" else None


def module(name: str) -> ModuleType:
    """Loaded on first use, since each brings a large library with it."""
    return importlib.import_module(f"priorfield.io.{name}")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # every decoder raises its own
        raise ValueError(f"cannot read {path}: {error}") from error


def open_volume(path: Path, series: str | None = None) -> Volume | None:
    """Without reading its values, or `None` if the format is not a chunked one."""
    if not path.exists() or (name := format_of(path)) not in CHUNKED:
        return None
    opener = module(str(name)).open_volume
    with _reading(path):
        volume = Volume.of(opener(path, series))
    volume.source.paths = [path.resolve()]
    return volume


def read_file(path: Path, series: str | None = None) -> Image:
    name = format_of(path)
    if name is None:
        raise ValueError(f"{path} is not a {KNOWN} file")
    volume, reader = open_volume(path, series), module(name)
    with _reading(path):
        if volume is None:
            return reader.read(path, series)
        check_size(volume.shape)
        return volume.read()


def write_file(name: str, path: Path, image: Image) -> None:
    writer = module(name)
    if name not in CHUNKED:
        writer.write(path, image)
        return
    writer.create(path, image, image.shape)
    writer.store(path, (slice(None),) * len(image.shape), image.data)
    writer.write_mark(path, None)


def find_images(path: Path) -> list[Path]:
    """`path` itself, or the image files in and below that folder."""
    if not path.is_dir() or format_of(path):
        return [path]
    visible = (
        file
        for file in sorted(path.rglob("*"))
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    found = [
        file
        for file in visible
        if (file.is_file() or named_format(file) == "zarr")
        and file.name.upper() != "DICOMDIR"
        and format_of(file)
    ]
    if not found:
        raise FileNotFoundError(f"{path} holds no {KNOWN} files")
    return found
