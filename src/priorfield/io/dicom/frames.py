"""One frame of a DICOM file, and the order and geometry of many."""

import itertools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import Dataset

from priorfield.arrays import Array

_SAME_PLACE = 1e-3  # mm


@dataclass(frozen=True)
class Frame:
    dataset: Dataset
    index: int

    def __str__(self) -> str:
        name = Path(str(self.dataset.filename)).name
        return f"frame {self.index + 1} of {name}" if frame_count(self.dataset) > 1 else name

    def holder(self, group: str) -> Dataset:
        """Where the tags of a functional `group` are: with the frame, shared, or at the top."""
        own = self.dataset.get("PerFrameFunctionalGroupsSequence", [])[self.index : self.index + 1]
        for groups in (*own, *self.dataset.get("SharedFunctionalGroupsSequence", [])):
            if groups.get(group):
                return groups.get(group)[0]
        return self.dataset

    def numbers(self, group: str, keyword: str) -> Array | None:
        value: Any = self.holder(group).get(keyword)
        return None if value is None or value == "" else np.array(value, np.float64)

    @property
    def rescaling(self) -> Dataset:
        return self.holder("PixelValueTransformationSequence")

    @property
    def position(self) -> Array | None:
        return self.numbers("PlanePositionSequence", "ImagePositionPatient")

    @property
    def orientation(self) -> Array | None:
        return self.numbers("PlaneOrientationSequence", "ImageOrientationPatient")

    @property
    def moment(self) -> tuple[float, ...]:
        """Orders the frames that share a position."""
        content = self.holder("FrameContentSequence")
        names = ("TemporalPositionIndex", "TemporalPositionIdentifier", "AcquisitionNumber")
        numbers = [content.get(name) for name in names] + [self.dataset.get("InstanceNumber")]
        return (*(float(number or 0) for number in numbers), self.index)


def frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def arrange(frames: list[Frame]) -> tuple[Array, Array | None]:
    """The frames by (slice) or (time, slice), and the step between evenly spaced slices."""
    frames = sorted(frames, key=lambda frame: frame.moment)
    positions, orientation = [frame.position for frame in frames], frames[0].orientation
    if orientation is None or any(position is None for position in positions):
        return np.array(frames), None
    for frame in frames:
        if frame.orientation is None or not np.allclose(frame.orientation, orientation, atol=1e-3):
            raise ValueError(f"{frame} does not lie parallel to {frames[0]}")
    heights = np.array(positions) @ np.cross(orientation[:3], orientation[3:])
    order = np.argsort(heights, kind="stable")
    ends = np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE) + 1
    places = [[frames[n] for n in sorted(place)] for place in np.split(order, ends)]
    usual = min(Counter(map(len, places)).most_common(), key=lambda pair: (-pair[1], pair[0]))[0]
    for place in places:
        if len(place) != usual or len({frame.moment for frame in place}) < len(place):
            fault = "missing beside" if len(place) < usual else "doubled:"
            raise ValueError(f"a slice is {fault} {' and '.join(map(str, place[:2]))}")
    table = np.array(places).T
    if len(places) == 1:
        return table[:, 0], None
    return table[0] if usual == 1 else table, _step(list(table[0]))


def _step(slices: list[Frame]) -> Array | None:
    steps = np.diff(np.array([frame.position for frame in slices]), axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    multiples = lengths / np.quantile(lengths, 0.5, method="lower")
    odd = np.abs(multiples - 1) > 0.1
    if not odd.any():
        return steps.mean(axis=0)
    # A scan may change its spacing on the way, but then for more than one step.
    alone = odd & ~np.r_[odd[1:], False] & ~np.r_[False, odd[:-1]]
    for (before, after), is_gap in zip(
        itertools.pairwise(slices), alone & (multiples > 1.8), strict=True
    ):
        if is_gap:
            raise ValueError(f"a slice is missing between {before} and {after}")
    return None
