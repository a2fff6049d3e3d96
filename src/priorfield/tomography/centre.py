"""Finding the rotation axis where the most opposite rays agree, and checking that they do."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import ndimage, optimize

from priorfield.support.arrays import Array
from priorfield.tomography.checks import is_truncated
from priorfield.tomography.filters import usual_gap
from priorfield.tomography.opposites import Axis, Views

_COARSE, _FINE = 128, 512  # the most detectors in the search, and in its refinement
_LEAST_OVERLAP = 3  # coarse detectors on each side of the axis
_STEEPEST = 0.12  # detectors a row
_TILTED = 0.05  # detectors; a tilt that moves no ray farther is none
_CHANCE = 300  # a needless tilt explains no more than so many smoothed rays' differences
_ROUGH, _TOO_ROUGH = 0.15, 1.0  # standard errors of the centre, in detectors
_SEAM = np.deg2rad(10)  # the widest gap across which the ends of a half turn are compared
_DENSE = np.deg2rad(3.2)  # with wider steps, the centre of mass is more precise than that
_MOST_MISMATCH = 0.02  # of the views' variance, beyond what neighbouring views differ by
_ADVICE = "give centre= (--centre), which --centres helps to choose"


def find_axis(scan: Views, frames: Callable[[Array], Array], aspect: float) -> Axis | None:
    """From some rows. It is `None` if a fan has no opposite rays.

    `frames` gives all the rows of those views. They are `aspect` detectors apart.
    """
    is_fan, span = np.isfinite(scan.distance), np.ptp(scan.angles)
    is_whole = not is_truncated(scan.values.swapaxes(0, 1))
    if not scan.has_opposites:
        if is_fan:
            return None
        step = usual_gap(np.diff(scan.angles, append=scan.angles[0] + 2 * np.pi))
        if len(scan.angles) < 8 or np.pi - span > _SEAM or (step > _DENSE and is_whole):
            return Axis(_orbit_of_mass(scan, is_whole))
    paired = scan if scan.has_opposites else Views.paired(scan.pairing(), scan.values, scan.rows)
    axis = _search(paired)
    if (
        (error := _error(paired, axis.centre) if axis else np.inf) > _ROUGH
        and is_whole
        and not is_fan
    ):
        # In a faint object the few opposite rays show less than the mass of all the views.
        with suppress(ValueError):
            return Axis(_orbit_of_mass(scan, is_whole, min(error, _TOO_ROUGH)))
    if axis and error > _TOO_ROUGH:
        raise ValueError(
            "the scan shows too little to place its axis: it is empty or too noisy, or its angles "
            f"seem wrong. Otherwise {_ADVICE}"
        )
    if axis and len(scan.rows) > 1:
        axis = _tilted(paired, axis, 0) if is_fan else _turned(scan, axis, frames, aspect)
    return _verified(scan, paired, axis)


def _search(scan: Views) -> Axis | None:
    """Over the whole detector. It is `None` if the best lies at an end."""
    factor, step = max(scan.values.shape[-1] // _COARSE, 1), len(scan.rows) // 8 + 1
    few = replace(scan, values=scan.values[:, ::step], rows=scan.rows[::step]).binned(factor)
    size, reach = few.values.shape[-1], _STEEPEST * np.abs(few.rows).max()
    margin = min(_LEAST_OVERLAP + few.margin // 1, size // 4)
    centres, terms = np.arange(margin, size - 1 - margin, 0.5), []
    # In a fan, which rays are opposite depends on the axis.
    for some in np.array_split(centres, len(centres) // 12 + 1 if scan.distance < np.inf else 1):
        pairs = few.comparison(float(some.mean()))
        terms += [pairs.terms(Axis(one)) for one in some]
    table = np.transpose(terms, (1, 0, 2))
    # Along a tilted axis, each row has its own place in the table.
    tilts = _STEEPEST * np.arange(-int(reach), int(reach) + 1) / max(reach, 1)
    moves = np.rint(2 * np.outer(tilts, few.rows)).astype(int)
    places = (np.arange(len(centres))[:, None, None] + moves).clip(0, len(centres) - 1)
    along = table[:, places, np.arange(len(few.rows))]
    # A narrow overlap matches by chance more easily.
    scores = np.log(2 * pairs.mismatch(along)) * np.sqrt(along[0].sum(axis=-1))
    best, lean = np.unravel_index(scores.argmin(), scores.shape)
    if best in (0, len(centres) - 1):
        return None
    rough = Axis((centres[best] + 0.5) * factor - 0.5, float(tilts[lean]))
    return _refined(scan, _refined(scan, rough, None)[0], None)[0]


def _refined(scan: Views, start: Axis, slope: float | None) -> tuple[Axis, float, float]:
    """With its `Comparison.difference`. With a `slope`, from a tilt to its turn, that moves too."""
    factor, detectors = scan.values.shape[-1] // _FINE + 1, scan.values.shape[-1]
    views = scan.binned(factor)
    pairs, reach = views.comparison((start.centre + 0.5) / factor - 0.5), _reach(views, slope or 0)

    def axis(moves: Array) -> Axis:
        tilt = start.tilt + (0 if slope is None else moves[1] / reach)
        turn = start.turn if slope is None else slope * tilt
        return Axis((start.centre + 0.5) / factor - 0.5 + moves[0], tilt, turn)

    def mismatch(moves: Array) -> float:
        return float(pairs.mismatch(pairs.terms(axis(moves))))

    size = 1 if slope is None else 2
    simplex = 0.5 * max(detectors / factor / _COARSE, 1) * np.eye(size + 1, size, -1)
    options = {"initial_simplex": simplex, "xatol": 0.01, "fatol": 1e-3}
    best = axis(optimize.minimize(mismatch, simplex[0], method="Nelder-Mead", options=options).x)
    centre = float((best.centre + 0.5) * factor - 0.5)
    return Axis(centre, float(best.tilt), float(best.turn)), *pairs.difference(best)


def _error(scan: Views, centre: float) -> float:
    """The centre's standard error, from how fast opposite rays part as it moves."""
    factor = scan.values.shape[-1] // _FINE + 1
    views, middle, step = scan.binned(factor), (centre + 0.5) / factor - 0.5, 4.0
    pairs = views.comparison(middle)
    (least, count), *sides = (pairs.difference(Axis(middle + one * step)) for one in (0, -1, 1))
    curvature = (np.mean([one[0] for one in sides]) - least) / step**2
    independent = count / (3 * views.margin)  # smoothing joins about so many
    # Noise alone parts them too, by up to three of its own standard errors.
    curvature -= least * np.expm1(3 * (2 / max(independent, 1)) ** 0.5) / step**2
    return factor * float(least / independent / curvature) ** 0.5 if curvature > 0 else np.inf


def _reach(scan: Views, slope: float) -> float:
    """How far a tilt of 1 moves the outermost ray."""
    return max(float(np.abs(scan.rows).max()), slope * scan.values.shape[-1] / 8)


def _tilted(scan: Views, start: Axis, *slopes: float) -> Axis:
    """With the first of the `slopes` unless another is far better, and upright unless that is."""
    upright, least, count = _refined(scan, Axis(start.centre), None)
    fits = [_refined(scan, start, one) for one in slopes]
    axis, difference, _ = min(fits, key=lambda fit: fit[1] * (1 if fit is fits[0] else 1.2))
    is_tilted = abs(axis.tilt) * _reach(scan, slopes[0]) > _TILTED
    return axis if is_tilted and difference < least * (1 - _CHANCE / (count + 1)) else upright


def _turned(scan: Views, start: Axis, frames: Callable[[Array], Array], aspect: float) -> Axis:
    """A tilt turns a projection. But rows that were picked from far apart only slide."""
    shares = scan.pairing()
    values = frames(used := np.flatnonzero(shares.any(axis=0)))
    values = ndimage.gaussian_filter1d(values, 1.0, axis=1, mode="nearest")
    whole = Views.paired(
        shares[:, used], values, np.arange(values.shape[1]) - (values.shape[1] - 1) / 2
    )
    axis = _tilted(whole, start, *[aspect**-2] * (values.shape[1] > 8), 0)
    # All the views know an upright axis better than these few do.
    return axis if axis.tilt or start.tilt else start


def _verified(scan: Views, paired: Views, axis: Axis | None) -> Axis:
    cause = (
        "the angles seem wrong, the axes are swapped, or the axis is at the detector's very edge"
    )
    if axis:
        factor = scan.values.shape[-1] // _FINE + 1
        smooth, views = scan.binned(factor).values, paired.binned(factor)
        small = Axis((axis.centre + 0.5) / factor - 0.5, axis.tilt)
        pairs = views.comparison(small.centre)
        difference = pairs.difference(small)[0]
        usual = np.median(np.mean(np.diff(smooth, axis=0) ** 2, axis=(1, 2))) / 4
        # Unless the object is symmetric, a view is less like its opposite than like that's mirror.
        others = np.searchsorted(scan.angles, scan.angles[:3] + np.pi - 1e-6)
        unmirrored = np.mean((smooth[:3] - smooth[others.clip(max=len(smooth) - 1)]) ** 2) / 4
        most = min(10 * usual + _MOST_MISMATCH * smooth.var(), 3 * unmirrored + smooth.var() / 1000)
        backwards = replace(views, values=views.values[::-1], angles=-views.angles[::-1])
        if (
            scan.distance < np.inf
            and 3 * backwards.comparison(small.centre).difference(small)[0] < difference
        ):
            cause = "the angles seem wrong: they match if their sign is changed"
        elif pairs.mismatch(pairs.terms(small)) < 0.4 and difference < most:
            return axis
    raise ValueError(
        f"opposite views are not mirror images about any axis, so {cause}. If not, {_ADVICE}"
    )


def _orbit_of_mass(scan: Views, is_whole: bool, most: float = _TOO_ROUGH) -> float:
    """The object's centre of mass circles the axis. The standard error may be `most`."""
    views, angles = scan.values.sum(axis=1), scan.angles
    if not is_whole or np.ptp(angles) < np.pi / 2:
        cause = "scan spans under 90 degrees" if is_whole else "object leaves the detector"
        raise ValueError(
            f"the rotation axis cannot be found: no views are opposite, and the {cause}; {_ADVICE}"
        )
    width = max(views.shape[1] // 50, 5)
    views = views - np.median(np.hstack([views[:, :width], views[:, -width:]]))
    places, total = np.arange(views.shape[1]) - (views.shape[1] - 1) / 2, views.sum(axis=1).mean()
    if total > 0:
        orbit = np.column_stack([np.ones_like(angles), np.cos(angles), np.sin(angles)])
        shares = np.linalg.pinv(orbit)
        terms = shares @ (masses := views @ places / total)
        misses = masses - orbit @ terms
        error = 1.5 * np.median(np.abs(misses)) * np.linalg.norm(shares[0])
        steady = np.median(np.abs(ndimage.uniform_filter1d(misses, len(angles) // 8 + 1)))
        if error < most and steady < 0.005 * len(places) + 0.2:
            return float(terms[0] - places[0])
    raise ValueError(
        f"the object's mass does not circle any axis, so the angles seem wrong. If not, {_ADVICE}"
    )
