"""All that depends on an image as a whole, decided once from a sample of it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from priorfield.estimator.denoiser import Denoiser
from priorfield.images.blocks import Cut
from priorfield.images.fill import LOCAL_CELL
from priorfield.images.header import Header
from priorfield.images.patches import full_window
from priorfield.images.volume import Volume
from priorfield.noise.estimation import each
from priorfield.planning.choose_prior import default_prior, favours_cells, given_prior, is_ct
from priorfield.planning.components import Components
from priorfield.planning.options import Options
from priorfield.planning.posing import Posed, Posing
from priorfield.planning.scaling import check_scale, fitted_scale, measure_contrast, value_span
from priorfield.planning.strength import check_strength
from priorfield.priors.loading import load_prior, public_name
from priorfield.priors.protocol import Prior
from priorfield.solvers.problem import Problem
from priorfield.support.arrays import Array

_LOCAL_REACH = 32  # how far an iteration carries a pixel's influence, to within its tolerance
_MOST_STRETCH = 10  # a scene with so many times the sample's range is of another kind


class Fit(NamedTuple):
    """A prior, made ready for an image or for one of its principal components."""

    prior: Prior
    contrast: float
    denoiser: Denoiser | None

    @classmethod
    def of(cls, prior: Prior, problem: Problem, guess: Array, options: Options) -> Fit | None:
        """`None` for an image without contrast, which sets no scale, or without noise."""
        if is_flat(problem, guess) or (problem.is_direct and problem.sigma == 0):
            return None
        real = np.broadcast_to(problem.real, guess.shape)
        contrast = measure_contrast(guess, real)
        unscaled = prior.with_channel_axis(0).denoiser(options.effort)
        if prior.span is None:
            check_scale(prior, guess, real)
        else:
            gain, black = fitted_scale(prior.span, guess, real)
            prior = prior.rescaled(gain, black)
            if unscaled and problem.is_direct and not unscaled.prior.schedule.adapts:
                return cls(prior, contrast, replace(unscaled, stretch=(gain, black)))
        prior = prior.calibrated(contrast, problem.pixel_noise)
        denoiser = prior.with_channel_axis(0).denoiser(options.effort)
        if denoiser and problem.is_direct:
            noise = problem.patch_noise(prior.patch, prior.channels)
            denoiser = denoiser.adapted(problem.y, real, *noise)
        return cls(prior, contrast, denoiser)


def is_flat(problem: Problem, guess: Array) -> bool:
    real = np.broadcast_to(problem.real, guess.shape)
    return bool(guess.max(initial=-np.inf, where=real) <= guess.min(initial=np.inf, where=real))


@dataclass(frozen=True, repr=False)
class Plan:
    options: Options
    header: Header
    """Of the measurements that it was made for, in the solvers' order."""
    posing: Posing
    chosen: Prior
    """Before it was scaled to the image."""
    span: float
    """From the sample's dark values to its bright ones."""
    components: Components | None = None
    fits: tuple[Fit | None, ...] = ()
    """One, or one for each component. There are none if the image is to stay as it is."""

    @classmethod
    def decide(
        cls, options: Options, header: Header, posing: Posing, sample: Posed, guess: Array
    ) -> Plan:
        problem, channels = sample.problem, header.length("c") * ("c" in header.axes)
        unit = header.unit if posing.operator.is_picture else posing.operator.unit
        real = np.broadcast_to(problem.real, guess.shape)
        if options.prior is None:
            spacing = header.steps.get("z") if posing.is_direct else None
            is_plain = problem.correlation.is_white or not posing.is_direct
            prior = default_prior(
                guess, real, problem.image_noise, unit, channels, spacing, is_plain
            )
            if prior.channels > 1 and posing.is_direct and problem.sigma and favours_cells(problem):
                prior = load_prior("photo")  # each component then gets the prior that fits it
        else:
            prior = given_prior(options.prior, unit, channels > 0)
        full_window(prior.patch, guess.shape)
        check_strength(options.strength, options.operator is None, is_ct(guess, real, unit))
        if prior.denoiser(options.effort) is None:
            _refuse_unused(options, prior)
        plan = cls(options, header, posing, prior, value_span(*sample.piece[:2]))
        if posing.is_direct and problem.sigma == 0:
            return plan
        if options.prior is None and posing.is_direct and channels > prior.channels:
            plan = replace(plan, components=Components.of(problem))
        parts = plan.components.split(problem) if plan.components else [problem]
        return replace(
            plan,
            fits=tuple(
                plan.fit(n, one, one.y if plan.components else guess) for n, one in enumerate(parts)
            ),
        )

    def check_suits(self, volume: Volume) -> None:
        """Other measurements must be of the same kind as the sample."""
        planned, given = self.header, volume.header
        if planned.length("c") != given.length("c") or ("c" in planned.axes) != ("c" in given.axes):
            raise ValueError(
                f"the plan is for other channels: its image had the axes {planned.axes} with "
                f"{planned.length('c')}, and this has {given.axes} with {given.length('c')}"
            )
        if planned.unit and given.unit and planned.unit.casefold() != given.unit.casefold():
            raise ValueError(f"the plan is for {planned.unit}, but the image is in {given.unit}")
        is_told = all(one.sigma is not None for one in each(self.options.noise))
        if is_told and self.chosen.span is None:
            return
        image = volume.sample()[0]
        span = value_span(image.data, image.valid)
        if span > _MOST_STRETCH * self.span and not (is_told and self.span == 0):
            raise ValueError(
                f"the plan's sample spans values of {self.span:.3g}, but these span {span:.3g}, so "
                "its noise and scale do not fit; plan from a sample that shows the subject"
            )

    def fit(self, number: int, problem: Problem, guess: Array) -> Fit | None:
        prior = self.components.prior(number, self.chosen) if self.components else self.chosen
        is_open = self.options.prior is None and prior.name == "photo"
        if is_open and problem.is_direct and problem.sigma and favours_cells(problem):
            prior = load_prior("cells")
        return Fit.of(prior, problem, guess, self.options)

    @property
    def prior(self) -> Prior:
        """As it is used: scaled to the image, or to its first principal component."""
        return next((fit.prior for fit in self.fits if fit), self.chosen)

    def cuts(self, axes: int) -> list[Cut]:
        """Blocks start on the priors' grids, and overlap by as far as a pixel's influence goes."""
        cuts = [Cut()] * (axes - 2) + [Cut(LOCAL_CELL)] * 2  # gaps are filled from cells that size
        is_one_sweep = self.options.method == "auto"
        unfitted = Fit(self.chosen, 0, self.chosen.denoiser(self.options.effort))
        for prior, _, denoiser in [fit for fit in self.fits if fit] or [unfitted]:
            own = (
                denoiser.cuts
                if denoiser and is_one_sweep
                else [Cut(1, _LOCAL_REACH)] * len(prior.patch)
            )
            for axis, cut in enumerate(own, start=-len(own)):
                cuts[axis] = Cut(
                    math.lcm(cuts[axis].step, cut.step), max(cuts[axis].margin, cut.margin)
                )
        return [
            *cuts[:-2],
            *(Cut(one.step, one.margin + self.posing.reach) for one in cuts[-2:]),
        ]

    def describe(self) -> str:
        options = self.options
        return (
            f"{'Denoised' if options.operator is None else 'Restored'} by priorfield: "
            f"prior {public_name(self.prior)}; noise {self.posing.noise}; "
            f"strength {options.strength}" + (f"; keep {options.keep}" if options.keep else "")
        )


def _refuse_unused(options: Options, prior: Prior) -> None:
    for name, default in (("effort", "balanced"), ("device", None)):
        if getattr(options, name) != default:
            raise ValueError(
                f"{name}= (--{name}) is for a GM-MRF, but the prior is {prior}; leave it out"
            )
