"""Filtered back-projection."""

import numpy as np
from numpy.typing import ArrayLike

from priorfield.images.fill import fill_lines
from priorfield.support.arrays import Array
from priorfield.support.threads import using_threads
from priorfield.tomography.beam import Beam
from priorfield.tomography.checks import check_line_integrals
from priorfield.tomography.filters import WINDOWS


def fbp(sinogram: ArrayLike, beam: Beam, window: str = "ramp", threads: int | None = None) -> Array:
    """The image behind line integrals, in the same units as `reconstruct` gives.

    From sharp to smooth, `window` is ramp, shepp-logan, cosine, hamming or hann.
    Readings that are not finite are interpolated.

    >>> from priorfield import ParallelBeam
    >>> beam = ParallelBeam(np.arange(60) * np.pi / 60, 64)
    >>> round(float(fbp(beam.forward(np.pad(np.ones((32, 32)), 16)), beam)[32, 32]), 1)
    1.0
    """
    if window not in WINDOWS:
        raise ValueError(f"window must be one of {', '.join(WINDOWS)}, but is {window!r}")
    sinograms = beam.by_slice(sinogram).astype(np.float32)
    sinograms = fill_lines(sinograms, np.isfinite(sinograms))
    check_line_integrals(sinograms)
    with using_threads(threads):
        slices = beam.filtered_back_projection(sinograms, window)
    return slices[0] if np.ndim(sinogram) == 2 else slices
