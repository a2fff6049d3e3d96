"""Denoising an image at the scale of its content, where that is coarser than its pixels."""

import math
from dataclasses import replace

import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter1d

from priorfield.estimator.denoiser import Denoiser, Scale
from priorfield.images.fill import local_mean
from priorfield.images.patches import patches_at, spread
from priorfield.images.resampling import enlarge, shrink
from priorfield.noise.spectrum import ring_means, rings
from priorfield.solvers.problem import Problem
from priorfield.support.arrays import Array

_FACTORS = 2, 4, 8
_FEWEST_PIXELS = 12  # along a side of the coarsest image
_SIDE = 64  # of the blocks whose spectrum is measured
# These gave the least error on the zoo's training scenes. Powers are shares of the noise's.
_LOST = 0.002  # a scene's finer detail is dropped if it has less power than this
_FAINT = 0.06  # and below this, the next coarser scale helps
_HIDDEN = 0.05  # what may hide in the error of the noise's spectrum
_FALL = 2.5  # a scene's spectrum falls at least as fast as this power of the frequency
_MOST_BLOCKS = 128
_SHARP = 0.02  # the power at 0.3 cycles a pixel over that at 0.1, in the smoothest of photos
_MOST_SHARPENING = 1.0
_NEGLIGIBLE = 0.04  # of sharpening
_WIDEST, _DIM = 150, (25, 100)  # standard deviations from black to white, and to the dim parts' top
_AGREEING = 0.06  # standard deviations; two scales that differ by less show the same scene
_SEAM, _SEAM_CERTAIN = 25, 4.0  # a straight line's length, and the errors from which it comes back
_CERTAIN = 6.0  # standard deviations; finer detail than expected is kept if it is this large


def _spectra(problem: Problem) -> tuple[Array, Array, Array, Array] | None:
    """Rings of frequency, each one's share of them all, and the scene's and the noise's power."""
    side, real = min(_SIDE, *problem.y.shape[-2:]), np.broadcast_to(problem.real, problem.y.shape)
    chosen = spread(real, (side, side), min(2 * problem.y.size // side**2 + 8, _MOST_BLOCKS))
    if side < _FEWEST_PIXELS or not len(chosen):
        return None
    blocks, weights = (
        patches_at(one, (side, side), chosen) for one in (problem.y, problem.weights)
    )
    blocks = (blocks - blocks.mean(axis=1, keepdims=True)) * np.sqrt(weights) / problem.sigma
    taper = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side)
    window = np.outer(taper, taper) / (taper @ taper)
    powers = np.abs(scipy.fft.fft2(blocks.reshape(-1, side, side).clip(-1e9, 1e9) * window)) ** 2
    total, noise = (
        ring_means(one)[1:] for one in (powers.mean(axis=0), problem.correlation.spectrum(side))
    )
    shares = np.bincount(rings(side))[1:] / side**2
    return np.arange(1, len(shares) + 1) / side, shares, np.maximum(total - noise, 0), noise


def content_scale(problem: Problem) -> Scale:
    """From the spectrum of the scene."""
    if (spectra := _spectra(problem)) is None:
        return Scale()
    radii, shares, scene, noise = spectra
    most = np.minimum.accumulate((scene + _HIDDEN * noise) * radii**_FALL) / radii**_FALL * shares
    factors = [one for one in _FACTORS if min(problem.y.shape[-2:]) >= one * _FEWEST_PIXELS]
    beyond = {one: most[radii > 0.475 / one].sum() for one in factors}
    finest = max([1, *(one for one in factors if beyond[one] < _LOST)])
    both = (finest, 2 * finest) if beyond.get(2 * finest, math.inf) < _FAINT else (finest,)
    if finest > 1:
        return Scale(both)
    # Only a fall that shows above the noise counts.
    seen = scene + noise / 2 + 1e-30
    coarse, fine = (seen[np.abs(radii / middle - 1) < 0.35].mean() for middle in (0.1, 0.3))
    sharpening = (math.sqrt(_SHARP * coarse / fine) - 1) / (4 * math.sin(0.3 * math.pi) ** 2)
    return Scale(both, min(sharpening, _MOST_SHARPENING) if sharpening > _NEGLIGIBLE else 0.0)


def sharpening_gains(amount: float, down: Array, across: Array) -> Array:
    return 1 + 4 * amount * np.add.outer(np.sin(np.pi * down) ** 2, np.sin(np.pi * across) ** 2)


def _sharpened(values: Array, amount: float, power: int) -> Array:
    """Less `amount` times its Laplacian; a `power` of -1 undoes that."""
    gains = sharpening_gains(amount, *(np.arange(side) / (2 * side) for side in values.shape[-2:]))
    transform = scipy.fft.dctn(values, axes=(-2, -1)) * np.float32(gains**power)
    return scipy.fft.idctn(transform, axes=(-2, -1), overwrite_x=True)


def _shrunk(problem: Problem, factor: int) -> Problem:
    if factor == 1:
        return problem
    correlation, share = problem.correlation.shrunk(factor)
    weights = np.ascontiguousarray(problem.weights[..., ::factor, ::factor])
    y = shrink(problem.y, factor)
    return replace(
        problem, y=y, weights=weights, sigma=problem.sigma * share, correlation=correlation
    )


def with_range(scale: Scale, problem: Problem, black: float, span: float) -> Scale:
    """A prior that is stretched far beyond the noise takes that for the grain of a clean photo."""
    if span < _WIDEST * problem.sigma:
        return scale
    most = float(np.quantile(problem.y.flat[:: problem.y.size // 9973 + 1], 0.9)) - black
    dim = float(np.clip(2 * most, *np.multiply(_DIM, problem.sigma)))
    return scale._replace(dim=(black, black + dim, span / dim))


def denoise_at_scales(problem: Problem, denoiser: Denoiser, strength: Array | float) -> Array:
    """`strength` multiplies the noise's variance."""
    x = _denoise(problem, denoiser, strength)
    if denoiser.scale.dim is None:
        return x
    black, white, gain = denoiser.scale.dim
    y = black + gain * (np.minimum(problem.y, white) - black)
    dim = _denoise(replace(problem, y=y, sigma=gain * problem.sigma), denoiser, strength)
    is_bright = local_mean((problem.y > white).astype(np.float32), 5) > 0
    return x + (1 - local_mean(is_bright.astype(np.float32), 3)) * (
        problem.y + (dim - y) / gain - x
    )


def _denoise(problem: Problem, denoiser: Denoiser, strength: Array | float) -> Array:
    prior, shape, (factors, sharpening, _) = denoiser.prior, problem.y.shape, denoiser.scale

    def denoised(own: Problem, factor: int) -> Array:
        noise, sigma, levels = own.patch_noise(prior.patch, prior.channels)
        if isinstance(strength, np.ndarray):
            levels = np.sqrt(strength[..., ::factor, ::factor]) * (1 if levels is None else levels)
        else:
            sigma *= math.sqrt(strength)
        return denoiser(own.y, noise, sigma, levels)

    finest, *coarser = [one for one in factors if min(shape[-2:]) >= one * max(prior.patch)] or [1]
    own = _shrunk(problem, finest)
    if sharpening:
        # The prior expects the sharpness of a photo, and takes a smoother patch for a fainter one.
        correlation, share = own.correlation.filtered(
            sharpening_gains(sharpening, *[np.fft.fftfreq(32)] * 2) ** 2
        )
        sharp = replace(
            own,
            y=_sharpened(own.y, sharpening, 1),
            sigma=own.sigma * share,
            correlation=correlation,
        )
        x = own.y - _sharpened(sharp.y - denoised(sharp, finest), sharpening, -1)
    else:
        x = denoised(own, finest)
    for factor in coarser:
        # Where the finer scale has found no detail of its own, the coarser has less error.
        change = enlarge(denoised(_shrunk(problem, factor), factor), 2, x.shape) - x
        detail = _squared_size(change - enlarge(shrink(change, 2), 2, x.shape), own)
        x += change / (1 + local_mean(local_mean(detail, 5), 5) / _AGREEING**2)
    # A few stars hardly show in the spectrum. Whatever is far more than noise is put back.
    for factor in [one for one in (*_FACTORS[::-1], 1) if one < finest]:
        own = _shrunk(problem, factor)
        x = enlarge(x, 2, own.y.shape)
        lost, own_detail = (_squared_size(one, own) for one in (own.y - x, x - local_mean(x, 5)))
        is_certain = lost > np.where(own_detail > _CERTAIN**2 / 3, _CERTAIN / 2, _CERTAIN) ** 2
        if is_certain.any():
            x += (own.y - x) * np.minimum(
                9 * local_mean(local_mean(is_certain.astype(np.float32), 3), 3), 1
            )
    return _with_seams(x, problem) if finest > 1 else x


def _with_seams(x: Array, problem: Problem) -> Array:
    """The seams of a mosaic and the edges of a scale bar are sharp, however smooth the scene is."""
    for axis, window in ((-2, (_SEAM, 1)), (-1, (1, _SEAM))):
        lost = uniform_filter1d(problem.y - x, _SEAM, axis)
        ratios = _squared_size(lost, problem) / problem.correlation.covariance(window).mean()
        x = x + lost * np.clip(ratios / _SEAM_CERTAIN**2 - 1, 0, 1, dtype=np.float32)
    return x


def _squared_size(values: Array, problem: Problem) -> Array:
    """Over the noise's variance."""
    return (values / np.float32(problem.sigma)).clip(-1e9, 1e9) ** 2 * problem.weights
