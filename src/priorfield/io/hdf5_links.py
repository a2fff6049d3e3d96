"""The other files behind an HDF5 file: those of links, virtual datasets and external storage."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py


def members(group: Any, prefix: str = "", above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each dataset by every name that leads to it, and each link that leads nowhere."""
    for name in group:
        member = group.get(name)
        if member is None:
            yield prefix + name, group.get(name, getlink=True)
        elif isinstance(member, h5py.Dataset):
            yield prefix + name, member
        elif isinstance(member, h5py.Group) and member not in (*above, group):
            yield from members(member, f"{prefix}{name}/", (*above, group))


def _find(name: str, origin: Path, variable: str) -> Path:
    """In the order in which the HDF5 library looks, or where the file should be."""
    path = Path(name)
    relative = Path(path.name) if path.is_absolute() else path
    prefixes = os.environ.get(variable, "").replace("${ORIGIN}", str(origin.parent))
    folders = [*filter(None, prefixes.split(os.pathsep)), str(origin.parent), "."]
    places = [path] * path.is_absolute() + [Path(folder, relative) for folder in folders]
    return next((place for place in places if place.is_file()), origin.parent / path)


def _virtual_sources(dataset: Any) -> Iterator[tuple[Path, str]]:
    origin, layout = Path(dataset.file.filename), dataset.id.get_create_plist()
    count = layout.get_virtual_count() if dataset.is_virtual else 0
    pairs = ((layout.get_virtual_filename(n), layout.get_virtual_dsetname(n)) for n in range(count))
    for file, name in dict.fromkeys(pairs):
        # %b stands for a number, from 0 for as long as there are such files.
        for number in range(dataset.size if "%b" in file + name else 1):
            own, inner = (one.replace("%b", str(number)).replace("%%", "%") for one in (file, name))
            path = origin if own == "." else _find(own, origin, "HDF5_VDS_PREFIX")
            if number and ("%b" not in file or not path.exists()):
                break
            yield path, inner


def check_sources(dataset: Any, above: tuple[Any, ...] = ()) -> int:
    """The bytes stored for it. HDF5 itself reads a source that it cannot open as zeros."""
    if dataset in above:
        raise ValueError(f"the virtual dataset {dataset.name} is its own source")
    size = dataset.id.get_storage_size()
    for path, name in _virtual_sources(dataset):
        if not path.exists():
            raise ValueError(f"its source {path} is missing")
        try:
            with h5py.File(path, "r") as file:
                size += check_sources(member(file, name), (*above, dataset))
        except OSError as error:
            raise ValueError(f"its source {path} cannot be opened: {error}") from error
    return size


def member(group: Any, name: str) -> Any:
    """`group[name]`, with an error that names a missing file."""
    if (found := group.get(name)) is not None:
        return found
    raise ValueError(broken_link(group) or f"{Path(group.file.filename).name} has no {name}")


def broken_link(group: Any) -> str | None:
    links = (one for _, one in members(group) if isinstance(one, h5py.ExternalLink))
    return next((f"{one.path} in its linked file {one.filename} is missing" for one in links), None)


def behind(path: Path, found: set[Path] | None = None) -> list[Path]:
    """For any of its datasets, and as far as they can be opened."""
    found = set() if found is None else found
    with suppress(OSError), h5py.File(path, "r") as file:
        linked: list[Path] = []

        def note(_: str, link: Any) -> None:
            if isinstance(link, h5py.ExternalLink):
                linked.append(_find(link.filename, path, "HDF5_EXT_PREFIX"))

        def look(_: str, one: Any) -> None:
            if isinstance(one, h5py.Dataset):
                linked.extend(source for source, _ in _virtual_sources(one))
                for name, *_ in one.external or ():
                    linked.append(_find(name, path, "HDF5_EXTFILE_PREFIX"))

        file.visititems_links(note)
        file.visititems(look)
        for other in {one.resolve() for one in linked} - found:
            found.add(other)
            behind(other, found)
    return sorted(found)
