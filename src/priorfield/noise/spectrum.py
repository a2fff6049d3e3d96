"""Between a noise spectrum, its autocorrelation and its covariance over a patch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft

from priorfield.images.resampling import lanczos
from priorfield.support.arrays import Array, Shape, format_shape

# A little white noise keeps the empty frequencies of a spectrum from deciding the classes.
_WHITE_SHARE = 0.01

PatchCovariance = Callable[[int], Array]
"""Of the noise over a patch, in the image shrunk by that factor."""


def _lags(side: int) -> Array:
    """All that a periodic image of that side has on both sides of 0."""
    return np.arange(-((side - 1) // 2), (side + 1) // 2)


def _window(lags: Array, side: int) -> Array:
    """An autocorrelation, cut or padded to that side."""
    rows, columns = (_lags(min(side, length)) for length in lags.shape)
    window = np.zeros((side, side))
    window[np.ix_(rows, columns)] = lags[np.ix_(rows, columns)]
    return window


def autocorrelation(spectrum: Array, shape: Shape) -> Array:
    """Of noise in an image of `shape`: 1 at lag (0, 0), with negative lags at the far ends."""
    is_square = spectrum.ndim == 2 and spectrum.shape[0] == spectrum.shape[1] >= 32
    if spectrum.shape != shape[-2:] and not is_square:
        raise ValueError(
            f"the noise's spectrum is {format_shape(spectrum.shape)}; pass the power at each of "
            f"the image's {format_shape(shape[-2:])} frequencies, in the order of numpy.fft.fft2"
        )
    lags = scipy.fft.ifft2((spectrum / spectrum.max()).astype(np.float32)).real
    return lags / lags[0, 0]


def resampled(spectrum: Array, shape: Shape) -> Array:
    """A block's spectrum at the frequencies of an image of `shape`, with a mean of 1."""
    rows, columns = (_lags(min(len(spectrum), side)) for side in shape)
    padded = np.zeros(shape, np.float32)
    padded[np.ix_(rows, columns)] = scipy.fft.ifft2(spectrum).real[np.ix_(rows, columns)]
    powers = np.maximum(scipy.fft.fft2(padded / padded[0, 0]).real, 0)
    return powers / powers.mean()


@dataclass(frozen=True)
class Correlation:
    """How noise of variance 1 is related between pixels. By default it is white."""

    planes: tuple[Array | None, ...] = (None,)
    """The autocorrelation in each channel, or `None` for white noise."""
    slices: tuple[float, ...] = ()
    """Between slices that are 1, 2, ... apart."""
    mixing: Array | None = None
    """If channels share noise, `planes` are of independent parts, and its rows are their shares in
    each channel."""

    @property
    def is_white(self) -> bool:
        """Within a plane, and between channels."""
        return all(plane is None for plane in self.planes) and self.mixing is None

    @property
    def grain(self) -> float:
        """How many pixels of a plane count as one, in an estimate of a variance."""
        return max(1.0 if one is None else float(np.square(one).sum()) for one in self.planes)

    def after_blur(self, width: float) -> float:
        """The standard deviation that a Gaussian blur leaves."""
        side = 2 * math.ceil(6 * width) + 1
        taps = np.exp(-((np.fft.fftfreq(side, 1 / side) / width) ** 2) / 4)
        lags = (_window(np.ones((1, 1)) if one is None else one, side) for one in self.planes)
        return math.sqrt(max(_WHITE_SHARE, *(taps @ one @ taps for one in lags))) / taps.sum()

    def shrunk(self, factor: int) -> tuple[Correlation, float]:
        """In the image shrunk by `factor`, and its size there."""
        response = np.abs(scipy.fft.fft(lanczos(factor), side := 32 * factor)) ** 2
        lags = []
        for one in self.planes:
            powers = scipy.fft.fft2(_window(np.ones((1, 1)) if one is None else one, side)).real
            powers = np.maximum(powers, 0) * np.outer(response, response)
            lags.append(scipy.fft.ifft2(powers).real[::factor, ::factor])
        variance = np.mean([one[0, 0] for one in lags]) + 1e-6
        return replace(self, planes=tuple(one / variance for one in lags)), float(variance**0.5)

    def covariance(self, patch: Shape, scales: Array | None = None, factor: int = 1) -> Array:
        """Over a patch of the image shrunk by `factor`. With `scales`, it has channels with that
        much noise each."""
        if factor > 1:
            coarse, share = self.shrunk(factor)
            return share**2 * coarse.covariance(patch, scales)
        depth, *sides = (1, 1, *patch)[-3:]
        rows, columns = np.indices(sides).reshape(2, -1)
        white = np.eye(len(rows))
        planes = [
            white if lags is None else lags[rows[:, None] - rows, columns[:, None] - columns]
            for lags in self.planes
        ]
        if scales is None:
            plane = np.mean(planes, axis=0, dtype=np.float64)
        else:
            shared = np.broadcast_to(planes, (len(scales), *white.shape))
            shares = scales * (np.eye(len(scales)) if self.mixing is None else self.mixing)
            plane = np.einsum("pij,pc,pd->icjd", shared, shares, shares)
            plane = plane.reshape(len(rows) * len(scales), -1)
        gaps = np.abs(np.subtract.outer(range(depth), range(depth)))
        powers, axes = np.linalg.eigh(np.r_[1, self.slices, np.zeros(depth)][gaps])
        whole = np.kron((axes * np.maximum(powers, 0.03)) @ axes.T, plane)
        whole = np.kron(np.eye(int(np.prod(patch[:-3]))), whole)
        return (1 - _WHITE_SHARE) * whole + _WHITE_SHARE * np.diag(np.diag(whole))

    @property
    def white_equivalent(self) -> float:
        """How much stronger white noise must be to hide as much of the detail in 2x2 blocks."""
        return float(np.sqrt(max(self.covariance((2, 2)).sum() / 4, 1)))
