"""Reading DICOM."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataset import Dataset
from pydicom.pixels import apply_color_lut, pixel_array

from priorfield.images.header import Header
from priorfield.images.image import Image, as_float32, find_padding
from priorfield.io.dicom import decoding
from priorfield.io.dicom.arrangement import arrange
from priorfield.io.dicom.classes import SUPPORTED, check_supported, class_of
from priorfield.io.dicom.frames import Frame, frame_count
from priorfield.io.dicom.mosaic import Mosaic
from priorfield.io.dicom.pixels import PIXEL_DATA
from priorfield.io.dicom.values import meaning, tagged_padding
from priorfield.io.source import DEFLATE, Source, check_size, check_stored, choose
from priorfield.support.arrays import Array, Shape, format_shape
from priorfield.support.progress import track

decoding.register()

_LEAST_FRAME = 8  # bytes; a compressed frame has an item's header at least


@dataclass(kw_only=True)
class Series(Source):
    datasets: list[Dataset]
    """The files, in the slices' order and without their pixels."""
    frames: Array
    """A `Frame` for each plane of the image."""


@contextmanager
def _naming(path: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pydicom and its decoders raise many kinds
        raise ValueError(f"{Path(str(path)).name} is damaged or truncated: {error}") from error


def _header(path: Path) -> Dataset | None:
    """With its pixels still on disk, or `None` for a report or another object without any."""
    with _naming(path):
        dataset = pydicom.dcmread(path, defer_size="32 KB", force=True)
        if not dataset.file_meta and "SOPClassUID" in dataset:  # an old file without its preamble
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        kind, has_pixels = class_of(dataset), any(name in dataset for name in PIXEL_DATA)
        if not has_pixels and (not kind or "Image Storage" in kind.name):
            raise ValueError("it has no pixel data")
        return dataset if has_pixels and _plane_shape(dataset) else None


def _plane_shape(dataset: Dataset) -> Shape:
    coloured = dataset.SamplesPerPixel > 1 or dataset.PhotometricInterpretation == "PALETTE COLOR"
    return (dataset.Rows, dataset.Columns) + (3,) * coloured


def read(path: Path, series: str | None) -> Image:
    dataset = _header(path)
    if dataset is None:
        raise ValueError("it holds no image")
    return _assemble([dataset])


def read_series(paths: list[Path], series: str | None) -> Image:
    groups: dict[str, list[Dataset]] = defaultdict(list)
    for dataset in filter(None, map(_header, track(paths, "Finding the series", len(paths)))):
        if "LOCALIZER" not in (dataset.get("ImageType") or ()):
            groups[dataset.get("SeriesInstanceUID")].append(dataset)
    if series in groups:
        return _assemble(groups[series])
    # Segmentations and screenshots come with a study's images, and are passed over beside them.
    known = [one for one in groups.values() if class_of(one[0]) in SUPPORTED]
    found = [one for one in known if not _is_screenshot(one[0])] or known or list(groups.values())
    numbers = [str(one[0].get("SeriesNumber") or "") for one in found]
    if "" in numbers or len(set(numbers)) < len(numbers):
        numbers = [str(n + 1) for n in range(len(found))]
    options = {name: (_describe(one), one) for name, one in zip(numbers, found, strict=True)}
    return _assemble(choose(options, series))


def _is_screenshot(dataset: Dataset) -> bool:
    """It has no place in the patient, though its modality's images do."""
    is_capture = "Secondary Capture" in class_of(dataset).name
    return (is_capture or dataset.get("Modality") in ("CT", "MR", "PT")) and Frame(
        dataset, 0
    ).position is None


def _describe(datasets: list[Dataset]) -> str:
    first = datasets[0]
    about = f"{first.get('Modality', '')} {str(first.get('SeriesDescription') or '')!r}"
    size = f"{sum(map(frame_count, datasets))} of {first.Rows}x{first.Columns}"
    return f"{about}, {size}, such as {first.filename}"


def _check_claim(dataset: Dataset) -> None:
    size, shape = (
        Path(str(dataset.filename)).stat().st_size,
        (frame_count(dataset), *_plane_shape(dataset)),
    )
    syntax = dataset.file_meta.TransferSyntaxUID
    room = size * (DEFLATE if syntax.is_deflated else 1)
    pixels = dataset.Rows * dataset.Columns
    if (
        shape[0] * (_LEAST_FRAME if syntax.is_encapsulated else pixels * dataset.BitsAllocated / 8)
        > room
    ):
        raise ValueError(f"it claims {format_shape(shape)} values, but has {size:,} bytes")
    check_stored(shape, size)


def _frames(dataset: Dataset) -> list[Frame]:
    with _naming(dataset.filename):
        _check_claim(dataset)
    mosaic = Mosaic.of(dataset)
    return [
        Frame(dataset, n, mosaic) for n in range(mosaic.count if mosaic else frame_count(dataset))
    ]


def _assemble(datasets: list[Dataset]) -> Image:
    plane = _plane_shape(datasets[0])
    for dataset in datasets:
        check_supported(dataset)
        if _plane_shape(dataset) != plane:
            raise ValueError(
                f"{Frame(dataset, 0)} is {format_shape(_plane_shape(dataset))}, "
                f"but {Frame(datasets[0], 0)} is {format_shape(plane)}"
            )
    check_size((sum(map(frame_count, datasets)), *plane))
    layout = arrange([frame for dataset in datasets for frame in _frames(dataset)])
    files = by_file(layout.frames)
    if mosaic := layout.frames.flat[0].mosaic:
        plane = tuple(size // mosaic.side for size in plane)
    shape, units = layout.frames.shape + plane, set()
    data, valid = np.empty(shape, np.float32), np.ones(shape, bool)
    for dataset, own in track(files, "Reading", len(files)):
        with _naming(dataset.filename):
            planes = _decoded(dataset, own[0][1].mosaic).reshape(len(own), *plane)
            for stored, (place, frame) in zip(planes, own, strict=True):
                if len(plane) == 3:
                    data[place] = stored
                    continue
                mapping, unit = meaning(frame)
                data[place] = as_float32(mapping.real(stored))
                valid[place] = ~(find_padding(data[place]) | tagged_padding(stored, dataset))
                if np.isfinite(mapping.domain).any():
                    valid[place] &= (mapping.domain[0] <= stored) & (stored <= mapping.domain[1])
                units.add(unit)
    source = Series(
        datasets=[one for one, _ in files], frames=layout.frames, is_uneven=layout.is_uneven
    )
    source.is_inverted = datasets[0].PhotometricInterpretation == "MONOCHROME1"
    axes, unit = layout.axes + "yxc"[: len(plane)], units.pop() if len(units) == 1 else None
    return Image.of(
        Header(shape, axes, layout.steps, unit, layout.affine, source=source), data, valid
    )


def by_file(frames: Array) -> list[tuple[Dataset, list[tuple[Shape, Frame]]]]:
    """Each file's frames in its own order, with their places in the image."""
    files: dict[int, list[tuple[Shape, Frame]]] = defaultdict(list)
    for place, frame in np.ndenumerate(frames):
        files[id(frame.dataset)].append((place, frame))
    return [
        (own[0][1].dataset, sorted(own, key=lambda one: one[1].index)) for own in files.values()
    ]


def _decoded(dataset: Dataset, mosaic: Mosaic | None) -> Array:
    """The data set loses its pixels, so that a series is not held twice."""
    stored = pixel_array(dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        stored = np.rint(colours * np.float32(255 / np.iinfo(colours.dtype).max))
    for name in PIXEL_DATA:
        dataset.pop(name, None)
    return mosaic.split(stored) if mosaic else stored
