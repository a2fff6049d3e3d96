"""Packages that only some users need."""

import importlib
from types import ModuleType


class MissingExtraError(ImportError):
    pass


FAULTS = ValueError, OSError, MemoryError, MissingExtraError
"""Those that a user can mend, and is told of without a traceback."""


def require(package: str, extra: str, purpose: str) -> ModuleType:
    """`package`, or an error that gives the command to install it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {package}; install it with: pip install 'priorfield[{extra}]'"
        ) from error
