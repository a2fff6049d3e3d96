"""From arrays of raw counts to line integrals, their weights and their beam."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from priorfield.support.arrays import Array, finite_array, format_shape, real_array
from priorfield.support.threads import using_threads
from priorfield.tomography.beam import Beam
from priorfield.tomography.checks import check_angles
from priorfield.tomography.corrections import Corrections
from priorfield.tomography.fields import Readings, check_field


@dataclass(frozen=True)
class Scan:
    """What `reconstruct` needs."""

    sinogram: Array = field(repr=False)
    """Line integrals: (views, slices, detectors)."""
    weights: Array = field(repr=False)
    """In proportion to the counts; 0 for a dead, non-positive or stray reading."""
    angles: Array = field(repr=False)
    centre: float
    beam: Beam = field(repr=False)
    """Its image holds the whole field, also after a full turn about an offset axis."""
    tilt: float
    """That of the axis in radians, which has been undone."""
    hardening: float


def prepare_scan(
    counts: ArrayLike,
    angles: ArrayLike,
    flat: ArrayLike | None = None,
    dark: ArrayLike | None = None,
    *,
    line_integrals: bool = False,
    centre: float | None = None,
    rings: bool = True,
    spacing: float | None = None,
    fan: tuple[float, float] | None = None,
    hardening: float | Literal["auto"] = 0.0,
    phase: tuple[float, float, float] | None = None,
) -> Scan:
    """Correct the detector and the beam, set stray rays aside, and find the rotation axis.

    Args:
        counts: (views, slices, detectors) or (views, detectors).
        angles: In radians.
        flat: A number, a frame or several. By default, the open beam at the detector's edges.
        dark: Likewise; by default 0.
        line_integrals: Whether `counts` holds those already, in any unit.
        centre: The 0-based detector of the rotation axis, if it is known and upright.
        rings: Whether to suppress them.
        spacing: The detector's pitch in mm.
        fan: The distances in mm from the source to the axis and to the detector.
        hardening: Each line integral `y` becomes `y + hardening y^2`. `"auto"` finds the number.
        phase: For Paganin's retrieval: delta over beta, the energy in keV, and the distance in mm
            from the sample to the detector.
    """
    raw, angles = real_array(counts, "the counts"), check_angles(finite_array(angles, "angles"))
    if raw.ndim not in (2, 3) or len(raw) != len(angles):
        raise ValueError(
            f"there are {len(angles)} angles, but the counts are {format_shape(raw.shape)}"
        )
    raw = raw.reshape(len(raw), -1, raw.shape[-1])

    def rows_of(frames: ArrayLike | None, rows: slice, name: str) -> ArrayLike | None:
        if frames is None or not (values := real_array(frames, f"the {name} field")).ndim:
            return frames
        check_field(values.shape, raw.shape[1:], name)
        return values.reshape(-1, *raw.shape[1:])[:, rows]

    def read(rows: slice, views: Array | None) -> Readings:
        some = raw[:, rows] if views is None else raw[views, rows]
        return Readings(some, rows_of(flat, rows, "flat"), rows_of(dark, rows, "dark"))

    told = Corrections(
        shape=raw.shape,
        angles=angles,
        spacing=spacing,
        fan=fan,
        line_integrals=line_integrals,
        centre=centre,
        rings=rings,
        hardening=hardening,
        phase=phase,
    )
    with using_threads():
        found = told.decided(read)
        sinogram, weights = found.applied(read, range(raw.shape[1]))
    beam, tilt = found.beam(), float(np.arctan(found.tilt))
    return Scan(sinogram, weights, angles, beam.centre, beam, tilt, float(found.hardening))
