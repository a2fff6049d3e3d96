"""One dataset of an HDF5 file.

A new file's dataset is contiguous, and blocks go straight to their place in it. So the library,
which survives neither a full disk nor a kill, has the file open only while it is still empty.
"""

import json
import math
import operator
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from priorfield.images.blocks import Region
from priorfield.images.header import UNNAMED, Header
from priorfield.images.volume import Volume
from priorfield.io import attributes
from priorfield.io.hdf5_links import behind, broken_link, check_sources, member, members
from priorfield.io.samples import FLOAT32, stored_as
from priorfield.io.source import UNFINISHED, Request, Source, check_stored, choose, template
from priorfield.support.arrays import Array, Shape, format_shape

with suppress(ImportError):
    import hdf5plugin  # noqa: F401  (it registers Bitshuffle, Blosc, LZ4, Zstandard and others)

__all__ = ["behind"]

_SIGNATURE, _DRAFT = b"\x89HDF\r\n\x1a\n", b"unfinish"  # no program opens the second as HDF5
_TRAILER = 1024  # bytes at a draft's end, for its layout and its progress
_METADATA = 2**20  # bytes; more than an empty file takes
# They point at other objects in the source file.
_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST", "_Netcdf4Coordinates", "_Netcdf4Dimid")


@dataclass(kw_only=True)
class Hdf5(Source):
    name: str
    dtype: np.dtype[Any]
    attributes: dict[str, Any]
    labels: list[str]


@dataclass(frozen=True)
class Dataset:
    """Opens its file for each read, since an open file cannot be sent to a worker."""

    path: Path
    name: str
    shape: Shape

    @classmethod
    def of(cls, file: Any, name: str) -> Dataset:
        """If its values can be read. Past a link, h5py's own `name` may lead nowhere."""
        dataset = member(file, name)
        check_stored(dataset.shape, check_sources(dataset))
        layout = dataset.id.get_create_plist()
        for code, *_, codec in map(layout.get_filter, range(layout.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise ValueError(
                    f"it is compressed by filter {code} ({codec.decode(errors='replace')[:24]}); "
                    "install the usual ones with: pip install hdf5plugin"
                )
        return cls(Path(file.filename).absolute(), name, dataset.shape)

    def __getitem__(self, region: Any) -> Array:
        with h5py.File(self.path, "r") as file:
            return file[self.name][region]


def _is_image(one: Any) -> bool:
    return isinstance(one, h5py.Dataset) and one.ndim >= 2 and one.dtype.kind in "biuf"


def _chosen(file: Any, series: str | None) -> tuple[str, Any]:
    if series is not None and _is_image(file.get(series)):
        return series, file[series]
    names: dict[Any, str] = {}  # a dataset counts once, however many links lead to it
    for name, one in members(file):
        if _is_image(one):
            names.setdefault(one, name)
    if (series is not None or not names) and (fault := broken_link(file)):
        raise ValueError(fault)
    images = {
        name: (f"{format_shape(one.shape)} {one.dtype}", (name, one)) for one, name in names.items()
    }
    return choose(images, series)


def _label(axis: Any) -> str:
    """netCDF and h5py name an axis by attaching a dataset of its coordinates."""
    return axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else "")


def open_volume(path: Path, series: str | None) -> Volume:
    if read_mark(path) is not None:
        raise ValueError(UNFINISHED)
    with h5py.File(path, "r") as file:
        if "priorfield_unfinished" in file.attrs:  # how version 0.1.0 marks a draft
            raise ValueError(f"{UNFINISHED}, with --overwrite")
        name, dataset = _chosen(file, series)
        found = {key: value for key, value in dataset.attrs.items() if key not in _LINKS}
        values, found = attributes.unpacked(Dataset.of(file, name), found)
        labels = list(map(_label, dataset.dims))
        is_plain = isinstance(values, Dataset) and dataset.dtype.kind != "b"
        dtype = dataset.dtype if is_plain else FLOAT32
    source = Hdf5(name=name, dtype=dtype, attributes=found, labels=labels)
    return Volume(values, replace(attributes.header_in(values.shape, labels, found), source=source))


def check_replaceable(path: Path) -> None:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if len(list(members(file))) > 1:
                raise FileExistsError(f"will not replace {path}: it holds more than one dataset")


def sample_type(header: Header, request: Request) -> np.dtype[Any]:
    return (
        header.source.dtype if isinstance(header.source, Hdf5) and not request.floats else FLOAT32
    )


def create(path: Path, header: Header, request: Request, block: Shape) -> None:
    """An unfinished file."""
    source = header.source if isinstance(header.source, Hdf5) else None
    if same := template(header, Hdf5):
        found, labels = same.attributes, same.labels
    else:
        found = attributes.unrelated(source.attributes if source else {})
        found |= attributes.attributes_of(header)
        labels = [name.strip(UNNAMED) for name in header.axes]
    dtype = sample_type(header, request)
    with path.open("wb") as raw:  # so that a full disk or a limit on size fails here
        raw.write(bytes(_METADATA))
        raw.truncate(_METADATA + math.prod(header.shape) * dtype.itemsize)
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    layout.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(
            source.name if source else "data", header.shape, dtype, dcpl=layout
        )
        dataset.attrs.update(found)
        if any(labels):
            dataset.attrs["DIMENSION_LABELS"] = labels
        trailer = {"offset": dataset.id.get_offset(), "shape": header.shape, "dtype": dtype.str}
    with path.open("rb+") as raw:
        raw.write(_DRAFT)
        raw.seek(0, os.SEEK_END)
        raw.write(json.dumps(trailer | {"mark": "{}"}).encode().ljust(_TRAILER))


def _trailer(raw: Any) -> dict[str, Any]:
    """It leaves the file where the trailer starts."""
    start = raw.seek(-_TRAILER, os.SEEK_END)
    trailer = json.loads(raw.read())
    raw.seek(start)
    return trailer


def store(path: Path, region: Region, values: Array) -> None:
    with path.open("rb+") as raw:
        trailer = _trailer(raw)
        shape, dtype = trailer["shape"], np.dtype(trailer["dtype"])
        samples = np.ascontiguousarray(stored_as(values, dtype))
        # From the last axis that the block does not span, its values lie in one run.
        cut = max((n for n, side in enumerate(samples.shape) if side < shape[n]), default=0)
        strides = np.cumprod([dtype.itemsize, *shape[:0:-1]])[::-1].tolist()
        start = trailer["offset"] + int(np.dot([side.start for side in region], strides))
        for place in np.ndindex(samples.shape[:cut]):
            raw.seek(start + sum(map(operator.mul, place, strides, strict=False)))
            raw.write(samples[place].data)


def read_mark(path: Path) -> str | None:
    with path.open("rb") as raw:
        return _trailer(raw)["mark"] if raw.read(len(_DRAFT)) == _DRAFT else None


def write_mark(path: Path, mark: str | None) -> None:
    """`None` finishes the file."""
    with path.open("rb+") as raw:
        os.fsync(raw.fileno())  # no mark may reach the disk before the blocks that it counts
        trailer = _trailer(raw)
        if mark is not None:
            raw.write(json.dumps(trailer | {"mark": mark}).encode().ljust(_TRAILER))
            return
        end = raw.tell()
        raw.seek(0)
        raw.write(_SIGNATURE)
        raw.truncate(end)
