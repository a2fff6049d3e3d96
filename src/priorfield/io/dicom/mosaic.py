"""Siemens' mosaics, which lay the slices of a volume side by side in one picture."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from pydicom.dataset import Dataset

from priorfield.support.arrays import Array


@dataclass(frozen=True)
class Mosaic:
    count: int
    origin: Array
    """The first slice's position."""
    step: Array

    @classmethod
    def of(cls, dataset: Dataset) -> Mosaic | None:
        if "MOSAIC" not in (dataset.get("ImageType") or ()):
            return None
        with warnings.catch_warnings(action="ignore"):  # it calls its DICOM readers experimental
            from nibabel.nicom import csareader
        private = csareader.get_csa_header(dataset)
        count = private and csareader.get_n_mosaic(private)
        normal = csareader.get_slice_normal(private) if count else None
        if not count or normal is None:
            raise ValueError("it is a mosaic, but lacks Siemens' header that places its slices")
        # The position is that of a picture of the mosaic's size, centred on the first slice.
        down, across = np.reshape(dataset.ImageOrientationPatient, (2, 3)).astype(float)[::-1]
        spare = np.array([dataset.Rows, dataset.Columns]) * (1 - 1 / _side(count)) / 2
        shift = spare * np.array(dataset.PixelSpacing, float) @ [down, across]
        distance = float(dataset.get("SpacingBetweenSlices") or dataset.SliceThickness)
        return cls(count, np.array(dataset.ImagePositionPatient, float) + shift, distance * normal)

    @property
    def side(self) -> int:
        """In slices."""
        return _side(self.count)

    def split(self, picture: Array) -> Array:
        rows, columns = (size // self.side for size in picture.shape)
        tiles = picture.reshape(self.side, rows, self.side, columns).swapaxes(1, 2)
        return tiles.reshape(-1, rows, columns)[: self.count]

    def join(self, slices: Array) -> Array:
        tiles = np.pad(slices, [(0, self.side**2 - self.count), (0, 0), (0, 0)])
        tiles = tiles.reshape(self.side, self.side, *slices.shape[1:]).swapaxes(1, 2)
        return tiles.reshape(self.side * slices.shape[1], -1)


def _side(count: int) -> int:
    return math.ceil(math.sqrt(count))
