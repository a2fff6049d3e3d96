"""The data term of a scan, in which a ray that disagrees with the rest loses its weight."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from priorfield.images.fill import fill_lines
from priorfield.operators.protocol import Proximal
from priorfield.solvers.problem import Problem
from priorfield.solvers.result import Estimate, Rays
from priorfield.support.arrays import Array
from priorfield.tomography.metal import Metal
from priorfield.tomography.multipliers import Multipliers
from priorfield.tomography.scanner import Scanner
from priorfield.tomography.strays import ray_noise

_BRIDGED = 5  # detectors; narrower gaps get stand-ins
_MOST_BRIDGED = 0.1  # of the rays; more would count their neighbours twice over


def data_term(problem: Problem, credible: Array) -> Problem:
    """The one that suits the `problem`'s measurements."""
    is_scan = isinstance(problem.operator, Scanner) and credible.any()
    return ResistantProblem.of(problem, credible) if is_scan else problem


def _bridged(y: Array, weights: Array, expected: Array | float) -> tuple[Array, Array]:
    """With stand-ins for bad detectors, which differ from the `expected` as their neighbours do."""
    if (known := weights > 0).all():
        return y, weights
    is_narrow = minimum_filter1d(maximum_filter1d(known, _BRIDGED), _BRIDGED) & ~known
    is_narrow = minimum_filter1d(is_narrow, _BRIDGED, axis=0)  # a lone ray is not missed
    if not 0 < is_narrow.mean() < _MOST_BRIDGED:
        return y, weights
    return (
        np.where(is_narrow, expected + fill_lines(y - expected, known), y),
        np.where(is_narrow, fill_lines(weights, known), weights),
    )


@dataclass(frozen=True, kw_only=True)
class ResistantProblem(Problem):
    """Its `y` and `weights` are those of the object without its metal, and without the strays.

    Whatever is inconsistent in a scan gathers where rays are missing, as a false ring or band. So
    those have stand-ins, which their neighbours and the estimate predict.
    """

    operator: Scanner
    stated: Problem
    strays: Array
    guess: Array
    metal: Metal | None = None
    trust: Array | float = 1.0
    """The share of its stated weight that a ray through metal keeps."""
    last: Proximal | None = None
    """That of the problem before it was reweighted, if that was used."""

    @classmethod
    def of(cls, stated: Problem, credible: Array) -> ResistantProblem:
        y, weights = _bridged(stated.y, stated.weights * credible, 0.0)
        plain = replace(stated, y=y, weights=weights)
        given = {field.name: getattr(plain, field.name) for field in fields(plain)}
        strays = (stated.weights > 0) & ~credible
        own = cls(**given, stated=stated, strays=strays, guess=plain.first_guess())
        if (found := Metal.find(own.operator, own.y, credible, own.guess)) is None:
            return own
        metal, rest = found
        return replace(own, metal=metal, guess=rest)._judged(rest, finds_strays=False)

    @property
    def reweightings(self) -> int:
        return 3 if self.metal else 2

    @cached_property
    def proximal(self) -> Proximal:
        if isinstance(self.last, Multipliers):
            return self.last.reweighted(self.y, self.weights)
        return self.operator.proximal(self.y, self.weights)

    def first_guess(self) -> Array:
        return self.guess

    def reweighted(self, x: Array) -> ResistantProblem:
        return self._judged(x, finds_strays=True)

    def _judged(self, x: Array, finds_strays: bool) -> ResistantProblem:
        y, weights, metal, strays = self.stated.y, self.stated.weights, self.metal, self.strays
        x = x.astype(y.dtype, copy=False)
        expected = self.operator.forward(x)
        if metal:
            crossing = weights[metal.trace & (weights > 0)]
            variance = self._spread**2 / float(np.median(crossing)) if crossing.size else 0.0
            metal = metal.refitted(y - expected, (weights > 0) & ~strays, variance)
            y = y - metal.shadow
        if finds_strays:
            strays = self.operator.strays(self.stated.y, y - expected, weights)
        weights, trust = weights * ~strays, self.trust
        known = weights > 0
        if not metal and known.all() and not self.strays.any():
            return self
        if metal:
            # An estimate takes in the bias of rays that it trusts, but a cartoon does not.
            stand_in, error = metal.stand_in(x, y, known)
            beyond = y - np.clip(y, stand_in - error, stand_in + error)
            trust = np.minimum(
                *(metal.trust(one / self._spread, weights) for one in (y - expected, beyond))
            )
            extra = (1 - trust) * min((self._spread / error) ** 2, 1) if error else 0
            weights = weights * trust + extra
            y = y + (stand_in - y) * extra / (weights + (weights == 0))
        y, weights = _bridged(y, weights, expected)
        last = vars(self).get("proximal")
        return replace(
            self, y=y, weights=weights, strays=strays, metal=metal, trust=trust, last=last
        )

    @cached_property
    def _spread(self) -> float:
        """Even exact measurements have one, since pixels cannot fit them."""
        return self.sigma or ray_noise(self.stated.y, self.stated.weights) or 1.0

    def whole(self, x: Array) -> Array:
        return x + self.metal.image if self.metal else x

    def concluded(self, estimate: Estimate) -> Estimate:
        x, (y, weights) = self.whole(estimate.x), (self.stated.y, self.stated.weights)
        residual = (y - self.operator.forward(x.astype(y.dtype))) * np.sqrt(weights) / self._spread
        is_kept = (weights > 0) & ~self.strays
        trust, middle = is_kept * self.trust, (slice(None), *(n // 2 for n in y.shape[1:-1]))
        aside, distrusted = int(np.sum(~is_kept)), int(np.sum(is_kept & (trust < 0.5)))
        shown = (one[middle].astype(np.float32) for one in (residual, trust))
        rays = Rays(y.size, aside, distrusted, *shown)
        return estimate._replace(x=x, rays=rays)
