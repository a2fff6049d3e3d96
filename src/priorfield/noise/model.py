"""How far to trust each measurement."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from priorfield.support.arrays import (
    Array,
    finite_array,
    is_lazy,
    is_xarray,
    non_negative,
    real_array,
)


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """All of `Noise` but its estimation."""

    sigma: float | None = None
    """The standard deviation, in the image's unit. If it is `None`, `solve` estimates it."""
    weights: Array | None = field(default=None, repr=False)
    """One for each measurement, or anything that broadcasts to them. A weight of 0 drops one."""
    spectrum: Array | None = field(default=None, repr=False)
    """The power at each frequency, (rows, columns) in the order of `numpy.fft.fft2`, on any scale.
    A square one fits an image of any shape. `None` is white."""
    gain: float = 0.0
    """For photon noise, the value that one photon adds."""
    offset: float = 0.0
    """For photon noise, the value of darkness."""
    clipped: tuple[float, float] = (-math.inf, math.inf)
    """The least and greatest value that the sensor or the file could record."""

    slice_correlation: tuple[float, ...] = ()
    """Between slices that are 1, 2, ... apart."""
    speckle: float = 0.0
    """For noise that multiplies the signal, its standard deviation as a share of that."""
    rician: bool = False
    """Whether the image is a magnitude, as in MRI, and `sigma` that of each of its two parts."""
    outliers: int = 0
    """About how many pixels are hot or dead. If it is not 0, all such are found and mended."""
    lines: bool = False
    """Whether whole rows or columns have offsets, which are then found in each plane."""
    streaks: bool = False
    """Whether the noise's direction changes from place to place, and is to be found there."""

    def __post_init__(self) -> None:
        if self.sigma is not None:
            object.__setattr__(self, "sigma", non_negative(self.sigma, "noise"))
        non_negative(self.gain, "gain")
        non_negative(self.speckle, "speckle")
        if self.rician and self.follows_signal:
            raise ValueError("Rician noise has neither a gain nor speckle")
        finite_array(self.offset, "offset")
        if not self.clipped[0] < self.clipped[1]:
            raise ValueError(f"clipped must be (least, greatest), but is {self.clipped}")
        if not all(abs(one) < 1 for one in self.slice_correlation):
            raise ValueError(f"correlations lie between -1 and 1, not {self.slice_correlation}")
        for name in ("weights", "spectrum"):
            if getattr(self, name) is not None and not is_lazy(getattr(self, name)):
                values = real_array(getattr(self, name), name)
                if not (values.min() >= 0 and 0 < values.max() < math.inf):
                    raise ValueError(
                        f"the noise's {name} must be finite, not negative and not all 0; "
                        "pass 0 for a measurement to leave out, or a frequency without noise"
                    )
                if name == "spectrum" or not is_xarray(self.weights):
                    object.__setattr__(self, name, values)

    @property
    def follows_signal(self) -> bool:
        return bool(self.gain or self.speckle)

    @property
    def is_none(self) -> bool:
        """But for any outliers and lines."""
        return not (self.sigma or self.follows_signal)

    @property
    def is_biased(self) -> bool:
        """Whether a filter of the plain values would be, or would meet uneven noise."""
        return self.follows_signal or bool(
            self.sigma and (self.rician or np.isfinite(self.clipped).any())
        )

    def variance(self, x: Array | float) -> Array:
        """At values `x` with a weight of 1."""
        heights = np.maximum(np.float64(x) - self.offset, 0)
        return (self.sigma or 0.0) ** 2 + heights * (self.gain + self.speckle**2 * heights)

    def scaled(self, factor: float) -> Self:
        sigma, speckle = factor * (self.sigma or 0.0), factor * self.speckle
        return replace(self, sigma=sigma, gain=factor**2 * self.gain, speckle=speckle)

    def __str__(self) -> str:
        return self.describe()

    def describe(self, unit: str | None = None) -> str:
        words = ["unknown" if self.sigma is None else f"{self.sigma:.3g} {unit or ''}".strip()]
        if self.follows_signal:
            words[0] += f" at a dark level of {self.offset:.4g}"
        if self.gain:
            words.append(f"shot noise with a gain of {self.gain:.3g}")
        if self.speckle:
            words.append(f"speckle of {self.speckle:.1%}")
        if self.rician:
            words.append("Rician")
        if is_lazy(self.weights):
            words.append("uneven")
        elif self.weights is not None and not self.is_none:
            sample = (
                np.asarray(self.weights)
                .flat[:: max(self.weights.size // 9973, 1)]
                .astype(np.float64)
            )
            high, low = np.quantile(sample[sample > 0] if sample.any() else 1, [0.05, 0.95]) ** -0.5
            words.append(f"uneven from x{low:.2g} to x{high:.2g}")
        if self.spectrum is not None:
            words.append("correlated")
        if self.streaks:
            words.append("in streaks")
        if self.lines:
            words.append("with offsets of rows or columns")
        if self.outliers:
            words.append(f"{self.outliers:,} hot or dead pixel{'s' * (self.outliers > 1)} mended")
        if self.slice_correlation:
            words.append(f"{self.slice_correlation[0]:.0%} shared between slices")
        if np.isfinite(self.clipped).any():
            words.append(
                f"clipped at {' and '.join(f'{v:g}' for v in self.clipped if math.isfinite(v))}"
            )
        return ", ".join(words)
