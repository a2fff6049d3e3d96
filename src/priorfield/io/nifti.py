"""NIfTI. Its axes are (x, y, z, t), so ours are the same in reverse."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from priorfield.image import Image
from priorfield.io.lengths import millimetres
from priorfield.io.picture import stored_as
from priorfield.io.source import Source, check_size

_UNIT = b"unit="


@dataclass(kw_only=True)
class Nifti(Source):
    kind: Any
    header: Any
    scaled: bool


def read(path: Path, series: str | None) -> Image:
    file: Any = nibabel.load(path, mmap=False)
    check_size(file.shape)
    header = file.header
    factor = np.nan_to_num(millimetres(header.get_xyzt_units()[0]), nan=1.0)
    spacing = [
        factor * size if axis < 3 and size > 0 else np.nan
        for axis, size in enumerate(header.get_zooms())
    ]
    note = header["descrip"].item()
    return Image(
        np.ascontiguousarray(np.asarray(file.dataobj).T),
        spacing[::-1],
        note.removeprefix(_UNIT).decode("ascii", "replace") if note.startswith(_UNIT) else None,
        affine=np.diag([factor, factor, factor, 1]) @ file.affine,
        source=Nifti(
            kind=type(file),
            header=header,
            scaled=(file.dataobj.slope, file.dataobj.inter) != (1, 0),
        ),
    )


def write(path: Path, image: Image) -> None:
    source = image.source
    if isinstance(source, Nifti) and source.header.get_data_shape() == image.shape[::-1]:
        # nibabel picks a new scale for floats that go into an integer type.
        values = (
            image.data if source.scaled else stored_as(image.data, source.header.get_data_dtype())
        )
        file = source.kind(values.T, None, source.header)
    else:
        file = _new_file(image)
    nibabel.save(file, path)


def _new_file(image: Image) -> Any:
    values = image.to_planes(image.data)
    spacing = list(image.spacing or [1.0] * (values.ndim - (image.channel_axis is not None)))
    if len(spacing) == 2 or np.isnan(spacing[-3]):  # whatever else there is must not pass for z
        values, spacing = values[..., None, :, :], [*spacing[:-2], 1.0, *spacing[-2:]]
    affine = image.affine
    if affine is None:
        affine = np.diag([*np.nan_to_num(spacing[:-4:-1], nan=1.0), 1])
    file: Any = nibabel.Nifti1Image(values.T, affine)
    if image.affine is not None:
        file.set_sform(affine, "scanner")
        directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
        if np.allclose(directions.T @ directions, np.eye(3), atol=1e-4):  # a qform has no shear
            file.set_qform(affine, "scanner")
    file.header.set_xyzt_units("mm" if image.spacing else "unknown")
    if image.unit:
        file.header["descrip"] = _UNIT + image.unit.encode("ascii", "replace")
    return file
