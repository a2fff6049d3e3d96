"""What the commands that solve share: their options, and the run from file to file."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter
from numpy.typing import ArrayLike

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
from priorfield.images.fill import local_mean
from priorfield.images.image import as_image
from priorfield.io.destination import Destination
from priorfield.io.formats import everything_in, format_of, named_format
from priorfield.io.numbered import is_output
from priorfield.support.outputs import Inputs, claim

Keywords = Callable[["pf.Image"], dict[str, Any]]
Restore = Callable[[Path, str, Inputs], None]


def settings_of(command: str, arguments: Mapping[str, Any]) -> str:
    """All of a command's `arguments` that can change its result, but for the input."""
    own = {
        name: one
        for name, one in arguments.items()
        if name not in ("paths", "source", "output", "streaming")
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

    def check_unit(self, unit: str | None) -> None:
        if self.non_negative and (unit or "").casefold() == "hu":
            raise ValueError("--non-negative would erase air, lung and fat, which are below 0 HU")

    def files(self, *others: Path | str | None) -> list[Path]:
        """All that is read for the prior, and for these other inputs."""
        from priorfield.priors.loading import prior_files

        named = (Path(one) for one in others if one is not None)
        return prior_files(self.prior) + [file for path in named for file in everything_in(path)]

    @contextmanager
    def claiming(self, destination: Destination, inputs: Inputs) -> Iterator[None]:
        """The output and the report, so that neither fails after the long work."""
        with ExitStack() as stack:
            output = stack.enter_context(destination.claimed(self.overwrite, inputs))
            if self.report is not None:
                if self.report.suffix.lower() not in (".html", ".htm"):
                    raise ValueError(f"--report needs a name that ends in .html, not {self.report}")
                report = stack.enter_context(claim(self.report, self.overwrite))
                report.inputs += output.inputs
                report.check()
            yield

    def write_report(self, before: ArrayLike, result: "pf.Result[Any]") -> None:
        if self.report is not None:
            pf.write_report(self.report, before, result, command_line.get(), self.overwrite)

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

    def run(self, paths: Sequence[str], restore: Restore, settings: str, *others: Path) -> None:
        """Restore all but the last of `paths` into the last. It reads the `others` too."""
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

    def in_memory(self, keywords: Keywords, fills_gaps: bool = True) -> Restore:
        """Reads a whole image and solves it, with more `keywords`."""

        def restore(source: Path, output: str, inputs: Inputs) -> None:
            started = time.perf_counter()
            with progress_bars():
                image = as_image(pf.read(source, self.series), self.channel_axis, self.axes)
                self.check_unit(image.unit)
                destination = Destination.of(output, image.header, self.dtype)
                if destination.format == "png" and (image.valid.all() or not fills_gaps):
                    smooth = local_mean(image.to_planes(image.data), 5)
                    destination.check_values(image.data, smooth)
                with self.claiming(destination, inputs):
                    given: dict[str, Any] = {
                        "noise": self.noise,
                        **self.keywords,
                        **keywords(image),
                    }
                    result = pf.solve(image, **given)
                    destination.save(result.image, self.overwrite)
                    self.write_report(image, result)
            self.summarise(output, result, image.unit, started)

        return restore


DEFAULTS = Restoring()
