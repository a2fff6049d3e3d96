"""A solve that goes block by block: for Dask arrays, for files, and for large arrays."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorfield.estimator.passes import reach
from priorfield.images.blocks import Block, Cut, Region, Tiling, region_shape
from priorfield.images.fill import LOCAL_CELL
from priorfield.images.header import Header
from priorfield.images.image import Image
from priorfield.images.patches import patch_steps
from priorfield.images.volume import SAMPLE_VALUES, Volume
from priorfield.noise.channels import AnyNoise, ChannelNoise
from priorfield.noise.model import Noise
from priorfield.planning.job import Job
from priorfield.priors.gm_mrf import GMMRF
from priorfield.priors.protocol import Prior
from priorfield.solvers.result import Result
from priorfield.support.arrays import Array, Shape, is_lazy, one_for_each
from priorfield.support.decisions import Decisions
from priorfield.tomography.beam import Beam

MOST_VALUES = 2**25
"""In a block, unless there is less memory."""
_LOCAL_REACH = 32  # how far a minimisation carries a pixel's influence, to within its tolerance


def can_be_cut(operator: Any, shape: Shape) -> bool:
    return operator is None or (isinstance(operator, Beam) and len(shape) == 3)


@dataclass(frozen=True)
class Plan:
    """The job, and all that was decided for it. It is small enough to send to every worker."""

    job: Job
    about: Volume
    """The measurements' description, without their values."""
    noise: AnyNoise
    """Without its weights."""
    decisions: Decisions
    tiling: Tiling
    """Of the image."""

    def region(self, block: Block) -> Region:
        """The measurements that a block needs."""
        return (
            block.outer if self.job.operator is None else (slice(None), block.outer[0], slice(None))
        )

    def __call__(self, block: Block, values: Any, weights: list[Any]) -> tuple[Array, bool]:
        """The block's core and whether it converged, from what lies in its `region`."""
        y = self.about.image(values, self.region(block)) if self.job.operator is None else values
        if self.job.operator is not None and not _is_measured(values, weights[0]):
            return np.zeros(region_shape(block.core), np.float32), True
        result = self.job(
            y, _with_weights(self.noise, weights), decisions=self.decisions.for_block()
        )
        return np.asarray(result.image)[block.inner].copy(), result.converged


class Weights:
    """The weights of a noise, or of each channel's, which can be cut as the measurements are."""

    def __init__(self, noise: AnyNoise, volume: Volume) -> None:
        every = list(range(len(volume.shape)))
        self._axes = volume.axes if isinstance(noise, ChannelNoise) else every
        shape = tuple(volume.shape[axis] for axis in self._axes)
        self._arrays = [
            one.weights
            if one.weights is None or (is_lazy(one.weights) and one.weights.shape == shape)
            else one_for_each(one.weights, shape, "the noise's weights")
            for one in _each(noise)
        ]

    def __getitem__(self, region: Region) -> list[Any]:
        own = tuple(region[axis] if region else slice(None) for axis in self._axes)
        return [None if weights is None else weights[own] for weights in self._arrays]


def make_plan(
    job: Job, volume: Volume, noise: AnyNoise, most: int = MOST_VALUES
) -> tuple[Plan, Weights, Result[None]]:
    """Settle the noise and the prior on a sample. A block has at `most` this many values."""
    beam = job.operator
    if beam is None:
        noise = _settled(noise, volume)
    else:
        volume = replace(volume, header=Header(volume.shape, "?yx"))
    weights, decisions = Weights(noise, volume), Decisions(is_rehearsal=True)
    decisions.once("plane", lambda: tuple(volume.shape[axis] for axis in volume.axes[-2:]))
    sample, sample_weights = (_sample_image if beam is None else _sample_scan)(volume, weights)
    rehearsed = job(sample, _with_weights(noise, sample_weights), decisions=decisions)
    if beam is None:
        cuts = _cuts(rehearsed.prior, job, len(volume.axes))
        if volume.channel_axis is not None:
            cuts.insert(volume.channel_axis, None)
        tiling = Tiling.within(most, volume.shape, cuts)
    else:
        # A slice's sinogram takes room too.
        share = 1 + volume.shape[0] * volume.shape[2] / math.prod(beam.shape)
        shape, cuts = (volume.shape[1], *beam.shape), _cuts(rehearsed.prior, job, 3)
        tiling = Tiling.within(int(most / share / 2), shape, [cuts[0], None, None])
    bare = _with_weights(noise, [None] * len(_each(noise)))
    plan = Plan(job, volume.bare, bare, decisions, tiling)
    found = noise if beam is None else replace(rehearsed.noise, weights=_each(noise)[0].weights)
    return plan, weights, replace(rehearsed, image=None, costs=None, noise=found)


def _settled(noise: AnyNoise, volume: Volume) -> AnyNoise:
    """With whatever was left open estimated from the whole volume."""
    is_open = [one.sigma is None and one.weights is None and not one.gain for one in _each(noise)]
    if not any(is_open):
        return noise
    found = Noise.estimate(volume)
    given = zip(_each(noise), is_open, strict=True)
    pairs = list(given) * (len(_each(found)) if isinstance(noise, Noise) else 1)
    if len(pairs) != len(_each(found)):
        return noise  # the rehearsal says what is wrong
    settled = [
        one if not unknown else new if one.spectrum is None else replace(new, spectrum=one.spectrum)
        for (one, unknown), new in zip(pairs, _each(found), strict=True)
    ]
    return ChannelNoise(settled) if isinstance(found, ChannelNoise) else settled[0]


def _sample_image(volume: Volume, weights: Weights) -> tuple[Image, list[Any]]:
    sample, windows = volume.sample()
    if windows is None:
        return sample, weights[()]
    channels = zip(*(weights[window] for window in windows), strict=True)
    return sample, [
        None if parts[0] is None else np.array(list(map(np.asarray, parts))) for parts in channels
    ]


def _sample_scan(volume: Volume, weights: Weights) -> tuple[Array, list[Any]]:
    """All the slices of a small scan, and otherwise a few from all over."""
    views, slices, detectors = volume.shape
    if math.prod(volume.shape) <= SAMPLE_VALUES:
        return np.asarray(volume.data[:, :, :]), weights[()]
    count = min(max(SAMPLE_VALUES // (2 * views * detectors), 3), slices, 16)
    rows = ((2 * np.arange(count) + 1) * slices // (2 * count)).tolist()
    regions = [(slice(None), slice(row, row + 1), slice(None)) for row in rows]
    pairs = [(np.asarray(volume.data[region]), weights[region][0]) for region in regions]
    values, parts = zip(*pairs, strict=True)
    return np.hstack(values), [
        None if parts[0] is None else np.hstack(list(map(np.asarray, parts)))
    ]


def _cuts(prior: Prior, job: Job, axes: int) -> list[Cut | None]:
    """Blocks start on the prior's grid, and overlap by as far as a pixel's influence goes."""
    steps, margins = [1] * len(prior.patch), [_LOCAL_REACH] * len(prior.patch)
    if isinstance(prior, GMMRF) and job.solver.method == "auto":
        steps, margins = (
            list(patch_steps(prior.patch, prior.schedule.stride)),
            reach(prior).tolist(),
        )
    # Gaps are filled from a pyramid, whose cells must fall alike in every block.
    steps[-2:] = (math.lcm(step, LOCAL_CELL) for step in steps[-2:])
    return [*[Cut()] * (axes - len(steps)), *map(Cut, steps, margins)]


def _each(noise: AnyNoise) -> tuple[Noise, ...]:
    return noise if isinstance(noise, ChannelNoise) else (noise,)


def _with_weights(noise: AnyNoise, weights: list[Any]) -> AnyNoise:
    noises = [
        replace(one, weights=None if own is None else np.asarray(own))
        for one, own in zip(_each(noise), weights, strict=True)
    ]
    return ChannelNoise(noises) if isinstance(noise, ChannelNoise) else noises[0]


def _is_measured(values: Any, weights: Any) -> bool:
    """A detector's row can be dead."""
    return bool((np.isfinite(values) & (weights is None or np.asarray(weights) > 0)).any())
