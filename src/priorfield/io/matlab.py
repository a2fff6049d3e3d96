"""MATLAB's `.mat`, which is read but not written. A field of a struct is named `struct.field`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.io.hdf5 import Dataset
from priorfield.io.source import Request, Write, check_size, choose
from priorfield.support.arrays import Array, format_shape


def variables(path: Path) -> dict[str, Array]:
    """The numeric ones, with MATLAB's order of axes, less any of length 1."""
    if not h5py.is_hdf5(path):
        for _, shape, _ in scipy.io.whosmat(path):
            check_size(shape)
        return dict(_arrays(scipy.io.loadmat(path, simplify_cells=True)))
    with h5py.File(path, "r") as file:  # version 7.3
        return dict(_arrays(file))


def _arrays(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, value in struct.items():
        if isinstance(value, h5py.Dataset):
            check_size(Dataset.of(value.file, value.name).shape)
            value = None if value.attrs.get("MATLAB_class") == b"char" else value[()].T.squeeze()
        if isinstance(value, Mapping) and name[0].isalpha():
            yield from _arrays(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | int | float) and np.asarray(value).dtype.kind in "buif":
            yield prefix + name, np.asarray(value)


def image_name(found: Mapping[str, Array], series: str | None) -> str:
    images = {name: (format_shape(one.shape), name) for name, one in found.items() if one.ndim > 1}
    return choose(images, series)


def read(path: Path, series: str | None) -> Image:
    found = variables(path)
    return Image(np.ascontiguousarray(found[image_name(found, series)]))


def writer(header: Header, request: Request) -> Write:
    raise ValueError("MATLAB files are only read; write HDF5, TIFF or NIfTI, which MATLAB opens")
