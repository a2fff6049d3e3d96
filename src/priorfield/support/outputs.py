"""What an output may replace, its one writer, and how it appears whole or not at all.

A run claims its output before the long work. The claim checks the destination, locks it and clears
what a killed run left. The output then grows in a private, hidden folder, and is moved into place.
"""

import errno
import functools
import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from priorfield.support import signals

PathLike = str | os.PathLike[str]
Identity = tuple[int, int]
Replaced = Callable[[Path], Collection[str]]
"""The names in an existing folder that the output takes the place of. It raises if it cannot."""

HIDDEN = ".priorfield-"
_PATIENCE = 0.5  # seconds; a run that looks for abandoned locks holds each for a moment
witness: ContextVar[Callable[[Path], None] | None] = ContextVar("witness", default=None)
"""Is shown each finished draft just before it becomes the output."""
_claims: ContextVar[tuple[Claim, ...]] = ContextVar("claims", default=())


def identity(path: Path) -> Identity:
    """The same through links, mounts and any letter case."""
    status = path.stat()
    return status.st_dev, status.st_ino


def entries(folder: Path) -> list[Path]:
    """Without our own locks and drafts."""
    found = folder.iterdir() if folder.is_dir() else ()
    return sorted(entry for entry in found if not entry.name.startswith(HIDDEN))


def files_below(path: Path) -> Iterator[Path]:
    """Or `path` itself, if it is a file."""
    if not path.is_dir():
        yield path
    for folder, _, names in os.walk(path, followlinks=True):
        yield from (Path(folder, name) for name in names)


def state(path: Path) -> tuple[int, ...] | None:
    """It changes when the file is written or replaced."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    return status.st_ino, *(() if path.is_dir() else (status.st_size, status.st_mtime_ns))


class Inputs:
    """The files and folders that a run reads, which no output may replace."""

    def __init__(self, paths: Iterable[PathLike] = ()) -> None:
        self.paths = [Path(path).resolve() for path in set(paths) if Path(path).exists()]
        folders = {folder for path in self.paths for folder in path.parents}
        self._spared = {identity(path) for path in (*self.paths, *folders)}
        self._stores = {identity(path) for path in self.paths if path.is_dir() and is_store(path)}

    def check_spared(self, path: Path, name: PathLike) -> None:
        if path.exists() and identity(path) in self._spared:
            raise ValueError(f"{name} is or holds the input; write somewhere else")
        folders = filter(Path.exists, path.parents) if self._stores else ()
        if self._stores.intersection(map(identity, folders)):
            raise ValueError(f"{name} is inside the input; write somewhere else")


def is_store(path: Path) -> bool:
    """Whether it is a folder whose files make one Zarr image."""
    return any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))


def is_changing(folder: Path) -> bool:
    """Whether a run is exchanging its files, or was killed as it did."""
    return any(folder.glob(f"{HIDDEN}*.partial/old*"))


@dataclass
class Claim:
    path: Path
    """As the user gave it."""
    target: Path
    is_folder: bool
    overwrite: bool
    inputs: list[Inputs]
    homes: list[Path] = field(default_factory=list)
    """Where it is locked: those of its parent and itself that are writable folders."""
    _found: dict[Path, tuple[int, ...] | None] = field(default_factory=dict)

    def check(self, replaced: Replaced | None = None) -> list[Path]:
        """The files that the output would replace, if it may."""
        target, is_taken = self.target, self.target.exists()
        self.check_spared(target, self.path)
        if is_taken and not (target.is_dir() if self.is_folder else target.is_file()):
            found = "folder" if target.is_dir() else "file" if target.is_file() else "device"
            needed = "folder" if self.is_folder else "file"
            raise FileExistsError(f"{self.path} is a {found}; give the name of a {needed}")
        if not self.overwrite and (entries(target) if self.is_folder else is_taken):
            raise FileExistsError(
                f"{self.path} exists; pass overwrite=True (--overwrite) to replace it"
            )
        if not self.is_folder:
            doomed = [target] * is_taken
        else:
            doomed = [target / name for name in replaced(target)] if replaced and is_taken else []
        for path in doomed:
            self.check_spared(path, path)
            if path.exists() and not os.access(path, os.W_OK):
                raise PermissionError(f"will not replace {path}: it is read-only")
        return doomed

    def check_spared(self, path: Path, name: PathLike) -> None:
        for inputs in self.inputs:
            inputs.check_spared(path, name)

    def check_space(self, size: int) -> None:
        free = shutil.disk_usage(self.homes[-1]).free
        if size > free:
            cause = (
                f"{os.strerror(errno.ENOSPC)}: {size / 1e6:,.1f} MB needed, {free / 1e6:,.1f} free"
            )
            raise OSError(errno.ENOSPC, cause, os.fspath(self.path))

    def remember(self) -> None:
        """Whatever differs from now at the end was put there by someone else."""
        paths = entries(self.target) if self.is_folder else [self.target]
        self._found = {path: state(path) for path in paths}

    @contextmanager
    def _working(self) -> Iterator[Path]:
        work = self._hidden(self.homes[-1], ".partial")
        with naming_failures(self.path):
            try:
                work.mkdir(0o700)
                yield work
            finally:
                _clear(work)

    def _draft_in(self, work: Path) -> Path:
        (work / "new").mkdir()
        return work / "new" if self.is_folder else work / "new" / self.path.name

    @contextmanager
    def writing(self, replaced: Replaced | None = None) -> Iterator[Path]:
        """A hidden path of the same name, which becomes the output only if the block succeeds."""
        with self._working() as work:
            yield (draft := self._draft_in(work))
            for file in files_below(draft):
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
            self._replace(draft, work, replaced)
        self.remember()

    @contextmanager
    def aside(self, path: Path) -> Iterator[Path]:
        """Likewise, but it takes the place of `path`, from where `adopt` can fetch it later."""
        with self._working() as work:
            yield (draft := self._draft_in(work))
            if self.target.exists():
                _copy_access(self.target, draft)
            shutil.rmtree(path, ignore_errors=True)
            shutil.move(draft, path)

    def adopt(self, draft: Path, replaced: Replaced | None = None) -> None:
        with self._working() as work:
            moved = Path(shutil.move(draft, work / "new")) if self.is_folder else draft
            self._replace(moved, work, replaced)

    def check_unchanged(self, draft: Path, replaced: Replaced | None) -> list[Path]:
        """As `check`, at the end of the run."""
        places = [self.target / one.name for one in entries(draft)] or [self.target]
        for path in (*places, *self.check(replaced)) if self.overwrite else places:
            if state(path) not in (None, self._found.get(path)):
                raise FileExistsError(f"{path} was written by something else during the run")
        return self.check(replaced)

    def _replace(self, draft: Path, work: Path, replaced: Replaced | None) -> None:
        doomed = self.check_unchanged(draft, replaced)
        for old in doomed:
            new = draft / old.name if self.is_folder else draft
            if new.exists() and old.exists():
                _copy_access(old, new)
        if show := witness.get():
            show(draft)
        if not self.is_folder or not self.target.exists():
            try:
                draft.replace(self.target)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                shutil.copyfile(draft, self.target)  # a file that is a mount point cannot be moved
        elif work.parent != self.target:
            # It appeared during the run, and holds nothing in our way.
            for entry in entries(draft):
                shutil.move(entry, self.target / entry.name)
        else:
            # The folder itself stays, with its permissions and its other files.
            (work / "old").mkdir()
            for old in doomed:
                old.rename(work / "old" / old.name)
            (work / "old").rename(work / "old-and-replaced")

    def _hidden(self, home: Path, suffix: str) -> Path:
        # Inside, the name must not depend on what the folder is called where it is mounted.
        name = b"" if home == self.target else os.fsencode(self.target.name.casefold())
        return home / f"{HIDDEN}{hashlib.sha256(name).hexdigest()[:16]}{suffix}"


@contextmanager
def claim(
    path: PathLike, overwrite: bool, folder: bool = False, *inputs: Inputs
) -> Iterator[Claim]:
    """Become the only writer of `path`. Within the block, a second claim is this one."""
    target, spared = Path(os.path.realpath(path)), list(inputs)
    for held in _claims.get():
        if held.target == target:
            held.inputs += spared
            yield held
            return
    own = Claim(Path(path), target, folder, overwrite, spared)
    own.check_spared(target, path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    homes = [target.parent] + [target] * (folder and target.is_dir())
    if not os.access(homes[-1], os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {homes[-1]} is read-only")
    own.homes = [home for home in homes if os.access(home, os.W_OK | os.X_OK)]
    with ExitStack() as stack:
        stack.enter_context(signals.handling())
        with naming_failures(path):
            for home in own.homes:
                _clear_abandoned(home)
                if not stack.enter_context(_locked(own._hidden(home, ".lock"), _PATIENCE)):
                    raise FileExistsError(f"another priorfield run is writing {path}")
        own.remember()
        stack.callback(_claims.reset, _claims.set((*_claims.get(), own)))
        yield own


@contextmanager
def claim_file(path: PathLike, overwrite: bool, *inputs: Inputs) -> Iterator[Claim]:
    """With its destination checked."""
    with claim(path, overwrite, False, *inputs) as own:
        own.check()
        yield own


@contextmanager
def whole_file(path: PathLike, overwrite: bool, *inputs: Inputs) -> Iterator[Path]:
    """A hidden path of the same name, which replaces `path` only if the block succeeds."""
    with claim_file(path, overwrite, *inputs) as own, own.writing() as draft:
        yield draft


@contextmanager
def naming_failures(path: PathLike) -> Iterator[None]:
    """Gives the system's own cause, and the user's name for the file, however a library put it."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not (isinstance(cause, OSError) and cause.errno):
            cause = cause.__cause__ or cause.__context__
        if not isinstance(cause, OSError) or not cause.errno or isinstance(error, ValueError):
            raise
        raise OSError(cause.errno, os.strerror(cause.errno), os.fspath(path)) from error


@contextmanager
def _locked(path: Path, seconds: float = 0) -> Iterator[bool]:
    """Whether the lock was free. The system frees that of a killed run, whose draft is cleared."""
    from filelock import FileLock, Timeout

    lock = FileLock(path, timeout=seconds)
    try:
        lock.acquire()
    except Timeout:
        yield False
        return
    try:
        _clear(path.with_suffix(".partial"))
        yield True
    finally:
        with signals.deferred():
            with suppress(OSError):
                _clear(path.with_suffix(".partial"))
                path.unlink()  # Windows refuses, and deletes it on release
            lock.release()


@functools.cache  # once a process, since a batch may put many thousands of files there
def _clear_abandoned(folder: Path) -> None:
    for lock in folder.glob(f"{HIDDEN}*.lock"):
        with suppress(OSError), _locked(lock):  # it may be another user's
            pass


@signals.deferred()
def _clear(work: Path) -> None:
    """Delete a draft's folder, after undoing or completing any exchange of files that it began."""
    is_replaced = (work / "old-and-replaced").exists()
    for entry in entries(work / ("new" if is_replaced else "old")):
        entry.replace(work.parent / entry.name)
    shutil.rmtree(work, ignore_errors=True)


def _copy_access(old: Path, new: Path) -> None:
    """So that what was private stays so."""
    shutil.copymode(old, new)
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(new, -1, old.stat().st_gid)
