"""The scale of an image, and a prior in arbitrary units fitted to it."""

import numpy as np

from priorfield.images.patches import spread_patches
from priorfield.priors.protocol import Prior
from priorfield.support.arrays import Array


def scaled_to[AnyPrior: Prior](prior: AnyPrior, values: Array, valid: Array) -> AnyPrior:
    """A prior in arbitrary units, stretched so that its black and white are the image's."""
    if prior.span is None:
        check_scale(prior, values, valid)
        return prior
    return prior.rescaled(*fitted_scale(prior.span, values, valid))


def fitted_scale(span: float, values: Array, valid: Array) -> tuple[float, float]:
    """The scale and the offset that take 0 to the image's black, and `span` to its white."""
    # Medians of blocks, so that neither noise nor a hot pixel counts as contrast.
    block = (min(4, values.shape[-2]), min(4, values.shape[-1]))
    levels = np.sort(spread_patches(values, valid, block, 8000))[:, block[0] * block[1] // 2]
    if len(levels) == 0 or np.ptp(levels) == 0:
        levels = values[valid]
    darkest, low, high, brightest = np.quantile(levels.astype(np.float64), [0, 0.005, 0.995, 1])
    if high > low:  # a small wild spot must not set the scale
        darkest = max(darkest, low - 4 * (high - low))
        brightest = min(brightest, high + 4 * (high - low))
    return float(brightest - darkest) / span or 1.0, float(darkest)


def value_span(values: Array, valid: Array) -> float:
    some = values.flat[:: values.size // 99_991 + 1][valid.flat[:: values.size // 99_991 + 1]]
    return float(np.ptp(np.quantile(some, [0.001, 0.999]))) if some.size else 0.0


def check_scale(prior: Prior, values: Array, valid: Array) -> None:
    """Without units to compare, an 8-bit prior on a 0..1 or 16-bit image would just do nothing."""
    if prior.unit is not None or (expected := prior.magnitude) is None:
        return
    sample = np.abs(values[valid][:: values.size // 100_003 + 1])
    found = float(np.quantile(sample, 0.99))
    if found > 0 and not expected / 50 < found < expected * 100:
        raise ValueError(
            f"the prior is for values of about {expected:.3g}, but the image's reach {found:.3g}; "
            "convert one to the other's scale, as with prior.rescaled(scale)"
        )


def measure_contrast(values: Array, valid: Array) -> float:
    """The typical step between adjacent 4x4 blocks, which noise and blur barely change."""
    side = min(4, values.shape[-2], max(values.shape[-1] // 2, 1))
    contrasts: list[float] = []
    for window in ((side, 2 * side), (2 * side, side)):
        if all(np.less_equal(window, values.shape[-2:])):
            patches = spread_patches(values, valid, window, 2000).reshape(-1, *window)
            halves = np.split(patches.astype(np.float64), 2, axis=1 + (window[1] > window[0]))
            contrasts.extend(np.abs((halves[0] - halves[1]).mean(axis=(1, 2))))
    # The mean of all but the largest, so that a small wild spot does not count.
    typical = np.sort(contrasts)[: len(contrasts) - len(contrasts) // 100].sum() / max(
        len(contrasts), 1
    )
    return float(typical) or float(values[valid].std(dtype=np.float64))
