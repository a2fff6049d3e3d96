"""The figures of the HTML report, each of one plane of an image."""

import numpy as np
from matplotlib.figure import Figure

from priorfield.noise import flats
from priorfield.noise.estimation import Noise
from priorfield.support.arrays import Array, rms


def plot_spectra(before: Array, after: Array, valid: Array, lowest: float) -> Figure | None:
    """The power spectrum in the flattest blocks above `lowest`, if there are any."""
    if min(before.shape) < 2 * flats.SIDE or not valid.any():
        return None
    extremes = before[valid].min(), before[valid].max()
    scale = rms((before - after)[valid]) or 1.0
    noisy, clean = (flats.survey(plane, valid, extremes, scale) for plane in (before, after))
    usable = noisy.usable & (noisy.means > lowest)
    if not usable.any():
        return None
    energies = clean.powers[usable].sum(axis=1)
    flat = energies <= np.quantile(energies, 0.2)
    rings = np.rint(flats.RADII).astype(int)
    shown = np.arange(1, flats.SIDE // 2 + 1)
    figure = Figure((5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="Cycles per pixel", ylabel="Power")
    for name, blocks in (("before", noisy), ("after", clean)):
        power = scale**2 * blocks.powers[usable][flat].mean(axis=0, dtype=np.float64)
        means = np.bincount(rings, power) / np.bincount(rings)
        axes.plot(shown / flats.SIDE, means[shown], marker=".", label=name)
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
