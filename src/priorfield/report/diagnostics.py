"""The figures of the HTML report, each of one plane of an image."""

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import maximum_filter, minimum_filter

from priorfield.noise import bands
from priorfield.noise.estimation import Noise
from priorfield.noise.survey import cut, stride_for
from priorfield.support.arrays import Array

_MOST_RAYS = 460  # along a side of a figure, which has about so many pixels


def plot_spectra(before: Array, after: Array, valid: Array, lowest: float) -> Figure | None:
    """The power spectrum in the flattest blocks above `lowest`, if there are any."""
    if min(before.shape) < 2 * bands.SIDE:
        return None
    usable = cut(valid, stride_for(valid.shape)).all(axis=-1)
    noisy, clean = (
        cut(one, stride_for(valid.shape))[usable].astype(np.float64) for one in (before, after)
    )
    usable = (noisy.mean(axis=1) > lowest) & (np.ptp(noisy, axis=1) > 0)
    if not usable.any():
        return None
    energies = clean.var(axis=1)
    flat = usable & (energies <= np.quantile(energies[usable], 0.2))
    figure = Figure((5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="Cycles per pixel", ylabel="Power")
    for name, blocks in (("before", noisy[flat]), ("after", clean[flat])):
        powers = bands.band_powers(blocks - blocks.mean(axis=1, keepdims=True)).mean(axis=0)
        rings = bands.RING_OF[1:] - 1
        means = np.bincount(rings, powers) / np.bincount(rings)
        axes.plot(bands.RINGS[1:-1], means[:-1], marker=".", label=name)
    axes.set_ylim(bottom=0)
    axes.legend()
    return figure


def plot_levels(noise: Noise, plane: Array, weights: Array | float, valid: Array) -> Figure:
    """The noise's standard deviation at each pixel."""
    with np.errstate(divide="ignore", invalid="ignore"):
        levels = np.where(valid, np.sqrt(noise.variance(plane) / weights), np.nan)
    figure = Figure((5, 4), layout="constrained")
    axes = figure.add_subplot()
    figure.colorbar(axes.imshow(levels, cmap="viridis", vmin=0))
    axes.set_axis_off()
    return figure


def plot_rays(values: Array, colours: str, limits: tuple[float, float]) -> Figure:
    """(views, detectors). Where rays share a pixel the most extreme shows, so that none is lost."""
    side = max(values.shape) // _MOST_RAYS + 1
    usual, size = np.median(values), (side, side)
    low, high = (one(values, size)[::side, ::side] for one in (minimum_filter, maximum_filter))
    figure = Figure((7, 6), layout="constrained")
    axes = figure.add_subplot(xlabel="Detector", ylabel="View")
    picture = axes.imshow(
        np.where(high - usual > usual - low, high, low),
        colours,
        vmin=limits[0],
        vmax=limits[1],
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, values.shape[1] - 0.5, len(values) - 0.5, -0.5),
    )
    figure.colorbar(picture)
    return figure
