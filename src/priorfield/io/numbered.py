"""Folders of numbered images, one for each slice or frame."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from priorfield.arrays import format_shape
from priorfield.image import Image
from priorfield.io.formats import named_format, read_file, write_file
from priorfield.io.source import Source, check_size, choose
from priorfield.progress import track

_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


@dataclass(kw_only=True)
class Numbered(Source):
    names: list[str]
    sources: list[Any]


def read(files: list[Path], series: str | None) -> Image:
    groups: dict[str, list[tuple[int, Path]]] = defaultdict(list)
    several_folders = len({file.parent for file in files}) > 1
    for file in files:
        if number := _LAST_NUMBER.search(file.stem):
            pattern = _LAST_NUMBER.sub("N", file.stem) + file.suffix.lower()
            groups[f"{file.parent.name}/" * several_folders + pattern].append(
                (int(number[0]), file)
            )
    stacks = {
        name: (f"{len(one)} files", sorted(one)) for name, one in groups.items() if len(one) > 1
    }
    if not stacks:
        raise ValueError("its images are not numbered; give them one by one, as in folder/*")
    numbers, files = (list(part) for part in zip(*choose(stacks, series), strict=True))
    step = max(np.diff(numbers).min(), 1)
    for n, (before, after) in enumerate(itertools.pairwise(files)):
        if numbers[n + 1] - numbers[n] != step:
            fault = "doubled" if numbers[n + 1] == numbers[n] else "missing"
            raise ValueError(f"a slice is {fault} between {before.name} and {after.name}")

    first = read_file(files[0])
    check_size((len(files), *first.shape))
    data, sources = np.empty((len(files), *first.shape), np.float32), []
    for n, file in enumerate(track(files, "Reading", len(files))):
        image = read_file(file)
        if image.shape != first.shape:
            raise ValueError(
                f"{file.name} is {format_shape(image.shape)}, but {files[0].name} is "
                f"{format_shape(first.shape)}; give unrelated images one by one, as in folder/*"
            )
        data[n] = image.data
        sources.append(image.source)
    return Image(
        data,
        first.spacing and (np.nan, *first.spacing),
        first.unit,
        channel_axis=None if first.channel_axis is None else first.channel_axis + 1,
        source=Numbered(names=[file.name for file in files], sources=sources),
    )


def write(folder: Path, image: Image) -> None:
    axis = image.channel_axis
    if image.data.ndim - (axis is not None) < 3 or axis == 0:
        raise ValueError("a folder takes a stack of images; give the name of a file")
    count, source = len(image.data), image.source
    if not isinstance(source, Numbered) or len(source.names) != count:
        names = [f"{n:0{max(len(str(count)), 4)}}.tif" for n in range(count)]
        source = Numbered(names=names, sources=[None] * count)
    for n, name in enumerate(track(source.names, "Writing", count)):
        one = replace(
            image,
            data=image.data[n],
            valid=image.valid[n],
            spacing=image.spacing and image.spacing[1:],
            channel_axis=axis and axis - 1,
            source=source.sources[n],
        )
        write_file(named_format(Path(name)) or "tiff", folder / name, one)
