"""Small DICOM files of any class."""

from pathlib import Path

import pydicom
from pydicom import uid


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def at(z):
    place = {"ImagePositionPatient": [-3, 5, z], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    return place | {"PixelSpacing": [0.5, 0.25]}


def image(pixels, kind=uid.MRImageStorage, modality="MR", photometric="MONOCHROME2", **tags):
    dataset = item(SOPClassUID=kind, Modality=modality, ImageType=["ORIGINAL", "PRIMARY", "M"])
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = "1.2.8", "1.2.8.1"
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update(tags)
    return dataset


def save(dataset, path="in.dcm"):
    Path(path).parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, slices, heights=None, **tags):
    """CT, in HU."""
    for n, values in enumerate(slices):
        own = at(heights[n] if heights else 3 * n) | {"RescaleSlope": 1, "RescaleIntercept": 0}
        save(
            image(values.astype("i2"), uid.CTImageStorage, "CT", **own | tags), f"{folder}/{n}.dcm"
        )
    return folder
