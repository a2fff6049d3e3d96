"""A short text that changes with anything that an output depends on."""

import functools
import hashlib
import os
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from priorfield.support.outputs import files_below, is_store

_version = functools.cache(metadata.version)


def fingerprint(settings: str, paths: Iterable[Path]) -> str:
    """A file counts as changed if its size has, or the time of its last change of any kind."""
    digest = hashlib.sha256(os.fsencode(f"{_version('priorfield')} {settings}"))
    for path in sorted(set(paths)):
        # The images in any other folder are among the paths themselves.
        for file in sorted(files_below(path)) if path.is_file() or is_store(path) else ():
            status = file.stat()
            digest.update(
                os.fsencode(f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
            )
    return digest.hexdigest()
