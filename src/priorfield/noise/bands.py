"""Overlapping bands of spatial frequency, in rings and directions."""

from functools import cache

import numpy as np

from priorfield.support.arrays import Array

SIDE = 16
"""Of the blocks whose power is measured."""
RINGS = np.array([0, 1, 2, 3, 4.3, 6, 8, 10.5]) / SIDE  # cycles a pixel
_DIRECTIONS = 1, 4, 4, 8, 8, 8, 8, 2

RING_OF = np.repeat(np.arange(len(RINGS)), _DIRECTIONS)
"""For each band. The first band is the mean, which a block cannot measure."""
# The last ring has only the corners.
ANGLES = np.concatenate([np.pi * (np.arange(n) + (n == 2) / 2) / n for n in _DIRECTIONS])
COARSE = 16
"""The bands of the first three rings are measured again, in blocks that are twice as wide."""


@cache
def memberships(side: int) -> Array:
    """(bands, side^2): each frequency of `fft2` shared out between its nearest bands."""
    down, across = (np.fft.fftfreq(side)[axis.ravel()] for axis in np.indices((side, side)))
    rings = [np.interp(np.hypot(down, across), RINGS, one) for one in np.eye(len(RINGS))]
    turns = np.abs(((np.arctan2(down, across) - ANGLES[:, None]) / np.pi + 0.5) % 1 - 0.5)
    counts = np.take(_DIRECTIONS, RING_OF)[:, None]
    shares = np.take(rings, RING_OF, 0) * np.where(counts > 1, (1 - counts * turns).clip(0), 1)
    # At the highest frequency, f and -f are one.
    opposite = np.roll(np.flip(np.arange(side**2).reshape(side, side)), 1, (0, 1)).ravel()
    return (shares + shares[:, opposite]) / 2


@cache
def _transform() -> tuple[Array, Array]:
    """From a block to the Hartley transform of its tapered detail, and from power to bands."""
    places = np.indices((SIDE, SIDE)).reshape(2, -1)
    phases = 2 * np.pi / SIDE * places.T @ places
    taper = np.sin(np.pi * (places + 0.5) / SIDE).prod(axis=0)
    # Shading is no noise, so each block loses its slopes as well as its mean.
    plane = np.linalg.qr(taper[:, None] * np.c_[np.ones(SIDE**2), places.T])[0]
    detail = taper[:, None] * (np.eye(SIDE**2) - plane @ plane.T)
    matrix = detail @ (np.cos(phases) + np.sin(phases))
    bands = memberships(SIDE)[1:].T
    return matrix.astype(np.float32), (bands / ((matrix**2).sum(axis=0) @ bands)).astype(np.float32)


def band_powers(blocks: Array) -> Array:
    """Of flat blocks with a mean of 0. White noise has its variance in every band."""
    matrix, bands = _transform()
    return np.square(blocks @ matrix) @ bands


@cache
def blurring(side: int) -> Array:
    """(bands, side^2): from a spectrum to the mean of its blocks' `band_powers`."""
    matrix, bands = _transform()
    responses = np.abs(np.fft.fft2(matrix.T.reshape(-1, SIDE, SIDE), (side, side))) ** 2
    return bands.T @ responses.reshape(SIDE**2, -1) / side**2


def spectrum_from(logs: Array, side: int) -> Array:
    """From the log power at the middle of each band."""
    return np.exp(logs @ memberships(side)).reshape(side, side)
