"""The one route from measurements to a result: decide, and then run each block."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorfield.images.blocks import Block, Region, Tiling, region_shape
from priorfield.images.image import Image
from priorfield.images.volume import SAMPLE_VALUES
from priorfield.noise.channels import ChannelNoise
from priorfield.noise.estimation import AnyNoise, each
from priorfield.noise.fitting import Known
from priorfield.noise.gauge import map_noise
from priorfield.planning.checking import misfit
from priorfield.planning.devices import device_of, on_device
from priorfield.planning.layout import Layout
from priorfield.planning.measured import Measured
from priorfield.planning.options import Options
from priorfield.planning.plan import Plan
from priorfield.planning.posing import Posed, Posing
from priorfield.planning.settling import is_open
from priorfield.running.run import run
from priorfield.solvers.result import Estimate, Result
from priorfield.support.arrays import Array, Shape, is_dask
from priorfield.support.progress import listening, track
from priorfield.support.threads import using_threads

MOST_VALUES = 2**25
"""In a block, unless there is less memory."""
_MOST_OVERLAP = 2.2  # times the work of solving it whole


@contextmanager
def _on_its_device(options: Options, y: Any = None) -> Iterator[None]:
    with using_threads(options.threads), on_device(options.device or device_of(y)):
        yield


def _is_cut(layout: Layout, options: Options) -> bool:
    """Large arrays are, so that the memory needed beyond the input and the result is bounded."""
    volume, operator = layout.volume, options.operator
    can_be_cut = options.callback is None and (
        operator is None or (operator.slice_axis is not None and len(volume.shape) == 3)
    )
    if isinstance(volume.data, np.ndarray):
        return can_be_cut and options.method == "auto" and math.prod(volume.shape) > SAMPLE_VALUES
    if not can_be_cut:
        raise ValueError(
            "block by block, a Dask array or a store can be denoised, or reconstructed from "
            "(views, slices, detectors), without a callback; else load it, as y.compute() does"
        )
    return True


@dataclass(frozen=True)
class Route:
    plan: Plan
    layout: Layout
    measured: Measured
    is_cut: bool
    whole: tuple[Posed, Array] | None = None
    """If the plan was decided from all the measurements: their problem and its first guess."""

    @classmethod
    def decide(cls, y: Any, options: Options) -> Route:
        layout = Layout.of(y, options.operator, options.channel_axis)
        is_cut = _is_cut(layout, options)
        is_told = options.known != Known() or any(
            one.gain or not is_open(one) for one in each(options.noise)
        )

        def attempt(factor: float) -> tuple[Route, float]:
            own = replace(options, known=options.known._replace(factor=factor))
            posing, measured, sample = Posing.decide(layout, own, is_cut)
            guess = sample.problem.first_guess()
            plan = Plan.decide(own, measured.volume.header, posing, sample, guess)
            route = cls(plan, layout, measured, is_cut, None if is_cut else (sample, guess))
            return route, 1.0 if is_told else misfit(plan, sample.problem)

        with _on_its_device(options, y):
            route, factor = attempt(1.0)
            if factor != 1:
                route, factor = attempt(factor)
            route = replace(route, plan=route.plan.for_stack(route.measured))
        if factor != 1:
            message = (
                f"in a trial, flat regions varied by {factor:.2g} times the noise that was found, "
                "even after a refit; look at the result, and give the level if it is wrong"
            )
            warnings.warn(message, stacklevel=3)
        return route

    @classmethod
    def following(cls, plan: Plan, y: Any) -> Route:
        """For other measurements of the same kind."""
        options, posing = plan.options, plan.posing
        layout = Layout.of(y, options.operator, options.channel_axis)
        plan.check_suits(layout.volume)
        is_spread = posing.by_channel and not isinstance(options.noise, ChannelNoise)
        measured = Measured.of(layout, posing.noise if is_spread else options.noise)
        with using_threads(options.threads):
            if any(posing.gauges):
                measured = measured.mapped(map_noise(posing.gauges, posing.noise, measured.volume))
            if posing.is_direct and math.prod(plan.header.shape[:-2]) == plan.header.length("c"):
                # One plane could not show what a stack's have in common.
                plan = replace(plan, links=plan.for_stack(measured).links)
        return cls(plan, layout, measured, _is_cut(layout, options))

    def solve(self) -> Result[Any]:
        if is_dask(self.measured.volume.data):
            return self.result(Estimate(self._graph()))
        if self.is_cut:
            tiling = self.tiling(MOST_VALUES)
            whole = Estimate(np.empty(tiling.shape, np.float32))
            for block, estimate in self.estimates(tiling.blocks()):
                whole.x[block.core], whole = estimate.x, whole.joined(estimate)
            return self.result(whole)
        callback = self.plan.options.callback
        with _on_its_device(self.plan.options, self.layout.given):
            posed, guess = self.whole or (self.plan.posing(self.measured.read()), None)
            report = callback and (lambda x: callback(self.layout.array(x)))
            estimate = _run(self.plan, posed, guess, report)
        return self.result(estimate, posed)

    def result(self, estimate: Estimate, posed: Posed | None = None) -> Result[Any]:
        """Its image is `None` if the estimate's is, as when that has gone to a store."""
        plan, x = self.plan, estimate.x
        operator = plan.options.operator or plan.posing.operator
        image = x if x is None else self.layout.restore(x, operator, plan.describe())
        used = self._noise(posed), plan.options.strength, plan.prior
        return Result(image, estimate.costs, estimate.converged, *used, estimate.rays)

    def _noise(self, posed: Posed | None) -> AnyNoise:
        """With the user's own weights, or else those that were found."""
        posing, given, noises = self.plan.posing, each(self.plan.options.noise), []
        for n, one in enumerate(posing.weightings):
            weights = (posed.piece if posed else self.measured).weights[n]
            if one.weigh and posed and not posing.by_channel:
                weights = one.weigh(posed.y, posed.known)
            own = given[n % len(given)].weights
            if own is None and weights is not None:
                own = self.layout.outward(weights, posing.by_channel)
            noises.append(replace(one.noise, weights=own))
        return noises[0] if posing.channels is None else posing.channels.replaced(noises)

    def tiling(self, most: int) -> Tiling:
        """Of the image, with at `most` so many values in a block."""
        shape, operator = self.measured.volume.shape, self.plan.options.operator
        if operator is not None:
            image = self.layout.image_header(operator).shape
            # A slice's measurements take room too, and an iteration holds more than a filter does.
            shape, most = image, int(most / (2 * (1 + math.prod(shape) / math.prod(image))))
        *wished, needed = self.plan.ways_to_cut(shape)
        affordable = max(_MOST_OVERLAP * math.prod(shape), MOST_VALUES)
        for cuts in wished:
            with suppress(ValueError):
                if (tiling := Tiling.within(most, shape, cuts)).work <= affordable:
                    return tiling
        return Tiling.within(most, shape, needed)

    def estimates(self, blocks: Sequence[Block]) -> Iterator[tuple[Block, Estimate]]:
        """Of each block's core in turn."""
        volume = self.measured.volume
        options = replace(
            self.plan.options, device=self.plan.options.device or device_of(self.layout.given)
        )
        worker = Worker(
            replace(self.plan, options=options),
            replace(self.measured, volume=replace(volume, mapper=map)),
        )
        solved = track(volume.mapper(worker, blocks), "Restoring blocks", len(blocks))
        return zip(blocks, solved, strict=True)

    def _graph(self) -> Any:
        import dask
        import dask.array

        y, options = self.measured.volume.data, self.plan.options
        tiling = self.tiling(_dask_block(y.chunksize))
        # Dask runs a task on each core already.
        plan = replace(self.plan, options=replace(options, threads=options.threads or 1))
        worker = Worker(plan, self.measured.bare)
        shared, pieces = dask.delayed(worker, traverse=False), np.empty(tiling.counts, object)
        for place, block in zip(np.ndindex(pieces.shape), tiling.blocks(), strict=True):
            region = worker.region(block)
            core = shared(block, y[region], *self.measured.noise_in(region))[0]
            pieces[place] = dask.array.from_delayed(core, region_shape(block.core), np.float32)
        return dask.array.block(pieces.tolist())


class Worker:
    """Runs blocks. It is small enough to send to a cluster, since stores stay unread in it."""

    def __init__(self, plan: Plan, measured: Measured) -> None:
        noise = plan.options.noise if plan.is_mixed else plan.posing.noise
        self._plan = replace(plan, options=replace(plan.options, noise=noise))
        self._measured = measured

    def region(self, block: Block) -> Region:
        """The measurements that a block needs."""
        axis = self._plan.posing.operator.slice_axis
        return block.outer if axis is None else self._measured.slab(axis, block.outer[0])

    def __call__(self, block: Block, *read: Any) -> Estimate:
        """Dask has `read` the values and the noise already."""
        region, plan = self.region(block), self._plan
        piece = self._measured.piece(region, *read) if read else self._measured.read(region)
        with listening(lambda *_: None), _on_its_device(plan.options):
            posed = plan.posing(piece)
            if plan.options.operator is not None and not posed.problem.weights.any():
                return Estimate(np.zeros(region_shape(block.core), np.float32))  # a dead row
            estimate = _run(plan, posed)
        return estimate._replace(x=estimate.x[block.inner].copy(), costs=None)


def _run(plan: Plan, posed: Posed, guess: Array | None = None, callback: Any = None) -> Estimate:
    if not plan.is_mixed:
        return run(plan, posed, guess, callback)
    values, valid, channels = *posed.piece[:2], "c" * ("c" in plan.header.axes)
    options = replace(plan.options, channel_axis=None, known=plan.options.known._replace(factor=1))
    whole = Estimate(values.copy())
    places = list(np.ndindex(values.shape[len(channels) : -2]))
    for place in track(places, "Restoring planes", len(places)):
        if valid[plane := (..., *place, slice(None), slice(None))].any():
            image = Image(
                values[plane], unit=plan.header.unit, valid=valid[plane], axes=f"{channels}yx"
            )
            with listening(lambda *_: None):
                result = Route.decide(image, options).solve()
            whole.x[plane] = result.image.data
            whole = whole._replace(converged=whole.converged and result.converged)
    return whole


def _dask_block(chunk: Shape) -> int:
    """The user's chunks say how much fits in a task, but a small block would be mostly overlap."""
    return max(4 * math.prod(chunk), MOST_VALUES // 2)
