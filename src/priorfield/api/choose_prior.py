"""Which prior serves an image, and at what scale."""

from typing import TypeVar

import numpy as np

from priorfield.arrays import Array
from priorfield.atomic import PathLike
from priorfield.patches import spread_patches
from priorfield.priors.gm_mrf import GMMRF
from priorfield.priors.loading import load_prior
from priorfield.priors.protocol import Prior

AnyPrior = TypeVar("AnyPrior", bound=Prior)

_FAT = -40.0  # HU; a CT image has fat or air, while most other images have no negative values
_COMPARED = 5  # the side of the patches on which priors are compared


def given_prior(prior: Prior | PathLike, unit: str | None, has_channels: bool) -> Prior:
    """The user's own choice, if it fits the image."""
    if not isinstance(prior, Prior):
        prior = load_prior(prior)
    if prior.channels > 1 and not has_channels:
        raise ValueError(
            f"the prior has {prior.channels} channels, but the image names none; if it has "
            "channels, say where with channel_axis= (--channel-axis)"
        )
    if unit and prior.unit and unit.casefold() != prior.unit.casefold():
        raise ValueError(
            f"the prior's unit is {prior.unit}, but the image's is {unit}; choose another prior, "
            "or convert this one with prior.rescaled(scale, offset, unit)"
        )
    return prior


def default_prior(values: Array, valid: Array, unit: str | None, sigma: float) -> Prior:
    """`ct` for CT in HU, whether or not the unit is named, and `photo` for anything else."""
    if unit:
        return load_prior("ct" if unit.casefold() == "hu" else "photo")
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
    mixture = prior.marginal(corner.ravel()).widened(sigma**2 * np.eye(corner.size))
    # The median, because a few patches of metal or text should not decide.
    return float(np.median(mixture.classifier(np.float64)(patches.astype(np.float64), 1.0)[1]))


def scaled_to(prior: AnyPrior, values: Array, valid: Array) -> AnyPrior:
    """A prior in arbitrary units, stretched so that its black and white are the image's."""
    if prior.span is None:
        return prior
    # Medians of blocks, so that neither noise nor a hot pixel counts as contrast.
    block = (min(4, values.shape[-2]), min(4, values.shape[-1]))
    levels = np.sort(spread_patches(values, valid, block, 8000))[:, block[0] * block[1] // 2]
    if len(levels) == 0 or np.ptp(levels) == 0:
        levels = values[valid]
    darkest, low, high, brightest = np.quantile(levels.astype(np.float64), [0, 0.005, 0.995, 1])
    if high > low:  # a small wild spot must not set the scale
        darkest = max(darkest, low - 4 * (high - low))
        brightest = min(brightest, high + 4 * (high - low))
    return prior.rescaled((brightest - darkest) / prior.span or 1.0, darkest)


def measure_contrast(values: Array, valid: Array) -> float:
    """The typical step between adjacent 4x4 blocks, which noise and blur barely change."""
    side = min(4, values.shape[-2], max(values.shape[-1] // 2, 1))
    contrasts = []
    for window in ((side, 2 * side), (2 * side, side)):
        if all(np.less_equal(window, values.shape[-2:])):
            patches = spread_patches(values, valid, window, 2000).reshape(-1, *window)
            halves = np.split(patches.astype(np.float64), 2, axis=1 + (window[1] > window[0]))
            contrasts.extend(np.abs((halves[0] - halves[1]).mean(axis=(1, 2))))
    # The mean of all but the largest, so that a small wild spot does not count.
    typical = np.sort(contrasts)[: len(contrasts) - len(contrasts) // 100].sum() / max(
        len(contrasts), 1
    )
    return float(typical) or float(values[valid].std(dtype=np.float64))
