"""Metal: a small part of the object that is far denser than the rest.

Its rays are hardened, starved and swamped by scatter, and it would set the scale of a prior. So it
is fitted apart from the rest, by least squares within its outline. Its rays are trusted as far as
the two parts together explain them.
"""

from dataclasses import dataclass, replace
from itertools import islice, takewhile

import numpy as np
from scipy import ndimage

from priorfield.images.fill import fill_gaps, fill_lines
from priorfield.operators.conjugate_gradients import conjugate_steps, dot
from priorfield.operators.protocol import Operator
from priorfield.support.arrays import Array

_DENSER = 4.0  # times the bulk; bone has up to 3 times soft tissue's attenuation
_MOST_RAYS = 0.4  # of those through the object; with more, too few are left to show the rest
_OUTLINE, _AROUND = 0.4, 15  # its streaks lie below this share of the peak in so many pixels
_ABOVE_NOISE = 12  # times the usual second difference of the pixels
_STEPS = 4  # of the fit, each time
_NEAR = 5  # views and detectors, over which a ray's misfit is judged
# These gave the least error on simulated implants.
_CAUTION = 10.0  # a bias that many rays share counts as so many times its square
_LOOSE = 0.04  # the error of a stand-in, as a share of the deepest shadow
_BULKY = 0.55, 1.25  # a cartoon gives these multiples of the bulk one value


@dataclass(frozen=True)
class Metal:
    operator: Operator
    outline: Array
    trace: Array
    """The rays that cross it."""
    image: Array
    """What it adds to the rest of the object."""
    shadow: Array
    """The line integrals of that."""

    @classmethod
    def find(
        cls, operator: Operator, y: Array, known: Array, guess: Array
    ) -> tuple[Metal, Array] | None:
        """In a first `guess`, with a guess at the rest of the object."""
        noise = np.median(np.abs(np.diff(guess[..., ::4, :], 2)))
        if not _ABOVE_NOISE * noise < (least := _DENSER * _bulk(guess)) < guess.max():
            return None
        peaks = ndimage.maximum_filter(guess, _AROUND, axes=(-2, -1))
        outline = guess > np.maximum(_OUTLINE * peaks, least)
        outline = ndimage.maximum_filter(outline, 3, axes=(-2, -1))
        paths = operator.forward(outline.astype(y.dtype))
        trace = paths > 0.002 * paths.max()
        if np.count_nonzero(trace) > _MOST_RAYS * np.count_nonzero(y > 0.1 * np.quantile(y, 0.9)):
            return None
        rest = operator.first_guess(y, known & ~trace)
        rest = fill_gaps(guess, ~outline) if rest is None else rest
        image = outline * (guess - rest)
        return cls(operator, outline, trace, image, operator.forward(image)), rest

    def refitted(self, residual: Array, known: Array, variance: float) -> Metal:
        """To the `residual` of the rest of the object, whose rays have about that `variance`."""
        operator, image, shadow = self.operator, self.image, self.shadow
        steps = conjugate_steps(
            operator.forward,
            lambda _, rays: dot(rays, rays),
            lambda _, rays: self.outline * operator.adjoint(rays),
            self.outline * operator.adjoint(fill_lines(residual - shadow, known)),
            lambda v: v,
        )
        # No prior smooths it, so a step must gain more than fitting the noise would.
        chance = variance * np.count_nonzero(self.outline) / 2
        worthy = takewhile(lambda one: one.gain > chance, islice(steps, _STEPS))
        image = np.maximum(image + sum(one.length * one.direction for one in worthy), 0)
        return replace(self, image=image, shadow=operator.forward(image))

    def trust(self, misfits: Array, weights: Array) -> Array:
        """The share of its weight that a ray keeps, once the bias around it is added to its
        variance. The `misfits` are in standard deviations at a weight of 1."""
        counted = (self.trace & (weights > 0)).astype(misfits.dtype)
        total, noise, count = (
            ndimage.uniform_filter(counted * one, _NEAR, axes=(0, -1))
            for one in (misfits, 1 / (weights + (weights == 0)), 1)
        )
        biases = (total**2 - 2 * noise / _NEAR**2) / (count + 1e-3) ** 2
        usual = max(float(np.sum(biases * counted) / (counted.sum() + 1e-3)), 0)
        return 1 / (1 + _CAUTION * weights * counted * np.maximum(biases, usual))

    def stand_in(self, rest: Array, y: Array, known: Array) -> tuple[Array, float]:
        """For its rays in `y`, with their error, from a cartoon of the `rest` of the object."""
        bulk = _bulk(rest)
        smooth = fill_gaps(ndimage.gaussian_filter(rest, 0.7, axes=(-2, -1)), ~self.outline)
        is_bulk = (_BULKY[0] * bulk < smooth) & (smooth < _BULKY[1] * bulk)
        expected = self.operator.forward(np.where(is_bulk, bulk, smooth.clip(0)).astype(y.dtype))
        bridged = expected + fill_lines(y - expected, known & ~self.trace)
        return bridged, _LOOSE * float(expected.max())


def _bulk(image: Array) -> float:
    """The attenuation of most of the material. Air counts for little, and so does a small mass."""
    values = image.flat[:: image.size // 9973 + 1].clip(0)
    masses = np.minimum(values, np.quantile(values, 0.95)) + 1e-30
    return float(np.quantile(values, 0.5, weights=masses, method="inverted_cdf"))
