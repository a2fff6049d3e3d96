"""Many inputs into one folder, in a run that can be repeated until it is finished."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from priorfield.io.formats import everything_in, read_mark
from priorfield.running.files import Job
from priorfield.running.fingerprint import fingerprint
from priorfield.support.extras import FAULTS
from priorfield.support.outputs import HIDDEN, Inputs, entries, is_store, naming_failures, witness


class Journal:
    """Until the batch ends, a line for each output: a digest of its job and of the file itself."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{HIDDEN}batch"
        self._lines = set(self.path.read_text().split() if self.path.exists() else ())

    @staticmethod
    def _line(job: str, output: Path) -> str:
        files = [(one.name, one.stat()) for one in entries(output)] or [("", output.stat())]
        states = [(name, status.st_size, status.st_mtime_ns) for name, status in files]
        return hashlib.sha256(os.fsencode(f"{job} {states}")).hexdigest()

    def holds(self, job: str, output: Path) -> bool:
        is_listed = self._lines and output.exists() and self._line(job, output) in self._lines
        return bool(is_listed) and not (is_store(output) and read_mark(output, "zarr"))

    def add(self, job: str, output: Path) -> None:
        with naming_failures(self.path.parent), self.path.open("a") as file:
            print(f"\n{self._line(job, output)}", end="", file=file)


def restore_all(sources: list[Path], whole: Job, restore: Callable[[Job, Path], object]) -> None:
    """Each input is restored by a job like the `whole`, whose output is a folder."""
    folder, settings, shared = Path(whole.output), whole.settings, whole.files
    if whole.report is not None:
        raise ValueError("--report takes one input at a time")
    if folder.is_file() or (folder.suffix[1:].isalpha() and not folder.is_dir()):
        raise ValueError(f"several inputs need a folder as the output, not {folder}")
    files = {source: everything_in(source) for source in sources}
    inputs = Inputs([*shared, *(file for own in files.values() for file in own)])
    inputs.check_spared(folder.resolve() / f"{HIDDEN}batch", folder)
    folder.resolve().mkdir(exist_ok=True)
    journal, failures, names, may_succeed_later = Journal(folder), [], set(), False
    for source in sources:
        output = folder / Path(os.path.abspath(source)).name  # noqa: PTH100  (a link keeps its name)
        try:
            if output.name in names:
                raise ValueError("an earlier input has the same name")
            names.add(output.name)
            job = fingerprint(settings, [*shared, *files[source]])
            if journal.holds(job, output):
                whole.tell(f"{output}: done before")
                continue
            # Noted before it appears, so that no moment has an output that the journal lacks.
            token = witness.set(lambda draft, job=job: journal.add(job, draft))  # type: ignore[misc]
            try:
                restore(
                    replace(whole, output=f"{output}{'/' * source.is_dir()}", inputs=inputs), source
                )
            finally:
                witness.reset(token)
            journal.add(job, output)
        except FAULTS as error:
            may_succeed_later |= isinstance(error, ConnectionError | MemoryError)
            may_succeed_later |= bool(getattr(error, "errno", None))
            failures.append(f"\n  {source}: {error}")
            whole.tell(f"{source}: failed")
    if not may_succeed_later:
        journal.path.unlink(missing_ok=True)
    if failures:
        raise ValueError(f"{len(failures)} of {len(sources)} inputs failed:{''.join(failures)}")
