"""NIfTI. Its axes are (x, y, z, t) and up to three more, so ours are the same in reverse."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from priorfield.images.header import SPACE, UNNAMED, Header
from priorfield.images.image import Image
from priorfield.io.note import PREFIX, note_of, with_note
from priorfield.io.samples import FLOAT32, stored_as
from priorfield.io.source import (
    DEFLATE,
    Request,
    Source,
    Write,
    check_size,
    check_stored,
    template,
)
from priorfield.io.units import known_steps, millimetres, seconds
from priorfield.support.arrays import Array, Shape

_UNIT = b"unit="
_COMMENT = 6  # the code of an extension that holds text
_VECTORS = ("vector", "rgb vector", "rgba vector", "displacement vector")
_LONGEST_AXIS = 32767  # in NIfTI-1


@dataclass(kw_only=True)
class Nifti(Source):
    kind: Any
    header: Any
    scaled: bool


def read(path: Path, series: str | None) -> Image:
    file: Any = nibabel.load(path, mmap=False)
    fields, shape = file.header, tuple(file.shape[::-1])
    check_size(shape)
    packing = DEFLATE if path.suffix.lower() == ".gz" else 1
    check_stored(shape, path.stat().st_size, packing / fields.get_data_dtype().itemsize)
    length_unit, time_unit = fields.get_xyzt_units()
    factor = np.nan_to_num(millimetres(length_unit), nan=1.0)
    # Without a code, nibabel makes up an orientation, and mirrors left and right in it.
    is_placed = (fields["sform_code"] or fields["qform_code"]) and np.linalg.det(file.affine)
    factors = factor, factor, factor, seconds(time_unit)
    steps = known_steps(
        dict(zip("xyzt", map(np.multiply, fields.get_zooms(), factors, strict=False), strict=False))
    )
    if not is_placed and length_unit == "unknown" and set(fields.get_zooms()[:3]) == {1}:
        steps = {name: step for name, step in steps.items() if name not in SPACE}
    fourth = "r" if time_unit in ("hz", "ppm", "rads") else "t"
    fifth = "c" if fields.get_intent()[0] in _VECTORS else "r" if fourth == "t" else UNNAMED
    words = fields["descrip"].item()
    header = Header(
        shape,
        f"xyz{fourth}{fifth}??"[: len(shape)][::-1],
        steps,
        words.removeprefix(_UNIT).decode("ascii", "replace") if words.startswith(_UNIT) else None,
        np.diag([factor, factor, factor, 1]) @ file.affine if is_placed else None,
        source=Nifti(
            kind=type(file),
            header=fields,
            scaled=(file.dataobj.slope, file.dataobj.inter) != (1, 0),
        ),
    )
    for extension in filter(_is_note, fields.extensions):
        header = with_note(header, extension.content.decode())
    return Image.of(header, np.ascontiguousarray(np.asarray(file.dataobj).T).reshape(header.shape))


def _template(header: Header) -> Nifti | None:
    """Other names for the axes beyond z leave the file's own fields true."""
    read = header.source.as_read if isinstance(header.source, Nifti) else None
    if read and read.axes[-3:] == header.axes[-3:] and len(read.axes) == len(header.axes) > 3:
        times = {name: step for name, step in read.steps.items() if name not in header.axes}
        steps = times | dict(header.steps)
        header = replace(header, axes=read.axes, steps=steps, channel_names=read.channel_names)
    return template(header, Nifti)


def _is_note(extension: Any) -> bool:
    return extension.get_code() == _COMMENT and extension.content.startswith(PREFIX.encode())


def _add_note(fields: Any, header: Header, request: Request) -> None:
    fields.extensions[:] = [one for one in fields.extensions if not _is_note(one)]
    note = note_of(header, request).encode()
    fields.extensions.append(nibabel.nifti1.Nifti1Extension(_COMMENT, note))


def sample_type(header: Header, request: Request) -> np.dtype[Any]:
    source = _template(header)
    return source.header.get_data_dtype() if source and not request.floats else FLOAT32


def writer(header: Header, request: Request) -> Write:
    if source := _template(header):
        kind, fields, order = source.kind, source.header.copy(), list(range(len(header.shape)))
        if not template(header, Nifti) or request.stamp:
            _add_note(fields, header, request)
    else:
        stored, order, shape = _arranged(header)
        kind = nibabel.Nifti1Image if max(shape) <= _LONGEST_AXIS else nibabel.Nifti2Image
        fields = _new_fields(kind.header_class(), stored, shape, request)

    fields.set_data_dtype(sample_type(header, request))

    def write(path: Path, image: Image) -> None:
        values = image.data.transpose(order).reshape(fields.get_data_shape()[::-1])
        # nibabel picks a new scale for floats that go into an integer type.
        if not (source and source.scaled):
            values = stored_as(values, fields.get_data_dtype())
        nibabel.save(kind(values.T, None, fields), path)

    return write


def _arranged(header: Header) -> tuple[Header, list[int], Shape]:
    """As `Header.ordered` gives it, and the file's shape, with 1 for each axis that is skipped."""
    stored, order = header.ordered("c?rtzyx" if "t" in header.axes else "c?rzyx")
    lengths, names = list(stored.shape[::-1]), stored.axes[::-1]
    # A bare array is (slices, rows, columns). No other axis may pass for z.
    if "z" not in names and not (names[2:3] == UNNAMED and not header.steps):
        lengths.insert(2, 1)
    if names.endswith("c") and len(lengths) == 4:  # nor may channels pass for time
        lengths.insert(3, 1)
    if len(lengths) > 7:
        raise ValueError("NIfTI holds at most 7 axes")
    return stored, order, tuple(lengths)


def _new_fields(fields: Any, header: Header, shape: Shape, request: Request) -> Any:
    fields.set_data_shape(shape)
    sizes = np.array([header.steps.get(name, math.nan) for name in "xyz"])
    if header.affine is not None:
        affine: Array = header.affine.astype(np.float64)
        lengths = np.linalg.norm(affine[:3, :3], axis=0)
        sizes = np.where(np.isnan(sizes), lengths, sizes)
        affine[:3, :3] *= sizes / lengths
        fields.set_sform(affine, "scanner")
        fields.set_qform(affine, "scanner")
    is_sized = not np.isnan(sizes).all()
    for name, size in zip("xyz", sizes, strict=True):
        if is_sized and math.isnan(size) and header.length(name) > 1:
            raise ValueError(
                f"NIfTI must state a spacing along {name}, which is not known; write .tif or "
                "HDF5, give spacing=, or name the axes with axes= (--axes)"
            )
    fields["pixdim"][1:4] = np.nan_to_num(sizes, nan=1.0)
    fields["pixdim"][4] = header.steps.get("t", 1.0)
    fields.set_xyzt_units("mm" if is_sized else "unknown", "sec" if "t" in header.steps else None)
    if "c" in header.axes and len(shape) == 5:
        fields.set_intent("vector")
    words = _UNIT + (header.unit or "").encode()
    fits = words.isascii() and len(words) <= fields["descrip"].itemsize
    fields["descrip"] = words if header.unit and fits else b""
    if header.axes not in ("zyx", "tzyx") or not fits or request.stamp:
        _add_note(fields, header, request)
    return fields
