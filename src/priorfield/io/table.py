"""Tables of numbers, as text or `.npy`."""

import re
from pathlib import Path

import numpy as np

from priorfield.support.arrays import Array

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_NO_VALUE = re.compile(
    r"#.*|n/?a|n\.a\.|null|none|missing|err(or)?|[-?*.\u2013\u2014]+", re.IGNORECASE
)


def read_table(path: Path) -> Array:
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, allow_pickle=False)
        return _parse(path.read_text(encoding="utf-8-sig"))
    except (ValueError, EOFError) as error:
        raise ValueError(f"cannot read {path} as a table of numbers: {error}") from None


def _parse(text: str) -> Array:
    """Rows of numbers. Empty rows, `#` comments and titles above the numbers are passed over."""
    rows: list[list[float]] = []
    titles: list[tuple[int, str]] = []
    for number, line in enumerate(text.splitlines(), start=1):
        cells, separator = _cells(line)
        numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
        # A title may hold a number, but it starts with a word and is at least half words.
        parts = re.split(r"[\s,;|]+", " ".join(cells))
        mostly_words = sum(bool(_NUMBER.fullmatch(part)) for part in parts) <= len(parts) / 2
        if not cells or (not rows and not numeric[0] and mostly_words):
            titles += [(number, line)] * bool(cells)
            continue
        for title in () if rows else titles:
            _check_title(*title, separator, len(cells))
        if not all(numeric):
            raise ValueError(f"line {number} has {cells[numeric.index(False)]!r}, not a number")
        if rows and len(cells) != len(rows[0]):
            raise ValueError(
                f"line {number} has {len(cells)} numbers, the first row {len(rows[0])}"
            )
        if any(re.fullmatch(r"-?0\d+", cell) for cell in cells):
            raise ValueError(f"line {number} uses commas both in and between numbers; use points")
        rows.append([float(cell.replace(",", ".")) for cell in cells])
    if not rows:
        raise ValueError("it holds no numbers")
    if len(rows) > 2 and len(rows[0]) > 2 and _numbered(rows):
        raise ValueError("its first row or column looks like an index; leave that out")
    return np.array(rows)


def _check_title(number: int, line: str, separator: str, width: int) -> None:
    """One that is cut like the rows, and holds a number or stands for one, is a damaged row."""
    cells, own = _cells(line)
    if (own, len(cells)) == (separator, width) and any(
        _NUMBER.fullmatch(cell) or _NO_VALUE.fullmatch(cell) for cell in cells
    ):
        raise ValueError(f"line {number} has {cells[0]!r}, not a number")


def _cells(line: str) -> tuple[list[str], str]:
    """And their separator. Quotes, brackets and a comment go, but #DIV/0! is no comment."""
    line = (
        re.sub(r"""#(?![A-Z/0]+[!?]|N/A).*|["'\[\]]""", "", line)
        .replace("\N{MINUS SIGN}", "-")
        .strip()
    )
    if not line.strip(",;| \t"):
        return [], ""
    # Where something else separates the numbers, a comma inside one is its decimal mark.
    for separator in (r"\s*;\s*", r"\s*\|\s*", r"(?<=[^,\s])\s+(?=[^,\s])", r"\s*,\s*"):
        cells = re.split(separator, line.strip(",;| \t"))
        if len(cells) > 1:
            break
    return cells, separator


def _numbered(rows: list[list[float]]) -> bool:
    """Whether it starts 0, 1, 2, ... along an edge, as a table saved with its labels does."""
    return any(edge == list(range(len(edge))) for edge in (rows[0], [row[0] for row in rows]))
