"""The noise model of one channel, from what the network reads in a few of its planes."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from priorfield.images.fill import fill_gaps, local_mean
from priorfield.images.hounsfield import may_be_ct
from priorfield.images.image import Image
from priorfield.noise.bands import SIDE
from priorfield.noise.gauge import Gauge
from priorfield.noise.law import DIM_SIDE, fit_law
from priorfield.noise.level import too_small
from priorfield.noise.model import NoiseModel
from priorfield.noise.outliers import without_outliers
from priorfield.noise.sighting import Sightings
from priorfield.noise.slices import slice_correlation
from priorfield.noise.sparse_counts import sparse_counts
from priorfield.noise.spectrum import resampled
from priorfield.support.arrays import Array, Shape, non_negative

_BODY = -400.0  # HU: above air and lung
_FEWEST_BLOCKS = 20
_PILE = 16, 1 / 2000  # the fewest pixels, and their least share, that show an extreme to be a limit
_LARGEST_SPECTRUM = 2**22  # values; a larger plane gets a square spectrum of 512x512
# Departures below these cost a filter less than the error in measuring them.
EVEN = 1.2  # the ratio of the loud levels to the quiet ones
_MANY = 15  # photons; the power of fewer varies from block to block by itself
_FINE = 2.3  # the range of the log of a spectrum
_VARIED = 1.33  # likewise, in the fine detail itself
_ROUND = 0.2  # the RMS of the streaks


class Known(NamedTuple):
    """What is said of noise that is otherwise to be estimated."""

    level: float | None = None
    """The standard deviation in a typical flat region."""
    gain: float = 0.0
    offset: float | None = None
    factor: float = 1.0
    """By which a trial has shown the estimate to be too low."""


class ChannelFit(NamedTuple):
    noise: NoiseModel
    gauge: Gauge | None = None
    seen: Sightings = Sightings()


def fit_channel(image: Image, known: Known, shape: Shape) -> ChannelFit:
    """`image` is a sample of a channel of that `shape`."""
    level = None if known.level is None else non_negative(known.level, "noise")
    if level == 0 or (level and min(image.shape[-2:]) < 2 * SIDE):
        return ChannelFit(NoiseModel(level))
    if min(image.shape[-2:]) < SIDE:
        raise too_small(image.shape)
    if not (level or known.gain) and (counts := sparse_counts(image.data, image.valid)):
        return ChannelFit(counts)
    seen = Sightings.of(image)
    if not seen:
        return ChannelFit(NoiseModel(level or 0.0))
    valid = np.array([image.valid[n] for n in seen])
    planes = fill_gaps(np.array([image.data[n] for n in seen]), valid)
    noise, is_uneven, is_wary = NoiseModel(level or 0.0), False, False
    if seen.verdicts.is_noisy or known.gain:
        rough = NoiseModel(float(np.median(seen.joined("variances"))) ** 0.5)
        mended = without_outliers(planes, rough) if seen.verdicts.has_outliers else planes
        values = mended[valid], local_mean(mended, DIM_SIDE)[valid]
        noise = _fit_noise(image, seen, values, known, shape)
        # Back-projection in any unit leaves little noise at the lowest frequencies.
        is_wary = not (_is_ct(image, seen) or seen.is_band_pass or noise.rician)
        if is_wary and not (level or known.gain) and _is_texture(seen, noise):
            faintest = np.quantile(seen.joined("observed"), 0.05) * np.exp(seen.shape.min())
            noise = NoiseModel(float(faintest / 2) ** 0.5)
        else:
            is_uneven = _is_uneven(seen, noise, is_wary)
    if seen.verdicts.has_outliers:
        share = np.mean((without_outliers(planes, noise) != planes) & valid)
        noise = replace(noise, outliers=math.ceil(share * math.prod(shape) - 1e-6))
    noise = replace(noise, lines=seen.has_lines)
    typical = float(np.median(noise.variance(seen.means))) ** 0.5
    factor = level / typical if level else known.factor
    return ChannelFit(noise.scaled(factor), Gauge.of(noise, is_uneven, is_wary), seen)


def _is_ct(image: Image, seen: Sightings) -> bool:
    return may_be_ct(image.unit, seen.means) and (bool(image.unit) or seen.means.min() < _BODY)


def _is_uneven(seen: Sightings, noise: NoiseModel, is_wary: bool) -> bool:
    levels = np.concatenate(
        [one.relative_levels(noise, is_wary)[one.counted] for one in seen.values()]
    )
    # A law is only near the truth, so beside one it takes more.
    even = EVEN ** (1 + noise.follows_signal / 2)
    # Texture can raise the level a little where no block is flat, so there it takes more too.
    trusted = _ratio(levels, seen.joined("trust") ** is_wary)
    return trusted > even or _ratio(levels, np.ones_like(levels)) > even * EVEN


def _ratio(values: Array, weights: Array) -> float:
    """Of the 95th percentile to the 5th."""
    low, high = np.quantile(values, [0.05, 0.95], weights=weights + 1e-30, method="inverted_cdf")
    return float(high / low)


def _is_texture(seen: Sightings, noise: NoiseModel) -> bool:
    """A picture shows something. If it is all one fine grain that varies, that is its subject."""
    typical = float(np.median(noise.variance(seen.means)))
    is_grain = noise.spectrum is not None and not seen.has_lines
    is_normal = typical > _MANY * noise.gain**2 and not (
        noise.speckle or np.isfinite(noise.clipped[0])
    )
    if not (is_grain and is_normal and np.var(seen.means) < typical):
        return False
    ratios = []
    for one in seen.values():
        shares = one.observed / (noise.variance(one.means[0]) + typical / 100) * one.counted
        total, count = (
            gaussian_filter(part, SIDE / one.stride) for part in (shares, 1.0 * one.counted)
        )
        ratios.append(_ratio(total[one.counted] / count[one.counted], count[one.counted]))
    # A steep spectrum is more like that of noise, so it takes more variation.
    steepness = max(np.ptp(seen.shape) / _FINE, 1)
    return bool(np.log(np.median(ratios)) > 2 * np.log(_VARIED) * steepness**4)


def _fit_noise(
    image: Image,
    seen: Sightings,
    values: tuple[Array, Array],
    known: Known,
    shape: Shape,
) -> NoiseModel:
    """All but the outliers, the lines and the weights."""
    is_ct = _is_ct(image, seen)
    # In CT the body's noise matters, not the air's.
    matters = seen.means > _BODY
    matters |= not is_ct or np.count_nonzero(matters) < _FEWEST_BLOCKS
    noise = NoiseModel(float(np.median(seen.joined("variances")[matters])) ** 0.5)
    if seen.verdicts.is_rician and values[0].min() >= 0 and not known.gain:
        noise = replace(noise, rician=True)
    elif not is_ct:
        noise = _fit_sensor(seen, *values, known)
    spectrum, streaks = seen.spectrum, np.abs(seen.joined("streaks")[matters])
    size = shape[-2:] if math.prod(shape[-2:]) <= _LARGEST_SPECTRUM else (512, 512)
    return replace(
        noise,
        spectrum=None if spectrum is None else resampled(spectrum, size),
        streaks=spectrum is not None and bool(np.mean(streaks**2) > _ROUND**2),
        slice_correlation=slice_correlation(image.data, image.valid, _BODY if is_ct else -math.inf),
    )


def _fit_sensor(seen: Sightings, values: Array, local: Array, known: Known) -> NoiseModel:
    """How the noise follows the signal, and where the values are cut off."""
    least, most = float(values.min()), float(values.max())
    fewest = max(_PILE[0], _PILE[1] * values.size)
    has_floor, has_ceiling = (
        bool(np.count_nonzero(values == end) >= fewest) for end in (least, most)
    )
    is_counted = has_floor and not seen.verdicts.is_cut_below
    blocks = seen.means, seen.joined("variances"), seen.joined("trust")
    law = fit_law(
        *blocks,
        least,
        float(np.quantile(local[::7], 0.001)),
        is_counted,
        known.gain,
        1 + seen.verdicts.is_speckle if seen.verdicts.follows_signal else 0,
    )
    if known.offset is not None:
        variance = float(law.variance(law.offset)) + known.gain * (known.offset - law.offset)
        law = replace(law, sigma=max(variance, 0) ** 0.5, offset=known.offset)
    low = least if has_floor and (not is_counted or law.sigma == 0) else -math.inf
    return replace(law, clipped=(low, most if has_ceiling else math.inf))
