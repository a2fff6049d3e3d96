"""A Zarr array, or the finest level of an OME-Zarr image."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from priorfield.images.blocks import Region
from priorfield.images.header import UNNAMED, Header
from priorfield.images.volume import Volume
from priorfield.io import attributes, ome_zarr
from priorfield.io.formats import DRAFT
from priorfield.io.source import (
    UNFINISHED,
    Request,
    Source,
    check_stored,
    choose,
    least_bytes,
    template,
)
from priorfield.support.arrays import Array, Shape, format_shape
from priorfield.support.extras import require
from priorfield.support.outputs import entries, files_below, is_store

zarr = require("zarr", "dask", "Zarr")

_MARK = "priorfield_unfinished"  # it holds the progress
_ORDER = "priorfield_axes"  # while unfinished: where the image's axes lie in the store
_LARGEST_CHUNK = 2**21  # values
_METADATA = "zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata"
_CHUNKS = re.compile(r"(c|\d+)(\.\d+)*")


@dataclass(kw_only=True)
class Zarr(Source):
    version: int
    attributes: dict[str, Any]
    """Of the array, or of the OME group."""
    labels: list[str]


def _members(path: Path) -> list[Path]:
    """The library's own list warns of every other file."""
    return [one for one in entries(path) if is_store(one) and not one.name.startswith(DRAFT)]


def _images(path: Path, name: str = "") -> dict[str, tuple[str, tuple[Path, Path]]]:
    """By their names: a description, the array, and the node that holds the metadata."""
    node, folder = zarr.open(path, mode="r"), path
    if image := ome_zarr.multiscale(node.attrs):
        folder = path / image["datasets"][0]["path"]
        node = zarr.open(folder, mode="r")
    if not isinstance(node, zarr.Array):
        found = (_images(one, f"{name}/{one.name}".lstrip("/")) for one in _members(path))
        return {key: one for images in found for key, one in images.items()}
    usable = node.ndim >= 2 and node.dtype.kind in "biuf"
    return {name: (f"{format_shape(node.shape)} {node.dtype}", (folder, path))} if usable else {}


def _stored_bytes(folder: Path, enough: float) -> int:
    """It stops counting at `enough`, since a store can have millions of files."""
    size = 0
    for file in files_below(folder) if enough else ():
        if (size := size + file.stat().st_size) >= enough:
            break
    return size


def open_volume(path: Path, series: str | None) -> Volume:
    if read_mark(path) is not None:
        raise ValueError(UNFINISHED)
    folder, owner = choose(_images(path.resolve()), series and series.strip("/"))
    array, found = zarr.open(folder, mode="r"), zarr.open(owner, mode="r").attrs.asdict()
    if _MARK in array.attrs:
        raise ValueError(UNFINISHED)
    check_stored(array.shape, _stored_bytes(folder, least_bytes(array.shape)))
    version = array.metadata.zarr_format
    names = found.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
    labels = [name or "" for name in names or [""] * array.ndim]
    if version == 2 and "scale_factor" in found and array.fill_value is not None:
        found["_FillValue"] = array.fill_value  # where xarray keeps it in that version
    values, found = attributes.unpacked(array, found)
    if ome_zarr.multiscale(found):
        header = ome_zarr.header_in(array.shape, found)
    else:
        header = attributes.header_in(array.shape, labels, found)
    source = Zarr(version=version, attributes=found, labels=labels)
    return Volume(values, replace(header, source=source))


def replaced(path: Path) -> list[str]:
    """The entries that make the one image in the folder. Any others are the user's."""
    if not is_store(path):
        if any(not one.name.startswith(DRAFT) for one in entries(path)):
            raise FileExistsError(f"will not replace {path}: it is not a Zarr store")
        return []
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        own = [entry for entry in entries(path) if _CHUNKS.fullmatch(entry.name)]
    else:
        own, image = _members(path), ome_zarr.multiscale(root.attrs)
        levels = {path / level["path"] for level in image["datasets"]} if image else set()
        arrays = _arrays(path)
        if arrays - levels if image else len(arrays) > 1:
            raise FileExistsError(f"will not replace {path}: it holds more than one dataset")
    return [name for name in _METADATA if (path / name).exists()] + [entry.name for entry in own]


def _arrays(path: Path) -> set[Path]:
    if isinstance(zarr.open(path, mode="r"), zarr.Array):
        return {path}
    return {array for member in _members(path) for array in _arrays(member)}


def describe(header: Header, request: Request) -> tuple[int, dict[str, Any], list[str], list[int]]:
    """The new store's version, attributes and labels, and where the image's axes lie in it."""
    source = header.source if isinstance(header.source, Zarr) else None
    same, order = template(header, Zarr), list(range(len(header.shape)))
    was_ome = source and ome_zarr.multiscale(source.attributes)
    if same and was_ome:
        return same.version, ome_zarr.finest_only(same.attributes), [], order
    if was_ome or request.name.endswith(".ome.zarr"):
        found, order = ome_zarr.describe(header)
        return 3, found, [], order
    if same:
        return same.version, same.attributes, same.labels, order
    found = attributes.unrelated(source.attributes if source else {})
    labels = [f"dim_{n}" if name == UNNAMED else name for n, name in enumerate(header.axes)]
    return source.version if source else 3, found | attributes.attributes_of(header), labels, order


def create(path: Path, header: Header, request: Request, block: Shape) -> None:
    """An unfinished store of float32, with chunks that fit in a `block`."""
    version, found, labels, order = describe(header, request)
    chunks = list(block)
    for axis, side in enumerate(block):
        chunks[axis] = max(side // -(-int(np.prod(chunks)) // _LARGEST_CHUNK), 1)
    found = found | {_MARK: "{}", _ORDER: order}
    layout = {
        "shape": [header.shape[axis] for axis in order],
        "chunks": [chunks[axis] for axis in order],
        "dtype": "float32",
        "fill_value": np.nan,  # other programs do not know our mark, and 0 would pass for data
    }
    if image := ome_zarr.multiscale(found):
        labels = [axis["name"] for axis in ome_zarr.axes_of(image)]
    if version == 3 and any(labels):
        layout["dimension_names"] = [label or None for label in labels]
    if image:
        if version == 2:
            layout["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
        group = zarr.create_group(path, zarr_format=version, attributes=found)
        group.create_array("0", **layout, attributes={_MARK: "{}"})
    else:
        found |= {"_ARRAY_DIMENSIONS": labels} if version == 2 and any(labels) else {}
        zarr.create_array(path, zarr_format=version, attributes=found, **layout)


def _open(path: Path) -> tuple[Any, Any]:
    root = zarr.open(path, mode="r+")
    return root, root if isinstance(root, zarr.Array) else root["0"]


def store(path: Path, region: Region, values: Array) -> None:
    root, array = _open(path)
    order = root.attrs[_ORDER]
    array[tuple(region[axis] for axis in order)] = values.transpose(order)


def read_mark(path: Path) -> str | None:
    return zarr.open(path, mode="r").attrs.get(_MARK) if is_store(path) else None


def write_mark(path: Path, mark: str | None) -> None:
    """`None` finishes the store."""
    root, array = _open(path)
    if mark is not None:
        root.attrs[_MARK] = mark
        return
    for node in (array, root):
        node.attrs.put({k: v for k, v in node.attrs.items() if k not in (_MARK, _ORDER)})
