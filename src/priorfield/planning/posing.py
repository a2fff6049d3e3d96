"""From any piece of the measurements to the problem that a solver takes, and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from priorfield.images.fill import fill_gaps
from priorfield.images.image import Image
from priorfield.noise.channels import ChannelNoise
from priorfield.noise.estimation import AnyNoise, Noise, each
from priorfield.noise.gauge import Gauge, NoiseMap
from priorfield.noise.outliers import without_outliers
from priorfield.noise.palette import Palette
from priorfield.noise.spectrum import Correlation, autocorrelation
from priorfield.operators.mask import Gaps
from priorfield.operators.protocol import Identity, Operator
from priorfield.planning.layout import Layout
from priorfield.planning.measured import Measured, Piece, known_share_if_rough
from priorfield.planning.options import Limits, Options
from priorfield.planning.settling import is_open, settle_noise
from priorfield.planning.weighting import Weighting
from priorfield.solvers.problem import Problem, Scales
from priorfield.solvers.resistant import data_term
from priorfield.support.arrays import Array

_QUIETEST = 1e-3  # a channel's noise, as a share of the noisiest one's


class Posed(NamedTuple):
    problem: Problem
    piece: Piece
    y: Array
    """The piece's values, with those that are not known filled in."""
    known: Array


@dataclass(frozen=True)
class Posing:
    operator: Operator
    is_direct: bool
    """Whether the measurements are the image's own pixels, each with a level of noise."""
    channels: ChannelNoise | None
    """If each has its own noise, what they share."""
    limits: Limits
    is_vector: bool = False
    """Whether the measurements are one, which a piece holds as a single row."""
    filling: float = 0.0
    """What a gap tends to, far from any known pixel."""
    noises: tuple[Noise, ...] = ()
    """One, or one for each channel."""
    weightings: tuple[Weighting, ...] = ()
    gauges: tuple[Gauge | None, ...] = ()
    """For noise that is uneven, or has lines or streaks: they map those in any image."""
    scales: Scales = Scales()  # noqa: RUF009  (a tuple)

    @classmethod
    def decide(
        cls, layout: Layout, options: Options, is_cut: bool
    ) -> tuple[Posing, Measured, Posed]:
        """With the measurements, whose noise may now have weights, and their sample."""
        noise, header = options.noise, layout.volume.header
        operator = options.operator and layout.arranged(options.operator)
        if "c" in header.axes and not isinstance(noise, ChannelNoise) and is_open(noise):
            noise = ChannelNoise([noise] * header.length("c"))
        measured = Measured.of(layout, noise)
        shares = [None if operator else known_share_if_rough(one) for one in measured.weights]
        if any(share is not None for share in shares):
            operator = Gaps(min(share for share in shares if share is not None))
        gauges: tuple[Gauge | None, ...] = ()
        if operator is None or (options.operator and operator.is_picture):
            noise, measured, gauges = settle_noise(noise, options.known, measured, operator)
        own = cls(
            operator or Identity(),
            operator is None,
            noise.replaced(()) if isinstance(noise, ChannelNoise) else None,
            options.limits,
            header.shape[0] == 1 and len(np.shape(layout.given)) == 1,
            noises=tuple(replace(one, weights=None) for one in each(noise)),
            gauges=gauges,
        )
        piece = measured.sample(own.operator.slice_axis) if is_cut else measured.read()
        own = replace(own, filling=_typical(piece.values, piece.valid))
        y, known, weights = own._known(piece, checks=True)
        if not own.is_direct and not known.any():
            raise ValueError("no measurement is known: all are missing, padding or not finite")
        parts = zip(each(noise), *own._by_channel(y, known), weights, strict=True)
        plane = measured.volume.shape[-2:]
        own = replace(
            own, weightings=tuple(Weighting.of(one, operator, plane, *part) for one, *part in parts)
        )
        problem = own._problem(y, known, weights, piece.maps)
        credible = own.operator.credible(problem.y, problem.weights)
        suited = own.operator.suited_to(problem.y, credible)
        problem = replace(problem, operator=suited.for_block(problem.y, None))
        own = replace(own, operator=suited, scales=problem.measure_scales())
        problem = data_term(replace(problem, scales=own.scales), credible)
        return own, measured, Posed(problem, piece, y, known)

    @property
    def noise(self) -> AnyNoise:
        """Without its weights."""
        noises = [one.noise for one in self.weightings]
        return noises[0] if self.channels is None else self.channels.replaced(noises)

    @property
    def by_channel(self) -> bool:
        return self.channels is not None

    @property
    def palette(self) -> Palette | None:
        return None if self.channels is None else self.channels.palette

    @property
    def reach(self) -> int:
        return max(one.reach for one in self.weightings)

    def __call__(self, piece: Piece) -> Posed:
        y, known, weights = self._known(piece)
        problem = self._problem(y, known, weights, piece.maps)
        credible = self.operator.credible(problem.y, problem.weights)
        operator = self.operator.for_block(problem.y, credible)
        return Posed(data_term(replace(problem, operator=operator), credible), piece, y, known)

    def inverse(self, x: Array, posed: Posed) -> Array:
        """From the values in which the noise is even."""
        parts = zip(
            self.weightings, *self._by_channel(x, posed.y), posed.piece.weights, strict=True
        )
        if self.palette:
            first, *part = next(parts)
            return self.palette.restored(first.inverse(*part), posed.piece.values)
        channels = [one.inverse(*part) for one, *part in parts]
        return np.array(channels) if self.by_channel else channels[0]

    def expected(self, truth: Array) -> Array:
        """The mean of the problem's values, for measurements of that `truth`."""
        parts = zip(self.weightings, *self._by_channel(truth), strict=True)
        means = [one.stabiliser.mean(part) if one.stabiliser else part for one, part in parts]
        return np.array(means) if self.by_channel else means[0]

    def _by_channel(self, *arrays: Array) -> list[list[Array]]:
        return [list(array) if self.by_channel else [array] for array in arrays]

    def _known(self, piece: Piece, checks: bool = False) -> tuple[Array, Array, list[Array | None]]:
        """The values with their gaps filled, which are known, and the weights."""
        values, known, weights, _ = piece
        known = known & piece.has_weight if self.operator.is_diagonal else known
        if self.is_direct:
            return self._mended(fill_gaps(values, known, self.filling), piece), known, weights
        if any(piece.maps) or any(one.outliers for one in self.noises):
            values = self._mended(fill_gaps(values, known, self.filling), piece)
        shape = self.operator.checked_shape(values.shape[self.is_vector :], thoroughly=checks)
        known = known.reshape(shape) & self.operator.measured
        weights = [one if one is None else one.reshape(shape[self.by_channel :]) for one in weights]
        return np.where(known, values.reshape(shape), np.float32(0)), known, weights

    def _mended(self, values: Array, piece: Piece) -> Array:
        """Without false colour, outliers and the offsets of lines."""
        if self.palette:
            values = np.broadcast_to(self.palette.grey(values), values.shape)
        if not (any(piece.maps) or any(one.outliers for one in self.noises)):
            return values
        [channels] = self._by_channel(values)
        for n, noise in enumerate(self.noises):
            if piece.maps and (own := piece.maps[n]):
                channels[n] = own.without_lines(channels[n])
            if noise.outliers:
                channels[n] = without_outliers(channels[n], noise)
        return np.array(channels) if self.by_channel else channels[0]

    def _correlation(self) -> Correlation:
        slices, shared = (
            tuple(self.noises[0].slice_correlation),
            self.channels is not None and self.channels.shared,
        )
        if not shared:
            return Correlation(tuple(one.lags for one in self.weightings), slices)
        lags = [None if one is None else autocorrelation(one, one.shape) for one in shared.spectra]
        return Correlation(tuple(lags), slices, shared.levels[:, None] * shared.axes)

    def _problem(
        self, y: Array, known: Array, given: list[Array | None], maps: Sequence[NoiseMap | None]
    ) -> Problem:
        streaks = [one.streaks for one in maps if one and one.grids.streaks is not None]
        parts = zip(self.weightings, *self._by_channel(y, known), given, strict=True)
        values, weights = zip(*(one(*part) for one, *part in parts), strict=True)
        sigma = max(one.sigma for one in self.weightings)
        shares = [max(one.sigma / sigma, _QUIETEST) if sigma else 1.0 for one in self.weightings]
        ends = np.array([one.bounds(self.limits) or (0, 0) for one in self.weightings])
        return Problem(
            np.array(values) if self.by_channel else values[0],
            self.operator,
            np.array([one / share**2 for one, share in zip(weights, shares, strict=True)])
            if self.by_channel
            else weights[0],
            sigma,
            self.limits and (float(ends.min()), float(ends.max())),
            self._correlation(),
            known if self.is_direct else True,
            self.is_direct,
            self.scales,
            np.sum(np.array(streaks), axis=0) / len(maps) if streaks and self.is_direct else None,
        )


def pose_image(image: Image, options: Options) -> tuple[Posing, Posed]:
    """Just as denoising it would."""
    posing, _, posed = Posing.decide(Layout.of(image, None, None), options, is_cut=False)
    return posing, posed


def _typical(values: Array, valid: Array) -> float:
    step = values.size // 9973 + 1
    some = values.flat[::step][valid.flat[::step]]
    return float(np.median(some)) if some.size else 0.0
