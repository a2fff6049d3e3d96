"""Blur kernels, from an image, `.npy` or a text table."""

import re
from pathlib import Path

import numpy as np

from priorfield.arrays import Array, finite_array
from priorfield.io import read
from priorfield.io.formats import format_of

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)


def read_kernel(path: Path) -> Array:
    """The kernel in `path`, scaled to sum to 1."""
    if path.suffix.lower() == ".npy":
        values = np.load(path, allow_pickle=False)
    elif format_of(path):
        image = read(path)
        values = image.data if image.channel_axis is None else image.data.mean(image.channel_axis)
    else:
        try:
            values = parse_table(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"cannot read the kernel {path} as a UTF-8 table: {error}") from None
    kernel = finite_array(values, f"the kernel {path}")
    if not kernel.any():
        raise ValueError(f"the kernel {path} is all zero")
    if abs(kernel.sum()) < 1e-6 * np.abs(kernel).sum():
        raise ValueError(f"the kernel {path} sums to 0, so it cannot be scaled to sum to 1")
    return kernel / kernel.sum()


def parse_table(text: str) -> Array:
    """Rows of numbers. Empty rows, `#` comments and titles above the numbers are passed over."""
    rows: list[list[float]] = []
    for number, line in enumerate(text.splitlines(), start=1):
        cells = _cells(line)
        numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
        # A title may hold a number, but it is mostly words and starts with one.
        if not cells or (not rows and not numeric[0] and sum(numeric) <= len(cells) / 2):
            continue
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


def _cells(line: str) -> list[str]:
    line = re.sub(r"""#.*|["'\[\]]""", "", line).replace("\N{MINUS SIGN}", "-").strip()
    if not line.strip(",;| \t"):
        return []
    # Where something else separates the numbers, a comma inside one is its decimal mark.
    for separator in (r"\s*;\s*", r"\s*\|\s*", r"(?<=[^,\s])\s+(?=[^,\s])", r"\s*,\s*"):
        cells = re.split(separator, line.strip(",;| \t"))
        if len(cells) > 1:
            break
    return cells


def _numbered(rows: list[list[float]]) -> bool:
    """Whether it starts 0, 1, 2, ... along an edge, as a table saved with its labels does."""
    return any(edge == list(range(len(edge))) for edge in (rows[0], [row[0] for row in rows]))
