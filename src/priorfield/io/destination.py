"""Where an image is to go, and whether it can, settled before its values are known."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.io import numbered
from priorfield.io.formats import (
    CHUNKED,
    DRAFT,
    KNOWN,
    file_writer,
    module,
    named_format,
    read_mark,
)
from priorfield.io.source import Request, Write
from priorfield.support.arrays import Array
from priorfield.support.outputs import Claim, Inputs, PathLike, Replaced, claim

OF_ANOTHER_RUN = (
    "is the unfinished output of other input or options; repeat that command, or pass --overwrite"
)
_PACKED = (".png", ".jpg", ".jpeg", ".gz", ".zarr")  # their size is not known beforehand


@dataclass(frozen=True)
class Destination:
    path: Path
    header: Header
    format: str
    """That of a file, or `numbered`."""
    is_folder: bool
    request: Request
    write: Write

    @classmethod
    def of(cls, path: PathLike, header: Header, dtype: DTypeLike | None = None) -> Destination:
        """If the format that `path` names can hold such an image."""
        if dtype is not None and np.dtype(dtype) != np.float32:
            raise ValueError(f"dtype can only be float32, but is {dtype}")
        name, from_dicom = named_format(Path(path)), _from_dicom(header)
        is_folder = _is_folder(path, header)
        if name != "zarr" and (is_folder or name is None):
            name = "dicom" if from_dicom else "numbered"
        own_name = Path(os.path.realpath(path) if is_folder and name != "zarr" else path).name
        request = Request(own_name.lower(), floats=dtype is not None)
        with _naming(path):
            _check_geometry(header, name)
            if name == "numbered":
                write = numbered.writer(header, request)
            elif name == "dicom" and is_folder:
                write = module(name).series_writer(header, request)
            else:
                write = file_writer(name, header, request)
        return cls(Path(path), header, name, is_folder, request, write)

    @property
    def replaced(self) -> Replaced | None:
        if not self.is_folder:
            return None
        if self.format == "zarr":
            return module("zarr").replaced
        names = module(self.format).names(self.header, self.request)
        return partial(numbered.replaced, self.request.name, names)

    @contextmanager
    def locked(self, overwrite: bool, *inputs: Inputs) -> Iterator[Claim]:
        with claim(self.path, overwrite, self.is_folder, *inputs) as own:
            own.inputs.append(Inputs(getattr(self.header.source, "paths", ())))
            yield own

    def check(self, own: Claim) -> None:
        if own.check(self.replaced) and self.format == "hdf5":
            module("hdf5").check_replaceable(own.target)

    def check_space(self, own: Claim) -> None:
        if not self.request.name.endswith(_PACKED) and self.format != "numbered":
            is_typed = self.format in ("hdf5", "tiff", "nifti", "dicom")
            dtype = module(self.format).sample_type(self.header, self.request) if is_typed else "f4"
            own.check_space(math.prod(self.header.shape) * np.dtype(dtype).itemsize)

    def check_values(self, *likely: Array) -> None:
        """Refuse a PNG at once if it could hold none of these guesses at the result."""
        if self.format == "png":
            with _naming(self.path):
                module("png").check_any(self.header, likely)

    @contextmanager
    def claimed(self, overwrite: bool, *inputs: Inputs) -> Iterator[Claim]:
        """Locked, and checked as far as can be without the values."""
        with self.locked(overwrite, *inputs) as own:
            self.check(own)
            self.check_space(own)
            if self._is_abandoned(own) and not own.overwrite:
                raise FileExistsError(f"{self.aside(own)} {OF_ANOTHER_RUN}")
            yield own

    def aside(self, own: Claim) -> Path:
        """Where a store grows that cannot grow in its place."""
        # A mount point, or a folder in a read-only one, has no room beside it.
        is_apart = self.is_folder and (own.target.is_mount() or own.target.parent not in own.homes)
        return (own.target if is_apart else own.target.parent) / (DRAFT + own.target.name)

    def _is_abandoned(self, own: Claim) -> bool:
        return self.format in CHUNKED and read_mark(self.aside(own), self.format) is not None

    def save(self, image: Image, overwrite: bool) -> None:
        with self.claimed(overwrite) as own:
            with own.writing(self.replaced) as draft, _naming(self.path):
                self.write(draft, image)
            if self._is_abandoned(own):
                (shutil.rmtree if self.is_folder else Path.unlink)(self.aside(own))


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot write {path}: {error}") from error


def _from_dicom(header: Header) -> bool:
    """Without loading pydicom."""
    return type(header.source).__module__.startswith("priorfield.io.dicom")


def _is_folder(path: PathLike, header: Header) -> bool:
    """A name without a format's suffix is a folder, except for what came from one DICOM file."""
    name = named_format(Path(path))
    if os.fspath(path).endswith(("/", os.sep)) or name == "zarr":
        return True
    if name or Path(path).is_dir():
        return name is None
    if Path(path).suffix[1:].isalpha():
        raise ValueError(f"cannot tell the format from the name {path}; write {KNOWN}")
    return not _from_dicom(header) or header.source.paths[0].is_dir()


def _check_geometry(header: Header, name: str) -> None:
    """All formats but these state a regular grid, or are taken to."""
    was_nifti = type(header.source).__module__ == "priorfield.io.nifti"
    if name in ("dicom", "npy"):
        return
    if getattr(header.source, "is_uneven", False):
        raise ValueError(
            "its slices are unevenly spaced, which only DICOM can hold; write that, or .npy for "
            "the bare values"
        )
    if header.is_sheared and not (was_nifti and name == "nifti"):
        raise ValueError(
            "its slices are sheared, as by a tilted gantry, which other programs would misplace; "
            "write the format that it came in, or .npy for the bare values"
        )
