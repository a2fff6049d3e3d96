"""From a detector's raw counts to line integrals, their weights and the rotation axis."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from priorfield.images.fill import fill_lines
from priorfield.support.arrays import Array, finite_array, format_shape, real_array
from priorfield.tomography.centre import find_centre
from priorfield.tomography.checks import check_angles, looks_raw
from priorfield.tomography.rings import suppress_rings


@dataclass(frozen=True)
class Scan:
    """What `ParallelBeam` and `reconstruct` need."""

    sinogram: Array = field(repr=False)
    """Line integrals: (views, slices, detectors)."""
    weights: Array = field(repr=False)
    """In proportion to the counts; 0 for a dead or non-positive reading."""
    angles: Array = field(repr=False)
    centre: float


def prepare_scan(
    counts: ArrayLike,
    angles: ArrayLike,
    flat: ArrayLike | None = None,
    dark: ArrayLike | None = None,
    *,
    line_integrals: bool = False,
    centre: float | None = None,
    rings: bool = True,
) -> Scan:
    """Correct flat and dark fields, find the rotation axis, and suppress rings.

    Args:
        counts: (views, slices, detectors) or (views, detectors).
        angles: In radians.
        flat: A number, a frame or several. By default, the open beam at the detector's edges.
        dark: Likewise; by default 0.
        line_integrals: Whether `counts` holds those already.
        centre: The 0-based detector of the rotation axis, if it is known.
        rings: Whether to suppress them.
    """
    raw = real_array(counts, "the counts").astype(np.float32)
    angles = check_angles(finite_array(angles, "angles"))
    if raw.ndim not in (2, 3) or len(raw) != len(angles):
        raise ValueError(
            f"there are {len(angles)} angles, but the counts are {format_shape(raw.shape)}"
        )
    raw = raw.reshape(len(raw), -1, raw.shape[-1])
    if line_integrals:
        if np.nanmedian(raw[:: len(raw) // 8 + 1]) > 50:
            raise ValueError(
                "these look like counts; leave out line_integrals=True (--line-integrals)"
            )
        with np.errstate(over="ignore"):
            raw, flat, dark = np.exp(-raw), 1.0, 0.0
    elif flat is None and not looks_raw(np.nan_to_num(raw).swapaxes(0, 1)):
        raise ValueError(
            "there is no flat field, nor open beam at the detector's edges; give flat= (--flat), "
            "or line_integrals=True (--line-integrals) if these are not counts"
        )
    darkness = _field(0 if dark is None else dark, raw, "dark")
    raw -= darkness
    with np.errstate(divide="ignore", invalid="ignore"):
        beam = _open_beam(raw) if flat is None else _field(flat, raw, "flat") - darkness
        known = (raw > 0) & (beam > 0) & np.isfinite(raw) & np.isfinite(beam)
        if not known.any():
            raise ValueError("no reading lies above the dark field, or no flat field does")
        sinogram = fill_lines(-np.log(raw / beam), known)
    centre = find_centre(sinogram, angles) if centre is None else centre
    if rings:
        known &= suppress_rings(sinogram, centre)
        sinogram = fill_lines(sinogram, known)
    return Scan(sinogram, np.where(known, raw, np.float32(0)), angles, centre)


def _field(frames: ArrayLike, raw: Array, name: str) -> Array:
    values = real_array(frames, f"the {name} field").astype(np.float32)
    if values.ndim == 0:
        return values
    frame = raw.shape[1:]
    if values.shape[-1] != frame[1] or (frame[0] > 1 and values.shape[-2:] != frame):
        raise ValueError(
            f"the {name} field is {format_shape(values.shape)}, but a view is {format_shape(frame)}"
        )
    return np.median(values.reshape(-1, *frame), axis=0)  # a median, so that zingers do not count


def _open_beam(raw: Array) -> Array:
    """For each view, the level at the brighter edge, which also follows a drifting source."""
    width = max(raw.shape[-1] // 50, 1)
    edges = [
        np.nanmedian(edge, axis=(1, 2), keepdims=True)
        for edge in (raw[..., :width], raw[..., -width:])
    ]
    brighter = np.maximum(*edges)
    level = np.quantile(brighter, 0.75)
    return np.where(np.abs(brighter / level - 1) < 0.05, brighter, level)
