"""What is done to each projection as a picture: (views, rows, detectors) in, and out."""

import math

import numpy as np
import scipy.fft

from priorfield.support.arrays import Array, positive

_MARGIN = 8
_KEV_MM = 1.23984e-6  # a photon's energy times its wavelength


def shifted(values: Array, shifts: Array, axis: int, is_exact: bool = True) -> Array:
    """Each line along `axis`, -1 or -2, is read from its own of the `shifts` farther on.

    Fractions go by the Fourier transform, since any shorter kernel would dull the finest noise, by
    which its level is judged.
    """
    lines, whole = values.swapaxes(axis, -1), np.rint(shifts).astype(int)[:, None]
    size, margin = lines.shape[-1], _MARGIN * is_exact
    length = scipy.fft.next_fast_len(size + 2 * margin, real=True) if is_exact else size
    lines = np.take_along_axis(
        lines, (np.arange(length) - margin + whole).clip(0, size - 1)[None], -1
    )
    if is_exact:
        # Without the step between its ends, a line is nearly periodic.
        slopes, places = (
            (lines[..., -1:] - lines[..., :1]) / length,
            np.arange(length, dtype=np.float32),
        )
        parts = (shifts[:, None] - whole).astype(np.float32)
        phases = np.exp(2j * np.pi * parts * scipy.fft.rfftfreq(length)).astype(np.complex64)
        lines = scipy.fft.irfft(scipy.fft.rfft(lines - slopes * places) * phases, length)
        lines = (lines + slopes * (places + parts))[..., margin : margin + size]
    return lines.swapaxes(axis, -1)


def paganin_length(ratio: float, energy: float, distance: float) -> float:
    """In mm, for a material's delta over beta, the energy in keV and the distance in mm."""
    for value in (ratio, energy, distance):
        positive(value, "each of phase= (--phase)")
    return math.sqrt(ratio * distance * _KEV_MM / energy / (4 * math.pi))


def phase_retrieved(y: Array, lengths: tuple[float, float]) -> Array:
    """Paganin's filter on the transmission. Its `lengths` are in rows and in detectors."""
    down, across = (
        (np.pi * length * np.arange(side) / side) ** 2
        for length, side in zip(lengths, y.shape[1:], strict=True)
    )
    transform = scipy.fft.dctn(np.exp(-y), axes=(1, 2)) / np.float32(1 + down[:, None] + across)
    return -np.log(np.maximum(scipy.fft.idctn(transform, axes=(1, 2), overwrite_x=True), 1e-30))


def binned(values: Array, rows: int, detectors: int) -> Array:
    """The means of so many. Any that are left over at the far ends are dropped."""
    if rows == detectors == 1:
        return values
    height, width = values.shape[1] // rows, values.shape[2] // detectors
    kept = values[:, : height * rows, : width * detectors]
    return kept.reshape(-1, height, rows, width, detectors).mean(axis=(2, 4))
