"""A store that is written block by block, and marked as unfinished until the last one."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from priorfield.arrays import Array
from priorfield.atomic import whole_output
from priorfield.blocks import Block, Tiling
from priorfield.io import check_destination
from priorfield.io.formats import module, named_format
from priorfield.volume import Volume


def is_unfinished(path: Path) -> bool:
    try:
        return module(named_format(path) or "").read_mark(path) is not None
    except (OSError, ValueError):
        return False


def check_draft(path: Path, like: Volume, overwrite: bool, inputs: Sequence[Path]) -> None:
    """An unfinished store needs no `overwrite`, since it may be ours to resume."""
    check_destination(path, like, overwrite or is_unfinished(path), inputs)


class Draft:
    """A finished store at `path` stays until its replacement, which grows beside it, is whole."""

    def __init__(self, path: Path, like: Volume, tiling: Tiling, job: str, overwrite: bool) -> None:
        """`job` is a fingerprint of the input and the options. Only the same job is resumed."""
        self._format, self._target = module(named_format(path) or ""), path
        self._folder = named_format(path) == "zarr"
        replaces = path.exists() and not is_unfinished(path)
        self.path = path.with_name(f"unfinished-{path.name}") if replaces else path
        self._tiling, self._job, self._done = tiling, job, 0
        mark = json.loads(self._format.read_mark(self.path)) if is_unfinished(self.path) else None
        if mark and mark["job"] == job:
            # With another --memory the blocks differ, but what is done is still a run in C order.
            before = Tiling(tiling.shape, tuple(mark["sides"]), tiling.margins)
            blocks = tiling.blocks()
            while self._done < len(blocks) and before.covers(mark["done"], blocks[self._done].core):
                self._done += 1
            return
        if mark and not overwrite:
            raise FileExistsError(
                f"{self.path} is the unfinished output of other input or options; "
                "repeat that command, or pass --overwrite"
            )
        with whole_output(self.path, mark is not None, self._folder) as empty:
            self._format.create(empty, like, tiling.sides)

    @property
    def remaining(self) -> list[Block]:
        return self._tiling.blocks()[self._done :]

    def add(self, block: Block, core: Array) -> None:
        """The next block."""
        self._format.store(self.path, block.core, core)
        self._done += 1
        mark = {"job": self._job, "sides": self._tiling.sides, "done": self._done}
        self._format.write_mark(self.path, json.dumps(mark))

    def finish(self) -> None:
        self._format.write_mark(self.path, None)
        if self.path != self._target:
            if self._folder:
                shutil.rmtree(self._target)
            self.path.replace(self._target)
