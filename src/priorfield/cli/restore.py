"""What the commands that solve share: their options, and the run from file to file."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter
from numpy.typing import ArrayLike

import priorfield as pf
from priorfield.atomic import check_writable
from priorfield.cli.console import FAULTS, command_line, progress_bars
from priorfield.cli.options import ChannelAxis, Device, Effort, Flag, Overwrite, Series, Threads
from priorfield.image import as_image
from priorfield.io import check_destination
from priorfield.io.formats import format_of, named_format

Keywords = Callable[["pf.Image"], dict[str, Any]]
Restore = Callable[[Path, str], None]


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

    def check_report(self) -> None:
        if self.report is not None:
            if self.report.suffix.lower() not in (".html", ".htm"):
                raise ValueError(f"--report needs a name that ends in .html, not {self.report}")
            check_writable(self.report, self.overwrite)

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
    channel_axis: ChannelAxis = None

    def run(self, paths: Sequence[str], restore: Restore) -> None:
        """Restore all but the last of `paths` into the last."""
        if len(paths) < 2:
            raise ValueError("give an input and an output")
        *sources, output = paths
        if len(sources) > 1:
            self._restore_many([Path(source) for source in sources], Path(output), restore)
            return
        source = Path(sources[0])
        is_one = source.is_file() or (source.is_dir() and format_of(source))
        if is_one and Path(output).is_dir() and not named_format(Path(output)):
            output = str(Path(output) / source.name)
        restore(source, output)

    def _restore_many(self, sources: list[Path], folder: Path, restore: Restore) -> None:
        if self.report is not None:
            raise ValueError("--report takes one input at a time")
        if folder.is_file() or (folder.suffix[1:].isalpha() and not folder.is_dir()):
            raise ValueError(f"several inputs need a folder as the output, not {folder}")
        folder.mkdir(exist_ok=True)
        failures, names = [], set()
        for source in sources:
            name = source.resolve().name
            try:
                if name in names:
                    raise ValueError("an earlier input has the same name")
                names.add(name)
                restore(source, f"{folder / name}{'/' * source.is_dir()}")
            except FAULTS as error:
                failures.append(f"\n  {source}: {error}")
                print(f"{source}: failed", file=sys.stderr)
        if failures:
            raise ValueError(f"{len(failures)} of {len(sources)} inputs failed:{''.join(failures)}")

    def in_memory(self, keywords: Keywords) -> Restore:
        """Reads a whole image and solves it, with more `keywords`."""

        def restore(source: Path, output: str) -> None:
            started = time.perf_counter()
            with progress_bars():
                image = as_image(pf.read(source, self.series), self.channel_axis)
                check_destination(output, image, self.overwrite)
                self.check_report()
                self.check_unit(image.unit)
                given: dict[str, Any] = {"noise": self.noise, **self.keywords, **keywords(image)}
                result = pf.solve(image, **given)
                pf.write(output, result.image, self.overwrite)
                self.write_report(image, result)
            self.summarise(output, result, image.unit, started)

        return restore


DEFAULTS = Restoring()
