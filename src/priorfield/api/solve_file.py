"""Restoring a file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

from numpy.typing import DTypeLike

from priorfield.planning.options import Keywords, Options
from priorfield.running.batch import restore_all
from priorfield.running.files import Job
from priorfield.running.scanning import Scanning
from priorfield.support.outputs import PathLike


def solve_file(
    source: PathLike | Iterable[PathLike],
    output: PathLike,
    operator: Any = None,
    *,
    series: str | int | None = None,
    axes: str | None = None,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
    report: PathLike | None = None,
    memory: str | None = None,
    scheduler: str | None = None,
    **options: Unpack[Keywords],
) -> Any:
    """`read`, `solve` and `write`, with the output checked first, as the commands do it.

    From a large Zarr or HDF5 store to another it goes block by block, and the same call resumes an
    interrupted run. The result's `image` is then `None`.

    Args:
        source: A file or a folder, as for `read`, which also has `series`. Several go into a
            folder, in a batch that the same call resumes; the result is then `None`.
        output: A file or a folder, as for `write`, which also has `dtype` and `overwrite`.
        operator: As for `solve`, like the other `options`, or a `Scanning` for a raw CT scan. For
            that, `method="fbp"` uses no prior, and returns `None`.
        axes: The axes' names, in place of the file's.
        report: An HTML page to write, which shows what was done.
        memory: The most to use between stores, such as `"4GB"`.
        scheduler: The address of a `dask.distributed` scheduler, whose workers can read the input.
    """
    scanning = operator if isinstance(operator, Scanning) else None
    is_fbp = scanning is not None and str(options.get("method")) == "fbp"
    if is_fbp:
        del options["method"]
    solving = Options.of(None if scanning else operator, **options)
    name = None if series is None else str(series)
    job = Job(output, solving, name, axes, overwrite, dtype, report, memory, scheduler)
    if not isinstance(source, str | os.PathLike):
        if scanning:
            raise ValueError("scans are reconstructed one at a time")
        return restore_all(list(map(Path, source)), job, Job.restore)
    if scanning is None:
        return job.restore(Path(source))
    from priorfield.running.scans import reconstruct_scan

    return reconstruct_scan(Path(source), scanning, job, is_fbp)
