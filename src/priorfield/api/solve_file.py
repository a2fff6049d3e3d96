"""Restoring a file."""

from pathlib import Path
from typing import Any, Unpack

from numpy.typing import DTypeLike

from priorfield.api.solve import Keywords
from priorfield.planning.options import Options
from priorfield.running.files import Output, restore_file
from priorfield.solvers.result import Result
from priorfield.support.outputs import PathLike


def solve_file(
    source: PathLike,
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
) -> Result[Any]:
    """`read`, `solve` and `write`, with the output checked first, as the commands do it.

    From a large Zarr or HDF5 store to another it goes block by block, and the same call resumes an
    interrupted run. The result's `image` is then `None`.

    Args:
        source: A file or a folder, as for `read`, which also has `series`.
        output: A file or a folder, as for `write`, which also has `dtype` and `overwrite`.
        operator: As for `solve`, like the other `options`.
        axes: The axes' names, in place of the file's.
        report: An HTML page to write, which shows what was done.
        memory: The most to use between stores, such as `"4GB"`.
        scheduler: The address of a `dask.distributed` scheduler, whose workers can read the input.
    """
    place = Output(output, overwrite, dtype, report, memory, scheduler)
    name = None if series is None else str(series)
    return restore_file(Path(source), place, Options.of(operator, **options), name, axes)
