"""Filtered back-projection."""

from numpy.typing import ArrayLike

from priorfield.support.arrays import Array
from priorfield.tomography.beam import Beam


def fbp(sinogram: ArrayLike, beam: Beam, window: str = "ramp", threads: int | None = None) -> Array:
    """The image behind line integrals, in the same units as `reconstruct` gives.

    From sharp to smooth, `window` is ramp, shepp-logan, cosine, hamming or hann.
    Readings that are not finite are interpolated.

    >>> import numpy as np
    >>> from priorfield import ParallelBeam
    >>> beam = ParallelBeam(np.arange(60) * np.pi / 60, 64)
    >>> round(float(fbp(beam.forward(np.pad(np.ones((32, 32)), 16)), beam)[32, 32]), 1)
    1.0
    """
    return beam.fbp(sinogram, window, threads)
