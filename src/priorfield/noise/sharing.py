"""What the noise of an image's channels has in common."""

import math
from collections.abc import Sequence

import numpy as np

from priorfield.images.fill import fill_gaps
from priorfield.images.image import Image
from priorfield.noise.channels import Shared, principal_axes
from priorfield.noise.fitting import EVEN, ChannelFit
from priorfield.noise.outliers import without_outliers
from priorfield.noise.sighting import Sightings
from priorfield.noise.stabilise import Stabiliser
from priorfield.support.arrays import Array
from priorfield.support.threads import parallel_map

_DIFFERENCE = 0.5  # the weights of a difference between channels sum to less than this


def wholly_shared(count: int, spectrum: Array | None) -> Shared:
    """By so many copies of one channel."""
    axes = np.linalg.qr(np.ones((count, 1)), "complete")[0].T
    return Shared(axes, count**0.5 * np.eye(count)[0], (spectrum,) * count)


def fit_shared(channels: Sequence[Image], fits: Sequence[ChannelFit]) -> Shared | None:
    """The noise along the channels' principal axes, unless it is white and independent."""
    noisy = [n for n, fit in enumerate(fits) if fit.seen and not fit.noise.is_none]
    if len(noisy) < 2:
        return None
    planes = list(fits[noisy[0]].seen)
    planes = planes[:: math.ceil(len(planes) / 2)]
    valid = np.all([[one.valid[n] for n in planes] for one in channels], axis=0)
    if not valid.any():
        return None
    even = np.zeros((len(fits), *valid.shape), np.float32)
    for n in noisy:
        noise, values = fits[n].noise, np.array([channels[n].data[plane] for plane in planes])
        values = fill_gaps(values, valid)
        values = without_outliers(values, noise) if noise.outliers else values
        stabiliser = Stabiliser(noise, values[valid])
        even[n] = stabiliser.forward(values) / stabiliser.sigma
    axes = principal_axes(even, valid)

    def sight(axis: Array) -> Sightings:
        part = Image(np.tensordot(axis, even, 1), valid=valid)
        return Sightings.of(part, is_difference=abs(axis.sum()) < _DIFFERENCE)

    seen = list(parallel_map(sight, list(axes)))
    levels = np.sqrt([np.median(one.joined("variances")) if one else 0 for one in seen])
    spectra = tuple(one.spectrum if one else None for one in seen)
    is_white = all(fit.noise.spectrum is None for fit in fits)
    if is_white and levels.max() < EVEN * np.sort(levels)[-len(noisy)]:
        return None
    return Shared(axes, levels, spectra)
