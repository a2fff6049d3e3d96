"""The XML of OME-TIFF."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from priorfield.images.header import SPACE, Header
from priorfield.io.source import check_size, check_stored
from priorfield.io.units import known_steps, millimetres, seconds

_TYPES = {"float32": "float", "float64": "double"}
_JITTER = 0.05  # of the time between frames: what a camera's clock may be off by


def _parsed(tiff: tifffile.TiffFile) -> Element | None:
    return ElementTree.fromstring(tiff.ome_metadata) if tiff.ome_metadata else None


def _metadata_file(root: Element | None, path: Path) -> Path | None:
    """In a set of files, all but one may just name the file that describes them."""
    link = None if root is None else root.find("{*}BinaryOnly")
    return None if link is None else path.parent / link.attrib["MetadataFile"]


@contextmanager
def opened(path: Path) -> Iterator[tuple[tifffile.TiffFile, Element | None]]:
    """Any TIFF, with the XML that describes it if it is OME."""
    with tifffile.TiffFile(path) as tiff:
        root = _parsed(tiff)
        if (other := _metadata_file(root, path)) is None:
            yield tiff, root
            return
    if not other.exists():
        raise ValueError(f"its metadata is in {other.name}, which is missing")
    is_companion = other.suffix.lower() not in (".tif", ".tiff")
    xml = other.read_text("utf-8") if is_companion else None
    with tifffile.TiffFile(path if is_companion else other, omexml=xml) as tiff:
        yield tiff, _parsed(tiff)


def files_in(root: Element | None, path: Path) -> list[Path]:
    """Those that hold the planes. The file's own entry may have a name that it has since lost."""
    links = [] if root is None else root.findall(".//{*}TiffData/{*}UUID[@FileName]")
    names = {
        one.attrib["FileName"] for one in links if root is not None and one.text != root.get("UUID")
    }
    return [path.parent / name for name in sorted(names)]


def behind(path: Path) -> list[Path]:
    found: list[Path] = []
    with suppress(OSError, ValueError, SyntaxError, KeyError):  # reading will say what is wrong
        with tifffile.TiffFile(path) as tiff:
            found += filter(None, [_metadata_file(_parsed(tiff), path)])
        with opened(path) as (_, root):
            found += files_in(root, path)
    return found


def images(root: Element | None) -> list[Element]:
    """Those that tifffile gives as series."""
    found = [] if root is None else root.findall("{*}Image")
    return [image for image in found if image.find("{*}Pixels/{*}TiffData") is not None]


def _pixels(image: Element) -> Element:
    [pixels] = image.findall("{*}Pixels")
    return pixels


def check_claims(root: Element | None, size: int) -> None:
    """Before tifffile makes a list of all the planes that are claimed."""
    for image in images(root):
        shape = tuple(int(_pixels(image).get(f"Size{name}", 1)) for name in "TCZYX")
        check_stored(shape, size)
        check_size(shape[:3])


def steps(image: Element) -> dict[str, float]:
    pixels = _pixels(image)
    found = {
        name.lower(): float(pixels.get(f"PhysicalSize{name}", 0))
        * millimetres(pixels.get(f"PhysicalSize{name}Unit", "um"))
        for name in "XYZ"
    }
    interval = float(pixels.get("TimeIncrement", 0)) * seconds(pixels.get("TimeIncrementUnit", "s"))
    return known_steps(found | {"t": interval or _mean_interval(pixels)})


def _mean_interval(pixels: Element) -> float:
    """From the planes' own times, if those are evenly spaced."""
    times = {
        int(plane.attrib["TheT"]): float(plane.attrib["DeltaT"])
        * seconds(plane.get("DeltaTUnit", "s"))
        for plane in pixels.findall("{*}Plane[@DeltaT][@TheZ='0'][@TheC='0']")
    }
    gaps = np.diff([times[frame] for frame in sorted(times)])
    return float(gaps.mean()) if gaps.size and np.allclose(gaps, gaps.mean(), _JITTER, 0) else 0.0


def channel_names(image: Element) -> tuple[str, ...]:
    return tuple(one.attrib["Name"] for one in _pixels(image).findall("{*}Channel[@Name]"))


def alone(root: Element, image: Element) -> Element:
    """All that the file says of one image, for a new file that holds its planes in order."""
    root, number = copy.deepcopy(root), list(root).index(image)
    image = root[number]
    root.attrib.pop("UUID", None)
    for parent in list(root.iter()):
        for child in list(parent):
            name = child.tag.rpartition("}")[2]
            is_other = name in ("Image", "ImageRef") and child.get("ID") != image.get("ID")
            if is_other or (name == "TiffData" and child is not parent.find("{*}TiffData")):
                parent.remove(child)
    [planes] = _pixels(image).findall("{*}TiffData")
    planes.clear()
    return root


def description(root: Element, dtype: np.dtype[Any], planes: int) -> str:
    """The XML of what `alone` kept."""
    root = copy.deepcopy(root)
    [pixels], [data] = root.findall(".//{*}Pixels"), root.findall(".//{*}TiffData")
    data.attrib.update(IFD="0", PlaneCount=str(planes))
    pixels.set("Type", _TYPES.get(dtype.name, dtype.name))
    for stale in ("BigEndian", "SignificantBits"):
        pixels.attrib.pop(stale, None)
    # Readers look for <OME, so the standard's own elements must have no prefix.
    namespace = root.tag.rpartition("}")[0]
    for element in root.iter():
        element.tag = element.tag.removeprefix(f"{namespace}}}")
    root.set("xmlns", namespace.lstrip("{"))
    return '<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root).decode()


def new_metadata(header: Header) -> dict[str, Any]:
    """For tifffile, whose units are micrometres and seconds."""
    metadata: dict[str, Any] = {
        f"PhysicalSize{name.upper()}" if name in SPACE else "TimeIncrement": (
            1000 * step if name in SPACE else step
        )
        for name, step in header.steps.items()
    }
    names = list(header.channel_names)
    return metadata | ({"Channel": {"Name": names}} if names else {})
