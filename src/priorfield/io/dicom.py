"""Single DICOM images. What is written is a derived image of the same study."""

import copy
import datetime
import math
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.pixels import apply_color_lut, apply_modality_lut, set_pixel_data
from pydicom.uid import ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from priorfield.arrays import Array
from priorfield.image import Image, find_padding
from priorfield.io.picture import stored_as

# Tags that describe the source's pixels or their encoding, and would be false of new ones.
_STALE = (
    "DerivationCodeSequence",
    "DigitalSignaturesSequence",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "HistogramSequence",
    "IconImageSequence",
    "InstanceCreatorUID",
    "LargestImagePixelValue",
    "LargestPixelValueInSeries",
    "MACParametersSequence",
    "ModalityLUTSequence",
    "PixelPaddingRangeLimit",
    "PixelPaddingValue",
    "SmallestImagePixelValue",
    "SmallestPixelValueInSeries",
)


@dataclass(frozen=True)
class Header:
    dataset: Dataset
    """The source, without its pixels."""


def read(path: Path) -> Image:
    dataset = pydicom.dcmread(path)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise ValueError(f"it holds {dataset.NumberOfFrames} frames, not one")
    stored = pydicom.pixels.pixel_array(dataset)
    del dataset.PixelData
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)
    values = apply_modality_lut(stored, dataset).astype(np.float32)
    spacing = dataset.get("PixelSpacing")
    return Image(
        values,
        spacing=list(spacing) if spacing and min(spacing) > 0 else None,
        unit=_unit(dataset),
        valid=~(find_padding(values) | _tagged_padding(stored, dataset)),
        channel_axis=-1 if stored.ndim == 3 else None,
        source=Header(dataset),
    )


def _unit(dataset: Dataset) -> str | None:
    # The CT Image module lets Rescale Type be absent exactly when the unit is HU.
    named = dataset.get("Units") or dataset.get("RescaleType")
    if named and named != "US":  # "unspecified"
        return str(named)
    return "HU" if dataset.get("Modality") == "CT" and "RescaleIntercept" in dataset else None


def _tagged_padding(stored: Array, dataset: Dataset) -> Array:
    """The pixels that the tags call padding, if they lie below all the others."""
    first = dataset.get("PixelPaddingValue")
    if isinstance(first, int):
        # Some scanners write a signed value as unsigned.
        ends = np.array([first, dataset.get("PixelPaddingRangeLimit", first)]).astype(stored.dtype)
        if ends.min() <= stored.min():
            return stored <= ends.max()
    return np.zeros(stored.shape, bool)


def write(file: BinaryIO, image: Image) -> None:
    source = image.source.dataset
    if image.shape[:2] != (source.Rows, source.Columns):
        raise ValueError("the image no longer has the size of its DICOM source")
    dataset = copy.deepcopy(source)
    dataset.remove_private_tags()  # a maker's own tags may describe the old pixels
    for keyword in _STALE:
        dataset.pop(keyword, None)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    _set_pixels(dataset, image, source)
    _mark_derived(dataset, source, image.processing or "Written by priorfield")
    # A fresh data set, since pydicom will not change the byte order of one that it has read.
    fresh = Dataset({element.tag: element for element in dataset})
    fresh.file_meta = dataset.file_meta
    pydicom.dcmwrite(file, fresh, enforce_file_format=True)


def _set_pixels(dataset: Dataset, image: Image, source: Dataset) -> None:
    if not np.isfinite(image.data).all():
        raise ValueError("DICOM cannot hold NaN or infinity")
    if image.channel_axis is not None:
        dtype = np.dtype(np.uint8 if source.BitsAllocated <= 8 else np.uint16)
        set_pixel_data(dataset, stored_as(image.data, dtype), "RGB", 8 * dtype.itemsize)
        return
    slope, intercept = (
        float(source.get("RescaleSlope") or 1),
        float(source.get("RescaleIntercept") or 0),
    )
    rescales = "RescaleSlope" in source or "ModalityLUTSequence" in source
    stored = np.rint((image.data.astype(np.float64) - intercept) / slope)
    own = np.dtype(
        f"{'i' if source.PixelRepresentation else 'u'}{1 if source.BitsAllocated <= 8 else 2}"
    )
    # Without a rescale the values are the stored ones, and their type is part of their meaning.
    choices = [own, np.dtype(np.int16), np.dtype(np.uint16)] if rescales else [own]
    fitting = [
        t for t in choices if np.iinfo(t).min <= stored.min() and stored.max() <= np.iinfo(t).max
    ]
    dtype = (fitting or [own])[0]
    if not fitting and (rescales or source.BitsAllocated > 16):
        dtype, intercept = np.dtype(np.uint16), math.floor(image.data.min())
        slope = float(format_number_as_ds((math.ceil(image.data.max()) - intercept) / 65534))
        stored = (image.data.astype(np.float64) - intercept) / slope
    stored = stored_as(stored, dtype)
    needed = int(np.abs(stored.astype(np.int32)).max()).bit_length() + (dtype.kind == "i")
    bits = min(max(source.BitsStored, needed), 8 * dtype.itemsize)
    set_pixel_data(dataset, stored, source.PhotometricInterpretation, bits)
    if rescales or source.BitsAllocated > 16:
        dataset.RescaleSlope = format_number_as_ds(slope)
        dataset.RescaleIntercept = format_number_as_ds(float(intercept))
        if "ModalityLUTSequence" in source:
            dataset.RescaleType = source.ModalityLUTSequence[0].get("ModalityLUTType") or "US"
    padding = np.unique(stored[~image.valid])
    if len(padding) == 1:
        dataset.add_new("PixelPaddingValue", "SS" if dtype.kind == "i" else "US", int(padding[0]))


def _mark_derived(dataset: Dataset, source: Dataset, processing: str) -> None:
    kinds = source.get("ImageType") or []
    dataset.ImageType = ["DERIVED", "SECONDARY", *([] if isinstance(kinds, str) else kinds[2:])]
    dataset.SOPInstanceUID = generate_uid(prefix=None)
    dataset.SeriesInstanceUID = generate_uid(prefix=None)
    dataset.SeriesDescription = f"priorfield {source.get('SeriesDescription') or ''}"[:64].strip()
    dataset.DerivationDescription = processing.encode("ascii", "replace").decode()[:1024]
    now = datetime.datetime.now()
    dataset.InstanceCreationDate = now.strftime("%Y%m%d")
    dataset.InstanceCreationTime = now.strftime("%H%M%S")
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.SOPClassUID
    reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
    dataset.SourceImageSequence = [reference]
