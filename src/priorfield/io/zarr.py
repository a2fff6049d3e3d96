"""A Zarr array, or the finest level of an OME-Zarr image."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from priorfield.arrays import Array, Shape, format_shape
from priorfield.blocks import Region
from priorfield.extras import require
from priorfield.image import Image
from priorfield.io import ome_zarr
from priorfield.io.source import (
    UNFINISHED,
    Source,
    check_finished,
    choose,
    size_attributes,
    spacing_in,
)
from priorfield.volume import Volume

zarr = require("zarr", "dask", "Zarr")

_ORDER = "priorfield_axes"  # while unfinished: where the image's axes lie in the store
_LARGEST_CHUNK = 2**21  # values


@dataclass(kw_only=True)
class Zarr(Source):
    version: int
    attributes: dict[str, Any]
    """Of the array, or of the OME group."""


def _images(node: Any) -> dict[str, tuple[str, tuple[Any, Any]]]:
    """By their paths: a description, the array, and the node that holds the metadata."""
    if isinstance(node, zarr.Array):
        array = node
    elif image := ome_zarr.multiscale(node.attrs):
        array = node[image["datasets"][0]["path"]]
    else:
        return {key: one for _, member in node.members() for key, one in _images(member).items()}
    usable = array.ndim >= 2 and array.dtype.kind in "biuf"
    about = f"{format_shape(array.shape)} {array.dtype}"
    return {node.path: (about, (array, node))} if usable else {}


def holds_more(path: Path) -> bool:
    """Than one array, or than the levels of one OME image."""
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        return False
    arrays = {name for name, one in root.members(max_depth=None) if isinstance(one, zarr.Array)}
    if image := ome_zarr.multiscale(root.attrs):
        return bool(arrays - {level["path"] for level in image["datasets"]})
    return len(arrays) > 1


def open_volume(path: Path, series: str | None) -> Volume:
    root = zarr.open(path.resolve(), mode="r")
    check_finished(root.attrs)
    array, owner = choose(_images(root), series and series.strip("/"))
    check_finished(array.attrs)
    attributes = owner.attrs.asdict()
    if image := ome_zarr.multiscale(attributes):
        spacing, channel_axis = ome_zarr.layout(image)
    else:
        names = attributes.get("_ARRAY_DIMENSIONS") or getattr(
            array.metadata, "dimension_names", ()
        )
        spacing, channel_axis = spacing_in(attributes, names or [""] * array.ndim)
    unit = attributes.get("units")
    source = Zarr(version=array.metadata.zarr_format, attributes=attributes)
    return Volume(array, spacing, unit if isinstance(unit, str) else None, channel_axis, source)


def create(path: Path, like: Image | Volume, block: Shape) -> None:
    """An unfinished store of float32, with chunks that fit in a `block`."""
    source = like.source if isinstance(like.source, Zarr) else None
    order, attributes = list(range(len(like.shape))), source.attributes if source else {}
    if ome_zarr.multiscale(attributes):
        attributes = ome_zarr.finest_only(attributes)
    elif path.name.lower().endswith(".ome.zarr"):
        source, (attributes, order) = None, ome_zarr.describe(like)
    elif source is None:
        attributes, names = size_attributes(like)
        attributes["_ARRAY_DIMENSIONS"] = [name.strip() or f"q{n}" for n, name in enumerate(names)]
    chunks = list(block)
    for axis, side in enumerate(block):
        chunks[axis] = max(side // -(-int(np.prod(chunks)) // _LARGEST_CHUNK), 1)
    attributes = attributes | ({"units": like.unit} if like.unit else {})
    attributes |= {UNFINISHED: "{}", _ORDER: order}
    version = source.version if source else 3
    layout = {
        "shape": [like.shape[axis] for axis in order],
        "chunks": [chunks[axis] for axis in order],
        "dtype": "float32",
        "fill_value": np.nan,  # other programs do not know our mark, and 0 would pass for data
    }
    if image := ome_zarr.multiscale(attributes):
        group = zarr.create_group(path, zarr_format=version, attributes=attributes)
        if version == 2:
            layout["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
        else:
            layout["dimension_names"] = [axis["name"] for axis in image["axes"]]
        group.create_array("0", **layout, attributes={UNFINISHED: "{}"})
    else:
        zarr.create_array(path, zarr_format=version, attributes=attributes, **layout)


def _open(path: Path) -> tuple[Any, Any]:
    root = zarr.open(path, mode="r+")
    return root, root if isinstance(root, zarr.Array) else root["0"]


def store(path: Path, region: Region, values: Array) -> None:
    root, array = _open(path)
    order = root.attrs[_ORDER]
    array[tuple(region[axis] for axis in order)] = values.transpose(order)


def read_mark(path: Path) -> str | None:
    return zarr.open(path, mode="r").attrs.get(UNFINISHED)


def write_mark(path: Path, mark: str | None) -> None:
    root, array = _open(path)
    if mark is not None:
        root.attrs[UNFINISHED] = mark
        return
    for node in (array, root):
        node.attrs.put({k: v for k, v in node.attrs.items() if k not in (UNFINISHED, _ORDER)})
