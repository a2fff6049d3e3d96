"""The level of white noise, from the fine detail of an image's flattest blocks."""

import numpy as np
from scipy.fft import dctn

from priorfield.arrays import Array, format_shape
from priorfield.patches import spread_patches

_SIDE = 8
_BLOCKS = 20_000


def white_level(values: Array, valid: Array) -> float:
    """The standard deviation of the noise.

    Blocks are chosen by their coarse DCT coefficients and measured by their fine ones. White noise
    leaves the two independent, so the choice does not bias the measurement.
    """
    block = (_SIDE, _SIDE)
    if min(values.shape[-2:]) < 2 * _SIDE:
        raise ValueError(
            f"an image of {format_shape(values.shape)} is too small to estimate its noise; "
            "give the level as noise= (--noise)"
        )
    blocks = spread_patches(values, valid, block, _BLOCKS)
    # Clamped air and saturated highlights hide their noise.
    clipped = np.isin(blocks, [blocks.min(initial=np.inf), blocks.max(initial=-np.inf)])
    blocks = blocks[(clipped.sum(axis=1) <= 1) & (np.ptp(blocks, axis=1) > 0)]
    if len(blocks) == 0:
        return 0.0
    power = dctn(blocks.reshape(-1, *block).astype(np.float64), axes=(1, 2), norm="ortho") ** 2
    frequency = np.add.outer(np.arange(_SIDE), np.arange(_SIDE))
    coarse = power[:, (frequency > 0) & (frequency < _SIDE)].mean(axis=1)
    flattest = np.argsort(coarse)[: max(len(blocks) // 10, 50)]
    return float(np.sqrt(power[flattest][:, frequency >= _SIDE].mean()))
