"""From any piece of the measurements to the problem that a solver takes, and back."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from priorfield.images.fill import fill_gaps
from priorfield.images.image import Image
from priorfield.noise.channels import ChannelNoise
from priorfield.noise.estimation import AnyNoise, each, fit_noise
from priorfield.noise.gauge import Gauge
from priorfield.noise.spectrum import Correlation
from priorfield.operators.mask import Gaps
from priorfield.operators.protocol import Identity, Operator
from priorfield.planning.layout import Layout
from priorfield.planning.measured import Measured, Piece, known_share_if_rough
from priorfield.planning.options import Limits, Options
from priorfield.planning.weighting import Weighting
from priorfield.solvers.problem import Problem, Scales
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
    by_channel: bool
    limits: Limits
    is_vector: bool = False
    """Whether the measurements are one, which a piece holds as a single row."""
    filling: float = 0.0
    """What a gap tends to, far from any known pixel."""
    weightings: tuple[Weighting, ...] = ()
    gauges: tuple[Gauge | None, ...] = ()
    """For noise that was estimated and is uneven: they find its weights in any image."""
    scales: Scales = Scales()  # noqa: RUF009  (a tuple)

    @classmethod
    def decide(
        cls, layout: Layout, options: Options, is_cut: bool
    ) -> tuple["Posing", Measured, Posed]:
        """With the measurements, whose noise may now have weights, and their sample."""
        noise, header = options.noise, layout.volume.header
        operator = options.operator and layout.arranged(options.operator)
        if (
            "c" in header.axes
            and not isinstance(noise, ChannelNoise)
            and noise.sigma is None
            and noise.weights is None
        ):
            noise = ChannelNoise([noise] * header.length("c"))
        measured = Measured.of(layout, noise)
        gauges: tuple[Gauge | None, ...] = ()
        shares = [None if operator else known_share_if_rough(one) for one in measured.weights]
        if any(share is not None for share in shares):
            operator = Gaps(min(share for share in shares if share is not None))
        elif operator is None:
            noise, measured, gauges = _estimated(noise, options.level, measured)
        own = cls(
            operator or Identity(),
            operator is None,
            isinstance(noise, ChannelNoise),
            options.limits,
            header.shape[0] == 1 and len(np.shape(layout.given)) == 1,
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
        problem = own._problem(y, known, weights)
        suited = own.operator.suited_to(problem.y, problem.weights > 0)
        problem = replace(problem, operator=suited.for_block(problem.y, None))
        own = replace(own, operator=suited, scales=problem.measure_scales())
        return own, measured, Posed(replace(problem, scales=own.scales), piece, y, known)

    @property
    def noise(self) -> AnyNoise:
        """Without its weights."""
        noises = [one.noise for one in self.weightings]
        return ChannelNoise(noises) if self.by_channel else noises[0]

    def __call__(self, piece: Piece) -> Posed:
        y, known, weights = self._known(piece)
        problem = self._problem(y, known, weights)
        operator = self.operator.for_block(problem.y, problem.weights > 0)
        return Posed(replace(problem, operator=operator), piece, y, known)

    def inverse(self, x: Array) -> Array:
        """From the values in which the noise is even."""
        if not self.by_channel:
            return self.weightings[0].inverse(x)
        return np.array([one.inverse(plane) for one, plane in zip(self.weightings, x, strict=True)])

    def _by_channel(self, *arrays: Array) -> list[list[Array]]:
        return [list(array) if self.by_channel else [array] for array in arrays]

    def _known(self, piece: Piece, checks: bool = False) -> tuple[Array, Array, list[Array | None]]:
        """The values with their gaps filled, which are known, and the weights."""
        values, known, weights = piece
        known = known & piece.has_weight if self.operator.is_diagonal else known
        if self.is_direct:
            return fill_gaps(values, known, self.filling), known, weights
        shape = self.operator.checked_shape(values.shape[self.is_vector :], thoroughly=checks)
        known = known.reshape(shape) & self.operator.measured
        weights = [one if one is None else one.reshape(shape[self.by_channel :]) for one in weights]
        return np.where(known, values.reshape(shape), np.float32(0)), known, weights

    def _problem(self, y: Array, known: Array, given: list[Array | None]) -> Problem:
        parts = zip(self.weightings, *self._by_channel(y, known), given, strict=True)
        values, weights = zip(*(one(*part) for one, *part in parts), strict=True)
        sigma, first = max(one.sigma for one in self.weightings), self.weightings[0]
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
            Correlation(
                tuple(one.lags for one in self.weightings), tuple(first.noise.slice_correlation)
            ),
            known if self.is_direct else True,
            self.is_direct,
            self.scales,
        )


def pose_image(image: Image, options: Options) -> tuple[Posing, Posed]:
    """Just as denoising it would."""
    posing, _, posed = Posing.decide(Layout.of(image, None, None), options, is_cut=False)
    return posing, posed


def _estimated(
    noise: AnyNoise, level: float | None, measured: Measured
) -> tuple[AnyNoise, Measured, tuple[Gauge | None, ...]]:
    """Whichever channels' noise was left wholly open."""
    is_open = [one.sigma is None and one.weights is None and not one.gain for one in each(noise)]
    if not any(is_open):
        return noise, measured, ()
    fitted, gauges = fit_noise(measured.volume, level)
    noises = [
        replace(new, spectrum=new.spectrum if one.spectrum is None else one.spectrum)
        if unknown
        else one
        for one, new, unknown in zip(each(noise), fitted, is_open, strict=True)
    ]
    weights = [
        one.weights if unknown else given
        for one, given, unknown in zip(fitted, measured.weights, is_open, strict=True)
    ]
    own = tuple(gauge if unknown else None for gauge, unknown in zip(gauges, is_open, strict=True))
    settled = ChannelNoise(noises) if isinstance(noise, ChannelNoise) else noises[0]
    return settled, replace(measured, weights=weights), own


def _typical(values: Array, valid: Array) -> float:
    step = values.size // 9973 + 1
    some = values.flat[::step][valid.flat[::step]]
    return float(np.median(some)) if some.size else 0.0
