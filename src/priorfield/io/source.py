"""What the formats share: the record of where an image came from, and limits and choices."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.support.arrays import Shape, format_shape

Write = Callable[[Path, Image], None]

MOST_VALUES = 2**31
DEFLATE = 1032
"""The most bytes that one deflated byte can stand for."""
_ANY_CODEC = 2**14  # values a byte; only a blank image packs more tightly
_HARMLESS = 2**24  # values that any file may claim
UNFINISHED = "it is unfinished; repeat the command that was writing it"


@dataclass(kw_only=True)
class Source:
    """Each format adds what it needs to write the same kind of file back."""

    paths: list[Path] = field(default_factory=list)
    """Everything that was read, which no output may replace."""
    as_read: Header | None = None
    is_uneven: bool = False
    """Whether the slices have places that no one spacing gives."""
    is_inverted: bool = False
    """Whether the lowest value is shown as white."""


@dataclass(frozen=True)
class Request:
    """What a writer is told, besides the image's header."""

    name: str
    """Of the file, in lower case."""
    floats: bool = False
    """Whether to write float32, whatever the source's type."""
    stack: Header | None = None
    """For one file of a folder, the header of them all."""
    stamp: str = ""
    """For one file of a folder, a mark to put near its start."""


def template[Kind: Source](header: Header, kind: type[Kind]) -> Kind | None:
    """The image's source, if that is of this `kind` and its metadata is still true."""
    source = header.source
    holds = isinstance(source, kind) and source.as_read and source.as_read.describes_as(header)
    return source if holds else None


def check_size(shape: Shape) -> None:
    """Call it on a header's claim, before anything is allocated."""
    if math.prod(map(int, shape)) > MOST_VALUES:
        raise ValueError(f"it claims {format_shape(shape)} values; the limit is {MOST_VALUES:,}")


def least_bytes(shape: Shape, values_a_byte: float = _ANY_CODEC) -> float:
    values = math.prod(map(int, shape))
    return values / values_a_byte if values > _HARMLESS else 0


def check_stored(shape: Shape, size: int, values_a_byte: float = _ANY_CODEC) -> None:
    """Likewise, with the `size` in bytes of what is there to decode."""
    if size < least_bytes(shape, values_a_byte):
        raise ValueError(
            f"it is truncated or empty: it claims {format_shape(shape)} values, and for its "
            f"{size:,} bytes the limit is {max(int(size * values_a_byte), _HARMLESS):,}"
        )


def choose[Choice](options: Mapping[str, tuple[str, Choice]], series: str | None) -> Choice:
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
