"""All that depends on an image as a whole, decided once from a sample of it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from priorfield.estimator.denoiser import Denoiser
from priorfield.images.blocks import Cut
from priorfield.images.fill import LOCAL_CELL
from priorfield.images.header import UNNAMED, Header
from priorfield.images.patches import full_window
from priorfield.images.volume import Volume
from priorfield.noise.estimation import each
from priorfield.planning.choose_prior import default_prior, favours_cells, given_prior, is_ct
from priorfield.planning.components import Components
from priorfield.planning.linking import scan_links, trials
from priorfield.planning.measured import Measured, Piece
from priorfield.planning.options import Options
from priorfield.planning.posing import Posed, Posing
from priorfield.planning.scaling import check_scale, fitted_scale, measure_contrast, value_span
from priorfield.planning.strength import check_strength
from priorfield.priors.loading import load_prior, public_name
from priorfield.priors.protocol import Prior
from priorfield.solvers.problem import Problem
from priorfield.stacks.link import Link
from priorfield.support.arrays import Array, Shape

_LOCAL_REACH = 32  # how far an iteration carries a pixel's influence, to within its tolerance
_THIN_MARGINS = 8, 4, 2  # planes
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
    links: tuple[Link, ...] = ()
    is_mixed: bool = False
    """Whether the planes are unrelated images with unlike noise, so each needs its own plan."""

    @classmethod
    def decide(
        cls, options: Options, header: Header, posing: Posing, sample: Posed, guess: Array
    ) -> Plan:
        problem, channels = sample.problem, header.length("c") * ("c" in header.axes)
        unit = header.unit if posing.operator.is_picture else posing.operator.unit
        real = np.broadcast_to(problem.real, guess.shape)
        if options.prior is None:
            is_plain = problem.correlation.is_white or not posing.is_direct
            prior = default_prior(guess, real, problem.image_noise, unit, channels, is_plain)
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

    def for_stack(self, measured: Measured) -> Plan:
        """With what its planes have in common."""
        options, posing, fit = self.options, self.posing, next(filter(None, self.fits), None)
        # A prior with deep patches links planes by itself.
        if fit is None or options.method != "auto" or len(fit.prior.patch) > 2:
            return self
        may_link, shape = options.link and fit.denoiser, measured.volume.shape

        def pose(piece: Piece) -> Problem:
            problem = posing(piece).problem
            return next(self.components.split(problem)) if self.components else problem

        axis = posing.operator.slice_axis if len(shape) == 3 else None
        if may_link and axis is not None and shape[axis] > 1:
            return replace(self, links=scan_links(measured, axis, pose, fit.contrast))
        is_uneven = any(one and one.is_uneven for one in posing.gauges)
        if not (posing.is_direct and (may_link or is_uneven)):
            return self
        tried = list(trials(measured, pose))
        alike = [one for one in tried if one.is_alike]
        links = tuple(filter(None, (one.best_link() for one in alike if may_link)))
        is_mixed = is_uneven and bool(tried) and not alike and options.callback is None
        return replace(self, links=links, is_mixed=is_mixed)

    def links_in(self, shape: Shape) -> tuple[Link, ...]:
        """Those that an image of that shape has the planes for."""
        planes = shape["c" in self.header.axes :]
        return tuple(one for one in self.links if (1, *planes)[max(one.axis, -len(planes) - 1)] > 1)

    def describe_links(self) -> str:
        if self.is_mixed:
            return "none; each plane gets its own noise and prior"
        if self.options.operator is not None:
            return "between slices" if self.links else "none"
        names = (self.header.axes[link.axis].replace(UNNAMED, "the stack") for link in self.links)
        moves = any(link.follows for link in self.links)
        return (
            ", ".join([*(f"along {name}" for name in names), *["following motion"] * moves])
            or "none"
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

    def cuts(self, axes: int, links: Sequence[Link] = ()) -> list[Cut]:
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
        around = [Cut(1, self.posing.reach), *(link.plane_cut for link in links)]
        for link in links:
            cuts[link.axis] = link.cut
        for axis, (step, margin) in itertools.product((-2, -1), around):
            cuts[axis] = Cut(math.lcm(cuts[axis].step, step), cuts[axis].margin + margin)
        return cuts

    def ways_to_cut(self, shape: Shape) -> list[list[Cut | None]]:
        """For an image of that shape, from the best to the one that needs the least room."""
        if self.options.operator is not None:
            thin = [Cut(most, most) for most in _THIN_MARGINS[-1:] if self.links]
            return [[cut, None, None] for cut in (*thin, self.cuts(3)[0])]
        whole: list[Cut | None] = [None] * ("c" in self.header.axes)
        links = self.links_in(shape)
        full, bare = (self.cuts(len(shape) - len(whole), own) for own in (links, ()))
        if self.is_mixed:
            return [[*whole, *bare[:-2], None, None], [*whole, *bare]]
        # With thinner margins, the planes at a block's ends have fewer others to draw on.
        thinner = [
            [Cut(min(one.step, most), min(one.margin, most)) for one in full[:-2]] + bare[-2:]
            for most in _THIN_MARGINS
        ]
        return [[*whole, *cuts] for cuts in (full, *thinner, bare)][0 if links else -1 :]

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
