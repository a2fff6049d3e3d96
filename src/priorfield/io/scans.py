"""Raw CT scans in Data Exchange and NXtomo files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from priorfield.arrays import Array, Shape
from priorfield.io.hdf5 import Dataset
from priorfield.io.lengths import millimetres
from priorfield.io.source import check_size

_PROJECTION, _FLAT, _DARK = 0, 1, 2  # NXtomo's image_key; 3 marks a frame as invalid


@dataclass(frozen=True)
class Frames:
    """A detector's frames, which are read some rows at a time."""

    data: Any
    """(frames, rows, detectors), or one frame."""
    chosen: Array | None = None

    @property
    def shape(self) -> Shape:
        shape = self.data.shape
        return shape if self.chosen is None else (int(self.chosen.sum()), *shape[1:])

    def rows(self, rows: slice) -> Array:
        *frames, height, width = self.data.shape
        check_size((*frames, len(range(height)[rows]), width))
        values = np.asarray(self.data[..., rows, :])
        return values if self.chosen is None else values[self.chosen]


@dataclass(frozen=True)
class RawScan:
    counts: Frames
    angles: Array | None = None
    """In radians."""
    flat: Frames | float | None = None
    dark: Frames | float | None = None
    spacing: float | None = None
    """The detector's pitch in mm."""


def read_scan(path: Path) -> RawScan | None:
    """Without reading its frames, or `None` if the file has neither layout."""
    try:
        with h5py.File(path, "r") as file:
            if "exchange/data" in file:
                return _data_exchange(file["exchange"])
            entries = [one for one in file.values() if isinstance(one, h5py.Group)]
            entries = [one for one in entries if "instrument/detector/image_key" in one]
            if len(entries) > 1:
                raise ValueError(f"it holds {len(entries)} scans, not one")
            return _nxtomo(entries[0]) if entries else None
    except (OSError, KeyError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _units(dataset: Any) -> str:
    units = dataset.attrs.get("units", "")
    return (units.decode() if isinstance(units, bytes) else str(units)).strip().lower()


def _radians(dataset: Any) -> Array:
    """Both formats mean degrees unless they say otherwise, but no scan spans as few as 6."""
    angles, units = dataset[...].ravel(), _units(dataset)
    in_radians = units.startswith("rad") if units else np.ptp(angles) < 2 * np.pi + 0.1
    return angles * (1.0 if in_radians else np.pi / 180)


def _data_exchange(group: Any) -> RawScan:
    counts = group["data"]
    # Without theta, the format says that the views are evenly spread over half a turn.
    angles = _radians(group["theta"]) if "theta" in group else np.linspace(0, np.pi, len(counts))
    flat, dark = (
        Frames(Dataset.of(group[name])) if name in group else None
        for name in ("data_white", "data_dark")
    )
    return RawScan(Frames(Dataset.of(counts)), angles, flat, dark)


def _nxtomo(entry: Any) -> RawScan:
    detector = entry["instrument/detector"]
    # ESRF's image_key_control tells alignment views (-1) from the scan's own.
    keys = detector.get("image_key_control", detector["image_key"])[...]
    frames = Dataset.of(detector["data"])
    flat, dark = (Frames(frames, keys == key) if key in keys else None for key in (_FLAT, _DARK))
    # Behind magnifying optics, ESRF gives the pitch at the sample too.
    pitch, spacing = entry.get("sample/x_pixel_size", detector.get("x_pixel_size")), None
    if pitch is not None and millimetres(_units(pitch)) > 0:
        spacing = float(np.ravel(pitch)[0]) * millimetres(_units(pitch))
    angles = _radians(entry["sample/rotation_angle"])[keys == _PROJECTION]
    return RawScan(Frames(frames, keys == _PROJECTION), angles, flat, dark, spacing)
