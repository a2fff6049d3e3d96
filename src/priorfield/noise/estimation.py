"""Finding the whole noise model in a noisy image."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from priorfield.arrays import Array, non_negative
from priorfield.image import Image, as_image
from priorfield.noise import flats
from priorfield.noise.channels import ChannelNoise
from priorfield.noise.level import measure_blocks, photon_curve
from priorfield.noise.model import Noise
from priorfield.noise.slices import slice_correlation
from priorfield.noise.spectrum import resampled
from priorfield.noise.stabilise import Stabiliser
from priorfield.threads import parallel_map, using_threads

_BODY = -400.0  # HU: above air and lung
_SPECTRUM_PLANES = 6
_EVEN = 1.2  # levels within this ratio of each other count as one


def estimate_noise(
    y: ArrayLike, sigma: float | None, channel_axis: int | None
) -> Noise | ChannelNoise:
    image = as_image(y, channel_axis)
    if image.channel_axis is None:
        return _estimate_grey(image, sigma)
    channels = map(image.channel, range(image.shape[image.channel_axis]))
    return ChannelNoise(_estimate_grey(channel, sigma) for channel in channels)


def _estimate_grey(image: Image, sigma: float | None) -> Noise:
    if sigma is not None and (non_negative(sigma, "noise") == 0 or min(image.shape[-2:]) < 32):
        return Noise(sigma)
    in_hu = (image.unit or "").casefold() == "hu"
    with using_threads():
        noise, typical = _estimate(image.data, image.valid, in_hu)
    shared = slice_correlation(image.data, image.valid, _BODY if in_hu else -math.inf)
    noise = replace(noise, slice_correlation=shared)
    if sigma is None:
        return noise
    return noise.scaled(sigma / typical) if typical else Noise(sigma)


def _estimate(values: Array, valid: Array, in_hu: bool) -> tuple[Noise, float]:
    """The noise, and its standard deviation in a typical flat region."""
    blocks = measure_blocks(values, valid)
    white = blocks.cautious_level()
    if white == 0:
        return Noise(0.0), 0.0
    darkest = np.quantile(blocks.means, 0.02)
    is_ct = in_hu or -1100 < darkest < _BODY
    known = values[valid]
    extremes = float(known.min()), float(known.max())
    noise = Noise(white)
    if not is_ct:
        # No one counts photons far below 0.
        curve = photon_curve(blocks) if darkest > -3 * white else None
        if curve is not None:
            noise = Noise(curve[0], gain=curve[1], offset=curve[2])
        noise = replace(noise, clipped=_clipping(known, extremes))
    stabiliser = Stabiliser(noise, blocks.means)
    if min(values.shape[-2:]) < 2 * flats.SIDE:
        return noise, stabiliser.sigma
    low, high = stabiliser.forward(np.array(extremes, np.float32))
    lit = stabiliser.forward(np.array(noise.offset + 2 * noise.gain)) if noise.gain else -math.inf
    planes = list(np.ndindex(values.shape[:-2]))

    def survey(plane: tuple[int, ...]) -> flats.Survey:
        even = stabiliser.forward(values[plane])
        blocks = flats.survey(even, valid[plane], (low, high), stabiliser.sigma)
        # With few photons the transform cannot make the noise even.
        return blocks._replace(usable=blocks.usable & (blocks.means > lit))

    def favoured(blocks: flats.Survey) -> Array:
        """In CT the body's noise matters, not the air's."""
        body = blocks.usable & (blocks.means > _BODY)
        return body if is_ct and np.count_nonzero(body) >= 50 else blocks.usable

    some = planes[:: math.ceil(len(planes) / _SPECTRUM_PLANES)]
    surveys = dict(zip(some, parallel_map(survey, some), strict=True))
    powers = np.concatenate([one.powers[favoured(one)] for one in surveys.values()])
    shape = flats.fit_spectrum(powers, is_ct, noise.gain > 0) if len(powers) >= 16 else None
    if shape is None:
        return noise, stabiliser.sigma

    def levels_of(plane: tuple[int, ...]) -> tuple[Array, Array]:
        """Standard deviations at all of a plane's blocks, and at its favoured flat ones."""
        blocks = surveys.get(plane) or survey(plane)
        variances, flat = flats.flat_variances(blocks, shape, favoured(blocks), is_ct)
        if not flat.any():
            return np.full(flat.shape, np.nan), np.empty(0)
        levels = flats.smooth_levels(variances, flat, blocks.stride)
        return levels, levels[flat & favoured(blocks)]

    grids, at_flats = zip(*parallel_map(levels_of, planes), strict=True)
    if not any(map(len, at_flats)):
        return noise, stabiliser.sigma
    typical = float(np.median(np.concatenate(at_flats)))
    relative = np.nan_to_num(np.array(grids, np.float32) / typical, nan=1.0)
    quiet, loud = np.quantile(relative, [0.05, 0.95])
    weights = None
    if loud > _EVEN * quiet:
        stride = surveys[some[0]].stride
        weights = np.empty(values.shape, np.float32)
        for plane, grid in zip(planes, relative**-2, strict=True):
            weights[plane] = flats.to_pixels(grid, stride, values.shape[-2:])
    spectrum = None
    if shape is not flats.WHITE:
        block_spectrum = flats.without_scene(shape).reshape(flats.SIDE, flats.SIDE)
        spectrum = resampled(block_spectrum, values.shape[-2:])
    elif weights is None and not noise.gain:
        typical = min(typical, 1.0)  # the white level comes from flatter blocks than these
    found = replace(noise.scaled(typical), weights=weights, spectrum=spectrum)
    return found, typical * stabiliser.sigma


def _clipping(known: Array, extremes: tuple[float, float]) -> tuple[float, float]:
    """The extremes at which values pile up."""
    piled = [np.count_nonzero(known == end) >= max(16, known.size / 2000) for end in extremes]
    return extremes[0] if piled[0] else -math.inf, extremes[1] if piled[1] else math.inf
