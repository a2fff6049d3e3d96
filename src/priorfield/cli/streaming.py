"""From a Zarr or HDF5 store to another, a block at a time."""

import math
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

from priorfield.cli.console import progress_bars
from priorfield.cli.restore import Solving
from priorfield.images.header import Header
from priorfield.images.volume import SAMPLE_VALUES, Volume
from priorfield.io.destination import Destination
from priorfield.io.formats import CHUNKED, named_format
from priorfield.running.drafts import Draft
from priorfield.running.fingerprint import fingerprint
from priorfield.support.outputs import Inputs
from priorfield.support.threads import using_threads

if TYPE_CHECKING:
    import priorfield as pf
    from priorfield.noise.channels import AnyNoise

# With room to spare: the process with its priors and a sample, and what each value of a block adds.
_BASE_BYTES, _BYTES_A_VALUE = 560e6, 72


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Streaming:
    memory: str | None = None
    """The most to use, such as 4GB, between Zarr or HDF5 stores. With a cluster, in each task."""
    scheduler: str | None = None
    """The address of a dask.distributed scheduler, whose workers can read the input."""

    def applies(self, volume: Volume | None, output: str, options: Solving) -> bool:
        """Whether to go block by block, and keep the progress."""
        possible = volume is not None and named_format(Path(output)) in CHUNKED
        possible = possible and options.report is None
        if not possible and (self.memory or self.scheduler):
            raise ValueError(
                "--memory and --scheduler need Zarr or HDF5 both in and out, and no --report"
            )
        large = volume is not None and math.prod(volume.shape) > SAMPLE_VALUES
        return possible and bool(large or self.memory or self.scheduler)

    def claiming(
        self,
        options: Solving,
        output: str,
        header: Header,
        inputs: Inputs,
        settings: str,
        files: list[Path],
    ) -> AbstractContextManager[Draft]:
        """The output, which `header` describes, and which depends on `settings` and `files`."""
        options.check_unit(header.unit)
        destination = Destination.of(output, header, options.dtype)
        return Draft.claimed(destination, fingerprint(settings, files), options.overwrite, inputs)

    def run(
        self,
        options: Solving,
        more: dict[str, Any],
        volume: Volume,
        noise: "AnyNoise | float | None",
        draft: Draft,
    ) -> "pf.Result[Any]":
        """`more` is for the job. A number as `noise` is the level of an estimated model."""
        from priorfield.noise.model import Noise
        from priorfield.planning.job import Job
        from priorfield.planning.plan import MOST_VALUES, make_plan
        from priorfield.running.blockwise import solve_blocks
        from priorfield.running.cluster import cluster_mapper

        most = min(_block_values(self.memory), MOST_VALUES) if self.memory else MOST_VALUES
        job = Job.of(**options.keywords | more)
        with cluster_mapper(self.scheduler) as mapper, progress_bars(), using_threads(job.threads):
            volume = replace(volume, mapper=mapper)
            model = noise if isinstance(noise, Noise | tuple) else Noise.estimate(volume, noise)
            plan, weights, result = make_plan(job, volume, model, most)
            blocks, total = draft.start(plan.tiling), math.prod(plan.tiling.counts)
            if len(blocks) < total:
                print(
                    f"{draft.path}: resuming after {total - len(blocks)} of {total} blocks",
                    flush=True,
                )
            for block, core, converged in solve_blocks(plan, volume, weights, blocks):
                draft.add(block, core)
                result = replace(result, converged=result.converged and converged)
        draft.finish()
        return result


def _block_values(memory: str) -> int:
    size = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([mgt])(i?)b?", memory.strip().lower())
    if size is None:
        raise ValueError(f"--memory takes a size such as 800MB or 4GB, not {memory!r}")
    total = float(size[1]) * (1024 if size[3] else 1000) ** (2 + "mgt".index(size[2]))
    if total < 1.25 * _BASE_BYTES:
        raise ValueError(
            f"--memory must be at least {1.25 * _BASE_BYTES / 1e6:.0f}MB, not {memory}"
        )
    return int((total - _BASE_BYTES) / _BYTES_A_VALUE)


IN_MEMORY = Streaming()
