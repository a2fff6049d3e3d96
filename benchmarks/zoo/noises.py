"""Kinds of noise, at random levels.

A source takes a scene and gives its truth, a function that draws a noisy copy, and the `Noise`
that describes it, if one can. A damage takes those three and gives them back changed.
"""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import PIL.Image
import scipy.fft
from scipy import ndimage, special

import priorfield as pf
from benchmarks.zoo.scenes import log_uniform, resized, smooth_field


class Noisy(NamedTuple):
    truth: np.ndarray
    draw: Callable[[], np.ndarray]
    told: pf.Noise | None = None
    latent: Callable[[], np.ndarray] | None = None
    """Draws the noise before any clipping, outliers or lines, and before a magnitude is taken."""

    def noise(self) -> np.ndarray:
        return self.latent() if self.latent else self.draw() - self.truth


def _normal(rng, shape):
    return rng.standard_normal(shape, np.float32)


def _level(rng, x):
    """It stays well above any grain of the scene's own."""
    grain = np.quantile(np.abs(np.diff(x[..., ::3, :], 3)), 0.6)
    least = np.clip(grain, 0.0004, 0.006)
    return log_uniform(rng, least, 0.35) * np.clip(np.quantile(x[..., ::4, ::4], 0.99), 0.2, 2)


def _frequencies(shape):
    return np.fft.fftfreq(shape[-2])[:, None], np.fft.fftfreq(shape[-1])


def _filtered(values, gains):
    half = gains[..., : values.shape[-1] // 2 + 1].astype(np.float32)
    return scipy.fft.irfft2(scipy.fft.rfft2(np.float32(values)) * half, values.shape[-2:])


def _gaussian(shape, width):
    return np.exp(-2 * (np.pi * width * np.hypot(*_frequencies(shape))) ** 2)


def _coloured(rng, x, spectrum):
    sigma, spectrum = _level(rng, x), spectrum / spectrum.mean()
    gains = sigma * np.sqrt(spectrum)
    told = pf.Noise(sigma, spectrum=spectrum)
    return Noisy(x, lambda: x + _filtered(_normal(rng, x.shape), gains), told)


def none(rng, x):
    return Noisy(x, lambda: x, pf.Noise(0))


def white(rng, x):
    sigma = _level(rng, x)
    return Noisy(x, lambda: x + sigma * _normal(rng, x.shape), pf.Noise(sigma))


def photon(rng, x):
    x = x + rng.choice([0, 0.02, 0.2]) * rng.random()
    gain = (np.minimum(x, 2).mean() + 1e-3) / log_uniform(rng, 0.1, 1000)
    read = gain * (log_uniform(rng, 0.05, 5) if rng.random() < 0.6 else 0)
    return Noisy(
        x,
        lambda: gain * rng.poisson(x / gain) + read * _normal(rng, x.shape),
        pf.Noise(read, gain=gain),
    )


def scanned(rng, x):
    """A photomultiplier, whose pulses differ in height and spill into the next pixels."""
    gain, shape = (x.mean() + 1e-3) / log_uniform(rng, 0.3, 100), log_uniform(rng, 1, 20)
    tail = log_uniform(rng, 0.03, 0.6) ** np.arange(5)
    axis, read = rng.choice([-1, -2]), gain * log_uniform(rng, 0.02, 0.5)

    def spilled(values):
        return ndimage.convolve1d(values, tail / tail.sum(), axis, origin=-2)

    def draw():
        pulses = rng.gamma(shape * rng.poisson(x / gain), gain / shape)
        return spilled(pulses) + read * _normal(rng, x.shape)

    return Noisy(spilled(x), draw)


def smoothed(rng, x):
    down, across = _frequencies(x.shape)
    widths = log_uniform(rng, 0.4, 2.8) * np.exp(rng.normal(0, 0.1, 2))
    squares = 4 * np.pi**2 * ((widths[0] * down) ** 2 + (widths[1] * across) ** 2)
    spectrum = np.exp(-squares) if rng.random() < 0.7 else (1 + squares) ** -rng.uniform(1, 3)
    return _coloured(rng, x, spectrum + (rng.random() < 0.4) * log_uniform(rng, 1e-3, 0.3))


def intensified(rng, x):
    """Photons that are spread after they were counted, as by a scintillator."""
    counted, taps = photon(rng, x), np.abs(rng.normal(size=(2, 3))) * [[3], [1]]
    width, is_round = log_uniform(rng, 0.4, 1.5), rng.random() < 0.5
    kernel = np.array(
        [taps[1, [0, 1, 0]], [taps[1, 2], taps[0].max(), taps[1, 2]], taps[1, [0, 1, 0]]]
    )

    def spread(values):
        if is_round:
            return ndimage.gaussian_filter(values, width, axes=(-2, -1))
        return ndimage.convolve(
            values, (kernel / kernel.sum()).reshape((1,) * (x.ndim - 2) + (3, 3))
        )

    return Noisy(spread(counted.truth), lambda: spread(counted.draw()))


def smeared(rng, x):
    down, across = _frequencies(x.shape)
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    along = log_uniform(rng, 1.5, 8) * (down * np.cos(angle) + across * np.sin(angle))
    spectrum = np.sinc(along) ** 2 if rng.random() < 0.5 else np.exp(-3.3 * along**2)
    return _coloured(rng, x, spectrum + (rng.random() < 0.3) * log_uniform(rng, 1e-2, 0.3))


def back_projected(rng, x):
    """As in CT: a ramp under a window, with streaks whose direction and level follow the place."""
    down, across = _frequencies(x.shape)
    radii, angles = np.hypot(down, across), np.arctan2(down, across)
    edge = log_uniform(rng, 0.22, 0.9)
    window = np.cos(np.pi / 2 * np.minimum(radii / edge, 1)) ** rng.uniform(1, 5)
    spectrum = (radii + log_uniform(rng, 0.003, 0.1)) ** rng.uniform(0.5, 1.5) * window + 1e-4
    plain = _coloured(rng, x, spectrum)
    if rng.random() < 0.2:
        return plain
    cells, strength = int(rng.integers(2, 8)), rng.uniform(0, 0.7)
    level, *direction = (smooth_field(rng, x.shape[-2:], cells) for _ in range(3))
    body = ndimage.gaussian_filter(np.minimum(x, 0.6), log_uniform(rng, 3, 25))
    level = plain.told.sigma * np.exp(
        rng.uniform(0.05, 0.3) * level + rng.uniform(0, 1.5) * (body - 0.5)
    )
    turns = np.arange(4) * np.pi / 2 + rng.uniform(0, 7)
    gains = [np.sqrt(plain.told.spectrum / 6) * (1 + np.cos(2 * angles - one)) for one in turns]
    shares = [
        np.exp(strength * (np.cos(one) * direction[0] + np.sin(one) * direction[1]))
        for one in turns
    ]
    shares = np.float32(level * shares / np.sqrt(np.mean(np.square(shares), axis=0)))

    def draw():
        parts = zip(shares, gains, strict=True)
        return x + sum(share * _filtered(_normal(rng, x.shape), gain) for share, gain in parts)

    return Noisy(x, draw)


def reconstructed(rng, x):
    """The noise of a filtered back-projection, from rays that the scene attenuates."""
    pitch, side = rng.choice([1, log_uniform(rng, 0.7, 2.2)]), np.hypot(*x.shape)
    angles = np.linspace(0, np.pi, int(side / pitch * rng.uniform(0.5, 0.9)) + 8, endpoint=False)
    beam = pf.ParallelBeam(angles, int(side / pitch) + 4, pitch, shape=x.shape, pixel=1)
    integrals = beam.forward(x)
    spreads = np.exp(rng.uniform(0.5, 3.5) * integrals / (integrals.max() + 1e-6))
    window = rng.choice(["ramp", "shepp-logan", "cosine", "hamming", "hann", "hann"])

    def noise():
        rays = spreads * _normal(rng, spreads.shape)
        return beam.filtered_back_projection(rays[None], str(window))[0]

    scale = 0.7 * _level(rng, x) / (noise().std() + 1e-9)
    return Noisy(x, lambda: x + scale * noise())


def _zero_filled(values, shape):
    spectrum = scipy.fft.fftshift(scipy.fft.fft2(values, norm="forward"), axes=(-2, -1))
    gaps = [
        (n // 2 - m // 2, n - m - (n // 2 - m // 2))
        for m, n in zip(values.shape[-2:], shape, strict=True)
    ]
    padded = np.pad(spectrum, [(0, 0)] * (values.ndim - 2) + gaps)
    return scipy.fft.ifft2(scipy.fft.ifftshift(padded, axes=(-2, -1)), norm="forward")


def enlarged(rng, x):
    factor, shape = rng.choice([2, rng.uniform(1.2, 4)]), x.shape[-2:]
    small = resized(x, tuple(max(round(side / factor), 4) for side in shape)).clip(0)
    inner, way = (
        (white if rng.random() < 0.6 else photon)(rng, small),
        rng.choice([0, 2, 3, 3, 1, 9]),
    )

    def enlarge(values):
        if way == 9:
            return _zero_filled(values, shape).real
        planes = map(PIL.Image.fromarray, np.float32(values).reshape(-1, *small.shape[-2:]))
        return np.reshape([one.resize(shape[::-1], int(way)) for one in planes], x.shape)

    return Noisy(enlarge(inner.truth), lambda: enlarge(inner.draw()))


def _demosaiced(mosaic, sites, cross):
    square = np.outer([1, 2, 1], [1, 2, 1]) / 4
    green = ndimage.convolve(
        mosaic * sites[1], np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4, mode="mirror"
    )
    guide = cross * green
    red, blue = (
        guide + ndimage.convolve((mosaic - guide) * sites[n], square, mode="mirror") for n in (0, 2)
    )
    return np.array([red, green, blue])


def demosaiced(rng, x):
    """A camera: photons behind a Bayer filter, a colour matrix, a tone curve and sharpening."""
    rows, columns = np.indices(x.shape[-2:]) % 2
    sites = np.array([rows + columns == n for n in range(3)])
    gamma, mixing = rng.choice([1, 2.2, 2.2]), rng.uniform(0, 1.3)
    light = (np.broadcast_to(0.03 + x, sites.shape) ** gamma * sites).sum(axis=0)
    gain = light.mean() / log_uniform(rng, 2 if gamma == 1 else 10, 1000)
    read, cross = gain * log_uniform(rng, 0.3, 6), rng.choice([0, 1, 1])
    blurs, sharpening = rng.uniform(0, [1, 4.5]) * (rng.random() < 0.8), rng.uniform(0, 1)
    left = rng.choice([0, rng.uniform(0, 0.5)])  # of the fine colour, by the camera's own filter

    def developed(mosaic):
        rgb = _demosaiced(np.float32(mosaic), sites, cross)
        rgb += mixing * (rgb - rgb.mean(axis=0))
        rgb = (np.maximum(rgb, -0.01) + 0.02) ** (1 / gamma)
        luma = ndimage.gaussian_filter(rgb.mean(axis=0), blurs[0])
        luma += sharpening * (luma - ndimage.gaussian_filter(luma, 1.2))
        if x.ndim == 2 and gamma == 1:
            return luma
        chroma = rgb - rgb.mean(axis=0)
        rgb = luma + _filtered(chroma, left + (1 - left) * _gaussian(x.shape, blurs[1]))
        return rgb if x.ndim == 3 else rgb[channel]

    channel = rng.integers(3)
    return Noisy(
        developed(light),
        lambda: developed(gain * rng.poisson(light / gain) + read * _normal(rng, light.shape)),
    )


def _levels(rng, shape):
    kind, strength = rng.integers(3), rng.uniform(0.15, 0.6)
    rows, columns = (np.linspace(-1, 1, side) for side in shape)
    if kind == 0:
        field = np.add.outer(rng.normal() * rows, rng.normal() * columns)
    elif kind == 1:
        field = np.hypot.outer(rows, columns) * rng.choice([1, -1])
    else:
        field = smooth_field(rng, shape, int(rng.integers(1, 6)))
    return np.exp(strength * (field - field.mean()) / field.std()).astype(np.float32)


def uneven(rng, x):
    sigma, levels = _level(rng, x), _levels(rng, x.shape[-2:])
    told = pf.Noise(sigma, levels**-2)
    return Noisy(x, lambda: x + sigma * levels * _normal(rng, x.shape), told)


def _k_space_window(rng, shape):
    """Round or square, at times with fewer lines along one axis."""
    down, across = np.abs(_frequencies(shape)[0]), np.abs(_frequencies(shape)[1])
    across = across * rng.choice([1, rng.uniform(0.7, 1.5)])
    radii = np.hypot(down, across) if rng.random() < 0.5 else np.maximum(down, across)
    edge = rng.uniform(0.35, 0.6) if rng.random() < 0.55 else np.inf
    return special.expit((edge - radii) / rng.uniform(0.01, 0.05))


def rician(rng, x):
    """Magnitude MRI, at times zero-filled, apodised, uneven or with its background suppressed."""
    factor, shape = rng.choice([1, 1, 2, rng.uniform(1, 2.5)]), x.shape[-2:]
    small = resized(x, tuple(round(side / factor) for side in shape)).clip(0)
    sigma = min(_level(rng, x), log_uniform(rng, 0.1, 0.3))
    sigma *= _levels(rng, small.shape[-2:]) ** 0.5 if rng.random() < 0.4 else 1
    body = ndimage.binary_fill_holes(ndimage.gaussian_filter(x, 2) > 0.04)
    body = ndimage.maximum_filter(body, rng.choice([1, rng.integers(1, 20)]))
    # Scanners cut the air off or fade it, and iterative reconstructions leave little noise in it.
    air = rng.choice(["noisy", "cut", "faded", "quiet"], p=[0.45, 0.2, 0.15, 0.2])
    soft = ndimage.gaussian_filter(np.float32(body), log_uniform(rng, 1, 8))
    mask = {"cut": body, "faded": (2 * soft - 0.1).clip(0, 1)}.get(air, 1)
    if air == "quiet":
        sigma = sigma * log_uniform(rng, 0.05, 0.5) ** (1 - resized(soft, small.shape[-2:]))
    window = _k_space_window(rng, small.shape)

    def imaged(values):
        return mask * _zero_filled(scipy.fft.ifft2(scipy.fft.fft2(values) * window), shape)

    def draw():
        noise = sigma * (_normal(rng, small.shape) + 1j * _normal(rng, small.shape))
        return np.abs(imaged(small + noise))

    return Noisy(
        np.abs(imaged(small)), draw, None, lambda: imaged(sigma * _normal(rng, small.shape)).real
    )


def speckle(rng, x):
    x, looks = x + rng.uniform(0, 0.1), log_uniform(rng, 1, 200)
    if rng.random() < 0.3:
        return Noisy(x, lambda: x * (1 + min(looks**-0.5, 0.4) * _normal(rng, x.shape)))
    width = rng.choice([0, 0, rng.uniform(0.4, 1.2)])

    def draw():
        return x * ndimage.gaussian_filter(
            rng.gamma(looks, 1 / looks, x.shape), width, axes=(-2, -1)
        )

    return Noisy(x, draw)


def _spread(noisy):
    return max(float(np.std(noisy.draw() - noisy.truth)), 0.005)


def lines(rng, noisy):
    """Offsets of whole rows or columns."""
    rows, columns = noisy.truth.shape[-2:]
    sizes = (
        _spread(noisy)
        * log_uniform(rng, 0.2, 1.5)
        * np.array([[1, 0], [0, 1], [1, 1]][rng.integers(3)])
    )
    offsets = sizes[0] * _normal(rng, (rows, 1)) + sizes[1] * _normal(rng, columns)
    return Noisy(noisy.truth, lambda: noisy.draw() + offsets, None, noisy.noise)


def hot(rng, noisy):
    y = noisy.draw()
    share, low, high = log_uniform(rng, 5e-5, 0.04), y.min(), np.quantile(y, 0.999)
    faulty = rng.random(y.shape) < share
    values = high + (high - low) * rng.choice([0, 1, 10]) * rng.random(y.shape)
    if rng.random() < 0.5:
        values = np.where(
            rng.random(y.shape) < 0.5, low - (high - low) * rng.choice([0, 0.5]), values
        )
    return Noisy(noisy.truth, lambda: np.where(faulty, values, noisy.draw()), None, noisy.noise)


def clipped(rng, noisy):
    y, truth = noisy.draw(), noisy.truth
    low = np.quantile(truth, rng.choice([0, rng.uniform(0, 0.3)]))
    high = np.quantile(y, 1 - log_uniform(rng, 1e-3, 0.2)) if rng.random() < 0.7 else np.inf
    if not low + 0.05 < high:
        return noisy
    told = noisy.told and replace(
        noisy.told, clipped=(float(np.float32(low)), float(np.float32(high)))
    )
    return Noisy(truth.clip(low, high), lambda: noisy.draw().clip(low, high), told, noisy.noise)


def masked(rng, noisy):
    """One value outside a circle."""
    shape = np.array(noisy.truth.shape[-2:])
    radii = np.hypot(*(np.indices(shape) - shape[:, None, None] / 2))
    inside, value = radii < shape.max() * rng.uniform(0.3, 0.6), noisy.truth.min()
    return Noisy(
        np.where(inside, noisy.truth, value),
        lambda: np.where(inside, noisy.draw(), value),
        None,
        noisy.noise,
    )


def toned(rng, noisy):
    """Through a display's gamma."""
    power, toe = rng.uniform(0.4, 0.8), _spread(noisy) * log_uniform(rng, 0.5, 5)

    def curve(values):
        return (np.maximum(values, 0) + toe) ** power + np.minimum(values, 0) * power * toe ** (
            power - 1
        )

    return Noisy(curve(noisy.truth), lambda: curve(noisy.draw()))


def quantised(rng, noisy):
    step = min(_spread(noisy) * log_uniform(rng, 0.7, 4), 0.15)
    return Noisy(noisy.truth, lambda: step * np.rint(noisy.draw() / step))


def jpeg(rng, noisy):
    quality, top = int(rng.uniform(30, 96)), max(np.quantile(noisy.draw(), 0.999), 0.1)

    def draw():
        values = np.rint(255 * (noisy.draw() / top).clip(0, 1)).astype(np.uint8)
        picture = PIL.Image.fromarray(np.moveaxis(values, 0, -1) if values.ndim == 3 else values)
        picture.save(file := io.BytesIO(), "JPEG", quality=quality)
        values = np.asarray(PIL.Image.open(file), np.float32) * top / 255
        return np.moveaxis(values, -1, 0) if values.ndim == 3 else values

    return Noisy(noisy.truth.clip(0, top), draw)


def blotches(rng, noisy):
    """Coarser noise under the fine, as one channel of a colour camera has."""
    widths, gain = log_uniform(rng, 1, 5) * np.exp(rng.normal(0, 0.25, 2)), rng.uniform(0.6, 2.2)

    def coarse():
        return gain * ndimage.gaussian_filter(noisy.noise(), widths, axes=(-2, -1))

    return Noisy(
        noisy.truth, lambda: noisy.draw() + coarse(), None, lambda: noisy.noise() + coarse()
    )


def read_noise(rng, noisy):
    sigma = _spread(noisy) * log_uniform(rng, 0.1, 1)
    return Noisy(noisy.truth, lambda: noisy.draw() + sigma * _normal(rng, noisy.truth.shape))


SOURCES = {
    **{
        white: 4,
        photon: 4,
        scanned: 1.5,
        intensified: 3,
        smoothed: 2,
        smeared: 1,
        back_projected: 1.5,
        reconstructed: 2,
    },
    **{enlarged: 2, demosaiced: 4.5, uneven: 2, rician: 3, speckle: 1.5, none: 4},
}
DAMAGES = {
    lines: 1,
    hot: 1.5,
    clipped: 2,
    quantised: 1,
    jpeg: 1,
    blotches: 2,
    read_noise: 0.5,
    masked: 0.5,
    toned: 0.5,
    None: 10,
}
"""With how often each comes."""
