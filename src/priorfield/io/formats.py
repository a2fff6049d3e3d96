"""File formats. Each is a module with `read(path, series)` and `writer(header, request)`.

A writer refuses whatever it cannot hold before it sees any value. A chunked format has
`open_volume`, `create`, `store`, `read_mark` and `write_mark` instead. HDF5 and TIFF, whose files
can draw on others, have `behind`, which lists those.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.images.volume import Volume
from priorfield.io.source import UNFINISHED, Request, Source, Write, check_size
from priorfield.support.outputs import is_changing, is_store

KNOWN = "DICOM (.dcm), NIfTI, TIFF, PNG, JPEG, HDF5, Zarr, MATLAB or .npy"
CHUNKED = "hdf5", "zarr"
DRAFT = "unfinished-"
"""What the name of a store starts with, while it grows beside its final place."""

_BY_SUFFIX = {
    (".dcm", ".dicom", ".ima"): "dicom",
    (".h5", ".hdf", ".hdf5", ".nx", ".nxs"): "hdf5",
    (".jpg", ".jpeg"): "jpeg",
    (".mat",): "matlab",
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
        return "zarr" if is_store(path) else None
    if name := named_format(path):
        return name
    # Scanners name their files freely, but the standard puts this mark after a 128-byte preamble.
    with path.open("rb") as file:
        return "dicom" if file.read(132)[128:] == b"DICM" else None


def module(name: str) -> ModuleType:
    """Loaded on first use, since each brings a large library with it."""
    return importlib.import_module(f"priorfield.io.{name}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # every decoder raises its own
        raise ValueError(f"cannot read {path}: {error}") from error


def check_present(path: Path) -> None:
    target = path.resolve()
    if is_changing(target) or (
        not path.exists() and target.with_name(DRAFT + target.name).exists()
    ):
        raise ValueError(f"cannot read {path}: {UNFINISHED}")
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")


def behind(path: Path) -> list[Path]:
    """The other files that an image file draws on."""
    name = format_of(path)
    return module(str(name)).behind(path) if name in ("hdf5", "tiff") else []


def everything_in(path: Path) -> list[Path]:
    """Whatever reading `path` may touch."""
    files, others = [], []
    with suppress(OSError):  # reading will say what is wrong
        files = find_images(path.parent if path.name.upper() == "DICOMDIR" else path)
        for file in files:
            others += behind(file)
    return [one.resolve() for one in dict.fromkeys((path, *files, *others))]


def note_origin(header: Header, paths: list[Path]) -> Source:
    """The header's source, which now knows what was read and what that said."""
    source = header.source or Source()
    source.paths, source.as_read = [one.resolve() for one in paths], replace(header, source=None)
    return source


def open_volume(path: Path, series: str | None = None) -> Volume | None:
    """Without reading its values, or `None` if the format is not a chunked one."""
    check_present(path)
    if (name := format_of(path)) not in CHUNKED:
        return None
    opener = module(str(name)).open_volume
    with reading(path):
        volume = Volume.of(opener(path, series))
    note_origin(volume.header, [path, *behind(path)])
    return volume


def read_file(path: Path, series: str | None = None) -> Image:
    name = format_of(path)
    if name is None:
        raise ValueError(f"{path} is not a {KNOWN} file")
    volume, reader = open_volume(path, series) if name in CHUNKED else None, module(name)
    with reading(path):
        if volume is not None:
            check_size(volume.shape)
            return volume.read()
        image = reader.read(path, series)
    image.source = note_origin(image.header, [path, *behind(path)])
    return image


def read_mark(path: Path, name: str) -> str | None:
    """The progress of an unfinished store in that format, and `None` for anything else."""
    try:
        return module(name).read_mark(path)
    except OSError, ValueError:
        return None


def file_writer(name: str, header: Header, request: Request) -> Write:
    if name not in CHUNKED:
        return module(name).writer(header, request)
    if name == "zarr":
        module(name).describe(header, request)
    return partial(_write_store, module(name), request)


def _write_store(writer: ModuleType, request: Request, path: Path, image: Image) -> None:
    writer.create(path, image.header, request, image.shape)
    writer.store(path, tuple(slice(0, size) for size in image.shape), image.data)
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
