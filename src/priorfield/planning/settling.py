"""The noise that the user left open, estimated; and the maps that any noise needs."""

from dataclasses import replace

import numpy as np

from priorfield.noise.channels import ChannelNoise
from priorfield.noise.estimation import AnyNoise, Noise, each, fit_noise
from priorfield.noise.fitting import Known
from priorfield.noise.gauge import Gauge, map_noise
from priorfield.operators.protocol import Operator
from priorfield.planning.measured import Measured


def is_open(noise: Noise) -> bool:
    return noise.sigma is None and noise.weights is None and not noise.speckle


def settle_noise(
    noise: AnyNoise, known: Known, measured: Measured, operator: Operator | None
) -> tuple[AnyNoise, Measured, tuple[Gauge | None, ...]]:
    """For measurements that are a picture."""
    given, volume = each(noise), measured.volume
    if not any(map(is_open, given)):
        gauges = tuple(map(Gauge.of, given))
        return noise, measured.mapped(map_noise(gauges, noise, volume)), gauges
    if operator and volume.valid is not None:
        operator.checked_shape(volume.shape, thoroughly=False)
        volume = replace(volume, valid=volume.valid & operator.measured)
    told = [
        known._replace(gain=one.gain, offset=one.offset) if one.gain else known for one in given
    ]
    told = [own if is_open(one) else Known(0) for one, own in zip(given, told, strict=True)]
    found, own, maps = fit_noise(volume, told, operator is None and all(map(is_open, given)))
    noises = [
        _merged(one, new, operator) if is_open(one) else one
        for one, new in zip(given, each(found), strict=True)
    ]
    settled = found.replaced(noises) if isinstance(found, ChannelNoise) else noises[0]
    return settled, measured.mapped(maps), tuple(own)


def _merged(given: Noise, found: Noise, operator: Operator | None) -> Noise:
    if operator is not None:
        # An inverse problem feels even rounding, so a level of white noise is still looked for.
        # It leaves clipped measurements out, which a whole dark background must not be.
        sigma = None if found.is_none else found.sigma
        found = replace(found, sigma=sigma, clipped=(-np.inf, found.clipped[1]))
    told = {
        name: value
        for name, value in vars(given).items()
        if value is not None and (name == "spectrum" or value != getattr(Noise, name))
    }
    return replace(found, **told)
