"""What the commands show while they work."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from priorfield.support.progress import listening

command_line: ContextVar[list[str]] = ContextVar("command_line")


@contextmanager
def progress_bars() -> Iterator[None]:
    """A bar for each long loop, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, TaskID

    bars: dict[str, TaskID] = {}

    def show(label: str, done: int, total: int | None) -> None:
        if label not in bars:
            bars[label] = progress.add_task(label)
        progress.update(bars[label], completed=done, total=total)

    with Progress(console=Console(stderr=True), transient=True) as progress, listening(show):
        yield
