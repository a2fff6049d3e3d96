"""The `multiscales` metadata of OME-Zarr, versions 0.4 and 0.5."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from priorfield.image import Image
from priorfield.io.lengths import millimetres
from priorfield.volume import Volume

_TYPES = {"T": "time", "C": "channel"}


def multiscale(attributes: Mapping[str, Any]) -> dict[str, Any] | None:
    """A group's first image. Version 0.5 keeps the metadata under `ome`."""
    return next(iter(attributes.get("ome", attributes).get("multiscales", ())), None)


def layout(image: dict[str, Any]) -> tuple[tuple[float, ...] | None, int | None]:
    """The spacing in mm of the finest level, and the channels' axis."""
    axes = image["axes"]
    scales = np.ones(len(axes))
    for owner in (image["datasets"][0], image):
        for step in owner.get("coordinateTransformations") or ():
            scales *= step["scale"] if step["type"] == "scale" else 1
    types = [axis.get("type") for axis in axes]
    spacing = tuple(
        float(scale) * millimetres(axis.get("unit"))
        for axis, scale in zip(axes, scales, strict=True)
        if axis.get("type") != "channel"
    )
    known = not np.isnan(spacing).all()
    return spacing if known else None, types.index("channel") if "channel" in types else None


def finest_only(attributes: dict[str, Any]) -> dict[str, Any]:
    """For a group that holds only the finest level, as the array `0`."""
    image = multiscale(attributes)
    assert image is not None
    scales = {"multiscales": [image | {"datasets": [image["datasets"][0] | {"path": "0"}]}]}
    return attributes | ({"ome": attributes["ome"] | scales} if "ome" in attributes else scales)


def describe(image: Image | Volume) -> tuple[dict[str, Any], list[int]]:
    """A new group's attributes, and the image's axes in the order that the standard requires."""
    others = [axis for axis in range(len(image.shape)) if axis != image.channel_axis]
    if len(others) > 4:
        raise ValueError("OME-Zarr holds at most the axes time, channel, z, y and x")
    sizes = image.spacing or (math.nan,) * len(others)
    found = dict(zip("TZYX"[-len(others) :], zip(others, sizes, strict=True), strict=True))
    if image.channel_axis is not None:
        found["C"] = image.channel_axis, math.nan
    names = [name for name in "TCZYX" if name in found]
    axes = [
        {"name": name.lower(), "type": _TYPES.get(name, "space")}
        | ({} if math.isnan(found[name][1]) or name == "T" else {"unit": "millimeter"})
        for name in names
    ]
    scale = [1.0 if math.isnan(found[name][1]) else found[name][1] for name in names]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    image_metadata = {"name": "image", "axes": axes, "datasets": [level]}
    order = [found[name][0] for name in names]
    return {"ome": {"version": "0.5", "multiscales": [image_metadata]}}, order
