"""One dataset of an HDF5 file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from priorfield.arrays import Array, Shape, format_shape
from priorfield.blocks import Region
from priorfield.image import Image
from priorfield.io.picture import stored_as
from priorfield.io.source import (
    UNFINISHED,
    Source,
    check_finished,
    choose,
    size_attributes,
    spacing_in,
)
from priorfield.volume import Volume

# They point at other objects in the source file.
_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")


@dataclass(kw_only=True)
class Hdf5(Source):
    name: str
    dtype: np.dtype[Any]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    """Opens its file for each read, since an open file cannot be sent to a worker."""

    path: Path
    name: str
    shape: Shape

    @classmethod
    def of(cls, dataset: Any) -> "Dataset":
        return cls(Path(dataset.file.filename).resolve(), dataset.name, dataset.shape)

    def __getitem__(self, region: Any) -> Array:
        with h5py.File(self.path, "r") as file:
            return file[self.name][region]


def _images(file: Any) -> dict[str, tuple[str, Any]]:
    found = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.ndim >= 2 and item.dtype.kind in "biuf":
            found[name] = (f"{format_shape(item.shape)} {item.dtype}", item)

    file.visititems(visit)
    return found


def holds_more(path: Path) -> bool:
    """Than one dataset."""
    if not h5py.is_hdf5(path):
        return False
    found: list[bool] = []
    with h5py.File(path, "r") as file:
        file.visititems(lambda _, item: found.append(isinstance(item, h5py.Dataset)))
    return sum(found) > 1


def open_volume(path: Path, series: str | None) -> Volume:
    with h5py.File(path, "r") as file:
        check_finished(file.attrs)
        dataset = choose(_images(file), series and series.lstrip("/"))
        attributes = {key: value for key, value in dataset.attrs.items() if key not in _LINKS}
        spacing, channel_axis = spacing_in(attributes, [axis.label for axis in dataset.dims])
        source = Hdf5(name=dataset.name, dtype=dataset.dtype, attributes=attributes)
        values = Dataset.of(dataset)
    unit = attributes.get("units")
    return Volume(values, spacing, unit if isinstance(unit, str) else None, channel_axis, source)


def create(path: Path, like: Image | Volume, block: Shape) -> None:
    """An unfinished file. Its dataset is contiguous, so storing a block changes no structure."""
    source = like.source
    if not isinstance(source, Hdf5):
        attributes, names = size_attributes(like)
        attributes["DIMENSION_LABELS"] = names
        source = Hdf5(name="data", dtype=np.dtype(np.float32), attributes=attributes)
    dtype = source.dtype if source.dtype.kind != "b" else np.float32
    with h5py.File(path, "w") as file:
        file.attrs[UNFINISHED] = "{}"
        file.create_dataset(source.name, like.shape, dtype).attrs.update(source.attributes)


def store(path: Path, region: Region, values: Array) -> None:
    with h5py.File(path, "r+") as file:
        dataset = choose(_images(file), None)
        dataset[region] = stored_as(values, dataset.dtype)


def read_mark(path: Path) -> str | None:
    with h5py.File(path, "r") as file:
        return file.attrs.get(UNFINISHED)


def write_mark(path: Path, mark: str | None) -> None:
    with h5py.File(path, "r+") as file:
        if mark is None:
            del file.attrs[UNFINISHED]
        else:
            file.attrs.modify(UNFINISHED, mark)
