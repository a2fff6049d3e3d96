"""The axes along which many frames lie, and the steps between them."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from priorfield.images.header import UNNAMED
from priorfield.io.dicom.frames import Frame
from priorfield.support.arrays import Array

_SAME_PLACE = 1e-3  # mm
_ROUNDING = 0.1  # of a step: how far off their grid the rounding of positions and times puts frames
_COARSEST = 0.15  # mm; no scanner rounds positions to more than a tenth
_TEMPORAL = "FrameTime", "FrameTimeVector", "TimeSliceVector", "TimeSlotVector"


@dataclass(frozen=True)
class Arrangement:
    frames: Array
    axes: str
    steps: dict[str, float] = field(default_factory=dict)
    affine: Array | None = None
    is_uneven: bool = False


def arrange(frames: list[Frame]) -> Arrangement:
    """By time, repeat and slice, each where there are several."""
    first = frames[0]
    orientation = first.orientation
    positions: list[Any] = [frame.position for frame in frames]
    is_placed = orientation is not None and all(one is not None for one in positions)
    if is_placed:
        _check_parallel(frames)
    else:  # some classes give depths, though not where in the patient those start
        orientation, positions = (
            np.eye(3)[:2].ravel(),
            [[0, 0, frame.depth or 0] for frame in frames],
        )
    assert orientation is not None
    across, down = orientation.reshape(2, 3)
    normal = np.cross(across, down)
    heights = np.array(positions) @ normal
    order = np.argsort(heights, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE) + 1)
    table = _table([[frames[n] for n in place] for place in places], is_placed)
    axes = (_name_of_moments(list(table[:, 0, 0]), is_placed), "r", "z")
    if axes[0] == "r":
        table = table.swapaxes(0, 1).reshape(1, -1, len(places))
    names = "".join(name for name, size in zip(axes, table.shape, strict=True) if size > 1)
    size = first.pixel_size
    steps = {} if size is None else dict(zip("yx", size.tolist(), strict=True))
    if "t" in names and (interval := _interval(list(table[:, 0, 0]))):
        steps["t"] = interval
    corners = np.array([positions[place[0]] for place in places], float)
    step = _step(corners, list(table[0, 0]), normal) if "z" in names else normal * first.thickness
    affine = None
    if step is not None:
        steps["z"] = abs(float(step @ normal))
        if is_placed and size is not None:
            # DICOM's x and y run to the patient's left and back; an affine's run the other way.
            columns = np.column_stack([across * size[1], down * size[0], step, corners[0]])
            affine = np.vstack([columns * [[-1], [-1], [1]], [0, 0, 0, 1]])
    return Arrangement(table.squeeze(), names, steps, affine, is_uneven=step is None)


def _check_parallel(frames: list[Frame]) -> None:
    first, size = frames[0].orientation, frames[0].pixel_size
    for frame in frames[1:]:
        if frame.orientation is None or not np.allclose(frame.orientation, first, atol=1e-3):  # type: ignore[arg-type]
            raise ValueError(f"{frame} does not lie parallel to {frames[0]}")
        if (
            size is not None
            and (own := frame.pixel_size) is not None
            and not np.allclose(own, size, 1e-3)
        ):
            raise ValueError(f"{frame} has another pixel size than {frames[0]}")


def _table(places: list[list[Frame]], is_placed: bool) -> Array:
    """(moments, contrasts, places)."""
    usual = min(Counter(map(len, places)).most_common(), key=lambda pair: (-pair[1], pair[0]))[0]
    if usual == 1 and all(len(place) == 1 for place in places):
        return np.array(places).reshape(1, 1, -1)
    columns, patterns = [], []
    for place in places:
        keys = sorted(
            ((frame.contrast, frame.moment, frame) for frame in place), key=lambda key: key[:2]
        )
        twins = [pair for pair in itertools.pairwise(keys) if pair[0][:2] == pair[1][:2]]
        if len(place) != usual or (twins and is_placed):
            fault = "missing beside" if len(place) < usual else "doubled:"
            named = [key[2] for key in (twins[0] if twins else keys[:2])]
            raise ValueError(f"a slice is {fault} {' and '.join(map(str, named))}")
        patterns.append(
            [len(list(group)) for _, group in itertools.groupby(keys, lambda key: key[0])]
        )
        columns.append(keys)
    counts = patterns[0]
    if len(set(counts)) > 1 or any(pattern != counts for pattern in patterns):
        # They make no grid, so all are repeats, in the order in which they were taken.
        ordered = [sorted(keys, key=lambda key: key[1]) for keys in columns]
        return np.array([[key[2] for key in keys] for keys in ordered]).T[None]
    table = np.array([[key[2] for key in keys] for keys in columns])
    return table.reshape(len(places), len(counts), counts[0]).T


def _name_of_moments(frames: list[Frame], is_placed: bool) -> str:
    dataset = frames[0].dataset
    if len(frames) == 1:
        return "t"
    if (
        "DIFFUSION" in (dataset.get("ImageType") or ())
        or len({one.diffusion for one in frames}) > 1
    ):
        return "r"
    is_one_cine = dataset is frames[-1].dataset and any(name in dataset for name in _TEMPORAL)
    return "t" if is_placed or (is_one_cine and "AngularViewVector" not in dataset) else UNNAMED


def _even_step(values: Array, most: float = np.inf) -> Array | None:
    """Of values that lie on a regular grid, but for rounding by at `most` so much."""
    step = (values[-1] - values[0]) / (len(values) - 1)
    errors = values - values[0] - np.multiply.outer(np.arange(len(values)), step)
    return (
        step if np.abs(errors).max() <= min(_ROUNDING * math.hypot(*np.ravel(step)), most) else None
    )


def _interval(frames: list[Frame]) -> float | None:
    """By the first clock that runs, or else by what an MR scanner says of its sequence."""
    for times in zip(*(frame.clocks for frame in frames), strict=True):
        if None not in times and len(set(times)) > 1:
            step = _even_step(np.array(times))
            return float(step) if step is not None and step > 0 else None
    dataset = frames[0].dataset
    is_echo_planar = "EP" in (dataset.get("ScanningSequence") or ())
    stated = dataset.get("TemporalResolution") or (is_echo_planar and dataset.get("RepetitionTime"))
    return float(stated) / 1000 if stated else None


def _step(corners: Array, slices: list[Frame], normal: Array) -> Array | None:
    """Between evenly spaced slices."""
    if (step := _even_step(corners, _COARSEST)) is not None:
        # What shifts the whole stack by a tenth of a pixel is rounding, and no tilt.
        drift, size = (
            np.linalg.norm(np.cross(corners[-1] - corners[0], normal)),
            slices[0].pixel_size,
        )
        return normal * (step @ normal) if size is None or drift < _ROUNDING * size.min() else step
    lengths = np.linalg.norm(np.diff(corners, axis=0), axis=1)
    multiples = lengths / np.quantile(lengths, 0.5, method="lower")
    odd = np.abs(multiples - 1) > _ROUNDING
    # A scan may change its spacing on the way, but then for more than one step.
    alone = odd & ~np.r_[odd[1:], False] & ~np.r_[False, odd[:-1]]
    for (before, after), is_gap in zip(
        itertools.pairwise(slices), alone & (multiples > 1.8), strict=True
    ):
        if is_gap:
            raise ValueError(f"a slice is missing between {before} and {after}")
    return None
