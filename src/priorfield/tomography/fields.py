"""From a detector's readings to line integrals and their weights."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from priorfield.images.fill import fill_lines
from priorfield.support.arrays import Array, format_shape, real_array


class Readings(NamedTuple):
    counts: ArrayLike
    """(views, rows, detectors)."""
    flat: ArrayLike | None = None
    dark: ArrayLike | None = None

    def line_integrals(self, are_given: bool) -> tuple[Array, Array]:
        """With their weights. Gaps are bridged. Without a flat field, the open beam counts as 1."""
        raw = real_array(self.counts, "the counts").astype(np.float32)
        if are_given:
            known = np.isfinite(raw)
            return fill_lines(raw, known), known.astype(np.float32)
        dark = _field(0 if self.dark is None else self.dark, raw, "dark")
        beam = np.float32(1) if self.flat is None else _field(self.flat, raw, "flat") - dark
        raw -= dark
        known = (raw > 0) & (beam > 0) & np.isfinite(raw) & np.isfinite(beam)
        with np.errstate(divide="ignore", invalid="ignore"):
            return fill_lines(-np.log(raw / beam), known), np.where(known, raw, np.float32(0))


def _field(frames: ArrayLike, raw: Array, name: str) -> Array:
    values = real_array(frames, f"the {name} field").astype(np.float32)
    if values.ndim == 0:
        return values
    frame = raw.shape[1:]
    check_field(values.shape, frame, name)
    return np.median(values.reshape(-1, *frame), axis=0)  # a median, so that zingers do not count


def check_field(shape: tuple[int, ...], frame: tuple[int, ...], name: str) -> None:
    if shape[-1] != frame[1] or (frame[0] > 1 and shape[-2:] != frame):
        raise ValueError(
            f"the {name} field is {format_shape(shape)}, but a view is {format_shape(frame)}"
        )
