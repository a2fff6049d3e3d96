"""Storing new values in copies of DICOM files, so that every tag that gives them meaning holds."""

from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from pydicom.valuerep import format_number_as_ds

from priorfield.images.image import Image
from priorfield.io.dicom.frames import Frame
from priorfield.io.dicom.values import (
    Line,
    ModalityTable,
    domain_of,
    meaning,
    padding_range,
    real_world_items,
)
from priorfield.io.samples import stored_as
from priorfield.support.arrays import Array

PIXEL_DATA = "PixelData", "FloatPixelData", "DoubleFloatPixelData"
# Their definitions allow signed pixels. Others, such as DX and US, saturate as pictures do.
_SIGNED_MODALITIES = ("CR", "CT", "MR", "NM", "OT", "PT")


def stored_type(dataset: Dataset) -> np.dtype[Any]:
    """Of the file's pixels, once any palette has been applied."""
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return np.dtype(np.uint8)
    if "PixelRepresentation" not in dataset:
        return np.dtype(f"f{dataset.BitsAllocated // 8}")
    return np.dtype(
        f"{'i' if dataset.PixelRepresentation else 'u'}{max(dataset.BitsAllocated // 8, 1)}"
    )


class Storage:
    """One pixel type for the whole series: the source's if the values fit it."""

    def __init__(self, image: Image, frames: Array) -> None:
        first: Frame = frames.flat[0]
        self._dtype = own = stored_type(first.dataset)
        self._coloured = image.data.ndim > frames.ndim + 2
        self._stretch, self._bits = 1.0, 8 * own.itemsize
        if own.kind == "f" or self._coloured:
            return
        ends = np.array(
            [
                meaning(frame)[0].stored(
                    np.array([image.data[place].min(), image.data[place].max()])
                )
                for place, frame in np.ndenumerate(frames)
            ]
        )
        if not np.isfinite(ends).all():
            raise ValueError("DICOM cannot hold NaN or infinity")
        low, high = np.rint([ends.min(), ends.max()])
        # A table says nothing of values between or beyond its own.
        is_linear = not any("RealWorldValueLUTData" in one for one in real_world_items(first))
        is_linear &= isinstance(meaning(first)[0], Line)
        may_be_signed = own.itemsize == 2 and first.dataset.get("Modality") in _SIGNED_MODALITIES
        types = [own, *map(np.dtype, ("i2", "u2") * (may_be_signed and is_linear))]
        fitting = [one for one in types if np.iinfo(one).min <= low and high <= np.iinfo(one).max]
        is_dose = "DoseGridScaling" in first.dataset
        if fitting:
            self._dtype = fitting[0]
        elif is_linear and (may_be_signed or is_dose):
            self._dtype = own if is_dose else np.dtype("i2")
            reach = max(-low * (self._dtype.kind == "i"), high)
            self._stretch = max(reach / (np.iinfo(self._dtype).max - 1), 1)
        needed = int(max(high, -low - 1)).bit_length() + (self._dtype.kind == "i")
        if needed <= first.dataset.BitsStored <= self._bits:
            self._bits = first.dataset.BitsStored

    def store(self, dataset: Dataset, frames: list[Frame], planes: Array, valid: Array) -> None:
        """Give `dataset`, a copy of the `frames`' own, their `planes` in the file's order."""
        stored = np.empty(planes.shape, self._dtype)
        for n, frame in enumerate(frames):
            values = planes[n] if self._coloured else meaning(frame)[0].stored(planes[n])
            stored[n] = stored_as(values / self._stretch, self._dtype)
        if not self._coloured:
            self._tag_padding(dataset, stored, valid, frames[0])
            self._keep_maps_true(
                dataset, frames, stored[valid] if real_world_items(frames[0]) else None
            )
        self._set_pixels(dataset, frames[0].mosaic.join(stored) if frames[0].mosaic else stored)

    def _keep_maps_true(self, dataset: Dataset, frames: list[Frame], used: Array | None) -> None:
        copies = [Frame(dataset, frame.index) for frame in frames]
        is_table = isinstance(meaning(frames[0])[0], ModalityTable)
        # Frames may share their tags, which must change only once.
        for tags in {id(frame.rescaling): frame.rescaling for frame in copies}.values():
            if is_table:
                tags.RescaleType = tags.ModalityLUTSequence[0].get("ModalityLUTType") or "US"
                del tags.ModalityLUTSequence
            if "DoseGridScaling" in dataset and self._stretch != 1:
                dataset.DoseGridScaling = format_number_as_ds(
                    self._stretch * float(dataset.DoseGridScaling)
                )
            elif is_table or self._stretch != 1:
                slope = self._stretch * float(tags.get("RescaleSlope") or 1)
                tags.RescaleSlope = format_number_as_ds(slope)
                tags.RescaleIntercept = tags.get("RescaleIntercept") or 0
        if used is None or not used.size or self._dtype.kind == "f":
            return
        is_one_line = isinstance(meaning(frames[0])[0], Line)
        for item in {id(one): one for frame in copies for one in real_world_items(frame)}.values():
            first, last = np.divide(domain_of(item), self._stretch)
            if is_one_line and "RealWorldValueSlope" in item:
                item.RealWorldValueSlope *= self._stretch
                first, last = min(first, used.min()), max(last, used.max())
            ends = np.clip([first, last], np.iinfo(self._dtype).min, np.iinfo(self._dtype).max)
            for name, end in zip(("First", "Last"), ends, strict=True):
                item.add_new(f"RealWorldValue{name}ValueMapped", self._tag_type, int(end))

    @property
    def _tag_type(self) -> str:
        return "SS" if self._dtype.kind == "i" else "US"

    def _tag_padding(self, dataset: Dataset, stored: Array, valid: Array, source: Frame) -> None:
        """The tags name the padding and nothing else, so other pixels step out of its range."""
        if self._dtype.kind == "f":
            return
        padding, tagged = stored[~valid], padding_range(dataset, stored_type(source.dataset))
        dataset.pop("PixelPaddingValue", None)
        dataset.pop("PixelPaddingRangeLimit", None)
        if not padding.size or self._dtype.itemsize > 2:
            return
        low, high, limits = int(padding.min()), int(padding.max()), np.iinfo(self._dtype)
        if (
            tagged
            and self._stretch == 1
            and limits.min <= tagged[0] <= low <= high <= tagged[1] <= limits.max
        ):
            low, high = map(int, tagged)
        inside = valid & (low <= stored) & (stored <= high)
        if inside.any():
            others = stored[valid]
            is_below = np.count_nonzero(others > high) >= np.count_nonzero(others < low)
            # Invalid pixels from all over the range are a mask, and no padding.
            if 2 * np.count_nonzero(inside) > others.size or (high > low and (low, high) != tagged):
                return
            stored[inside] = min(high + 1, limits.max) if is_below else max(low - 1, limits.min)
        # The value is the end nearer to black.
        value, limit = (
            (high, low) if dataset.PhotometricInterpretation == "MONOCHROME1" else (low, high)
        )
        dataset.add_new("PixelPaddingValue", self._tag_type, value)
        if limit != value:
            dataset.add_new("PixelPaddingRangeLimit", self._tag_type, limit)

    def _set_pixels(self, dataset: Dataset, stored: Array) -> None:
        """pydicom's own function takes neither floats nor 32 bits."""
        data, size = stored.astype(self._dtype.newbyteorder("<")).tobytes(), self._dtype.itemsize
        dataset.BitsAllocated = 8 * size
        if self._dtype.kind == "f":
            setattr(dataset, "FloatPixelData" if size == 4 else "DoubleFloatPixelData", data)
            return
        dataset.BitsStored, dataset.HighBit = self._bits, self._bits - 1
        dataset.PixelRepresentation = int(self._dtype.kind == "i")
        if self._coloured:
            dataset.PhotometricInterpretation = "RGB"
            dataset.SamplesPerPixel, dataset.PlanarConfiguration = 3, 0
        dataset.add_new("PixelData", "OB" if size == 1 else "OW", data + bytes(len(data) % 2))
