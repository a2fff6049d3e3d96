"""Between a noise spectrum, its autocorrelation and its covariance over a patch."""

import numpy as np
import scipy.fft

from priorfield.arrays import Array, Shape, format_shape

# A little white noise keeps the empty frequencies of a spectrum from deciding the classes.
_WHITE_SHARE = 0.01


def autocorrelation(spectrum: Array, shape: Shape) -> Array:
    """Of noise in an image of `shape`: 1 at lag (0, 0), with negative lags at the far ends."""
    if spectrum.shape != shape[-2:]:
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


def patch_covariance(correlation: Array | None, patch: Shape, channels: int = 1) -> Array | None:
    """Over a patch, for noise of variance 1 that is independent between slices and channels."""
    if correlation is None:
        return None
    rows, columns = np.indices((1, *patch)[-2:]).reshape(2, -1)
    plane = correlation[rows[:, None] - rows, columns[:, None] - columns].astype(np.float64)
    plane = (1 - _WHITE_SHARE) * plane + _WHITE_SHARE * np.eye(len(plane))
    return np.kron(np.eye(int(np.prod(patch[:-2]))), np.kron(plane, np.eye(channels)))


def white_equivalent(correlation: Array | None) -> float:
    """How much stronger white noise must be to hide the same coarse detail: that of 2x2 blocks."""
    covariance = patch_covariance(correlation, (2, 2))
    return 1.0 if covariance is None else float(np.sqrt(max(covariance.sum() / 4, 1)))
