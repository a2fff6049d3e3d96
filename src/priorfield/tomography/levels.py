"""The offset of each view: a beam that drifts or flickers, or a flat field of the wrong level."""

import numpy as np
from scipy.ndimage import minimum_filter1d

from priorfield.images.median import running_median
from priorfield.support.arrays import Array
from priorfield.tomography.checks import is_truncated
from priorfield.tomography.strays import flicker

_SLIGHT = 0.004  # of the sinogram's range; a smaller slope or offset does no harm
_ZINGER = 10  # times that
_USUAL = 0.1  # an offset that any flat field may have
_ROUND = 1 / (3**0.5 - 1)  # a disc's shadow in its first detector, over the step to the next
_RIM = 4  # times the slight; an edge that is no higher may be the object's
_AIRY = 0.25, 0.9  # of the views: the fewest with air that show offsets, and enough by themselves


def view_levels(y: Array, known: Array, is_parallel: bool) -> Array:
    """For line integrals (views, rows, detectors) in the order of time: what air reads in each."""
    smooth = running_median(y, -1)
    some = smooth[..., :: y.shape[-1] // 256 + 1]
    slight = _SLIGHT * float(np.ptp(np.quantile(some, [0.01, 0.99])))
    is_zinger = y < smooth - _ZINGER * slight
    means = np.where(is_zinger, smooth, y).mean(axis=(1, 2), dtype=float)
    motions = np.abs(np.diff(some, axis=0, append=some[-1:])).mean(axis=(1, 2))
    levels = flicker(means, motions, slight)
    air, error = _air_levels(y, known, lowest := np.quantile(some, 0.02, axis=-1), slight)
    seen = np.isfinite(air).any(axis=1) & (levels == 0)
    # A shell, such as a couch, has a level shadow too. But the views around it read less.
    ceiling = np.where(seen | (levels != 0), np.inf, lowest.min(axis=1))
    seen &= np.fmin.reduce(air, axis=1) < minimum_filter1d(ceiling, len(y) // 4 + 1) + _RIM * slight
    air, times = np.nanmedian(air[seen], axis=1), np.arange(len(y))
    is_whole = not is_truncated((y - levels[:, None, None]).swapaxes(0, 1))
    # Parallel views see the same mass, unless the beam hardens. So the edges must bear that out.
    masses = running_median(means - levels, 0) if is_parallel and is_whole else None
    if seen.mean() > _AIRY[0]:
        # What merely grazes the detector's edge in a few views must not become an offset.
        flickers = np.median(np.abs(np.diff(air))) > 2 * (error := error / y.shape[1] ** 0.5)
        air = air if seen.mean() > _AIRY[1] and flickers else running_median(air, 0)
        drift, slight = np.interp(times, times[seen], air), slight + error
        if masses is not None:
            gaps = masses[seen] - air
            if seen.mean() < _AIRY[1] and _spread(gaps) < slight:
                drift = masses - np.median(gaps)
            elif 2 * _spread(masses) < _spread(air) and not flickers:
                # A drift would change the mass too. So this is a haze, and air is its thinnest.
                drift = masses - np.quantile(gaps, 0.8)
    elif masses is not None:
        drift = _drift_at_the_rim(y - levels[:, None, None], masses)
        drift *= np.abs(drift).max() > _RIM * slight
    else:
        return levels
    # A level shadow that is deep beside all that varies in it is a wider object's, and no offset.
    if drift.min() > max(np.ptp(np.quantile(some - drift[:, None, None], [0.01, 0.99])), _USUAL):
        return levels
    return levels + drift * (np.quantile(np.abs(drift), 0.9) > slight)


def _drift_at_the_rim(y: Array, masses: Array) -> Array:
    """The object fills the field, but its shadow must still about end at the detector's edges."""
    outer, inner = y[..., [0, -1]], y[..., [1, -2]]
    ends = np.median(outer - _ROUND * (inner - outer), axis=1)
    edges = np.where(np.less(*np.median(outer, axis=1).T), *ends.T)
    drift = masses * (_spread(edges - masses) < _spread(edges))
    # A shadow that ends early on one side ends late on the other, so the truth lies between them.
    low, high = np.sort(np.median(ends - drift[:, None], axis=0))
    return drift + np.clip(-drift[0], low, high)


def _spread(values: Array) -> float:
    return float(np.ptp(np.quantile(values, [0.1, 0.9])))


def _air_levels(y: Array, known: Array, lowest: Array, slight: float) -> tuple[Array, float]:
    """For (views, rows): the value at the detector's edges where that is air, and otherwise NaN.

    With the standard error of one. Air is level, and about the `lowest` in its view.
    """
    width, ends, errors = max(y.shape[-1] // 64, min(3, y.shape[-1] // 4), 1), [], []
    # The detectors' own gains make slopes too, and so does noise.
    gains = np.median(np.abs(np.diff(y.mean(axis=0), 4))) / 6 if y.shape[-1] > 4 else 0.0
    for side, is_known in ((y, known), (y[..., ::-1], known[..., ::-1])):
        outer, inner = (np.median(side[..., n * width : (n + 1) * width], axis=-1) for n in (0, 1))
        noise = np.median(np.abs(np.diff(inner - outer, 2, axis=0))) / 1.65 if len(y) > 2 else 0.0
        errors.append(float(noise))
        doubt = slight / 4 + 3 * (noise + gains / width**0.5)
        is_air = (np.abs(inner - outer) < doubt) & (outer < lowest + slight + 2 * doubt)
        is_air = minimum_filter1d(is_air, len(y) // 36 + 1, axis=0)  # a slope passes through 0
        ends.append(np.where(is_air & is_known[..., :width].any(axis=-1), outer, np.inf))
    levels = np.where(np.abs(ends[0]) < np.abs(ends[1]), *ends)  # the lesser correction
    return np.where(np.isfinite(levels), levels, np.nan), min(errors)
