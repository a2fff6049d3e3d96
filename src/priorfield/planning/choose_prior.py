"""Which prior serves an image, and at what scale."""

import os

import numpy as np

from priorfield.estimator.engine import NUMBA
from priorfield.images.hounsfield import may_be_ct
from priorfield.images.patches import centres_at, patches_at, spread, spread_patches
from priorfield.images.resampling import shrink
from priorfield.noise.bands import SIDE
from priorfield.noise.channels import detail_covariance
from priorfield.planning.scaling import fitted_scale, scaled_to
from priorfield.priors.gm_mrf import GMMRF
from priorfield.priors.loading import load_prior
from priorfield.priors.protocol import Prior
from priorfield.solvers.problem import Problem
from priorfield.support.arrays import Array
from priorfield.support.outputs import PathLike

_NOISIEST_CT = 500  # HU; beyond it, noise alone can take a dark image below 0
_COMPARED = 5  # the side of the patches on which priors are compared
_FULL_DETAIL = 3  # times the noise's variance
_LARGEST_ODDS = 10  # in logs, so that a few odd patches do not decide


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
    is_plain: bool,
) -> Prior:
    """From a first guess `values`, with any channels first.

    `photo-rgb` has been tuned only for noise that `is_plain`: white, and each channel's own.
    """
    prior = _grey_prior(values, valid, unit, sigma)
    if (
        prior.name == "photo"
        and channels == 3
        and is_plain
        and _is_colour(values, np.minimum.reduce(valid))
    ):
        return load_prior("photo-rgb")
    return prior


def _is_colour(channels: Array, valid: Array) -> bool:
    """Red, green and blue have nearly the same detail, which dyes and energy bins need not."""
    covariance = detail_covariance(channels, valid)
    spreads = np.sqrt(np.diag(covariance))
    alike = (covariance > 0.5 * np.outer(spreads, spreads)).all()
    return bool(alike and spreads.max() < 2 * spreads.min())


def is_ct(values: Array, valid: Array, unit: str | None) -> bool:
    block = tuple(min(side, SIDE) for side in values.shape[-2:])
    return may_be_ct(unit, spread_patches(values, valid, block, 1000).mean(axis=1))


def _grey_prior(values: Array, valid: Array, unit: str | None, sigma: float) -> Prior:
    """`ct` for CT in HU, and `photo` for anything else. Without a unit, CT must also fit better."""
    photo = load_prior("photo")
    if not is_ct(values, valid, unit) or (not unit and sigma > _NOISIEST_CT):
        return photo
    if unit or min(values.shape[-2:]) < _COMPARED:
        return load_prior("ct")
    patches = spread_patches(values, valid, (_COMPARED, _COMPARED), 1000)
    ct = load_prior("ct")
    noise = sigma**2 * np.eye(_COMPARED**2)
    # The median, because a few patches of metal or text should not decide.
    as_photo, as_ct = (
        np.median(_log_densities(prior, patches, noise))
        for prior in (scaled_to(photo, values, valid), ct)
    )
    return ct if as_ct > as_photo else photo


def favours_cells(problem: Problem) -> bool:
    """Whether a noisy image is more likely under `cells` than under `photo`.

    They are compared at half its size, where the noise hides less.
    """
    window, real = (_COMPARED,) * 2, np.broadcast_to(problem.real, problem.y.shape)
    halved = real[..., ::2, ::2]
    if min(halved.shape[-2:]) < _COMPARED or not len(chosen := spread(halved, window, 800)):
        return False
    photo, cells = load_prior("photo"), load_prior("cells")
    assert photo.span is not None and cells.span == photo.span
    gain, black = fitted_scale(photo.span, problem.y, real)
    covariance, sigma, levels = problem.patch_noise(window, 1)
    patches = (patches_at(shrink(problem.y, 2), window, chosen).astype(float) - black) / gain
    if levels is not None:
        patches = NUMBA.shrink_detail(patches, centres_at(levels[..., ::2, ::2], window, chosen))
    noise = covariance(2) * (sigma / gain) ** 2
    odds = _log_densities(cells, patches, noise) - _log_densities(photo, patches, noise)
    # On a flat patch both leave the same error, so it counts for less.
    detail = np.minimum(patches.var(axis=1), _FULL_DETAIL * (noise[0, 0] - noise.mean()))
    return bool(np.nansum(detail * odds.clip(-_LARGEST_ODDS, _LARGEST_ODDS)) > 0)


def _log_densities(prior: Prior, patches: Array, noise: Array) -> Array:
    assert isinstance(prior, GMMRF)
    middle = tuple(
        slice(first := (side - _COMPARED) // 2, first + _COMPARED) for side in prior.patch
    )
    mixture = prior.mixture.marginal(
        np.arange(prior.mixture.size).reshape(prior.patch)[middle].ravel()
    )
    classifier = mixture.widened(noise).classifier("float64")
    return NUMBA.e_step(classifier, patches.astype(np.float64), 0.5)[1]
