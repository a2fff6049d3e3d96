"""Finding small things that one plane alone shows, which a whole tile is too large to notice."""

import numpy as np

from priorfield.images.resampling import blurred
from priorfield.noise.spectrum import Correlation
from priorfield.support.arrays import Array

_WIDTHS = 1.4, 2.8  # pixels, of the spots that are looked for
_CHANCE, _CERTAIN = 4.0, 5.0  # standard deviations
_SPREADING = 25  # only a faint spot's middle stands out, so a pixel's worth claims all of it


def events(removed: Array, noise: Correlation) -> Array:
    """From 0 to 1: where what was `removed`, in units of the noise, is too strong to be noise."""
    found = np.zeros_like(removed)
    for width in _WIDTHS:
        sizes = np.abs(blurred(removed, width)) / np.float32(noise.after_blur(width))
        sure = np.clip((sizes - _CHANCE) / (_CERTAIN - _CHANCE), 0, 1)
        found += _SPREADING * blurred(sure, 1.3 * width)
    return np.minimum(found, 1)
