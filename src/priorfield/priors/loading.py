"""Opening a prior by its name or its file."""

import copy
import functools
import os
from pathlib import Path

from priorfield.priors import gm_mrf, implicit  # noqa: F401  (they add their kinds)
from priorfield.priors.pairwise import QGGMRF
from priorfield.priors.protocol import Prior
from priorfield.priors.record import NewerFormatError, Record
from priorfield.support.outputs import PathLike

SHIPPED = Path(__file__).parent / "shipped"


def shipped_names() -> list[str]:
    return [*sorted(path.stem for path in SHIPPED.glob("*.npz")), QGGMRF.kind]


def public_name(prior: Prior) -> str:
    """For reports and headers, which leave out the name of a user's file."""
    return str(prior.name) if prior.name in shipped_names() else str(prior)


def prior_files(source: object) -> list[Path]:
    """The file that `load_prior` would open, if it is a user's."""
    is_shipped = isinstance(source, str) and source.lower() in shipped_names()
    return (
        [Path(source).resolve()] if isinstance(source, str | os.PathLike) and not is_shipped else []
    )


def load_prior(source: PathLike) -> Prior:
    """A shipped prior by its name, or a prior from the file that its `save` wrote.

    >>> load_prior("ct").unit
    'HU'
    """
    if isinstance(source, str) and source.lower() in shipped_names():
        return copy.copy(_shipped(source.lower()))
    if not Path(source).is_file():
        raise FileNotFoundError(
            f"{os.fspath(source)} is neither a prior file nor a shipped prior "
            f"({', '.join(shipped_names())})"
        )
    prior = _read(Path(source))
    prior.name = Path(source).name
    return prior


@functools.cache
def _shipped(name: str) -> Prior:
    prior = QGGMRF() if name == QGGMRF.kind else _read(SHIPPED / f"{name}.npz")
    prior.name = name
    return prior


def _read(path: Path) -> Prior:
    try:
        record = Record.read(path)
        if record.kind not in Prior.kinds:
            raise NewerFormatError(
                f"{path} holds a prior of the unknown kind {record.kind!r}; upgrade priorfield"
            )
        return Prior.kinds[record.kind].from_record(record)
    except NewerFormatError, PermissionError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and json each raise their own
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged, or is not a prior file: {cause}") from error
