"""A store that is written block by block, and marked as unfinished until the last one."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from priorfield.images.blocks import Block, Tiling
from priorfield.io.destination import OF_ANOTHER_RUN, Destination
from priorfield.io.formats import module, read_mark
from priorfield.support.arrays import Array
from priorfield.support.outputs import Claim, Inputs, entries, naming_failures


class Draft:
    """A new Zarr store grows in its place, where its missing blocks are NaN. An HDF5 file, and a
    store that is to replace a finished one, grow beside it."""

    def __init__(self, destination: Destination, own: Claim, job: str) -> None:
        """`job` is a fingerprint of the input and the options. Only the same job is resumed."""
        self._destination, self._claim, self._job = destination, own, job
        self._format, target = module(destination.format), own.target
        is_unfinished = read_mark(target, destination.format) is not None
        self._is_in_place = destination.is_folder and (is_unfinished or not entries(target))
        self.path = target if self._is_in_place else destination.aside(own)
        mark = read_mark(self.path, destination.format)
        self._mark = json.loads(mark) if mark else None
        self._resumes = bool(self._mark and self._mark.get("job") == job)
        own.check_spared(self.path, self.path)
        if self._mark and not self._resumes and not own.overwrite:
            raise FileExistsError(f"{self.path} {OF_ANOTHER_RUN}")
        if not self._is_in_place and mark is None and self.path.exists():
            raise FileExistsError(f"{self.path} is in the way of the new store; move it")
        own.overwrite |= self._is_in_place and is_unfinished
        destination.check(own)
        if mark is None:
            destination.check_space(own)

    @classmethod
    @contextmanager
    def claimed(
        cls, destination: Destination, job: str, overwrite: bool, *inputs: Inputs
    ) -> Iterator[Draft]:
        with destination.locked(overwrite, *inputs) as own:
            draft = cls(destination, own, job)
            try:
                yield draft
            except BaseException as error:
                if draft._is_ours():
                    error.add_note(f"the same command resumes {draft.path}")
                raise

    def start(self, tiling: Tiling, order: Sequence[int]) -> list[Block]:
        """The blocks that remain. `order` says which of the image's axes the tiling's are."""
        self._axes = np.argsort(order).tolist()
        self._tiling, self._done, blocks = tiling, 0, tiling.blocks()
        if self._resumes and self._mark:
            # With another --memory the blocks differ, but what is done is still a run in C order.
            before, done = (
                Tiling(tiling.shape, tuple(self._mark["sides"]), tiling.margins),
                self._mark["done"],
            )
            while self._done < len(blocks) and before.covers(done, blocks[self._done].core):
                self._done += 1
        else:
            self._create()
        return blocks[self._done :]

    def _create(self) -> None:
        destination, own = self._destination, self._claim
        with (
            own.writing(destination.replaced) if self._is_in_place else own.aside(self.path) as new
        ):
            self._format.create(
                new, destination.header, destination.request, self._own(self._tiling.sides)
            )
            self._format.write_mark(new, self._progress())

    def _own(self, by_axis: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(by_axis[axis] for axis in self._axes)

    def _progress(self) -> str:
        return json.dumps({"job": self._job, "sides": self._tiling.sides, "done": self._done})

    def _is_ours(self) -> bool:
        mark = json.loads(read_mark(self.path, self._destination.format) or "{}")
        return mark.get("job") == self._job

    def _check_still_ours(self) -> None:
        if not self._is_ours():
            raise FileExistsError(f"{self.path} was removed or replaced during the run")

    def add(self, block: Block, core: Array) -> None:
        """The next block."""
        self._check_still_ours()
        with naming_failures(self.path):
            self._format.store(self.path, self._own(block.core), core.transpose(self._axes))
            self._done += 1
            self._format.write_mark(self.path, self._progress())

    def finish(self) -> None:
        self._check_still_ours()
        if not self._is_in_place:
            self._claim.check_unchanged(self.path, self._destination.replaced)
        with naming_failures(self.path):
            self._format.write_mark(self.path, None)
        if not self._is_in_place:
            self._claim.adopt(self.path, self._destination.replaced)
