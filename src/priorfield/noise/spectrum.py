"""Between a noise spectrum, its autocorrelation and its covariance over a patch."""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from priorfield.support.arrays import Array, Shape, format_shape

# A little white noise keeps the empty frequencies of a spectrum from deciding the classes.
_WHITE_SHARE = 0.01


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
    side = len(spectrum)
    lags = np.arange(1 - side // 2, side // 2)
    padded = np.zeros(shape, np.float32)
    padded[np.ix_(lags, lags)] = scipy.fft.ifft2(spectrum).real[np.ix_(lags, lags)]
    powers = np.maximum(scipy.fft.fft2(padded / padded[0, 0]).real, 0)
    return powers / powers.mean()


@dataclass(frozen=True)
class Correlation:
    """How noise of variance 1 is related between pixels. By default it is white."""

    planes: tuple[Array | None, ...] = (None,)
    """The autocorrelation in each channel, or `None` for white noise."""
    slices: tuple[float, ...] = ()
    """Between slices that are 1, 2, ... apart."""

    @property
    def is_white(self) -> bool:
        return all(plane is None for plane in self.planes) and not self.slices

    def covariance(self, patch: Shape, scales: Array | None = None) -> Array:
        """Over a patch. With `scales`, it has independent channels with that much noise each."""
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
            plane = np.einsum("cij,cd->icjd", shared, np.diag(scales**2))
            plane = plane.reshape(len(rows) * len(scales), -1)
        gaps = np.abs(np.subtract.outer(range(depth), range(depth)))
        powers, axes = np.linalg.eigh(np.r_[1, self.slices, np.zeros(depth)][gaps])
        whole = np.kron((axes * np.maximum(powers, 0.03)) @ axes.T, plane)
        whole = np.kron(np.eye(int(np.prod(patch[:-3]))), whole)
        return (1 - _WHITE_SHARE) * whole + _WHITE_SHARE * np.diag(np.diag(whole))

    @property
    def grain(self) -> float | None:
        """The size of the noise's blotches in pixels, or `None` if it is white within planes."""
        if all(plane is None for plane in self.planes):
            return None
        return float(np.sqrt(self.covariance((8, 8)).sum() / 64))

    @property
    def white_equivalent(self) -> float:
        """How much stronger white noise must be to hide as much of the detail in 2x2 blocks."""
        return float(np.sqrt(max(self.covariance((2, 2)).sum() / 4, 1)))
