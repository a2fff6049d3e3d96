"""What `denoise`, `deblur` and `inpaint` share: their options, and the run from file to file."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter

import priorfield as pf
from priorfield.atomic import check_writable
from priorfield.cli.console import FAULTS, command_line, progress_bars
from priorfield.cli.options import ChannelAxis, Flag, Overwrite, Series, Threads
from priorfield.image import as_image
from priorfield.io import check_destination

Keywords = Callable[["pf.Image"], dict[str, Any]]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Restoring:
    prior: str | None = None
    """A shipped prior's name, a prior file, or qggmrf. By default one is chosen."""
    noise: float | Literal["auto"] = "auto"
    """The standard deviation in a flat region, in the image's unit, or auto."""
    strength: float = 1.0
    """Larger is smoother."""
    method: Literal["auto", "map"] = "auto"
    """auto gives the least error; map minimises the MAP cost."""
    non_negative: Flag = False
    """Keep every pixel at 0 or above."""
    iterations: int = 200
    """The most iterations that a minimisation may take."""
    report: Path | None = None
    """An HTML page to write, which shows what was done."""
    series: Series = None
    channel_axis: ChannelAxis = None
    threads: Threads = None
    overwrite: Overwrite = False

    def run(self, paths: Sequence[str], keywords: Keywords) -> None:
        """Restore all but the last of `paths` into the last, with more `keywords` for `solve`."""
        if len(paths) < 2:
            raise ValueError("give an input and an output")
        *sources, output = paths
        if len(sources) == 1:
            self._restore(Path(sources[0]), output, keywords)
        else:
            self._restore_many([Path(source) for source in sources], Path(output), keywords)

    def _restore_many(self, sources: list[Path], folder: Path, keywords: Keywords) -> None:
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
                self._restore(source, f"{folder / name}{'/' * source.is_dir()}", keywords)
            except FAULTS as error:
                failures.append(f"\n  {source}: {error}")
                print(f"{source}: failed", file=sys.stderr)
        if failures:
            raise ValueError(f"{len(failures)} of {len(sources)} inputs failed:{''.join(failures)}")

    def _restore(self, source: Path, output: str, keywords: Keywords) -> None:
        started = time.perf_counter()
        options: dict[str, Any] = {
            "prior": self.prior,
            "noise": self.noise,
            "strength": self.strength,
            "method": self.method,
            "bounds": (0, None) if self.non_negative else None,
            "iterations": self.iterations,
            "threads": self.threads,
        }
        with progress_bars():
            image = as_image(pf.read(source, self.series), self.channel_axis)
            if source.is_file() and Path(output).is_dir():
                output = str(Path(output) / source.name)
            check_destination(output, image, self.overwrite)
            if self.report is not None:
                if self.report.suffix.lower() not in (".html", ".htm"):
                    raise ValueError(f"--report needs a name that ends in .html, not {self.report}")
                check_writable(self.report, self.overwrite)
            result = pf.solve(image, **options | keywords(image))
            pf.write(output, result.image, self.overwrite)
            if self.report is not None:
                pf.write_report(self.report, image, result, command_line.get(), self.overwrite)
        print(
            f"{output}: noise{' (estimated)' if self.noise == 'auto' else ''} "
            f"{result.noise.describe(image.unit)}; "
            f"prior{' (chosen)' if self.prior is None else ''} {result.prior.name}; "
            f"strength {result.strength}; {time.perf_counter() - started:.1f} s"
            + ("" if result.converged else "; it had not converged, so raise --iterations"),
            flush=True,
        )


DEFAULTS = Restoring()
