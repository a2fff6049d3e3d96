"""Folders of numbered images, one for each slice or frame."""

import hashlib
import itertools
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from priorfield.images.header import UNNAMED, Header
from priorfield.images.image import Image
from priorfield.io.formats import behind, file_writer, named_format, read_file
from priorfield.io.note import with_stack_note
from priorfield.io.source import Request, Source, Write, check_size, choose
from priorfield.support.arrays import format_shape
from priorfield.support.outputs import entries
from priorfield.support.progress import track

_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_STAMP_WITHIN = 2**18  # bytes from a file's start


@dataclass(kw_only=True)
class Numbered(Source):
    names: list[str]
    sources: list[Any]


def _pattern(file: Path) -> str:
    """What the files of one stack share."""
    return _LAST_NUMBER.sub("N", file.stem) + file.suffix.lower()


def read(files: list[Path], series: str | None) -> Image:
    groups: dict[str, list[Path]] = defaultdict(list)
    several_folders = len({file.parent for file in files}) > 1
    for file in files:
        groups[f"{file.parent.name}/" * several_folders + _pattern(file)].append(file)
    stacks: dict[str, tuple[str, list[Path]]] = {}
    linked: set[Path] = set()  # OME-TIFF describes its own sets of files
    for name, group in groups.items():
        if group[0] in linked:
            continue
        if named_format(group[0]) == "tiff" and (others := set(behind(group[0])) - {group[0]}):
            linked |= others | {group[0]}
            stacks[name] = "one OME-TIFF", group[:1]
        elif len(group) > 1 or (len(files) == 1 and _LAST_NUMBER.search(group[0].stem)):
            stacks[name] = f"{len(group)} files", group
    if not stacks:
        raise ValueError("its images are not numbered; give them one by one, as in folder/*")
    is_one_set = len(stacks) == 1 and bool(linked)
    chosen = choose(stacks, None if is_one_set else series)
    used = linked.union(*(group for _, group in stacks.values()))
    if strays := [file.name for file in files if file not in used]:
        warnings.warn(
            f"left out {', '.join(strays[:8])}{', ...' * (len(strays) > 8)}, which no numbered "
            "stack holds; give unrelated images one by one, as in folder/*",
            stacklevel=3,
        )
    if chosen[0] in linked:
        return read_file(chosen[0], series if is_one_set else None)
    return _stacked(_in_order(chosen))


def _in_order(files: list[Path]) -> list[Path]:
    pairs = sorted((int(_LAST_NUMBER.findall(file.stem)[0]), file) for file in files)
    step = max(min(np.diff([number for number, _ in pairs]), default=1), 1)
    for (number, before), (following, after) in itertools.pairwise(pairs):
        if following - number != step:
            fault = "doubled" if following == number else "missing"
            raise ValueError(f"a slice is {fault} between {before.name} and {after.name}")
    return [file for _, file in pairs]


def _stacked(files: list[Path]) -> Image:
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
    source = Numbered(names=[file.name for file in files], sources=sources)
    source.is_inverted = first.source.is_inverted
    source.paths = [path for one in sources for path in one.paths]
    header = replace(first.header, shape=data.shape, axes=UNNAMED + first.axes, source=source)
    return Image.of(with_stack_note(header, getattr(first.source, "note", "")), data)


def new_names(count: int, suffix: str) -> list[str]:
    first = int(suffix == ".dcm")  # DICOM counts from 1
    return [f"{n + first:0{max(len(str(count)), 4)}}{suffix}" for n in range(count)]


def _members(header: Header, request: Request) -> Numbered:
    if header.axes[0] in "cyx":
        raise ValueError("a folder takes a stack of images; give the name of a file")
    source, count = header.source, header.shape[0]
    if not isinstance(source, Numbered) or len(source.names) != count:
        return Numbered(names=new_names(count, ".tif"), sources=[None] * count)
    if request.floats and named_format(Path(source.names[0])) in ("png", "jpeg"):
        return replace(source, names=[f"{Path(name).stem}.tif" for name in source.names])
    return source


def names(header: Header, request: Request) -> list[str]:
    return _members(header, request).names


def writer(header: Header, request: Request) -> Write:
    members = _members(header, request)
    one = replace(header, shape=header.shape[1:], axes=header.axes[1:])
    one = replace(one, affine=None) if header.axes[0] == "z" else one
    headers = [replace(one, source=source) for source in members.sources]
    writers = [
        file_writer(
            named_format(Path(name)) or "tiff",
            own,
            Request(name.lower(), request.floats, header, stamp(request.name, name)),
        )
        for name, own in zip(members.names, headers, strict=True)
    ]

    def write(folder: Path, image: Image) -> None:
        for n, name in enumerate(track(members.names, "Writing", len(writers))):
            writers[n](folder / name, Image.of(headers[n], image.data[n], image.valid[n]))

    return write


def stamp(folder: str, file: str) -> str:
    """It marks a file as part of that output, and is too short to give either name away."""
    digest = hashlib.sha256(os.fsencode(f"{folder}/{file}".lower())).hexdigest()
    return f"priorfield member {digest[:4]}"


def replaced(folder_name: str, new: Sequence[str], folder: Path) -> list[str]:
    """The files of the `new` names, and those that an earlier run wrote as this same output."""
    patterns, found, written = {_pattern(Path(name)) for name in new}, [], set(new)
    for entry in entries(folder):
        if entry.name in written and entry.is_dir() and named_format(entry) != "zarr":
            raise FileExistsError(f"will not replace {entry}: it is a folder")
        if entry.name in written or _is_stamped(entry, stamp(folder_name, entry.name)):
            found.append(entry.name)
        elif _pattern(entry) in patterns:
            raise FileExistsError(
                f"will not replace {entry}, which is no part of an earlier output but would pass "
                "for part of this one; move it, or write to another folder"
            )
    return found


def is_output(folder: Path) -> bool:
    """Whether an earlier run wrote its slices as this folder."""
    name = folder.resolve().name
    firsts = (
        folder / new_names(count, suffix)[0] for count in (1, 10**4) for suffix in (".tif", ".dcm")
    )
    return any(_is_stamped(file, stamp(name, file.name)) for file in firsts)


def _is_stamped(file: Path, mark: str) -> bool:
    if not (named_format(file) and file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as opened:
        return mark.encode() in opened.read(_STAMP_WITHIN)
