"""`priorfield reconstruct`."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import priorfield as pf
from priorfield.cli.console import progress_bars
from priorfield.cli.options import Memory, Scheduler
from priorfield.cli.restore import Solving
from priorfield.images.hounsfield import is_hounsfield
from priorfield.running.scanning import Scanning
from priorfield.support.arrays import positive

_AS_OPTIONS = Parameter(name="*", allow_leading_hyphen=True, negative_iterable=())


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reconstructing(Solving):
    noise: float | Literal["auto"] = "auto"
    """The standard deviation of a line integral through the open beam, or auto."""
    method: Literal["auto", "map", "fbp"] = "auto"  # type: ignore[assignment]
    """auto gives the least error; map minimises the MAP cost; fbp uses no prior."""
    keep: float = 0.0
    """The share of FBP's noise to leave in."""
    water: float | None = None
    """Water's attenuation in the output's unit, such as 0.02 per mm, for a prior in HU like ct."""

    @property
    def keywords(self) -> dict[str, Any]:
        keywords = super().keywords | {"keep": self.keep}
        if self.water is None:
            return keywords
        prior, water = pf.load_prior(self.prior or "ct"), positive(self.water, "--water")
        if not is_hounsfield(prior.unit):
            raise ValueError(f"--water is for a prior in HU, which {self.prior} is not")
        return keywords | {"prior": prior.rescaled(water / 1000, water)}


DEFAULTS = Reconstructing()


def reconstruct(
    source: Path,
    output: str,
    /,
    *,
    scanning: Annotated[Scanning, _AS_OPTIONS] = Scanning(),  # noqa: B008  (it is frozen)
    options: Reconstructing = DEFAULTS,
    memory: Memory = None,
    scheduler: Scheduler = None,
) -> None:
    """Reconstruct CT from a scan.

    Args:
        source: A Data Exchange, NXtomo or MATLAB file, or images of (views, detectors) or (views,
            slices, detectors), such as a TIFF or a folder of projections.
        output: The file or folder to write.
    """
    from priorfield.running.scans import reconstruct_scan

    started, is_fbp = time.perf_counter(), options.method == "fbp"
    job = options.job(
        output, {"method": "auto"} if is_fbp else {}, memory=memory, scheduler=scheduler
    )
    with progress_bars():
        result = reconstruct_scan(source, scanning, job, is_fbp)
    if result is None:
        made = "a slice for each centre" if scanning.centres else "FBP"
        print(f"{output}: {made}; {time.perf_counter() - started:.1f} s")
    else:
        options.summarise(output, result, "through the open beam", started)
