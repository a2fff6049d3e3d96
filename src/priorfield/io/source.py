"""What the readers share: the record of where an image came from, and limits and choices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from priorfield.arrays import Shape, format_shape

Choice = TypeVar("Choice")

MOST_VALUES = 2**31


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
