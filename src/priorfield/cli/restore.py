"""What the commands that solve share: their options, and the run from file to file."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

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
from priorfield.io.formats import format_of, named_format
from priorfield.io.numbered import is_output
from priorfield.support.arrays import positive

if TYPE_CHECKING:
    from priorfield.running.files import Job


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
    link: Annotated[bool, Parameter(show_default=False)] = True
    """Slices and frames help each other, as far as they are alike. --no-link keeps them apart."""
    non_negative: Flag = False
    """Keep every pixel at 0 or above."""
    iterations: int = 200
    """The most iterations that a minimisation may take."""
    dtype: Literal["float32"] | None = None
    """Write fractions of a count, where the input has whole numbers."""
    report: Path | None = None
    """An HTML page to write, which shows what was done."""
    series: Series = None
    device: Device = None
    threads: Threads = None
    overwrite: Overwrite = False

    @property
    def keywords(self) -> dict[str, Any]:
        """For `solve`."""
        names = "prior", "noise", "strength", "method", "effort", "iterations", "device", "threads"
        bounds = (0, None) if self.non_negative else None
        return {name: getattr(self, name) for name in (*names, "link")} | {"bounds": bounds}

    def job(self, output: str, keywords: dict[str, Any], **others: Any) -> Job:
        """With more `keywords` for `solve`."""
        from priorfield.planning.options import Options
        from priorfield.priors.loading import prior_files
        from priorfield.running.files import Job

        files = prior_files(self.prior)  # --water turns the prior into an object
        return Job(
            output,
            Options.of(**self.keywords | keywords),
            **{name: getattr(self, name) for name in ("series", "overwrite", "dtype", "report")},
            others=[*files, *others.pop("files", ())],
            command=command_line.get(),
            tell=partial(print, flush=True),
            **others,
        )

    def summarise(
        self, output: str, result: pf.Result[Any], unit: str | None, started: float
    ) -> None:
        print(
            f"{output}: noise{' (estimated)' if self.noise == 'auto' else ''} "
            f"{result.noise.describe(unit)}; "
            f"prior{' (chosen)' if self.prior is None else ''} {result.prior.name}; "
            f"strength {result.strength}; {f'{result.rays}; ' if result.rays else ''}"
            f"{time.perf_counter() - started:.1f} s"
            + ("" if result.converged else "; it had not converged, so raise --iterations"),
            flush=True,
        )


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Restoring(Solving):
    gain: float | None = None
    """The value that one photon adds, if the camera is known."""
    offset: float | None = None
    """Its value in the dark."""
    axes: Axes = None
    channel_axis: ChannelAxis = None

    def run(
        self,
        paths: Sequence[str],
        keywords: dict[str, Any],
        level: float | None = None,
        **others: Any,
    ) -> None:
        """Restore all but the last of `paths` into the last."""

        def restore(job: Job, source: Path) -> None:
            started, units = time.perf_counter(), []

            def check(header: Header) -> None:
                units.append(header.unit)
                if self.non_negative and is_hounsfield(header.unit):
                    raise ValueError(
                        "--non-negative would erase air, lung and fat, which are below 0 HU"
                    )

            with progress_bars():
                result = job.restore(source, check)
            self.summarise(str(job.output), result, units[0], started)
            noises = result.noise if isinstance(result.noise, tuple) else [result.noise]
            is_clean = all(one.is_none and not (one.outliers or one.lines) for one in noises)
            if is_clean and job.options.operator is None and self.noise == "auto":
                job.tell(f"{job.output}: no noise was found, so nothing was removed")

        if len(paths) < 2:
            raise ValueError("give an input and an output")
        from priorfield.noise.fitting import Known

        if self.gain is None and self.offset is not None:
            raise ValueError("--offset needs --gain")
        if self.gain is not None and self.noise != "auto":
            raise ValueError("give either --noise or --gain")
        if self.gain is not None:
            positive(self.gain, "--gain")
        sources, output = list(map(Path, paths[:-1])), paths[-1]
        keywords |= {"channel_axis": self.channel_axis}
        job = self.job(output, keywords, axes=self.axes, **others)
        job = replace(
            job, options=replace(job.options, known=Known(level, self.gain or 0.0, self.offset))
        )
        if len(sources) > 1:
            from priorfield.running.batch import restore_all

            restore_all(sources, job, restore)
            return
        [source] = sources
        is_one = source.is_file() or (source.is_dir() and format_of(source))
        is_folder = Path(output).is_dir() and not named_format(Path(output))
        # A file goes into an existing folder, unless that is this same command's earlier output.
        if is_one and is_folder and not is_output(Path(output)):
            output = str(Path(output) / source.name)
        restore(replace(job, output=output), source)


DEFAULTS = Restoring()
