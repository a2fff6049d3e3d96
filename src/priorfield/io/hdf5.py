"""One dataset of an HDF5 file. The pixel size is Fiji's and ilastik's `element_size_um`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from priorfield.arrays import format_shape
from priorfield.image import Image
from priorfield.io.picture import stored_as
from priorfield.io.source import Source, check_size, choose

# They point at other objects in the source file.
_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")


@dataclass(kw_only=True)
class Hdf5(Source):
    name: str
    dtype: np.dtype[Any]
    attributes: dict[str, Any]


def read(path: Path, series: str | None) -> Image:
    with h5py.File(path, "r") as file:
        found = {}

        def visit(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and item.ndim >= 2 and item.dtype.kind in "biuf":
                found[name] = (f"{format_shape(item.shape)} {item.dtype}", item)

        file.visititems(visit)
        dataset = choose(found, series and series.lstrip("/"))
        check_size(dataset.shape)
        attributes = {key: value for key, value in dataset.attrs.items() if key not in _LINKS}
        labels = [axis.label.lower() for axis in dataset.dims]
        source = Hdf5(name=dataset.name, dtype=dataset.dtype, attributes=attributes)
        values = dataset[...]
    channel_axis = labels.index("c") if "c" in labels else None
    labels = [label for label in labels if label != "c"]
    spacing = None
    if "element_size_um" in attributes:
        sizes = np.r_[np.full(len(labels), np.nan), attributes["element_size_um"]][-len(labels) :]
        spacing = np.where(np.equal(labels, "t") | (sizes <= 0), np.nan, sizes / 1000)
    unit = attributes.get("units")
    return Image(
        values,
        spacing,
        unit if isinstance(unit, str) else None,
        channel_axis=channel_axis,
        source=source,
    )


def write(path: Path, image: Image) -> None:
    source = image.source
    if not isinstance(source, Hdf5):
        source = Hdf5(name="data", dtype=image.data.dtype, attributes=_attributes(image))
    dtype = source.dtype if source.dtype.kind != "b" else image.data.dtype
    with h5py.File(path, "w") as file:
        file.create_dataset(source.name, data=stored_as(image.data, dtype)).attrs.update(
            source.attributes
        )


def _attributes(image: Image) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "DIMENSION_LABELS": list(image.axis_names().lower().replace("q", " "))
    }
    if image.spacing is not None:
        attributes["element_size_um"] = 1000 * np.nan_to_num(image.spacing[-3:])
    return attributes | ({"units": image.unit} if image.unit else {})
