"""Files and folders that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike, overwrite: bool, folder: bool = False) -> None:
    """Refuse a bad destination. Call it before long work, too."""
    path = Path(path)
    if path.exists() and path.is_dir() != folder:
        found, needed = ("file", "folder") if folder else ("folder", "file")
        raise FileExistsError(f"{path} is a {found}; give the name of a {needed}")
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True (--overwrite) to replace it")
    if not path.absolute().parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")


@contextmanager
def whole_output(path: PathLike, overwrite: bool, folder: bool = False) -> Iterator[Path]:
    """A hidden path with the same name, which replaces `path` only if the block succeeds."""
    check_writable(path, overwrite, folder)
    target = Path(path).resolve()
    hidden = target.with_name(f".priorfield-{secrets.token_hex(8)}.partial")
    draft, old = hidden / Path(path).absolute().name, hidden / ".old"
    try:
        (draft if folder else hidden).mkdir(parents=True)
        yield draft
        for file in filter(Path.is_file, draft.rglob("*") if folder else [draft]):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        check_writable(path, overwrite, folder)
        if target.is_dir():
            target.rename(old)
        draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(hidden, ignore_errors=True)
