"""Which prior serves an image, and at what scale."""

import os

import numpy as np

from priorfield.estimator.engine import NUMBA
from priorfield.images.hounsfield import is_hounsfield
from priorfield.images.patches import patches_at, spread, spread_patches
from priorfield.planning.scaling import scaled_to
from priorfield.priors.gm_mrf import GMMRF
from priorfield.priors.loading import load_prior
from priorfield.priors.protocol import Prior
from priorfield.support.arrays import Array
from priorfield.support.outputs import PathLike

_FAT = -40.0  # HU; a CT image has fat or air, while most other images have no negative values
_CLOSE_SLICES = 1.3  # mm; farther apart, slices say too little about each other
_COMPARED = 5  # the side of the patches on which priors are compared


def given_prior(prior: Prior | PathLike, unit: str | None, has_channels: bool) -> Prior:
    """The user's own choice, if it fits the image."""
    if isinstance(prior, str | os.PathLike):
        prior = load_prior(prior)
    if not isinstance(prior, Prior):
        raise ValueError(
            f"{type(prior).__name__} is no prior; wrap a density in ImplicitMRF, a mixture in GMMRF"
        )
    if prior.channels > 1 and not has_channels:
        raise ValueError(
            f"the prior has {prior.channels} channels, but the image names none; if it has "
            "channels, say where with channel_axis= (--channel-axis)"
        )
    if unit and prior.unit and unit.casefold() != prior.unit.casefold():
        raise ValueError(
            f"the prior's unit is {prior.unit}, but the image's is {unit}; choose another prior, "
            "or convert this one with prior.rescaled(scale, offset, unit) (for a scan, --water)"
        )
    return prior


def default_prior(
    values: Array,
    valid: Array,
    sigma: float,
    unit: str | None,
    channels: int,
    spacing: float | None,
) -> Prior:
    """From a first guess `values`, with any channels first, whose slices are `spacing` apart."""
    prior = _grey_prior(values, valid, unit, sigma)
    if prior.name == "ct" and spacing is not None and spacing <= _CLOSE_SLICES:
        volume = load_prior("ct-3d")
        return volume if values.shape[-3] >= volume.patch[0] else prior
    if prior.name == "photo" and channels == 3 and _is_colour(values, np.minimum.reduce(valid)):
        return load_prior("photo-rgb")
    return prior


def detail_covariance(channels: Array, valid: Array) -> Array:
    """Between channels, of the step from one corner of a 4x4 block to the other."""
    window = (min(4, channels.shape[-2]), min(4, channels.shape[-1]))
    chosen = spread(valid, window, 20_000)
    steps = []
    for channel in channels:
        patches = patches_at(channel, window, chosen).astype(np.float64)
        halves = np.sign(np.indices(window).sum(axis=0) - (sum(window) - 2) / 2).ravel()
        steps.append(patches @ halves)
    return np.array(steps) @ np.transpose(steps) / max(len(chosen), 1)


def _is_colour(channels: Array, valid: Array) -> bool:
    """Red, green and blue have nearly the same detail, which dyes and energy bins need not."""
    covariance = detail_covariance(channels, valid)
    spreads = np.sqrt(np.diag(covariance))
    alike = (covariance > 0.5 * np.outer(spreads, spreads)).all()
    return bool(alike and spreads.max() < 2 * spreads.min())


def _grey_prior(values: Array, valid: Array, unit: str | None, sigma: float) -> Prior:
    """`ct` for CT in HU, whether or not the unit is named, and `photo` for anything else."""
    if unit:
        return load_prior("ct" if is_hounsfield(unit) else "photo")
    photo = load_prior("photo")
    patches = spread_patches(values, valid, (_COMPARED, _COMPARED), 1000)
    if len(patches) == 0 or np.quantile(patches.mean(axis=1), 0.01) > _FAT:
        return photo
    ct = load_prior("ct")
    fits = [_likelihood(prior, patches, sigma) for prior in (scaled_to(photo, values, valid), ct)]
    return ct if fits[1] > fits[0] else photo


def _likelihood(prior: Prior, patches: Array, sigma: float) -> float:
    assert isinstance(prior, GMMRF)
    corner = np.arange(prior.means.shape[1]).reshape(prior.patch)[:_COMPARED, :_COMPARED]
    mixture = prior.mixture.marginal(corner.ravel()).widened(sigma**2 * np.eye(corner.size))
    # The median, because a few patches of metal or text should not decide.
    classifier = mixture.classifier("float64")
    return float(np.median(NUMBA.classify(classifier, patches.astype(np.float64), 0.5)[1]))
