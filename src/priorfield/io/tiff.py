"""TIFF: plain, ImageJ and OME. Integer files come back as integers, and the rest as float32."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from priorfield.arrays import Array, format_shape
from priorfield.image import Image
from priorfield.io.picture import Picture, split_alpha, stored_as
from priorfield.io.source import check_size, choose
from priorfield.io.tiff_metadata import new_options, pixel_sizes, source_options


@dataclass(kw_only=True)
class Tiff(Picture):
    axes: str
    options: dict[str, Any]
    """The keywords with which tifffile writes the same flavour and metadata."""


def read(path: Path, series: str | None) -> Image:
    with tifffile.TiffFile(path) as tiff:
        # tifffile stops quietly at a page that lies past the end of the file.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise ValueError("it is truncated: some of its planes are missing")
        found = {
            str(n + 1): (f"{format_shape(one.shape)} {one.name}", n)
            for n, one in enumerate(tiff.series)
        }
        index = choose(found, series)
        stack = tiff.series[index]
        check_size(stack.shape)
        page, axes, samples = stack.keyframe, stack.axes, stack.asarray()
        claimed = (tiff.imagej_metadata or {}).get("images", 1) * page.size
        if samples.size < claimed or any(one is None for one in stack.pages):
            raise ValueError("it is truncated: some of its planes are missing")
        options, sizes = source_options(tiff, index), pixel_sizes(tiff, index)
        colours = page.samplesperpixel - sum(extra != 0 for extra in page.extrasamples)
        # To ImageJ a palette is only a way to show the values.
        if page.photometric == PHOTOMETRIC.PALETTE and not tiff.is_imagej:
            palette: Any = page.colormap
            colours, axes = 3, axes + "S"
            samples = (palette.T >> 8 * int(palette.max() > 255)).astype(np.uint8)[samples]
            options["photometric"] = "rgb"
    if samples.dtype == bool:
        samples = samples * np.uint8(255)
    alpha = None
    if "S" in axes:
        samples, alpha = split_alpha(np.moveaxis(samples, axes.index("S"), -1), colours)
        axes = axes.replace("S", "") + "S" * (colours > 1)
    channel_axis = next((axes.index(name) for name in "SC" if name in axes), None)
    spacing = [sizes.get(name, np.nan) for n, name in enumerate(axes) if n != channel_axis]
    source = Tiff(dtype=samples.dtype, alpha=alpha, axes=axes, options=options)
    return Image(samples, spacing if sizes else None, channel_axis=channel_axis, source=source)


def write(path: Path, image: Image) -> None:
    source = image.source
    dtype = np.dtype(np.float32)
    if isinstance(source, Picture) and source.dtype.kind in "iu":
        dtype = source.dtype
    samples, wants_ome = stored_as(image.data, dtype), ".ome." in path.name.lower()
    if isinstance(source, Tiff) and (source.options.get("ome") or not wants_ome):
        axes, options = source.axes, source.options
    else:
        samples, axes = _in_imagej_order(samples, image)
        options = new_options(image, axes, dtype, wants_ome)
    if isinstance(source, Picture) and source.alpha is not None:
        samples = np.concatenate([samples if "S" in axes else samples[..., None], source.alpha], -1)
        axes = axes.rstrip("S") + "S"
        options = {"extrasamples": ["unassalpha"]} | options
    if "S" in axes:
        options = options | {"planarconfig": "contig"}
    metadata = options.get("metadata", {}) | {"axes": axes}
    tifffile.imwrite(path, samples, **options | {"metadata": metadata})


def _in_imagej_order(samples: Array, image: Image) -> tuple[Array, str]:
    """Channels go before the rows, unless they are a picture's red, green and blue."""
    axes = image.axis_names()
    if "C" not in axes:
        return samples, axes
    if axes.endswith("C") and samples.shape[-1] == 3:
        return samples, axes.replace("C", "S")
    return np.moveaxis(samples, axes.index("C"), -3), axes.replace("C", "").replace("YX", "CYX")
