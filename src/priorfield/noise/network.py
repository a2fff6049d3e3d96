"""A small network that tells noise from the scene, in a survey of blocks.

It fits the model `log power = level of the block + shape of the band`, in the manner of EM. Each
stage weighs how much of every block is noise. It then averages the blocks' residuals under those
weights: over the plane for the shape, and over neighbours and over equally bright blocks for the
level. `recipes/noise_network` trains it, through the same code in PyTorch.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from priorfield.noise.bands import ANGLES, COARSE, RING_OF
from priorfield.support.arrays import Array

WEIGHTS = Path(__file__).with_name("network.npz")
STAGES = 3
MESSAGES = 8
"""How many numbers a block shares with others."""
_REACHES = 1.2, 3.5  # blocks: the widths of the two windows over neighbours
_KNOTS = 10  # of brightness
# Coarse, middle and fine bands are weighed apart.
_GROUP_OF = np.r_[np.digitize(RING_OF[1:], (3, 5)), np.zeros(COARSE, int)]
_HAS_DIRECTION = np.r_[(RING_OF[1:] > 1) & (RING_OF[1:] < RING_OF[-1]), np.zeros(COARSE)]
TURNS = (_HAS_DIRECTION * np.exp(2j * np.resize(ANGLES[1:], len(_GROUP_OF))))[:, None].view(float)
"""The cosine and sine of twice each band's angle, or 0 for a band that shows no streaks."""


class Verdicts(NamedTuple):
    """Log-odds."""

    is_noisy: Any
    has_outliers: Any
    is_rician: Any
    is_cut_below: Any
    follows_signal: Any
    is_speckle: Any


class Reading(NamedTuple):
    """Each field has a first axis for the planes, and is in logs."""

    levels: Any
    """(rows, columns) of blocks."""
    shape: Any
    """By band, as a block's taper blurs it."""
    sharpening: Any
    """From that to the true spectrum, with the band of the mean before the others."""
    verdicts: Any
    trust: Any
    """The weight of each block in the level, which is no log."""
    streaks: Any
    """Nor are these: the mean of `TURNS` over each block's noise, less that over the plane's."""


@cache
def shipped() -> dict[str, Array]:
    with np.load(WEIGHTS) as file:
        return {name: file[name].astype(np.float32) for name in file}


def read(
    weights: Mapping[str, Any],
    logs: Any,
    brightness: Any,
    shapes: Any,
    usable: Any,
    facts: Any,
    xp: Any = np,
) -> Reading:
    """The arrays are a `Survey`'s, with a first axis for planes, and `usable` as numbers.

    The `facts` of a plane are its stride, and whether it is a difference between channels.
    """
    planes, rows, columns = usable.shape
    logs, brightness, shapes, usable = (
        one.reshape(planes, rows * columns, -1) for one in (logs, brightness, shapes, usable)
    )

    def layer(name: str, *parts: Any, shared: Any = None) -> Any:
        """`shared` is an input that is the same for all the blocks."""
        bias = weights[f"{name}.bias"]
        bias = bias if shared is None else bias + shared @ weights[f"{name}.shared"]
        return (xp.concat(parts, axis=2) if parts[1:] else parts[0]) @ weights[f"{name}.own"] + bias

    def relu(values: Any) -> Any:
        return np.maximum(values, 0) if xp is np else values.relu_()

    def mean(values: Any, trust: Any) -> Any:
        return trust.mT @ values / (trust.sum(1)[..., None] + 1e-6)

    def squashed(values: Any) -> Any:
        return 2 * xp.tanh(values / 4)

    def table(values: Array) -> Any:
        return xp.asarray(values, dtype=logs.dtype)

    heights = brightness - xp.amin(brightness, (1,))[:, None]
    heights = heights * (_KNOTS - 1) / (xp.amax(heights * usable, (1,))[:, None] + 0.5)
    knots = xp.exp(-((heights.clip(0, _KNOTS) - table(np.arange(_KNOTS))) ** 2))
    windows = [[table(_window(side, reach)) for side in (rows, columns)] for reach in _REACHES]

    def pooled(values: Any) -> list[Any]:
        """Sums over the plane, over equally bright blocks, and over near and far neighbours."""
        sums = [values.mean(1)[:, None], knots @ (knots.mT @ values) / (rows * columns)]
        for down, across in windows:
            halfway = (down @ values.reshape(planes, rows, -1)).reshape(planes, rows, columns, -1)
            sums.append((across @ halfway).reshape(values.shape))
        return sums

    levels = logs[..., :-COARSE].mean(2)[..., None]
    shape = mean(logs - levels, usable)
    sizes = xp.concat(
        [
            xp.log(usable.sum(1) + 1)[..., None] / 3 - 2,
            facts[:, None] * table(np.array([1 / 8, 2])) - 1,
        ],
        axis=2,
    )
    whole, local, groups = shape / 2, shapes, table(np.eye(3)[:, _GROUP_OF])
    for stage in range(STAGES):
        residuals = squashed(logs - shape - levels)
        context = [
            squashed(levels - mean(levels, usable)),
            squashed(brightness - levels / 2),
            levels / 8 + 1,
        ]
        local = relu(layer(f"{stage}.see", residuals, *context, local, shared=whole))
        local = local + relu(layer(f"{stage}.think", local))
        said = layer(f"{stage}.weigh", local)
        trusts = usable * xp.exp(4 * xp.tanh(said[..., :4] / 4) - 4)
        trust, evidence = trusts[..., 3:], levels + said[..., 4:5]
        misfit = 2 * (mean(residuals, trusts[..., :3]) * groups).sum(1)[:, None]
        shares = xp.log(trusts.mean(1)[:, None] + 1e-6) / 4 + 1
        summary = misfit, shape / 2, mean(local, trust), mean(local, usable), shares, sizes
        whole = relu(layer(f"{stage}.gather", *summary, whole))
        whole = whole + relu(layer(f"{stage}.judge", whole))
        shape = shape + misfit / 2 + layer(f"{stage}.shape", whole, misfit)
        centre = mean(evidence, trust)
        turned = (residuals - misfit) @ table(TURNS / 8)
        shared = trust * xp.concat(
            [1 + 0 * trust, evidence - centre, turned, said[..., 5:]], axis=2
        )
        candidates, heard = [evidence], []
        for sums in pooled(shared):
            means = sums[..., 1:] / (sums[..., :1] + 1e-5)
            candidates.append(centre + means[..., :1])
            parts = [xp.log(sums[..., :1] + 1e-5) / 4 + 1, means[..., 1:]]
            heard.append(xp.concat(parts, axis=2))
        overall, *heard = heard
        options = xp.concat([one + 0 * levels for one in candidates], axis=2)
        local = local + relu(
            layer(
                f"{stage}.hear",
                local,
                *heard,
                squashed(options - levels),
                shared=xp.concat([whole, overall], axis=2),
            )
        )
        choice = layer(f"{stage}.level", local)
        odds = xp.exp(5 * xp.tanh(choice[..., 1:] / 5))
        levels = choice[..., :1] + ((odds * options).sum(2) / odds.sum(2))[..., None]
    outcome = layer("outcome", relu(layer("conclude", whole, mean(local, usable), shape / 2)))[:, 0]
    return Reading(
        levels.reshape(planes, rows, columns),
        shape[:, 0],
        outcome[:, : len(RING_OF)],
        outcome[:, len(RING_OF) :],
        trust.reshape(planes, rows, columns),
        layer("streaks", local, *heard).reshape(planes, rows, columns, 2),
    )


def _window(side: int, reach: float) -> Array:
    gaps = np.subtract.outer(np.arange(side), np.arange(side)) / reach
    return np.exp(-(gaps**2) / 2) * (np.abs(gaps) < 5) / (2.5 * reach)
