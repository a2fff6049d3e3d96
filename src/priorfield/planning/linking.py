"""Along which axes a stack's planes are alike, from a trial on a few parts of it."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.fft

from priorfield.images.resampling import blurred
from priorfield.operators.protocol import Identity
from priorfield.planning.measured import Measured, Piece
from priorfield.solvers.problem import Problem
from priorfield.stacks.link import Link
from priorfield.stacks.motion import FASTEST
from priorfield.support.arrays import Array

_SPAN, _REPEATS_SPAN = 16, 48  # repeats come in no order, so the far ones count as much
_SMALLEST = 16  # pixels along a side
_SIDE, _PLANES = 128, 48  # of the trial's parts, and in all of them
_MOST_PARTS, _MOST_TRIES = 6, 24
_SLICES, _SCAN_LEVEL = 4, 0.7  # of a scan, to try; and what merging leaves in a usual one
_FINE, _COARSE = 1.5, 6.0  # pixels; the detail between them tells scenes apart
_PLAIN = 4  # times the noise's power, at which that detail counts by half
_ALIKE = 0.4  # the correlation of neighbours' detail; the best shift gives unrelated ones up to 0.3
_COPY = 0.8  # the correlation of two planes' signs; a shift of 12 pixels leaves 0.83
# Shares of the noise's variance that merging must remove, where the planes show anything.
_WORTH_LINKING, _WORTH_FOLLOWING = 0.09, 0.02


class Trial(NamedTuple):
    """Some parts of a stack, along one axis."""

    link: Link
    parts: list[Problem]
    details: list[tuple[Array, Array]]
    """Of each part, and the variance that noise gives them."""

    @property
    def is_alike(self) -> bool:
        """Whether neighbours share their detail at some shift. Planes without any do."""
        shared = signal = 0.0
        for detail, noise in self.details:
            shared += self._best_products(detail).mean()
            signal += (detail**2 - noise).sum(axis=(-2, -1)).mean()
        return shared > _ALIKE * signal

    def best_link(self) -> Link | None:
        """As it serves the parts best, if it is worth its time."""
        shared = self.parts[0].correlation.slices * (self.link.axis == -3)
        link = replace(self.link, shared=shared, has_copies=any(map(self._has_copies, self.parts)))
        still, moving = self._merge(link), self._merge(replace(link, follows=True))
        gain, link = moving if moving[0] > still[0] + _WORTH_FOLLOWING else still
        return link if gain > _WORTH_LINKING else None

    def _has_copies(self, part: Problem) -> bool:
        """Only in a copy does the finest detail have the same sign nearly everywhere."""
        signs = np.sign(np.diff(np.diff(part.y, axis=-1), axis=-2))
        counts = np.moveaxis(
            np.count_nonzero(signs, axis=(-2, -1), keepdims=True), self.link.axis, 0
        )
        return bool((self._best_products(signs) > _COPY * counts[1:, ..., 0, 0].clip(1)).any())

    def _best_products(self, values: Array) -> Array:
        """Of each plane with the next, at the shift that gives the largest."""
        spectra, shifts = (
            scipy.fft.rfft2(np.moveaxis(values, self.link.axis, 0)),
            np.arange(-FASTEST, FASTEST + 1),
        )
        products = scipy.fft.irfft2(spectra[1:] * spectra[:-1].conj(), values.shape[-2:])
        return products[..., shifts[:, None], shifts].max(axis=(-2, -1))

    def _merge(self, link: Link) -> tuple[float, Link]:
        """The share of the noise's variance that goes, and the link with its level."""
        found = [link.merge(part.y, part.spreads, part.correlation)[1] for part in self.parts]
        left = np.concatenate(found, axis=None)[::7]
        # Any empty backgrounds are alike, but there is little to gain in them.
        noise = np.concatenate([one for _, one in self.details], axis=None)[::7]
        weights = (1 - _PLAIN * noise) ** 2 + 1e-6
        level = float(np.quantile(left, 0.5, weights=weights, method="inverted_cdf"))
        return 1 - float(np.average(left**2, weights=weights)), replace(link, level=level)


def trials(measured: Measured, pose: Callable[[Piece], Problem]) -> Iterator[Trial]:
    """One for each axis of the stack."""
    header = measured.volume.header
    for axis in range(-len(header.shape), -2) if min(header.shape[-2:]) >= _SMALLEST else ():
        link = Link(axis, _REPEATS_SPAN if header.axes[axis] == "r" else _SPAN)
        is_stacked = header.axes[axis] != "c" and header.shape[axis] > 1
        if is_stacked and (parts := list(map(pose, _pieces(measured, link)))):
            yield Trial(link, parts, list(map(_detail, parts)))


def scan_links(
    measured: Measured, axis: int, pose: Callable[[Piece], Problem], contrast: float
) -> tuple[Link, ...]:
    """By the first guess of a few slices, which lie along that `axis` of the measurements."""
    first = max(measured.volume.shape[axis] - _SLICES, 0) // 2
    problem = pose(measured.read(measured.slab(axis, slice(first, first + _SLICES))))
    if not problem.weights.any() or min((guess := problem.first_guess()).shape[1:]) < _SMALLEST:
        return ()
    # What is fainter than the image's contrast may be noise or streaks.
    part = Problem(guess, Identity(), np.ones_like(guess), contrast, None)
    link = Link(-3, _SPAN, level=_SCAN_LEVEL)
    return (link,) * bool(Trial(link, [part], [_detail(part)]).is_alike)


def _pieces(measured: Measured, link: Link) -> Iterator[Piece]:
    """Windows that show something."""
    volume = measured.volume
    span = min(link.span, volume.shape[link.axis])
    windows = volume.windows((span, *[1] * (-3 - link.axis), _SIDE, _SIDE))
    pieces = map(measured.read, dict.fromkeys(itertools.islice(windows, _MOST_TRIES)))
    varying = (one for one in pieces if one.valid.any() and np.ptp(one.values[one.valid]) > 0)
    return itertools.islice(varying, min(math.ceil(_PLANES / span), _MOST_PARTS))


def _detail(part: Problem) -> tuple[Array, Array]:
    """Evened out, so that no bright spot decides; and the variance that noise gives it."""
    fine, coarse = (
        blurred(part.y, width) / blurred(np.ones_like(part.y), width) for width in (_FINE, _COARSE)
    )
    detail = part.real * (fine - coarse) / part.spreads / part.correlation.after_blur(_FINE)
    noise = 1 / (blurred(np.square(detail), _COARSE) + _PLAIN)
    return detail * np.sqrt(noise), noise
