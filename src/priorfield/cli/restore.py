"""What the commands that solve share: their options, and the run from file to file."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import Parameter

import priorfield as pf
from priorfield.cli.console import command_line, progress_bars
from priorfield.cli.options import (
    Axes,
    ChannelAxis,
    Device,
    Effort,
    Flag,
    Overwrite,
    Series,
    Threads,
)
from priorfield.images.header import Header
from priorfield.images.hounsfield import is_hounsfield
from priorfield.io.formats import everything_in, format_of, named_format
from priorfield.io.numbered import is_output
from priorfield.support.outputs import Inputs

if TYPE_CHECKING:
    from priorfield.running.files import Output


def settings_of(command: str, arguments: Mapping[str, Any]) -> str:
    """All of a command's `arguments` that can change its result, but for the input."""
    own = {
        name: one
        for name, one in arguments.items()
        if name not in ("paths", "source", "output", "memory", "scheduler")
    }
    own["options"] = replace(own["options"], threads=None, overwrite=False, report=None)
    return f"{command} {sorted(own.items())}"


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Solving:
    prior: str | None = None
    """A shipped prior's name, a prior file, or qggmrf. By default one is chosen."""
    noise: float | Literal["auto"] = "auto"
    """The standard deviation in a flat region, in the image's unit, or auto."""
    strength: float = 1.0
    """Larger is smoother."""
    method: Literal["auto", "map"] = "auto"
    """auto gives the least error; map minimises the MAP cost."""
    effort: Effort = "balanced"
    non_negative: Flag = False
    """Keep every pixel at 0 or above."""
    iterations: int = 200
    """The most iterations that a minimisation may take."""
    dtype: Literal["float32"] | None = None
    """Write fractions of a count, where the input has whole numbers."""
    report: Path | None = None
    """An HTML page to write, which shows what was done."""
    device: Device = None
    threads: Threads = None
    overwrite: Overwrite = False

    @property
    def keywords(self) -> dict[str, Any]:
        """For `solve`, but for the noise."""
        names = "prior", "strength", "method", "effort", "iterations", "device", "threads"
        bounds = (0, None) if self.non_negative else None
        return {name: getattr(self, name) for name in names} | {"bounds": bounds}

    def files(self, *others: Path | str | None) -> list[Path]:
        """All that is read for the prior, and for these other inputs."""
        from priorfield.priors.loading import prior_files

        named = (Path(one) for one in others if one is not None)
        return prior_files(self.prior) + [file for path in named for file in everything_in(path)]

    def output(
        self, path: str, inputs: Inputs, memory: str | None = None, scheduler: str | None = None
    ) -> "Output":
        from priorfield.running.files import Output

        how = self.overwrite, self.dtype, self.report, memory, scheduler
        return Output(path, *how, inputs, command_line.get(), partial(print, flush=True))

    def summarise(
        self, output: str, result: "pf.Result[Any]", unit: str | None, started: float
    ) -> None:
        print(
            f"{output}: noise{' (estimated)' if self.noise == 'auto' else ''} "
            f"{result.noise.describe(unit)}; "
            f"prior{' (chosen)' if self.prior is None else ''} {result.prior.name}; "
            f"strength {result.strength}; {time.perf_counter() - started:.1f} s"
            + ("" if result.converged else "; it had not converged, so raise --iterations"),
            flush=True,
        )


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Restoring(Solving):
    series: Series = None
    axes: Axes = None
    channel_axis: ChannelAxis = None

    def run(
        self,
        paths: Sequence[str],
        settings: str,
        keywords: dict[str, Any],
        *others: Path,
        memory: str | None = None,
        scheduler: str | None = None,
    ) -> None:
        """Restore all but the last of `paths` into the last, with more `keywords` for `solve`.

        The run reads the `others` too.
        """
        from priorfield.planning.options import Options
        from priorfield.running.files import restore_file

        given: dict[str, Any] = {"noise": self.noise, "channel_axis": self.channel_axis}
        options = Options.of(**given | self.keywords | keywords)

        def restore(source: Path, output: str, inputs: Inputs) -> None:
            started, units = time.perf_counter(), []

            def check(header: Header) -> None:
                units.append(header.unit)
                if self.non_negative and is_hounsfield(header.unit):
                    raise ValueError(
                        "--non-negative would erase air, lung and fat, which are below 0 HU"
                    )

            with progress_bars():
                place = self.output(output, inputs, memory, scheduler)
                result = restore_file(source, place, options, self.series, self.axes, check)
            self.summarise(output, result, units[0], started)

        if len(paths) < 2:
            raise ValueError("give an input and an output")
        sources, output = list(map(Path, paths[:-1])), paths[-1]
        if len(sources) > 1:
            from priorfield.cli.batch import restore_all

            if self.report is not None:
                raise ValueError("--report takes one input at a time")
            restore_all(sources, Path(output), restore, settings, self.files(*others))
            return
        [source] = sources
        is_one = source.is_file() or (source.is_dir() and format_of(source))
        is_folder = Path(output).is_dir() and not named_format(Path(output))
        # A file goes into an existing folder, unless that is this same command's earlier output.
        if is_one and is_folder and not is_output(Path(output)):
            output = str(Path(output) / source.name)
        restore(source, output, Inputs(self.files(*others)))


DEFAULTS = Restoring()
