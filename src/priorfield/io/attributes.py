"""A header as the attributes of an HDF5 dataset or a Zarr array."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorfield.images.header import SPACE, Header, named_by_labels
from priorfield.io.units import known_steps
from priorfield.support.arrays import Array, Shape

_SIZES = "element_size_um"  # Fiji's and ilastik's, along z, y and x
_INTERVAL, _AFFINE, _CHANNELS = "frame_interval_s", "affine_ras_mm", "channel_names"
_LABELS = "DIMENSION_LABELS", "_ARRAY_DIMENSIONS", "axistags"
# The CF conventions, which netCDF and xarray follow, pack values into integers with these.
_SCALE, _OFFSET, _MISSING = "scale_factor", "add_offset", ("_FillValue", "missing_value")
_PACKING = _SCALE, _OFFSET, *_MISSING, "valid_range", "valid_min", "valid_max"


def text(value: Any) -> str:
    """HDF5's strings may be bytes, and may sit in an array of one."""
    [first] = np.ravel(value)[:1].tolist() or [""]
    return (first.decode(errors="replace") if isinstance(first, bytes) else str(first)).strip()


def header_in(shape: Shape, labels: Sequence[str], attributes: Mapping[str, Any]) -> Header:
    """`labels` are the format's own names for the axes, where it has any."""
    if not any(labels) and "axistags" in attributes:  # ilastik's
        labels = [axis["key"] for axis in json.loads(text(attributes["axistags"]))["axes"]]
    axes = named_by_labels(shape, labels)
    sizes = np.ravel(attributes.get(_SIZES, [])).astype(float) / 1000
    steps = known_steps(dict(zip(SPACE[::-1], sizes[::-1], strict=False)))
    spacing = None
    if steps:
        names = (axes or "yx".rjust(len(shape), "?")).replace("c", "")
        names = names if "z" in names else names.replace("?yx", "zyx")
        spacing = [steps.get(name, np.nan) for name in names]
    interval = known_steps({"t": float(np.ravel(attributes.get(_INTERVAL, 0))[0])}).get("t")
    return Header.of(shape, axes, None, spacing, interval, **other_facts(attributes))


def other_facts(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a header that OME-Zarr has no field for either."""
    affine = attributes.get(_AFFINE)
    return {
        "unit": text(attributes.get("units", "")) or None,
        "affine": None if affine is None else np.array(affine, float),
        "channel_names": tuple(map(text, np.ravel(attributes.get(_CHANNELS, ())))),
    }


def attributes_of(header: Header) -> dict[str, Any]:
    """What `header_in` reads, but for the labels."""
    sizes = [1000 * header.steps.get(name, 0) for name in SPACE[-len(header.spacing or ()) :]]
    facts = {
        _SIZES: sizes if header.spacing else None,
        _INTERVAL: header.steps.get("t"),
        _CHANNELS: list(header.channel_names),
    }
    return other_attributes(header) | {name: fact for name, fact in facts.items() if fact}


def other_attributes(header: Header) -> dict[str, Any]:
    """What `other_facts` reads."""
    affine = None if header.affine is None else header.affine.tolist()
    return {name: fact for name, fact in (("units", header.unit), (_AFFINE, affine)) if fact}


def unrelated(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are no part of a header."""
    ours = _SIZES, _INTERVAL, _AFFINE, _CHANNELS, "units", *_LABELS
    return {name: value for name, value in attributes.items() if name not in ours}


@dataclass(frozen=True)
class Unpacked:
    """An array's real values, with NaN where they are missing."""

    stored: Any
    scale: float
    offset: float
    missing: list[float]

    @property
    def shape(self) -> Shape:
        return self.stored.shape

    def __getitem__(self, region: Any) -> Array:
        values = self.stored[region]
        return np.where(np.isin(values, self.missing), np.nan, self.scale * values + self.offset)


def unpacked(stored: Any, attributes: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The real values, and the attributes that are true of those."""
    numbers = {
        name: np.ravel(attributes[name]).astype(float)
        for name in (_SCALE, _OFFSET, *_MISSING)
        if np.ravel(attributes.get(name, "")).dtype.kind in "iuf"
    }
    missing = [one for name in _MISSING for one in numbers.get(name, ()) if not np.isnan(one)]
    scale, offset = numbers.get(_SCALE, [1.0])[0], numbers.get(_OFFSET, [0.0])[0]
    if (scale, offset, missing) == (1, 0, []):
        return stored, dict(attributes)
    kept = {name: value for name, value in attributes.items() if name not in _PACKING}
    return Unpacked(stored, np.float64(scale), offset, missing), kept
