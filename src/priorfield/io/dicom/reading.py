"""Reading DICOM."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataset import Dataset
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

from priorfield.arrays import Array, Shape, format_shape
from priorfield.image import Image, find_padding
from priorfield.io.dicom import decoding
from priorfield.io.dicom.frames import Frame, arrange, frame_count
from priorfield.io.source import Source, check_size, choose
from priorfield.progress import track

decoding.register()


@dataclass(kw_only=True)
class Series(Source):
    datasets: list[Dataset]
    """The files, in the slices' order and without their pixels."""
    frames: Array
    """A `Frame` for each plane of the image."""

    @property
    def private(self) -> list[str]:
        first = self.datasets[0]
        names = re.split(r"[\^=\s,]+", str(first.get("PatientName") or ""))
        return [word for word in (*names, str(first.get("PatientID") or "")) if word]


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
        kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        if "PixelData" not in dataset and (not kind or "Image Storage" in kind.name):
            raise ValueError("it has no pixel data")
        return dataset if "PixelData" in dataset and _plane_shape(dataset) else None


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
    # Dose reports and screenshots have no place in the patient.
    found = [one for one in groups.values() if Frame(one[0], 0).position is not None]
    found = found or list(groups.values())
    numbers = [str(one[0].get("SeriesNumber") or "") for one in found]
    if "" in numbers or len(set(numbers)) < len(numbers):
        numbers = [str(n + 1) for n in range(len(found))]
    options = {name: (_describe(one), one) for name, one in zip(numbers, found, strict=True)}
    return _assemble(choose(options, series))


def _describe(datasets: list[Dataset]) -> str:
    first = datasets[0]
    about = f"{first.get('Modality', '')} {str(first.get('SeriesDescription') or '')!r}"
    size = f"{sum(map(frame_count, datasets))} of {first.Rows}x{first.Columns}"
    return f"{about}, {size}, such as {first.filename}"


def _assemble(datasets: list[Dataset]) -> Image:
    plane = _plane_shape(datasets[0])
    for dataset in datasets:
        if _plane_shape(dataset) != plane:
            raise ValueError(
                f"{Frame(dataset, 0)} is {format_shape(_plane_shape(dataset))}, "
                f"but {Frame(datasets[0], 0)} is {format_shape(plane)}"
            )
    check_size((sum(map(frame_count, datasets)), *plane))
    frames, step = arrange([Frame(one, n) for one in datasets for n in range(frame_count(one))])
    frames = frames.reshape(()) if frames.size == 1 else frames
    places: dict[int, list[tuple[Shape, Frame]]] = defaultdict(list)
    for place, frame in np.ndenumerate(frames):
        places[id(frame.dataset)].append((place, frame))
    datasets = [found[0][1].dataset for found in places.values()]
    data, valid = np.empty(frames.shape + plane, np.float32), np.empty(frames.shape + plane, bool)
    for dataset in track(datasets, "Reading", len(datasets)):
        with _naming(dataset.filename):
            stored = pixel_array(dataset)
            if dataset.PhotometricInterpretation == "PALETTE COLOR":
                stored = apply_color_lut(stored, dataset)
            stored = stored.reshape(frame_count(dataset), *plane)
        del dataset.PixelData
        for place, frame in places[id(dataset)]:
            data[place] = apply_modality_lut(stored[frame.index], frame.rescaling)
            valid[place] = ~(
                find_padding(data[place]) | _tagged_padding(stored[frame.index], dataset)
            )
    spacing, affine = _geometry(frames, step)
    return Image(
        data,
        spacing,
        _unit(frames.flat[0]),
        valid,
        channel_axis=-1 if len(plane) == 3 else None,
        affine=affine,
        source=Series(datasets=datasets, frames=frames),
    )


def _geometry(frames: Array, step: Array | None) -> tuple[list[float] | None, Array | None]:
    first: Frame = frames.flat[0]
    sizes = first.numbers("PixelMeasuresSequence", "PixelSpacing")
    if sizes is None or sizes.shape != (2,) or sizes.min() <= 0:
        return None, None
    spacing = [np.nan] * frames.ndim + list(sizes)
    if first.orientation is None or first.position is None:
        return spacing, None
    across, down = first.orientation.reshape(2, 3)
    if step is not None:
        spacing[-3] = abs(step @ np.cross(across, down))
    elif all(np.array_equal(frame.position, first.position) for frame in frames.flat):
        step = np.cross(across, down) * (
            first.numbers("PixelMeasuresSequence", "SliceThickness") or 1
        )
    else:
        return spacing, None
    # DICOM's x and y run to the patient's left and back; an affine's run the other way.
    columns = np.column_stack([across * sizes[1], down * sizes[0], step, first.position])
    return spacing, np.vstack([columns * [[-1], [-1], [1]], [0, 0, 0, 1]])


def _unit(frame: Frame) -> str | None:
    # The CT Image module lets Rescale Type be absent exactly when the unit is HU.
    named = frame.dataset.get("Units") or frame.rescaling.get("RescaleType")
    if named and named != "US":  # "unspecified"
        return "HU" if named.upper().startswith(("HU", "HOUNSFIELD")) else str(named)
    return (
        "HU"
        if frame.dataset.get("Modality") == "CT" and "RescaleIntercept" in frame.dataset
        else None
    )


def _tagged_padding(stored: Array, dataset: Dataset) -> Array:
    """The pixels that the tags call padding, if they lie below all the others."""
    first = dataset.get("PixelPaddingValue")
    if isinstance(first, int):
        # Some scanners write a signed value as unsigned.
        ends = np.array([first, dataset.get("PixelPaddingRangeLimit", first)]).astype(stored.dtype)
        if ends.min() <= stored.min():
            return stored <= ends.max()
    return np.zeros(stored.shape, bool)
