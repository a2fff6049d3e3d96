"""Noise whose direction changes from place to place, as CT's streaks do."""

from functools import cache

import numpy as np
import scipy.fft

from priorfield.support.arrays import Array

REACH = 8
"""Of the filter, in pixels."""
STRONGEST = 1.5
"""Of the streaks that it can undo."""


@cache
def _kernel() -> Array:
    """Complex taps whose response at the angle `a` is about `exp(-2ia)`."""
    down, across = np.meshgrid(*[np.fft.fftfreq(64)] * 2, indexing="ij")
    # The direction of the highest frequencies is ambiguous, and the mean has none.
    response = np.exp(-2j * np.arctan2(down, across) - (2.2 * np.hypot(down, across)) ** 8)
    response[0, 0] = 0
    taps = np.roll(np.fft.ifft2(response), REACH, (0, 1))[: 2 * REACH + 1, : 2 * REACH + 1]
    taper = np.cos(np.pi / 2 * np.arange(-REACH, REACH + 1) / (REACH + 1))
    return taps * np.outer(taper, taper)


def restreaked(values: Array, streaks: Array) -> Array:
    """With the power at each angle `a` multiplied by about `exp(Re(streaks exp(-2ia)))`.

    The opposite `streaks` undo it, to within their fourth power.
    """
    margins = [(0, 0)] * (values.ndim - 2) + [(REACH, REACH)] * 2
    size = [scipy.fft.next_fast_len(side + 2 * REACH) for side in values.shape[-2:]]
    response = scipy.fft.fft2(_kernel().astype(np.complex64), size)
    rows, columns = (slice(2 * REACH, 2 * REACH + side) for side in values.shape[-2:])

    def step(image: Array) -> Array:
        transform = scipy.fft.fft2(np.pad(image, margins, "reflect"), size) * response
        return (streaks * scipy.fft.ifft2(transform, overwrite_x=True)[..., rows, columns]).real / 2

    first = step(values)
    return values + first + step(first) / 2
