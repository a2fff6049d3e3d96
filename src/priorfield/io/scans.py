"""Raw CT scans in Data Exchange and NXtomo files."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from priorfield.io.attributes import text, unpacked
from priorfield.io.formats import reading
from priorfield.io.hdf5 import Dataset
from priorfield.io.hdf5_links import member
from priorfield.io.source import check_size, choose
from priorfield.io.units import millimetres
from priorfield.support.arrays import Array, Shape

_PROJECTION, _FLAT, _DARK = 0, 1, 2  # NXtomo's image_key; 3 marks a frame as invalid
_KEYS = "instrument/detector/image_key"
_UNTURNED = 1e-4  # radians; over 5,000 detectors that is half of one


@dataclass(frozen=True)
class Frames:
    """A detector's frames, which are read some rows at a time."""

    data: Any
    """(frames, rows, detectors), or one frame."""
    chosen: Array | None = None
    order: tuple[int, ...] | None = None
    """Where the frames, the rows and the detectors lie in `data`, if not in that order."""
    mirrored: tuple[bool, bool] = (False, False)
    """Whether the rows, and the detectors, are stored in reverse."""

    @property
    def _axes(self) -> tuple[int, ...]:
        return self.order or tuple(range(len(self.data.shape)))

    @property
    def shape(self) -> Shape:
        shape = tuple(self.data.shape[axis] for axis in self._axes)
        return shape if self.chosen is None else (int(self.chosen.sum()), *shape[1:])

    def rows(self, rows: slice) -> Array:
        *frames, height, width = self.shape
        wanted = range(height)[rows]
        check_size((*frames, len(wanted), width))
        stored = range(height)[::-1][rows][::-1] if self.mirrored[0] else wanted
        region = [slice(None)] * len(self._axes)
        region[self._axes[-2]] = slice(stored[0], stored[-1] + 1, stored.step)
        return self._read(region)[slice(None) if self.chosen is None else self.chosen]

    def views(self, numbers: Array) -> Array:
        """Whole frames."""
        places = numbers if self.chosen is None else np.flatnonzero(self.chosen)[numbers]
        regions = (
            [slice(n, n + 1) if axis == self._axes[0] else slice(None) for axis in range(3)]
            for n in places.tolist()
        )
        return np.concatenate(list(map(self._read, regions)))

    def _read(self, region: list[slice]) -> Array:
        values = np.asarray(self.data[tuple(region)]).transpose(self._axes)
        return np.flip(values, tuple(axis for axis in (-2, -1) if self.mirrored[axis]))


@dataclass(frozen=True)
class RawScan:
    counts: Frames
    angles: Array | None = None
    """In radians."""
    flat: Frames | float | None = None
    dark: Frames | float | None = None
    spacing: float | None = None
    """The detector's pitch in mm."""
    aspect: float = 1.0
    """The pitch of its rows, over that."""
    fan: tuple[float, float] | None = None
    """The distances in mm from the source to the axis and to the detector."""
    has_line_integrals: bool = False


def read_scan(path: Path, series: str | None = None) -> RawScan | None:
    """With its frames unread. `None` if the file has neither layout, or `series` is a dataset."""
    with reading(path), h5py.File(path, "r") as file:
        if series is not None and isinstance(file.get(series), h5py.Dataset):
            return None
        scans = {name: (kind, (kind, name)) for name, kind in _scans(file)}
        if not scans:
            return None
        kind, name = choose(scans, series and _full_name(series, list(scans)))
        return (_nxtomo if kind == "NXtomo" else _data_exchange)(file, name)


def _scans(file: Any) -> Iterator[tuple[str, str]]:
    """Diamond keeps NXtomo in a subentry, and its entry may link to the same detector."""
    seen = set()
    for name, entry in _groups(file):
        if name.startswith("exchange") and "data" in entry:
            yield name, "Data Exchange"
        inner = [(f"{name}/{key}", one) for key, one in _groups(entry) if _KEYS in one]
        for path, group in inner or [(name, entry)] * (_KEYS in entry):
            if group not in seen:
                seen.add(group)
                yield path, "NXtomo"


def _groups(parent: Any) -> list[tuple[str, Any]]:
    return [(name, one) for name, one in parent.items() if isinstance(one, h5py.Group)]


def _full_name(series: str, names: list[str]) -> str:
    """An entry's name will do for its one subentry."""
    matches = [name for name in names if name.startswith(f"{series.strip('/')}/")]
    return matches[0] if len(matches) == 1 else series.strip("/")


def _units(dataset: Any) -> str:
    return text(dataset.attrs.get("units", dataset.attrs.get("unit", ""))).lower()


def _radians(dataset: Any) -> Array:
    """Both formats mean degrees unless they say otherwise, but no scan spans as few as 6."""
    angles, units = dataset[...].ravel(), _units(dataset)
    in_radians = units.startswith("rad") if units else np.ptp(angles) < 2 * np.pi + 0.1
    return angles * (1.0 if in_radians else np.pi / 180)


def _values(file: Any, name: str) -> Any:
    return unpacked(Dataset.of(file, name), file[name].attrs)[0]


def _exchanged(file: Any, name: str, usual: tuple[int, ...] | None = None) -> Frames:
    """Its `axes` are theta:y:x by default, and y:theta:x in the order of sinograms."""
    values, dataset = _values(file, name), file[name]
    names = text(dataset.attrs.get("axes", "")).lower().split(":")
    if dataset.ndim != 3 or names == [""]:
        return Frames(values, order=usual if dataset.ndim == 3 else None)
    others = [axis for axis, name in enumerate(names) if name not in ("y", "x")]
    if len(names) != 3 or len(others) != 1 or not {"y", "x"} <= set(names):
        raise ValueError(f"{name} has the axes {':'.join(names)}, not theta, y and x")
    return Frames(values, order=(others[0], names.index("y"), names.index("x")))


def _data_exchange(file: Any, path: str) -> RawScan:
    group, counts = file[path], _exchanged(file, f"{path}/data")
    # Without theta, the format says that the views are evenly spread over half a turn.
    views = counts.shape[0]
    angles = _radians(member(group, "theta")) if "theta" in group else np.linspace(0, np.pi, views)

    def field(name: str) -> Frames | None:
        if name not in group:
            return None
        is_by_frame = member(group, name).shape[-2:] == counts.shape[-2:]
        return _exchanged(file, f"{path}/{name}", None if is_by_frame else counts.order)

    return RawScan(counts, angles, field("data_white"), field("data_dark"))


def _nxtomo(file: Any, path: str) -> RawScan:
    entry, detector = file[path], file[f"{path}/instrument/detector"]
    # ESRF's image_key_control tells alignment views (-1) from the scan's own.
    keys = detector.get("image_key_control", member(detector, "image_key"))[...].ravel()
    values, mirrored = _values(file, f"{path}/instrument/detector/data"), _mirrored(detector)
    angles = _radians(member(entry, "sample/rotation_angle"))
    if not len(keys) == len(angles) == values.shape[0]:
        raise ValueError(
            f"it has {values.shape[0]} frames, {len(keys)} keys and {len(angles)} angles"
        )
    counts, flat, dark = (
        Frames(values, keys == key, mirrored=mirrored) if key in keys else None
        for key in (_PROJECTION, _FLAT, _DARK)
    )
    if counts is None:
        raise ValueError("it holds no projections")
    # Behind magnifying optics, ESRF gives the pitch at the sample too.
    holder = entry["sample"] if "sample/x_pixel_size" in entry else detector
    width, height = (_length(holder.get(f"{name}_pixel_size")) for name in "xy")
    spacing, aspect = width if width > 0 else None, height / width if width > 0 < height else 1.0
    return RawScan(counts, angles[keys == _PROJECTION], flat, dark, spacing, aspect)


def _length(dataset: Any) -> float:
    return (
        math.nan if dataset is None else np.ravel(dataset)[0].item() * millimetres(_units(dataset))
    )


def _mirrored(detector: Any) -> tuple[bool, bool]:
    """A half turn about x reverses the rows, one about y the detectors, and one about z both."""
    rows, columns = (bool(np.any(detector.get(f"{name}_flipped", False))) for name in "yx")
    turns = [
        one
        for one in detector.get("transformations", {}).values()
        if one is not None and text(one.attrs.get("transformation_type", "")) == "rotation"
    ]
    signs = np.ones(3) if turns else np.where([columns, rows, False], -1, 1)
    for turn in turns:
        angle = np.ravel(turn)[0] * (1 if _units(turn).startswith("rad") else np.pi / 180)
        axis = np.abs(turn.attrs["vector"]) > 0
        if abs(np.sin(angle)) > _UNTURNED or (np.cos(angle) < 0 and axis.sum() != 1):
            raise ValueError(
                f"its detector is turned by {np.rad2deg(angle):g} degrees ({turn.name}); "
                "only half turns about x, y and z are understood"
            )
        signs = signs * np.where(axis, 1, np.sign(np.cos(angle)))
    return bool(signs[1] < 0), bool(signs[0] < 0)


def read_matlab_scan(path: Path, series: str | None) -> RawScan:
    """With its geometry, if it is a struct of Helsinki's toolbox: `sinogram` and `parameters`."""
    from priorfield.io import matlab

    with reading(path):
        found = matlab.variables(path)
        values = found[name := matlab.image_name(found, series)]
    prefix = name.removesuffix("sinogram") + "parameters."
    names = "angles", "pixelSizePost", "distanceSourceOrigin", "distanceSourceDetector"
    if values.ndim != 2 or not all(prefix + one in found for one in names):
        return RawScan(Frames(values if values.ndim == 3 else values[:, None]))
    angles, spacing, to_axis, to_detector = (found[prefix + one].astype(float) for one in names)
    fan = float(to_axis), float(to_detector)
    frames = Frames(values[:, None])
    return RawScan(frames, np.deg2rad(angles), None, None, float(spacing), 1.0, fan, True)
