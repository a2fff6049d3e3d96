"""Reading TIFF."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import tifffile
from numpy.polynomial import Polynomial
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT

from priorfield.images.header import UNNAMED, Header
from priorfield.images.image import Image
from priorfield.io import picture
from priorfield.io.note import with_note
from priorfield.io.picture import Picture
from priorfield.io.samples import FLOAT32
from priorfield.io.source import check_size, check_stored, choose
from priorfield.io.tiff import imagej, ome
from priorfield.io.units import known_steps
from priorfield.support.arrays import Shape, format_shape

_AS_THEY_ARE = (
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.SEPARATED,
)
_INKS = "cyan", "magenta", "yellow", "black"
_JPEG = COMPRESSION.JPEG, COMPRESSION.OJPEG  # their decoders turn YCbCr into RGB


@dataclass(kw_only=True)
class Tiff(Picture):
    axes: str
    """As tifffile names and orders them. S is for a pixel's samples."""
    shape: Shape
    """Upright, and with the samples last."""
    orientation: int
    options: dict[str, Any]
    """The keywords with which tifffile writes the same flavour and metadata."""
    xml: Element | None
    line: tuple[Polynomial, np.dtype[Any]] | None
    """ImageJ's calibration, if it can be undone, and the type that it applies to."""


def read(path: Path, series: str | None) -> Image:
    with ome.opened(path) as (tiff, root), ExitStack() as files_open:
        files = {path, Path(tiff.filehandle.path), *ome.files_in(root, path)}
        size = sum(file.stat().st_size for file in files if file.exists())
        ome.check_claims(root, size)
        if series is None and _is_appended(tiff):
            tiff = files_open.enter_context(tifffile.TiffFile(path, is_shaped=False))
        about = [f"{format_shape(one.shape)} {one.name}" for one in tiff.series]
        index = choose({str(n + 1): (words, n) for n, words in enumerate(about)}, series)
        stack: Any = tiff.series[index]
        _check_whole(tiff, stack, size, [file for file in files if not file.exists()])
        described = ome.images(root)[index if stack.kind == "ome" else 0 :][:1]
        keys = {} if described else tiff.imagej_metadata or {}
        page, axes, samples = stack.keyframe, stack.axes, stack.asarray()
        options, note = _options(page, keys), page.software
        steps = _steps(page, keys) if not described else ome.steps(described[0])
        colours = page.samplesperpixel - sum(extra != 0 for extra in page.extrasamples)
        # To ImageJ and OME a palette is only a way to show the values, and neither turns them.
        is_picture = not keys and not described
        tag = page.tags.get(picture.ORIENTATION) if is_picture else None
        orientation = int(tag.value) if tag else 1
        if page.photometric == PHOTOMETRIC.PALETTE and is_picture:
            colours, axes, options["photometric"] = 3, axes + "S", PHOTOMETRIC.RGB
            palette = page.colormap.T >> 8 * int(page.colormap.max() > 255)
            samples = palette.astype(np.uint8)[samples]
    samples = samples * np.uint8(255) if samples.dtype == bool else samples
    samples = picture.upright(samples, axes.index("Y"), orientation)
    if orientation > 4:
        steps = {"yx"["xy".index(name)]: step for name, step in steps.items()}
    samples = np.moveaxis(samples, axes.index("S"), -1) if "S" in axes else samples
    values, alpha = picture.split_alpha(samples, colours) if "S" in axes else (samples, None)
    function = imagej.calibration(keys, samples.dtype)
    is_cmyk = options["photometric"] == PHOTOMETRIC.SEPARATED
    is_line = function is not None and function.degree() == 1 and function.coef[1] != 0
    source = Tiff(
        dtype=samples.dtype if function is None else FLOAT32,
        alpha=alpha,
        note=note,
        is_inverted=options["photometric"] == PHOTOMETRIC.MINISWHITE and not keys,
        axes=axes,
        shape=samples.shape,
        orientation=orientation,
        options=options,
        xml=ome.alone(root, described[0]) if root is not None and stack.kind == "ome" else None,
        line=(function, samples.dtype) if function is not None and is_line else None,
    )
    header = replace(
        _named(values.shape, axes.replace("S", "") + "S" * (colours > 1), steps),
        unit=imagej.unit(keys),
        channel_names=ome.channel_names(described[0]) if described else _INKS * is_cmyk,
        source=source,
    )
    header = with_note(header, note)
    return Image.of(
        header, (values if function is None else function(values)).reshape(header.shape)
    )


def _is_appended(tiff: tifffile.TiffFile) -> bool:
    """tifffile makes a series of each frame that is written by itself."""
    kinds = {(one.kind, len(one.pages), one.shape, one.dtype) for one in tiff.series}
    return len(tiff.series) > 1 == len(kinds) and kinds.pop()[:2] == ("shaped", 1)


def _check_whole(tiff: tifffile.TiffFile, stack: Any, size: int, missing: list[Path]) -> None:
    """tifffile stops quietly at a page past the end of the file, and reads a missing one as 0."""
    page = stack.keyframe
    check_size(stack.shape)
    is_packed = page.compression != COMPRESSION.NONE
    check_stored(stack.shape, size, *[] if is_packed else [8 / np.max(page.bitspersample)])
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    is_cut = tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)
    claimed = 0 if tiff.is_ome else (tiff.imagej_metadata or {}).get("images", 1) * page.size
    lacks_pages = any(one is None for one in stack.pages) or (missing and stack.kind != "ome")
    if missing and lacks_pages:
        raise ValueError(f"some of its planes are in {missing[0].name}, which is missing")
    if is_cut or stack.size < claimed or lacks_pages:
        raise ValueError("it is truncated: some of its planes are missing")


def _named(shape: Shape, axes: str, steps: dict[str, float]) -> Header:
    """From tifffile's letters. It writes Q or I for an axis that the file does not name."""
    if set(axes) <= set("QIYX") and not steps:
        return Header.of(shape)
    own = {"T": "t", "Z": "z", "Y": "y", "X": "x", "S": "c", "C": "r" if "S" in axes else "c"}
    if "T" not in axes and "Z" not in axes:  # ImageJ may give only a count, and a step
        own["I"] = "t" if "t" in steps else "z" if "z" in steps else UNNAMED
    return Header(shape, "".join(own.get(name, UNNAMED) for name in axes), steps)


def _steps(page: Any, keys: dict[str, Any]) -> dict[str, float]:
    sizes = {name: 1 / one for name, one in zip("xy", page.resolution, strict=True) if one}
    # Inches are what programs write when they know no size.
    in_cm = page.resolutionunit == RESUNIT.CENTIMETER and "unit" not in keys
    plain = known_steps({name: 10 * size for name, size in sizes.items()}) if in_cm else {}
    return plain | imagej.steps(keys, sizes)


def _options(page: Any, keys: dict[str, Any]) -> dict[str, Any]:
    photometric = page.photometric
    if photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG:
        photometric = PHOTOMETRIC.RGB
    if photometric not in (*_AS_THEY_ARE, PHOTOMETRIC.PALETTE):
        name = getattr(photometric, "name", photometric)
        raise ValueError(f"its colours are {name}; save it as grey or RGB")
    options: dict[str, Any] = {
        "photometric": photometric,
        "resolution": page.resolution,
        "resolutionunit": page.resolutionunit,
        "iccprofile": page.iccprofile,
        "extrasamples": page.extrasamples or None,
        "colormap": page.colormap if photometric == PHOTOMETRIC.PALETTE and keys else None,
    }
    if photometric == PHOTOMETRIC.PALETTE and not keys:
        options["photometric"] = PHOTOMETRIC.MINISBLACK
    return options | ({"imagej": True, "metadata": imagej.kept(keys)} if keys else {})
