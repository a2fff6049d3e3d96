"""From a Zarr or HDF5 store to another, a block at a time."""

import hashlib
import math
import pickle
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

from priorfield.cli.console import progress_bars
from priorfield.cli.restore import Solving
from priorfield.io.formats import CHUNKED, named_format
from priorfield.threads import using_threads
from priorfield.volume import SAMPLE_VALUES, Volume

if TYPE_CHECKING:
    import priorfield as pf
    from priorfield.api.job import Job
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

    def run(
        self,
        options: Solving,
        more: dict[str, Any],
        volume: Volume,
        noise: "AnyNoise | float | None",
        like: Volume,
        output: Path,
        inputs: Sequence[Path],
    ) -> "pf.Result[Any]":
        """`more` is for the job, and `like` describes the output.

        A number as `noise` is the level of an estimated model.
        """
        from priorfield.api.blockwise import solve_blocks
        from priorfield.api.cluster import cluster_mapper
        from priorfield.api.job import Job
        from priorfield.api.plan import MOST_VALUES, make_plan
        from priorfield.io.drafts import Draft, check_draft
        from priorfield.noise.model import Noise

        most = min(_block_values(self.memory), MOST_VALUES) if self.memory else MOST_VALUES
        job, overwrite = Job.of(**options.keywords | more), options.overwrite
        options.check_unit(like.unit)
        check_draft(output, like, overwrite, inputs)
        with cluster_mapper(self.scheduler) as mapper, progress_bars(), using_threads(job.threads):
            volume = replace(volume, mapper=mapper)
            model = noise if isinstance(noise, Noise | tuple) else Noise.estimate(volume, noise)
            plan, weights, result = make_plan(job, volume, model, most)
            fingerprint = _fingerprint(job, result, volume, inputs)
            draft = Draft(output, like, plan.tiling, fingerprint, overwrite)
            blocks, total = draft.remaining, math.prod(plan.tiling.counts)
            if len(blocks) < total:
                print(
                    f"{draft.path}: resuming after {total - len(blocks)} of {total} blocks",
                    flush=True,
                )
            try:
                for block, core, converged in solve_blocks(plan, volume, weights, blocks):
                    draft.add(block, core)
                    result = replace(result, converged=result.converged and converged)
            except BaseException:
                print(f"{draft.path} is unfinished; the same command resumes it", file=sys.stderr)
                raise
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


def _fingerprint(
    job: "Job", result: "pf.Result[Any]", volume: Volume, inputs: Sequence[Path]
) -> str:
    """Of all that the output depends on. A file counts as changed if its size or time has."""
    named = [*inputs, *([Path(str(job.prior))] if Path(str(job.prior)).is_file() else [])]
    files = (
        file for path in named for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
    )
    digest = hashlib.sha256(
        f"{job.describe(result)} {job.solver} {job.limits} {volume.shape}".encode()
    )
    digest.update(pickle.dumps([job.operator and vars(job.operator), repr(volume.data)]))
    for file in files:
        digest.update(
            f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}".encode(errors="replace")
        )
    return digest.hexdigest()


IN_MEMORY = Streaming()
