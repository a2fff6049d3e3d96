"""From file to file: whole in memory, or a block at a time from one store to another."""

import hashlib
import io
import math
import pickle
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from priorfield.images.fill import local_mean
from priorfield.images.header import Header
from priorfield.images.image import Image, as_image
from priorfield.images.volume import SAMPLE_VALUES, Volume
from priorfield.io import read
from priorfield.io.destination import Destination
from priorfield.io.formats import CHUNKED, everything_in, named_format, open_volume
from priorfield.planning.layout import Layout
from priorfield.planning.options import Options
from priorfield.priors.loading import prior_files
from priorfield.running.cluster import cluster_mapper
from priorfield.running.drafts import Draft
from priorfield.running.fingerprint import fingerprint
from priorfield.running.route import MOST_VALUES, Route
from priorfield.solvers.result import Estimate, Result
from priorfield.support.outputs import Inputs, PathLike, claim

# With room to spare: the process with its priors and a sample, and what each value of a block adds.
_BASE_BYTES, _BYTES_A_VALUE = 560e6, 72


@dataclass(frozen=True)
class Job:
    """How a file is read, solved and written."""

    output: PathLike
    options: Options
    series: str | None = None
    axes: str | None = None
    overwrite: bool = False
    dtype: DTypeLike | None = None
    report: PathLike | None = None
    memory: str | None = None
    scheduler: str | None = None
    others: Sequence[Path] = ()
    """Files that the options were read from."""
    inputs: Inputs = field(default_factory=Inputs)
    """Those of the whole batch."""
    command: Sequence[str] = ()
    tell: Callable[[str], object] = len
    """Is given a line for the user."""

    @property
    def files(self) -> list[Path]:
        """All that is read but the measurements."""
        operator = self.options.operator
        named = [*self.others, *map(Path, operator.files if operator else ())]
        return prior_files(self.options.prior) + [
            one for path in named for one in everything_in(path)
        ]

    @property
    def settings(self) -> str:
        """A digest of all else that can change the result, whatever objects the options hold."""
        pickler = pickle.Pickler(buffer := io.BytesIO())
        pickler.fast = True  # or it would depend on which equal strings are one object
        try:
            pickler.dump(
                (
                    replace(self.options, threads=None, callback=None),
                    self.series,
                    self.axes,
                    self.dtype,
                )
            )
        except pickle.PicklingError, AttributeError:  # a lambda cannot be compared next time
            return secrets.token_hex()
        return hashlib.sha256(buffer.getbuffer()).hexdigest()

    def is_streamed(self, volume: Volume | None) -> bool:
        """Whether measurements in a store go block by block, and keep their progress."""
        possible = (
            volume is not None and named_format(Path(self.output)) in CHUNKED and not self.report
        )
        if not possible and (self.memory or self.scheduler):
            raise ValueError(
                "--memory and --scheduler are for denoising or a scan, with Zarr or HDF5 both in "
                "and out, and no --report"
            )
        large = volume is not None and math.prod(volume.shape) > SAMPLE_VALUES
        return possible and bool(large or self.memory or self.scheduler)

    @contextmanager
    def claimed(self, header: Header, files: Sequence[PathLike]) -> Iterator[Destination]:
        """With the report, so that neither fails after the long work. Both spare the `files`."""
        destination = Destination.of(self.output, header, self.dtype)
        with ExitStack() as stack:
            own = stack.enter_context(
                destination.claimed(self.overwrite, self.inputs, Inputs(files))
            )
            if self.report is not None:
                if Path(self.report).suffix.lower() not in (".html", ".htm"):
                    raise ValueError(f"--report needs a name that ends in .html, not {self.report}")
                stack.enter_context(claim(self.report, self.overwrite, False, *own.inputs)).check()
            yield destination

    def write_report(self, before: Image, result: Result[Any]) -> None:
        if self.report is not None:
            from priorfield.report.page import write_report

            write_report(self.report, before, result, self.command, self.overwrite)

    def stream(self, volume: Volume, header: Header, files: list[Path]) -> Result[Any]:
        """`header` is the image's, and `files` are all that it depends on."""
        most = min(_block_values(self.memory), MOST_VALUES) if self.memory else MOST_VALUES
        destination = Destination.of(self.output, header, self.dtype)
        job = fingerprint(self.settings, files)
        with (
            Draft.claimed(destination, job, self.overwrite, self.inputs, Inputs(files)) as draft,
            cluster_mapper(self.scheduler) as mapper,
        ):
            route = Route.decide(replace(volume, mapper=mapper), self.options)
            tiling, whole = route.tiling(most), Estimate(None)  # type: ignore[arg-type]
            blocks, total = draft.start(tiling, route.layout.order), math.prod(tiling.counts)
            if len(blocks) < total:
                self.tell(f"{draft.path}: resuming after {total - len(blocks)} of {total} blocks")
            for block, estimate in route.estimates(blocks):
                draft.add(block, estimate.x)
                whole = whole.joined(estimate)
            draft.finish()
        return route.result(whole)

    def restore(self, source: Path, check: Callable[[Header], object] = id) -> Result[Any]:
        """`check` sees the input's header before any work."""
        options, operator = self.options, self.options.operator
        volume = open_volume(source, self.series)
        if self.is_streamed(
            volume if operator is None or operator.slice_axis is not None else None
        ):
            volume = Volume.of(volume, options.channel_axis, self.axes)
            check(volume.header)
            header = Layout.of(volume, operator, None).image_header(operator)
            return self.stream(volume, header, self.files + volume.header.source.paths)
        image = as_image(read(source, self.series), options.channel_axis, self.axes)
        check(image.header)
        header = Layout.of(image, operator, None).image_header(operator)
        if self.report is not None and header.shape != image.shape:
            raise ValueError("a report needs measurements of the same shape as the result")
        with self.claimed(header, self.files + image.source.paths) as destination:
            is_whole = operator is None or (operator.is_picture and image.valid.all())
            if destination.format == "png" and is_whole:
                destination.check_values(image.data, local_mean(image.to_planes(image.data), 5))
            result = Route.decide(image, options).solve()
            destination.save(result.image, self.overwrite)
            self.write_report(image, result)
        return result


def _block_values(memory: str) -> int:
    size = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([mgt])(i?)b?", str(memory).strip().lower())
    if size is None:
        raise ValueError(f"--memory takes a size such as 800MB or 4GB, not {memory!r}")
    total = float(size[1]) * (1024 if size[3] else 1000) ** (2 + "mgt".index(size[2]))
    if total < 1.25 * _BASE_BYTES:
        raise ValueError(
            f"--memory must be at least {1.25 * _BASE_BYTES / 1e6:.0f}MB, not {memory}"
        )
    return int((total - _BASE_BYTES) / _BYTES_A_VALUE)
