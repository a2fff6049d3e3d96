"""A ray and the one that runs the opposite way along its line, which meet the same things."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from priorfield.support.arrays import Array
from priorfield.tomography.filters import usual_gap

_SAMPLES = 40_000  # rays that are compared at a time
_FRAMES = 3  # pairs of whole projections that show a tilt
_SEAM_BLUR = 2.0  # detectors; an edge that moves farther than its width cannot be carried on


class Axis(NamedTuple):
    centre: float
    """Its 0-based detector in the middle row."""
    tilt: float = 0.0
    """Detectors a row."""
    turn: float = 0.0
    """Rows a detector, by which the detector's rows slope. It is 0 if they only slide."""


@dataclass(frozen=True)
class Views:
    """Line integrals (views, rows, detectors), in the order of their angles."""

    values: Array
    angles: Array
    rows: Array
    """Each one's distance from the detector's middle row, in even steps."""
    distance: float = np.inf
    """Of a fan's source from the detector, in detectors."""
    margin: float = 0.0
    """The detectors at each end that smoothing has spoilt."""

    def binned(self, factor: int) -> Views:
        kept = self.values[..., : self.values.shape[-1] // factor * factor]
        values = kept.reshape(*kept.shape[:2], -1, factor).mean(axis=-1)
        # Smoothing keeps interpolation from favouring the places where it removes most noise.
        smooth = ndimage.gaussian_filter1d(values, 1.0, mode="nearest")
        scaled = self.rows / factor, self.distance / factor, self.margin / factor + 1.5
        return Views(smooth, self.angles, *scaled)

    def opposites(self, offsets: Array) -> tuple[Array, Array]:
        """For each view, and rays at `offsets` from the axis: the fractional number of the view
        that has the opposite ray, and whether any has."""
        angles = np.r_[self.angles, self.angles[0] + 2 * np.pi]
        turned = self.angles[:, None] + np.pi - 2 * np.arctan(offsets / self.distance)
        turned = (turned - angles[0]) % (2 * np.pi) + angles[0]
        places, gaps = np.interp(turned, angles, range(len(angles))), np.diff(angles)
        is_near = gaps[np.minimum(places.astype(int), len(gaps) - 1)] < min(4 * usual_gap(gaps), 1)
        return places, is_near | (np.abs(places - np.rint(places)) < 1e-6)

    @property
    def has_opposites(self) -> bool:
        """As many rays do as four views hold."""
        detectors = self.values.shape[-1]
        return bool(self.opposites(np.arange(detectors) - detectors / 2)[1].sum() >= 4 * detectors)

    def pairing(self) -> Array:
        """For a parallel beam, (2 pairs, views): the shares that make some views, and then their
        opposites. Half a turn has none, so its two ends are carried on until they are."""
        count = len(self.angles)
        if self.has_opposites:
            places, has = (one[:, 0] for one in self.opposites(np.zeros(1)))
            views = np.flatnonzero(has & (self.angles < self.angles[0] + np.pi))
            views = views[:: len(views) // _FRAMES + 1]
            gaps = np.abs(np.r_[views, places[views]][:, None] - np.arange(count))
            return np.maximum(1 - np.minimum(gaps, count - gaps), 0)
        shares, gap = np.zeros((2, count)), np.pi - np.ptp(self.angles)
        for end, some in enumerate((slice(3), slice(-3, None))):
            target = self.angles[0] - gap / 2 + end * np.pi
            shares[end, some] = np.linalg.pinv(np.vander(self.angles[some] - target, 2))[1]
        return shares

    @classmethod
    def paired(cls, shares: Array, values: Array, rows: Array) -> Views:
        """From a `pairing` of those `values`."""
        pairs, turns = np.tensordot(shares.astype(values.dtype), values, 1), np.arange(len(shares))
        own = cls(pairs, 2 * np.pi * turns / len(shares), rows)
        if shares.min() >= 0:
            return own
        blurred = ndimage.gaussian_filter1d(pairs, _SEAM_BLUR, mode="nearest")
        return replace(own, values=blurred, margin=1.5 * _SEAM_BLUR)

    def comparison(self, centre: float) -> Comparison:
        """Of the rays that have opposites, if the axis is about there."""
        return Comparison(self, centre)


class Comparison:
    """Some rows of some views, each with its opposite rays."""

    def __init__(self, scan: Views, centre: float) -> None:
        height, detectors = scan.values.shape[1:]
        places, has = scan.opposites(np.arange(detectors) - centre)
        views = np.flatnonzero(has.mean(axis=1) > 0.1)
        views = (
            views[:: len(views) * height * detectors // _SAMPLES + 1] if len(views) > 8 else views
        )
        self._rows = np.arange(height)[:: len(views) * height * detectors // (2 * _SAMPLES) + 1]
        self._scan, self._has, self._places = scan, has[views, None], places[views, None]
        self._first = scan.values[views][:, self._rows]

    def terms(self, axis: Axis) -> Array:
        """For each row, over the overlap: the count, sum, sum of squares and squared difference."""
        scan, rows = self._scan, self._rows[:, None]
        count, height, detectors = scan.values.shape
        own, middle = np.arange(detectors), (detectors - 1) / 2
        offsets = (own - axis.centre - axis.tilt * scan.rows[rows]) / (1 + axis.tilt * axis.turn)
        mirrored = own - 2 * offsets
        outward = np.maximum(np.abs(mirrored - middle), np.abs(own - middle))
        inside = self._has * np.clip(middle - min(scan.margin, detectors / 8) - outward, 0, 1)
        if axis.turn:
            rows = rows + 2 * axis.turn * offsets / (scan.rows[1] - scan.rows[0])
            inside = inside * np.clip((height - 1) / 2 - 1 - np.abs(rows - (height - 1) / 2), 0, 1)
        second = sum(
            a * b * c * scan.values[view % count, row.clip(0, height - 1), place.clip(0, own[-1])]
            for view, a in _around(self._places)
            for row, b in _around(rows)
            for place, c in _around(mirrored)
        )
        means = (self._first + second) / 2
        parts = np.ones(1), means, means**2, (self._first - second) ** 2 / 4
        return np.array([np.sum(inside * one, axis=(0, 2)) for one in parts])

    def mismatch(self, terms: Array) -> Array:
        """Over the variance in the overlap, so that two stretches of empty air make no match."""
        count, total, squares, differences = terms
        floor = 1e-3 * self._scan.values[::8].var() * count.sum(axis=-1) + 1e-300
        variance = np.sum(squares - total**2 / (count + 1e-9), axis=-1)
        return (differences.sum(axis=-1) + floor) / (variance + differences.sum(axis=-1) + floor)

    def difference(self, axis: Axis) -> tuple[float, float]:
        """The mean square by which the rays differ from their pairs' means, and their count."""
        count, *_, squares = self.terms(axis).sum(axis=1)
        return (squares / count if count else np.inf), count


def _around(places: Array) -> list[tuple[Array, Array]]:
    """The whole places on each side, with their shares."""
    before, share = np.divmod(places, 1)
    sides = [(before.astype(int), 1 - share), (before.astype(int) + 1, share)]
    return [(one, part.astype(np.float32)) for one, part in sides if part.max(initial=0) > 1e-6]
