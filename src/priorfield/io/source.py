"""What the readers share: the record of where an image came from, and limits and choices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from priorfield.arrays import Shape, format_shape
from priorfield.image import Image, axis_names
from priorfield.volume import Volume

Choice = TypeVar("Choice")

MOST_VALUES = 2**31
UNFINISHED = "priorfield_unfinished"
"""The attribute that marks a half-written store, and holds its progress."""


@dataclass(kw_only=True)
class Source:
    """Each format adds what it needs to write the same kind of file back."""

    paths: list[Path] = field(default_factory=list)
    """Everything that was read, which no output may replace."""

    @property
    def private(self) -> list[str]:
        """Words that would identify a patient."""
        return []


def check_size(shape: Shape) -> None:
    """Call it on a header's claim, before anything is allocated."""
    if math.prod(map(int, shape)) > MOST_VALUES:
        raise ValueError(f"it claims {format_shape(shape)} values; the limit is {MOST_VALUES:,}")


def choose(options: Mapping[str, tuple[str, Choice]], series: str | None) -> Choice:
    """One of several images in a file or folder, each with a name and a description."""
    if series is None and len(options) == 1:
        return next(iter(options.values()))[1]
    if series is not None and series in options:
        return options[series][1]
    if not options:
        raise ValueError("it holds no image")
    problem = f"it holds {len(options)} series" if series is None else f"it has no series {series}"
    lines = "".join(f"\n  {name}: {about}" for name, (about, _) in options.items())
    raise ValueError(f"{problem}; choose one with series= (--series):{lines}")


def check_finished(attributes: Mapping[str, Any]) -> None:
    if UNFINISHED in attributes:
        raise ValueError("it is unfinished; repeat the command that was writing it, which resumes")


def spacing_in(
    attributes: Mapping[str, Any], names: Sequence[str | None]
) -> tuple[tuple[float, ...] | None, int | None]:
    """The spacing, from Fiji's and ilastik's `element_size_um`, and the channels' axis."""
    labels = [(name or "").lower() for name in names]
    channel_axis = labels.index("c") if "c" in labels else None
    labels = [label for label in labels if label != "c"]
    if "element_size_um" not in attributes:
        return None, channel_axis
    sizes = np.r_[np.full(len(labels), np.nan), attributes["element_size_um"]][-len(labels) :]
    spacing = np.where(np.equal(labels, "t") | (sizes <= 0), np.nan, sizes / 1000)
    return tuple(spacing.tolist()), channel_axis


def size_attributes(image: Image | Volume) -> tuple[dict[str, Any], list[str]]:
    """What `spacing_in` reads: the attributes, with the unit, and the axes' names."""
    attributes: dict[str, Any] = {"units": image.unit} if image.unit else {}
    if image.spacing is not None:
        attributes["element_size_um"] = (1000 * np.nan_to_num(image.spacing[-3:])).tolist()
    names = axis_names(len(image.shape), image.spacing, image.channel_axis)
    return attributes, list(names.lower().replace("q", " "))
