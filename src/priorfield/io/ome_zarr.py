"""The `multiscales` metadata of OME-Zarr, up to version 0.5."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from priorfield.images.header import UNNAMED, Header, named_by_labels
from priorfield.io.attributes import other_attributes, other_facts
from priorfield.io.units import known_steps, millimetres, seconds
from priorfield.support.arrays import Shape

_TYPES = {"t": "time", "c": "channel", "r": "repeat"}
_NAMES = {kind: name for name, kind in _TYPES.items()}


def multiscale(attributes: Mapping[str, Any]) -> dict[str, Any] | None:
    """A group's first image. Version 0.5 keeps the metadata under `ome`."""
    return next(iter(attributes.get("ome", attributes).get("multiscales", ())), None)


def axes_of(image: dict[str, Any]) -> list[dict[str, Any]]:
    """Before version 0.4 they were bare names, and before 0.3 always these five."""
    return [{"name": one} if isinstance(one, str) else one for one in image.get("axes", "tczyx")]


def header_in(shape: Shape, attributes: Mapping[str, Any]) -> Header:
    """Of the finest level."""
    image = multiscale(attributes)
    assert image is not None
    axes = axes_of(image)
    scales = np.ones(len(axes))
    for owner in (image["datasets"][0], image):
        for step in owner.get("coordinateTransformations") or ():
            scales *= step["scale"] if step["type"] == "scale" else 1
    labels = [_NAMES.get(axis.get("type", ""), axis["name"]) for axis in axes]
    names = Header.of(shape, named_by_labels(shape, labels)).axes
    steps = {
        name: scale * (seconds if name == "t" else millimetres)(axis.get("unit"))
        for name, axis, scale in zip(names, axes, scales, strict=True)
    }
    channels = attributes.get("ome", attributes).get("omero", {}).get("channels", ())
    channel_names = tuple(str(one["label"]) for one in channels if one.get("label"))
    facts: dict[str, Any] = other_facts(attributes) | {"channel_names": channel_names}
    return Header(shape, names, known_steps(steps), **facts)


def finest_only(attributes: dict[str, Any]) -> dict[str, Any]:
    """For a group that holds only the finest level, as the array `0`."""
    image = multiscale(attributes)
    assert image is not None
    scales = {"multiscales": [image | {"datasets": [image["datasets"][0] | {"path": "0"}]}]}
    return attributes | ({"ome": attributes["ome"] | scales} if "ome" in attributes else scales)


def describe(header: Header) -> tuple[dict[str, Any], list[int]]:
    """A new group's attributes, and the image's axes in the order that the standard requires."""
    # Every axis needs a name, so those without one follow the convention (time, slices, ...).
    names = header.axes
    for free in (name for name in "zt" if name not in header.axes):
        names = free.join(names.rsplit(UNNAMED, 1))
    if UNNAMED in names or {"r", "c"} <= set(names):
        raise ValueError(
            f"OME-Zarr holds the axes t, z, y, x and either c or r, not {header.axes}; "
            "write plain Zarr or HDF5"
        )
    stored, order = replace(header, axes=names).ordered("tcrzyx")
    axes = [
        {"name": name, "type": _TYPES.get(name, "space")}
        | ({"unit": "second" if name == "t" else "millimeter"} if name in stored.steps else {})
        for name in stored.axes
    ]
    scale = [stored.steps.get(name, 1.0) for name in stored.axes]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    ome: dict[str, Any] = {
        "version": "0.5",
        "multiscales": [{"name": "image", "axes": axes, "datasets": [level]}],
    }
    if header.channel_names:
        # The standard requires a colour and a window, though a store's values are not yet known.
        shown = {"color": "FFFFFF", "window": {"min": 0, "max": 65535, "start": 0, "end": 65535}}
        ome["omero"] = {"channels": [{"label": name} | shown for name in header.channel_names]}
    return {"ome": ome} | other_attributes(header), order
