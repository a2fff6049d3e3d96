"""Storing new values in copies of DICOM files, without wrapping or clipping them."""

import numpy as np
from pydicom.dataset import Dataset
from pydicom.pixels import set_pixel_data
from pydicom.valuerep import format_number_as_ds

from priorfield.arrays import Array
from priorfield.image import Image
from priorfield.io.dicom.frames import Frame
from priorfield.io.picture import stored_as

# Their definitions allow signed pixels. Others, such as DX and US, saturate as pictures do.
_SIGNED_MODALITIES = ("CR", "CT", "MR", "NM", "OT", "PT")


def _line(frame: Frame) -> tuple[float, float]:
    tags = frame.rescaling
    return float(tags.get("RescaleSlope") or 1), float(tags.get("RescaleIntercept") or 0)


class Storage:
    """One pixel type for the whole series: the source's if the values fit it."""

    def __init__(self, image: Image, frames: Array) -> None:
        if not np.isfinite(image.data).all():
            raise ValueError("DICOM cannot hold NaN or infinity")
        first = frames.flat[0].dataset
        self._coloured = image.channel_axis is not None
        ends = [
            (np.array([image.data[place].min(), image.data[place].max()]) - _line(frame)[1])
            / _line(frame)[0]
            for place, frame in np.ndenumerate(frames)
        ]
        low, high = np.rint([np.min(ends), np.max(ends)])
        types = [
            f"{'i' if first.PixelRepresentation else 'u'}{1 if first.BitsAllocated <= 8 else 2}"
        ]
        flexible = first.BitsAllocated > 8 and not self._coloured
        flexible &= first.get("Modality") in _SIGNED_MODALITIES or first.BitsAllocated > 16
        types += ["i2", "u2"] * flexible
        fitting = [one for one in types if np.iinfo(one).min <= low and high <= np.iinfo(one).max]
        self._stretch = 1.0 if fitting or not flexible else max(-low, high) / 32766
        self._dtype = np.dtype((fitting or ["i2" if flexible else types[0]])[0])
        needed = int(max(high, -low - 1)).bit_length() + (self._dtype.kind == "i")
        fits = needed <= first.BitsStored <= 8 * self._dtype.itemsize and not self._coloured
        self._bits = first.BitsStored if fits else 8 * self._dtype.itemsize

    def store(self, dataset: Dataset, planes: Array, valid: Array) -> None:
        """Give `dataset` its frames' `planes`, in the file's own order."""
        frames = [Frame(dataset, n) for n in range(len(planes))]
        lines = [_line(frame) for frame in frames]
        stored = np.empty(planes.shape, self._dtype)
        for frame, (slope, intercept) in zip(frames, lines, strict=True):
            tags = frame.rescaling
            if self._stretch != 1 or "ModalityLUTSequence" in tags:
                tags.RescaleSlope = format_number_as_ds(float(slope * self._stretch))
                tags.RescaleIntercept = format_number_as_ds(intercept)
                slope = float(tags.RescaleSlope)
            if "ModalityLUTSequence" in tags:
                tags.RescaleType = tags.ModalityLUTSequence[0].get("ModalityLUTType") or "US"
                del tags.ModalityLUTSequence
            values = (planes[frame.index].astype(np.float64) - intercept) / slope
            stored[frame.index] = stored_as(values, self._dtype)
        photometric = "RGB" if self._coloured else dataset.PhotometricInterpretation
        counts_frames = "NumberOfFrames" in dataset
        pixels = stored if len(stored) > 1 else stored[0]
        set_pixel_data(dataset, pixels, photometric, self._bits, generate_instance_uid=False)
        if counts_frames:
            dataset.NumberOfFrames = len(stored)
        self._tag_padding(dataset, stored[~valid])

    def _tag_padding(self, dataset: Dataset, padding: Array) -> None:
        dataset.pop("PixelPaddingValue", None)
        dataset.pop("PixelPaddingRangeLimit", None)
        if padding.size and not self._coloured:
            kind = "SS" if self._dtype.kind == "i" else "US"
            dataset.add_new("PixelPaddingValue", kind, int(padding.min()))
            if padding.max() > padding.min():
                dataset.add_new("PixelPaddingRangeLimit", kind, int(padding.max()))
