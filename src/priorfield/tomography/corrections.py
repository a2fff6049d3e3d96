"""The corrections of a raw scan: decided once, and then made to any of its rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from priorfield.images.fill import fill_lines
from priorfield.images.median import running_median
from priorfield.noise.level import transmission_rate, transmission_weights
from priorfield.support.arrays import Array, Shape, count, non_negative
from priorfield.support.threads import parallel_map
from priorfield.tomography.beam import Beam
from priorfield.tomography.centre import find_axis
from priorfield.tomography.checks import is_truncated, looks_raw
from priorfield.tomography.fan import FanBeam
from priorfield.tomography.fields import Readings
from priorfield.tomography.filters import has_opposite, unwrapped
from priorfield.tomography.hardening import find_hardening, linearised
from priorfield.tomography.levels import view_levels
from priorfield.tomography.opposites import Axis, Views
from priorfield.tomography.parallel import ParallelBeam
from priorfield.tomography.projections import binned, paganin_length, phase_retrieved, shifted
from priorfield.tomography.rings import suppress_rings
from priorfield.tomography.scanner import Scanner
from priorfield.tomography.strays import evident_strays

Read = Callable[[slice, Array | None], Readings]
"""Gives those rows of the detector, in those views or in all."""

_SAMPLE_VALUES, _SAMPLE_ROWS = 2**22, 8  # as many rows as fit, but at least so many
_PHASE_REACH = 5  # of the filter's lengths, beyond which it has under 2% of its weight
_SHIFT_REACH = 8  # rows
_SHUT = math.log(100)  # a view with so much less light than most was taken with the beam off
_COARSE = 128  # detectors that show hardening
_OFFSET = 0.1  # of the detector; an axis this far from its middle is put there on purpose


@dataclass(frozen=True, eq=False, kw_only=True)
class Corrections:
    """The fields that are `None` or `"auto"` are found by `decided`."""

    shape: Shape
    """(views, rows, detectors)."""
    angles: Array = field(repr=False)
    spacing: float | None = None
    aspect: float = 1.0
    """The pitch of the rows over that of the detectors."""
    fan: tuple[float, float] | None = None
    line_integrals: bool = False
    centre: float | None = None
    tilt: float = 0.0
    """Detectors a row."""
    rings: bool = True
    hardening: float | Literal["auto"] = 0.0
    phase: tuple[float, float, float] | None = None
    bin: int = 1

    levels: Array | None = field(default=None, repr=False)
    """Each view's offset."""
    rate: float = 0.0
    """Given line integrals have the weights `exp(-rate y)`."""
    slope: float = 0.0
    """Of the detector's rows, in rows a detector."""
    is_wide: bool = False
    """Whether a full turn about an offset axis shows more than the detector's width."""
    is_assumed: bool = False
    """Whether the centre is the detector's middle, for want of opposite rays."""

    def __post_init__(self) -> None:
        if self.spacing is None and (self.fan or self.phase):
            name = "fan" if self.fan else "phase"
            raise ValueError(f"{name}= (--{name}) needs spacing= (--spacing)")
        if self.hardening != "auto":
            non_negative(self.hardening, "hardening")
        if self.centre is not None and not -0.5 <= self.centre <= self.shape[2] - 0.5:
            raise ValueError(
                f"the centre, {self.centre}, lies outside the {self.shape[2]} detectors"
            )
        self._phase_lengths  # noqa: B018  (it checks them)
        if count(self.bin, "bin") > self.shape[2] // 4:
            raise ValueError(f"{self.shape[2]} detectors are too few to bin by {self.bin}")

    def decided(self, read: Read) -> Corrections:
        """From rows all over the detector, so that a trial of a few agrees with the whole."""
        views, height, detectors = self.shape
        step = math.ceil(height / max(_SAMPLE_VALUES // (views * detectors), _SAMPLE_ROWS))
        rows = range(step // 2, height, step)
        readings = read(slice(rows.start, rows.stop, step), None)
        y, weights = readings.line_integrals(self.line_integrals)
        if not weights.any():
            raise ValueError("no reading lies above the dark field, or no flat field does")
        lacks_flat = readings.flat is None and not self.line_integrals
        if lacks_flat and not looks_raw(np.exp(-y).swapaxes(0, 1)):
            raise ValueError(
                "there is no flat field, nor open beam at the detector's edges; give flat= "
                "(--flat), or line_integrals=True (--line-integrals) if these are not counts"
            )
        y = _relative(y) if lacks_flat else y
        own = replace(self, levels=view_levels(y, weights > 0, is_parallel=self.fan is None))
        if self.line_integrals and detectors >= Scanner.noise_block[1]:
            own = replace(own, rate=transmission_rate(y, weights > 0, Scanner.noise_block))
        y, weights = own._cleaned(readings)
        places = np.array(rows) - (height - 1) / 2
        found = own._with_axis(y, weights, places, read)
        if self.rings and self.centre is None and len(rows) < _SAMPLE_ROWS:
            # In so few rows, stripes do not average out, and they pull the axis aside.
            y, weights = found._without_rings(y, weights, places)
            found = own._with_axis(y, weights, places, read)
        own = found
        if self.hardening != "auto":
            return own
        y = shifted(y, own.tilt * places, -1)
        coarse = replace(own, bin=max(detectors // _COARSE, 1))
        beam = coarse.beam()
        if beam.coverage.lacks_wedge:
            raise ValueError("hardening cannot be found from under half a turn; give a number")
        y = binned(y[:, :: len(rows) // _SAMPLE_ROWS + 1], 1, coarse.bin)
        return replace(own, hardening=find_hardening(y, beam))

    def _with_axis(self, y: Array, weights: Array, rows: Array, read: Read) -> Corrections:
        detectors, order = self.shape[2], self._order
        order = order[np.mean(weights > 0, axis=(1, 2))[order] > 0.5 * np.mean(weights > 0)]
        distance = self.fan[1] / (self.spacing or 1) if self.fan else math.inf
        scan = Views(y[order], self.turn[order], rows, distance)

        def frames(views: Array) -> Array:
            if len(rows) == self.shape[1]:
                return scan.values[views]
            levelled, _ = self._levelled(read(slice(None), order[views]), order[views])
            return running_median(levelled, 1, 3)  # for the zingers

        found = find_axis(scan, frames, self.aspect) if self.centre is None else Axis(self.centre)
        centre, tilt, turn = found or Axis((detectors - 1) / 2)
        offset = centre - (detectors - 1) / 2
        is_cut = is_truncated(scan.values.swapaxes(0, 1), [offset < 0, offset > 0])
        is_offset = abs(offset) > _OFFSET * detectors * (0.25 if is_cut else 2)
        is_wide = bool(is_offset and has_opposite(self.angles).all())
        return replace(
            self, centre=centre, tilt=tilt, slope=turn, is_wide=is_wide, is_assumed=found is None
        )

    @property
    def turn(self) -> Array:
        """The angles, within one turn."""
        return unwrapped(self.angles)

    @property
    def _order(self) -> Array:
        return np.argsort(self.turn, kind="stable")

    @property
    def _phase_lengths(self) -> tuple[float, float]:
        """In rows and in detectors."""
        if not (self.phase and self.spacing):
            return 0.0, 0.0
        ratio, energy, distance = self.phase
        # A fan magnifies the fringes less than it does the object (Fresnel's scaling).
        magnification = self.fan[1] / self.fan[0] if self.fan else 1.0
        length = paganin_length(ratio, energy, distance * magnification) / self.spacing
        return length / self.aspect, length

    def _levelled(self, readings: Readings, views: Array | slice) -> tuple[Array, Array]:
        y, weights = readings.line_integrals(self.line_integrals)
        if readings.flat is None and not self.line_integrals:
            y = _relative(y)
        assert self.levels is not None
        levels = self.levels[views].astype(np.float32)[:, None, None]
        is_lit = self.line_integrals | (levels < np.median(self.levels) + _SHUT)
        return y - levels, weights * is_lit

    def _cleaned(self, readings: Readings) -> tuple[Array, Array]:
        """Line integrals without the views' offsets, and weights without the evident strays."""
        y, weights = self._levelled(readings, slice(None))
        if self.rate:
            weights *= transmission_weights(y, weights > 0, self.rate)
        order = self._order

        def screen(row: int) -> None:
            weights[order, row] *= ~evident_strays(y[order, row], weights[order, row])

        list(parallel_map(screen, range(y.shape[1])))
        return fill_lines(y, weights > 0), weights

    def _without_rings(self, y: Array, weights: Array, rows: Array) -> tuple[Array, Array]:
        assert self.centre is not None
        order, centres = self._order, self.centre + self.tilt * rows
        weights = weights * suppress_rings(ordered := y[order], centres, self._binned_beam)
        return fill_lines(ordered[np.argsort(order)], weights > 0), weights

    def _upright(self, values: Array, rows: Array, is_exact: bool = True) -> Array:
        """Two shears make a small turn."""
        assert self.centre is not None
        values = shifted(values, self.tilt * rows, -1, is_exact)
        drops = -self.slope * (np.arange(self.shape[2]) - self.centre)
        return shifted(values, drops, -2, is_exact) if self.slope else values

    def applied(self, read: Read, rows: range) -> tuple[Array, Array]:
        """The line integrals and the weights of those `rows`, which are then binned."""
        assert self.centre is not None and self.hardening != "auto"
        _, height, detectors = self.shape
        turn = abs(self.slope) * detectors + _SHIFT_REACH * bool(self.slope)
        halo = math.ceil(turn + _PHASE_REACH * self._phase_lengths[0])
        start, stop = max(rows.start - halo, 0), min(rows.stop + halo, height)
        y, weights = self._cleaned(read(slice(start, stop), None))
        places = np.arange(start, stop) - (height - 1) / 2
        if self.rings:
            y, weights = self._without_rings(y, weights, places)
        if self.tilt:
            y, weights = self._upright(y, places), self._upright(weights, places, False)
        if self.phase:
            y = phase_retrieved(y, self._phase_lengths)
        inner = np.s_[:, rows.start - start : rows.stop - start]
        y, weights = (
            binned(one[inner], min(self.bin, len(rows)), self.bin) for one in (y, weights)
        )
        if self.hardening:
            weights = weights / (1 + 2 * np.float32(self.hardening) * np.maximum(y, 0)) ** 2
        return linearised(y, self.hardening), weights

    def _binned_beam(self, factor: int, centre: float) -> Beam:
        """With its views in the order of their angles."""
        return replace(self, angles=self.angles[self._order], bin=factor, centre=centre).beam()

    def beam(self, views: slice = slice(None), size: int | None = None) -> Beam:
        """For the corrected line integrals. Its image is `size` pixels wide, or else the field."""
        assert self.centre is not None
        detectors, centre = self.shape[2] // self.bin, (self.centre + 0.5) / self.bin - 0.5
        field = detectors + 2 * math.ceil(abs(centre - (detectors - 1) / 2)) * self.is_wide
        geometry: dict[str, Any] = {
            "angles": self.angles[views],
            "detectors": detectors,
            "spacing": (self.spacing or 1.0) * self.bin,
            "centre": centre,
            "shape": field if size is None else size,
        }
        if self.fan is None:
            return ParallelBeam(**geometry).believing()
        to_axis, to_detector = self.fan
        return FanBeam(
            **geometry, source_to_axis=to_axis, source_to_detector=to_detector
        ).believing()


def _relative(y: Array) -> Array:
    """To the open beam at the brighter end of each row."""
    width = max(y.shape[-1] // 50, 1)
    ends = np.minimum(*(np.median(one, axis=-1) for one in (y[..., :width], y[..., -width:])))
    return y - np.quantile(ends, 0.25, axis=0).astype(np.float32)[:, None]
