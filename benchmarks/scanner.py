"""Simulated scans, projected by ASTRA."""

import astra
import numpy as np
from scipy import ndimage

from benchmarks.harness import CT_REGION

WATER, PIXEL = 0.02, 0.7  # per mm; mm


def circle(size=512):
    return np.hypot(*(np.indices((size, size)) - (size - 1) / 2)) < size / 2


def attenuation(hu):
    return (WATER * np.maximum(1 + hu / 1000, 0) * circle(hu.shape[-1])).astype(np.float32)


def projector(size, angles):
    geometry = astra.create_proj_geom("parallel", 1.0, size, angles)
    return astra.OpTomo(
        astra.create_projector("linear", geometry, astra.create_vol_geom(size, size))
    )


def fbp_noise(hu, window, seed, views=720, level=40):
    """The noise in HU of a filtered back-projection, at the dose that makes it `level`."""
    beam = projector(len(hu), np.linspace(0, np.pi, views, endpoint=False))
    transmitted = np.exp(-PIXEL * beam.FP(attenuation(hu)))

    def at_dose(photons):
        counts = np.random.default_rng(seed).poisson(photons * transmitted).clip(1)
        errors = -np.log(counts / (photons * transmitted)).astype(np.float32)
        image = beam.reconstruct("FBP", errors, extraOptions={"FilterType": window})
        return image * 1000 / (WATER * PIXEL)

    noise = at_dose(1e6 * (at_dose(1e6)[CT_REGION].std() / level) ** 2)
    return noise * level / noise[CT_REGION].std()


def power_spectrum(noise):
    """The scored region's, at the whole slice's frequencies; its mean is the variance."""
    part = noise[CT_REGION] - noise[CT_REGION].mean()
    return ndimage.gaussian_filter(
        np.abs(np.fft.fft2(part, noise.shape)) ** 2 / part.size, 6, mode="wrap"
    )


def own_noise(hu):
    """The standard deviation of the flattest tenth of a slice's soft tissue."""
    blocks = np.lib.stride_tricks.sliding_window_view(hu[CT_REGION], (8, 8))[::4, ::4].reshape(
        -1, 64
    )
    return np.quantile(blocks[np.abs(blocks.mean(axis=1)) < 300].std(axis=1), 0.1)


def scan(hu, views, photons, seed):
    """Noisy line integrals, their counts and their angles. The object is finer than the image."""
    angles = np.linspace(0, np.pi, views, endpoint=False)
    fine = ndimage.zoom(attenuation(hu), 2, order=3, mode="grid-constant", grid_mode=True)
    integrals = (
        (PIXEL / 2 * projector(len(fine), angles).FP(fine)).reshape(views, -1, 2).mean(axis=2)
    )
    counts = np.random.default_rng(seed).poisson(photons * np.exp(-integrals)).clip(1)
    return np.log(photons / counts).astype(np.float32), counts.astype(np.float32), angles


def error_in_hu(image, hu):
    return (
        float(np.sqrt(np.mean((image - attenuation(hu))[..., circle(hu.shape[-1])] ** 2)))
        * 1000
        / WATER
    )
