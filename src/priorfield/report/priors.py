"""Figures that show what a prior has learned, and how a solve went."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from priorfield.priors.gm_mrf import GMMRF
from priorfield.priors.protocol import Prior
from priorfield.priors.stencil import Stencil, pairs
from priorfield.report.figures import plot_images
from priorfield.support.arrays import Array


def plot_classes(prior: GMMRF, image: ArrayLike) -> Figure:
    """A grey image beside its most probable classes. Hue follows a class's brightness."""
    return plot_images({"Image": image, "Most probable class": class_colours(prior, image)})


def class_colours(prior: GMMRF, image: ArrayLike) -> Array:
    order = np.argsort(np.argsort(prior.means.mean(axis=1)))
    colours = colormaps["turbo"](order / max(len(order) - 1, 1))[:, :3]
    # Neighbours in that order alternate in shade, so that they can be told apart.
    return (colours * np.array([1.0, 0.6, 0.8])[order % 3, None])[prior.classify(image)]


def plot_scatter(prior: GMMRF, image: ArrayLike, names: Sequence[str] = ("0", "1")) -> Figure:
    """Each pixel's first two channels, which come last in `image`, coloured by its class."""
    values = np.asarray(image).reshape(-1, prior.channels)
    some = slice(None, None, len(values) // 40_000 + 1)
    figure = Figure((6, 5), layout="constrained")
    axes = figure.add_subplot(xlabel=names[0], ylabel=names[1])
    classes = prior.classify(image).ravel()[some]
    axes.scatter(
        values[some, 0], values[some, 1], c=colormaps["tab20"](classes * 7 % 20), s=2, linewidths=0
    )
    return figure


def plot_weights(prior: Prior, image: ArrayLike) -> Figure:
    """A grey image beside the weights `-B[s, r] / B[s, s]` of an implicit or pairwise prior.

    Green is the weight of the pixel to the left, and magenta that of the pixel above.
    """
    stencil = prior.surrogate(image).hessian
    if not isinstance(stencil, Stencil) or (0, 1) not in stencil.offsets:
        raise ValueError("plot_weights needs an ImplicitMRF or a 2-D QGGMRF")
    left, above = np.zeros((2, *stencil.diagonal.shape))
    for weights, offset in ((left, (0, 1)), (above, (1, 0))):
        here, there = pairs(offset)
        weights[there] = (
            -stencil.links[stencil.offsets.index(offset)][here] / stencil.diagonal[there]
        )
    colours = np.stack([above, left, above], axis=-1)
    colours = np.clip(colours / np.quantile(colours, 0.995), 0, 1)
    return plot_images({"Image": image, "Weights in B: left green, above magenta": colours})


def plot_convergence(estimates: Sequence[ArrayLike], truth: ArrayLike | None = None) -> Figure:
    """The RMSE of the estimates that a `callback` collected, against the last and the `truth`."""
    targets = {"to the last estimate": estimates[-1]} | (
        {} if truth is None else {"to the truth": truth}
    )
    turns = np.arange(1, len(estimates) + 1)
    curves = {
        name: (turns, [np.sqrt(np.mean(np.subtract(x, target) ** 2)) for x in estimates])
        for name, target in targets.items()
    }
    return plot_errors({"Iteration": curves})


def plot_errors(panels: Mapping[str, Mapping[str, tuple[ArrayLike, ArrayLike]]]) -> Figure:
    """RMSE against settings: for each setting's name, named curves of (settings, errors)."""
    figure = Figure((5 * len(panels), 3.6), layout="constrained")
    for index, (setting, curves) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), index, xlabel=setting, ylabel="RMSE")
        for name, (values, errors) in curves.items():
            axes.plot(values, errors, marker=".", label=name)
        axes.legend()
        axes.grid(alpha=0.3)
    return figure
