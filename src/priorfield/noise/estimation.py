"""Finding the whole noise model in a noisy image."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from priorfield.images.hounsfield import is_hounsfield
from priorfield.images.image import Image, as_image
from priorfield.images.volume import Volume
from priorfield.noise import flats
from priorfield.noise.channels import ChannelNoise
from priorfield.noise.gauge import BODY, Gauge, LevelMap, gauge_volume
from priorfield.noise.level import Blocks, measure_blocks, photon_curve
from priorfield.noise.model import NoiseModel
from priorfield.noise.slices import slice_correlation
from priorfield.noise.spectrum import resampled
from priorfield.noise.stabilise import Stabiliser
from priorfield.support.arrays import Array, Shape, is_lazy, non_negative
from priorfield.support.threads import parallel_map, using_threads

_SPECTRUM_PIXELS = 6 * 512**2
_LARGEST_SPECTRUM = 2**22  # values; a larger plane gets a square spectrum of 512x512
_EVEN = 1.2  # levels within this ratio of each other count as one


class Noise(NoiseModel):
    """Noise of the variance `(sigma^2 + gain max(x - offset, 0)) / weight` at a value `x`.

    >>> print(Noise(sigma=20))
    20
    """

    @classmethod
    def estimate(cls, y: Any, sigma: float | None = None, channel_axis: int | None = None) -> Any:
        """The spectrum, the level at each pixel and any photon noise of an image or a stack.

        An image with channels gives a tuple, with a `Noise` for each. If the standard deviation in
        a typical flat region is known, give it as `sigma`.

        >>> round(Noise.estimate(np.random.default_rng(0).normal(0, 5, (99, 99))).sigma)
        5
        """
        volume = Volume.of(y if is_lazy(y) else as_image(y, channel_axis), channel_axis)
        noises = [
            one
            if is_lazy(y) or one.weights is None
            else replace(one, weights=np.asarray(one.weights))
            for one in fit_noise(volume, sigma)[0]
        ]
        return noises[0] if volume.channel_axis is None else ChannelNoise(noises)


AnyNoise = Noise | ChannelNoise


def each(noise: AnyNoise) -> tuple[Noise, ...]:
    return noise if isinstance(noise, ChannelNoise) else (noise,)


class _Fit(NamedTuple):
    noise: Noise
    typical: float
    """The standard deviation in a typical flat region."""
    gauge: Gauge | None = None
    """If the noise is uneven."""
    grids: Array | None = None
    """The gauge's readings in the planes that were fitted."""


def fit_noise(volume: Volume, sigma: float | None) -> tuple[list[Noise], list[Gauge | None]]:
    """Each channel's, with lazy weights, and the gauge that finds those."""
    with using_threads():
        sample, windows = volume.sample()
        shape = tuple(volume.shape[axis] for axis in volume.axes)
        count = 0 if sample.channel_axis is None else sample.shape[sample.channel_axis]
        channels = [sample.channel(n) for n in range(count)] or [sample]
        fits = [_fit_grey(channel, sigma, shape[-2:]) for channel in channels]
        gauges = [fit.gauge for fit in fits]
        weights = measure_weights(gauges, volume, None if windows else [fit.grids for fit in fits])
    return [replace(fit.noise, weights=own) for fit, own in zip(fits, weights, strict=True)], gauges


def measure_weights(
    gauges: Sequence[Gauge | None], volume: Volume, grids: list[Array | None] | None = None
) -> list[Any]:
    """`grids` are the gauges' readings, if those have been taken."""
    shape = tuple(volume.shape[axis] for axis in volume.axes)
    if min(shape[-2:]) < 2 * flats.SIDE:
        return [None] * len(gauges)
    grids = grids or gauge_volume(gauges, volume)
    return [None if levels is None else LevelMap.of(levels, shape) for levels in grids]


def _fit_grey(image: Image, sigma: float | None, plane: Shape) -> _Fit:
    if sigma is not None and (non_negative(sigma, "noise") == 0 or min(image.shape[-2:]) < 32):
        return _Fit(Noise(sigma), sigma)
    in_hu = is_hounsfield(image.unit)
    fit = _fit(image.data, image.valid, in_hu, plane)
    shared = slice_correlation(image.data, image.valid, BODY if in_hu else -math.inf)
    noise = replace(fit.noise, slice_correlation=shared)
    if sigma is None:
        return fit._replace(noise=noise)
    return (
        fit._replace(noise=noise.scaled(sigma / fit.typical))
        if fit.typical
        else _Fit(Noise(sigma), sigma)
    )


def _fit(values: Array, valid: Array, in_hu: bool, plane: Shape) -> _Fit:
    blocks = measure_blocks(values, valid)
    white = blocks.cautious_level()
    if white == 0:
        return _Fit(Noise(0.0), 0.0)
    darkest = np.quantile(blocks.means, 0.02)
    known = values[valid]
    extremes = float(known.min()), float(known.max())
    body = BODY if in_hu or -1100 < darkest < BODY else None
    if body is None and _is_reconstruction(values, valid, blocks, extremes):
        body = float(darkest + np.quantile(blocks.means, 0.9)) / 2
    is_ct = body is not None
    noise = Noise(white)
    if not is_ct:
        # No one counts photons far below 0.
        curve = photon_curve(blocks) if darkest > -3 * white else None
        if curve is not None:
            noise = Noise(curve[0], gain=curve[1], offset=curve[2])
        noise = replace(noise, clipped=_clipping(known, extremes))
    stabiliser = Stabiliser(noise, blocks.means)
    plain = _Fit(noise, stabiliser.sigma)
    if min(values.shape[-2:]) < 2 * flats.SIDE:
        return plain
    gauge, planes = Gauge(stabiliser, extremes, body), list(np.ndindex(values.shape[:-2]))
    some = planes[:: math.ceil(len(planes) / max(_SPECTRUM_PIXELS // values[planes[0]].size, 1))]
    surveys = dict(
        zip(some, parallel_map(lambda n: gauge.survey(values[n], valid[n]), some), strict=True)
    )
    powers = np.concatenate([one.powers[gauge.favoured(one)] for one in surveys.values()])
    shape = flats.fit_spectrum(powers, is_ct, noise.gain > 0) if len(powers) >= 16 else None
    if shape is None:
        return plain
    gauge = replace(gauge, shape=None if shape is flats.WHITE else shape)
    readings = parallel_map(
        lambda n: gauge.levels(surveys.get(n) or gauge.survey(values[n], valid[n])), planes
    )
    grids, at_flats = zip(*readings, strict=True)
    if not any(map(len, at_flats)):
        return plain
    gauge = replace(gauge, typical=float(np.median(np.concatenate(at_flats))))
    relative = gauge.relative(np.reshape(grids, values.shape[:-2] + grids[0].shape))
    quiet, loud = np.quantile(relative, [0.05, 0.95])
    typical, uneven = gauge.typical, loud > _EVEN * quiet
    if shape is not flats.WHITE:
        block_spectrum = flats.without_scene(shape).reshape(flats.SIDE, flats.SIDE)
        size = plane if math.prod(plane) <= _LARGEST_SPECTRUM else (512, 512)
        noise = replace(noise, spectrum=resampled(block_spectrum, size))
    elif not uneven and not noise.gain:
        typical = min(typical, 1.0)  # the white level comes from flatter blocks than these
    even = _Fit(noise.scaled(typical), typical * stabiliser.sigma)
    return even._replace(gauge=gauge, grids=relative) if uneven else even


def _is_reconstruction(
    values: Array, valid: Array, blocks: Blocks, extremes: tuple[float, float]
) -> bool:
    """Whether it is CT in some other unit than HU."""
    flattest = blocks.flattest(0.1)
    is_white = flattest.finest.sum() > 0.95 * flattest.fine.sum()
    if is_white or min(values.shape[-2:]) < 2 * flats.SIDE:
        return False
    middle = tuple(side // 2 for side in values.shape[:-2])
    survey = flats.survey(values[middle], valid[middle], extremes, blocks.white_level())
    has_air = np.quantile(blocks.means, 0.02) < 0.02 * np.ptp(extremes) < -extremes[0]
    return flats.is_back_projected(survey.powers[survey.usable], bool(has_air))


def _clipping(known: Array, extremes: tuple[float, float]) -> tuple[float, float]:
    """The extremes at which values pile up."""
    piled = [np.count_nonzero(known == end) >= max(16, known.size / 2000) for end in extremes]
    return extremes[0] if piled[0] else -math.inf, extremes[1] if piled[1] else math.inf
