"""What `denoise`, `deblur` and `inpaint` share: their options, and the run from file to file."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter

import priorfield as pf
from priorfield.cli.console import progress_bars
from priorfield.cli.options import ChannelAxis, Flag, Overwrite, Threads
from priorfield.io import check_destination


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Restoring:
    prior: str | None = None
    """A shipped prior's name, a prior file, or qggmrf. By default one is chosen."""
    noise: float | None = None
    """The standard deviation in a flat region, in the image's unit. By default it is estimated."""
    strength: float = 1.0
    """Larger is smoother."""
    method: Literal["auto", "map"] = "auto"
    """auto gives the least error; map minimises the MAP cost."""
    non_negative: Flag = False
    """Keep every pixel at 0 or above."""
    iterations: int = 200
    """The most iterations that a minimisation may take."""
    channel_axis: ChannelAxis = None
    threads: Threads = None
    overwrite: Overwrite = False

    def run(
        self, image: "pf.Image", operator: "pf.Operator | None", output: Path, **overrides: Any
    ) -> None:
        """`overrides` are keywords of `solve`."""
        started = time.perf_counter()
        check_destination(output, image, self.overwrite)
        options: dict[str, Any] = {
            "prior": self.prior,
            "noise": self.noise,
            "strength": self.strength,
            "method": self.method,
            "bounds": (0, None) if self.non_negative else None,
            "iterations": self.iterations,
            "channel_axis": self.channel_axis,
            "threads": self.threads,
        }
        with progress_bars():
            result = pf.solve(image, operator, **options | overrides)
        pf.write(output, result.image, self.overwrite)
        print(
            f"{output}: noise{' (estimated)' if self.noise is None else ''} "
            f"{result.noise.describe(image.unit)}; "
            f"prior{' (chosen)' if self.prior is None else ''} {result.prior.name}; "
            f"strength {self.strength:g}; {time.perf_counter() - started:.1f} s"
            + ("" if result.converged else "; it had not converged, so raise --iterations")
        )


DEFAULTS = Restoring()
