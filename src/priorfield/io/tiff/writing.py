"""Writing TIFF."""

import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC, RESUNIT

from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.io import picture
from priorfield.io.note import note_of
from priorfield.io.picture import Picture
from priorfield.io.samples import FLOAT32, stored_as
from priorfield.io.source import Request, Write, template
from priorfield.io.tiff import imagej, ome
from priorfield.io.tiff.reading import Tiff
from priorfield.support.arrays import Array


def sample_type(header: Header, request: Request) -> np.dtype[Any]:
    source, same = header.source, template(header, Tiff)
    if same and same.line and not request.floats and ".ome." not in request.name:
        return same.line[1]
    is_whole = isinstance(source, Picture) and source.dtype.kind in "iu" and not request.floats
    return source.dtype if is_whole else FLOAT32


def writer(header: Header, request: Request) -> Write:
    source, dtype = template(header, Tiff), sample_type(header, request)
    was_ome = isinstance(header.source, Tiff) and header.source.xml is not None
    is_ome = was_ome or ".ome." in request.name
    if source and is_ome == was_ome and _holds(source, dtype):
        return _like(source, dtype, note_of(header, request))
    return _new(header, dtype, is_ome, request)


def _holds(source: Tiff, dtype: np.dtype[Any]) -> bool:
    """ImageJ's colours are 8-bit, and its axes are these."""
    fits = set(source.axes) <= set("TZCIYXS" if dtype == np.uint8 else "TZCIYX")
    return not source.options.get("imagej") or (fits and dtype.char in "BHhf")


def _like(source: Tiff, dtype: np.dtype[Any], note: str) -> Write:
    """In the source's own flavour and layout."""
    axes = source.axes
    options: dict[str, Any] = source.options | {"software": note}
    line = source.line[0] if source.line and dtype == source.line[1] else None
    keys = options.get("metadata", {})
    keys = imagej.uncalibrated(keys) if "cf" in keys and line is None else keys
    # tifffile writes ImageJ's flavour only with named axes, so the name is taken out afterwards.
    only_counts = options.get("imagej") and "I" in axes
    options["metadata"] = keys | {"axes": axes.replace("I", "Z") if only_counts else axes}
    if dtype.kind == "f" and options["colormap"] is not None:
        options |= {"photometric": PHOTOMETRIC.MINISBLACK, "colormap": None}
    if "S" in axes:
        options["planarconfig"] = "contig" if axes.endswith("S") else "separate"
    if source.orientation != 1:
        options["extratags"] = [(picture.ORIENTATION, "H", 1, source.orientation, False)]
    if source.xml is not None:
        planes = math.prod(source.shape[: -3 if "S" in axes else -2])
        options |= {"description": ome.description(source.xml, dtype, planes), "metadata": None}

    def write(path: Path, image: Image) -> None:
        values = image.data if line is None else (image.data - line.coef[0]) / line.coef[1]
        samples = stored_as(values, dtype)
        if source.alpha is not None:
            samples = picture.joined(samples.reshape(*source.shape[:-1], -1), source.alpha)
        samples = samples.reshape(source.shape)
        samples = np.moveaxis(samples, -1, axes.index("S")) if "S" in axes else samples
        _save(path, picture.as_stored(samples, axes.index("Y"), source.orientation), options)
        if only_counts:
            named = str(tifffile.tiffcomment(path))
            tifffile.tiffcomment(path, re.sub(r"(?m)^(slices|hyperstack)=.*\n", "", named))

    return write


def _new(header: Header, dtype: np.dtype[Any], is_ome: bool, request: Request) -> Write:
    """OME if asked for; otherwise ImageJ's flavour, if that can name the axes."""
    is_rgb = header.axes.endswith("c") and header.shape[-1] == 3 and not header.channel_names
    alpha, is_inverted = picture.alpha_of(header), getattr(header.source, "is_inverted", False)
    stored, order = header.ordered("tr?zyxc" if is_rgb else "tr?zcyx")
    axes = re.sub(r"[R?]", "Q", stored.axes.upper()).replace("C", "S" if is_rgb else "C")
    options: dict[str, Any] = {"metadata": {}}
    if is_ome:
        if sum(name in "TQ" for name in axes) > 1:
            raise ValueError(
                f"OME-TIFF holds c, z, y, x and one more axis, not {header.axes}; write plain .tif"
            )
        options = {"ome": True, "metadata": ome.new_metadata(stored)}
    elif (
        set("TZC") & set(axes)
        and set(axes) <= set("TZCYXS" if dtype == np.uint8 else "TZCYX")
        and dtype.char in "BHhf"
        and alpha is None
        and not is_inverted
    ):
        options = imagej.new_options(stored)
    elif {"x", "y"} <= header.steps.keys():
        per_centimetre = 10 / header.steps["x"], 10 / header.steps["y"]
        options |= {"resolution": per_centimetre, "resolutionunit": RESUNIT.CENTIMETER}
    options |= {
        "photometric": "rgb" if is_rgb else "miniswhite" if is_inverted else "minisblack",
        "software": note_of(stored, request),
    }
    if alpha is not None:
        axes, options["extrasamples"] = axes.rstrip("S") + "S", ["unassalpha"] * alpha.shape[-1]
    options["planarconfig"] = "contig" if "S" in axes else None
    options["metadata"]["axes"] = axes

    def write(path: Path, image: Image) -> None:
        samples, own = stored_as(image.data, dtype), order
        if alpha is not None:
            samples = picture.joined(samples if is_rgb else samples[..., None], alpha)
            own = order if is_rgb else [*order, len(order)]
        _save(path, samples.transpose(own), options)

    return write


class _WithoutDescriptor(io.BufferedRandom):
    """Makes tifffile write through Python, since NumPy does not say why a write fell short."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation


def _save(path: Path, samples: Array, options: dict[str, Any]) -> None:
    stacked = samples.shape[: -3 if options.get("planarconfig") else -2]
    pages = (samples[place] for place in np.ndindex(stacked))
    layout: dict[str, Any] = {"shape": samples.shape, "dtype": samples.dtype, "ome": False}
    with _WithoutDescriptor(io.FileIO(path, "w+")) as file:
        tifffile.imwrite(file, pages, **layout | options)
