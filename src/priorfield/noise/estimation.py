"""Finding the whole noise model in a noisy image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from priorfield.images.image import as_image
from priorfield.images.volume import Volume, transposed
from priorfield.noise.channels import ChannelNoise
from priorfield.noise.fitting import Known, fit_channel
from priorfield.noise.gauge import Gauge, NoiseMap, map_noise
from priorfield.noise.model import NoiseModel
from priorfield.noise.palette import Palette
from priorfield.noise.sharing import fit_shared, wholly_shared
from priorfield.support.arrays import is_lazy
from priorfield.support.threads import parallel_map, using_threads


class Noise(NoiseModel):
    """Noise of the variance `(sigma^2 + gain h + (speckle h)^2) / weight`, at `h` above `offset`.

    >>> print(Noise(sigma=20))
    20
    """

    @classmethod
    def estimate(cls, y: Any, sigma: float | None = None, channel_axis: int | None = None) -> Any:
        """All of the noise of an image or a stack.

        An image with channels gives a tuple, with a `Noise` for each. If the standard deviation in
        a typical flat region is known, give it as `sigma`.

        >>> round(Noise.estimate(np.random.default_rng(0).normal(0, 5, (99, 99))).sigma)
        5
        """
        volume = Volume.of(y if is_lazy(y) else as_image(y, channel_axis), channel_axis)
        order, known = volume.header.solving_order, [Known(sigma)] * volume.header.length("c")
        noise, _, maps = fit_noise(volume.transposed(order), known)
        back = np.argsort([axis for axis in order if axis != volume.channel_axis]).tolist()
        noises = [
            replace(one, weights=transposed(own if is_lazy(y) else np.asarray(own), back))
            if own and own.has_weights
            else one
            for one, own in zip(each(noise), maps, strict=True)
        ]
        return noise.replaced(noises) if isinstance(noise, ChannelNoise) else noises[0]


AnyNoise = Noise | ChannelNoise


def each(noise: AnyNoise) -> tuple[Noise, ...]:
    return noise if isinstance(noise, ChannelNoise) else (noise,)


def fit_noise(
    volume: Volume, known: Sequence[Known], jointly: bool = True
) -> tuple[AnyNoise, list[Gauge | None], list[NoiseMap | None]]:
    """Without its weights; and for each channel, the gauge and what that reads in the `volume`.

    Unless they are read `jointly`, channels are taken to be independent.
    """
    with using_threads():
        sample, windows = volume.sample()
        shape = tuple(volume.shape[axis] for axis in volume.axes)
        kind = ChannelNoise((), palette=Palette.of(sample) if jointly else None)
        channels = [sample] if sample.channel_axis is None else kind.channels_of(sample)
        pairs = list(zip(channels, known, strict=True))[: 1 if kind.palette else None]
        fits = list(parallel_map(lambda pair: fit_channel(pair[0], pair[1], shape), pairs))
        fits *= len(channels) // len(fits)
        gauges, noises = [fit.gauge for fit in fits], [Noise(**vars(fit.noise)) for fit in fits]
        shared = None
        if kind.palette:
            shared = wholly_shared(len(fits), noises[0].spectrum)
        elif jointly:
            shared = fit_shared(channels, fits)
        noise = (
            noises[0] if sample.channel_axis is None else ChannelNoise(noises, shared, kind.palette)
        )
        if windows:
            return noise, gauges, map_noise(gauges, noise, volume)
        maps = [
            NoiseMap.of(gauge.grids(channel, seen), shape) if gauge else None
            for (_, gauge, seen), channel in zip(fits, channels, strict=True)
        ]
        return noise, gauges, maps
