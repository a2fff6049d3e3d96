"""Carrying out a plan: as a Dask graph, or in order, into an array or a store."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from priorfield.images.blocks import Block, region_shape
from priorfield.images.volume import Volume
from priorfield.noise.channels import AnyNoise
from priorfield.planning.job import Job
from priorfield.planning.plan import MOST_VALUES, Plan, Weights, make_plan
from priorfield.solvers.result import Result
from priorfield.support.arrays import Array, Shape
from priorfield.support.progress import listening, track


def _solve_block(plan: Plan, data: Any, weights: Weights, block: Block) -> tuple[Array, bool]:
    region = plan.region(block)
    with listening(lambda *_: None):
        return plan(block, np.asarray(data[region]), weights[region])


def solve_blocks(
    plan: Plan, volume: Volume, weights: Weights, blocks: Sequence[Block]
) -> Iterator[tuple[Block, Array, bool]]:
    """Each block in turn, with its core and whether it converged."""
    solved = volume.mapper(partial(_solve_block, plan, volume.data, weights), blocks)
    outcomes = track(solved, "Restoring blocks", len(blocks))
    for block, (core, converged) in zip(blocks, outcomes, strict=True):
        yield block, core, converged


def solve_in_memory(job: Job, volume: Volume, noise: AnyNoise) -> Result[Array]:
    plan, weights, result = make_plan(job, volume, noise)
    image, converged = np.empty(plan.tiling.shape, np.float32), True
    for block, core, settled in solve_blocks(plan, volume, weights, plan.tiling.blocks()):
        image[block.core], converged = core, converged and settled
    return replace(result, image=image, converged=converged)  # type: ignore[arg-type,return-value]


def solve_lazily(job: Job, volume: Volume, noise: AnyNoise) -> Result[Any]:
    """The image is a Dask array. A denoised one has the chunks of the input."""
    import dask
    import dask.array

    y = volume.data
    plan, weights, result = make_plan(job, volume, noise, _dask_block(y.chunksize))
    # Dask runs a task on each core already.
    shared = dask.delayed(replace(plan, job=replace(job, threads=job.threads or 1)), traverse=False)
    pieces = np.empty(plan.tiling.counts, object)
    for place, block in zip(np.ndindex(pieces.shape), plan.tiling.blocks(), strict=True):
        region = plan.region(block)
        core = shared(block, y[region], weights[region])[0]
        pieces[place] = dask.array.from_delayed(core, region_shape(block.core), np.float32)
    image = dask.array.block(pieces.tolist())
    return replace(result, image=image if job.operator else image.rechunk(y.chunks))


def _dask_block(chunk: Shape) -> int:
    """The user's chunks say how much fits in a task, but a small block would be mostly overlap."""
    return max(4 * math.prod(chunk), MOST_VALUES // 2)
