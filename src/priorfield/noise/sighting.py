"""The noise of single planes, as the network reads it."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from priorfield.images.fill import fill_gaps
from priorfield.images.image import Image
from priorfield.noise import bands, network
from priorfield.noise.lines import line_offsets
from priorfield.noise.model import NoiseModel
from priorfield.noise.spikes import Spikes
from priorfield.noise.streaks import STRONGEST
from priorfield.noise.survey import stride_for, survey
from priorfield.support.arrays import Array
from priorfield.support.threads import parallel_map

_SPECTRUM_SIDE = 64
_SIGHTED_PIXELS, _MOST_PLANES = 6 * 512**2, 24
_STREAK_GAIN = 3.4  # 2 for a cosine, and more since streaks are narrower than that and than a band
_COARSE_SHARE = 0.3  # of the noise's power, at least, by which a block is judged to be flat
_FLAT = 1.25  # a flat block has at most this many times the noise's coarse power
_DOUBT = 10  # flat blocks that the network's own level counts as
_MOST_CORRECTION = 0.1  # of the variance; a larger one means that the flat blocks are not typical
_CORRECTION_REACH = 32  # pixels; a level from fewer blocks varies by chance
_FEW_FLAT = 0.1  # of a region's blocks; with fewer, it goes mostly by the whole plane
_TEXTURED = -0.015  # the covariance of the levels' logs with their likeness, where there is texture
# Log-odds that a magnitude needs, with air and without: a mistake would darken a photo's shadows.
_RICIAN_DOUBTS = 0.5, 4.5
_DOUBTFUL = 3  # odds of noise; below them, the network's level is no guide
_AIR = 1.45  # standard deviations; the magnitude of noise alone has a mean of 1.25
_DRAWN = 0.01  # of the blocks
_TRUST_REACH = 24  # pixels
_WHITE = 0.12  # the RMS of a spectrum's log, below which a filter gains nothing from it


class Sighting(NamedTuple):
    """The first seven are on the grid of blocks."""

    variances: Array
    observed: Array
    """What they would be, were all the fine detail noise."""
    means: Array
    """Without the spikes, and with them."""
    counted: Array
    """Whether a block is valid and not constant."""
    trust: Array
    """How much of it is noise, on any scale."""
    likeness: Array
    """From 0 to 1: how like the noise's spectrum that of the flattest blocks around is."""
    streaks: Array
    """Complex: the power at the angle `a` has the factor `exp(Re(streaks exp(-2ia)))`."""
    shape: Array
    """The log of the spectrum by band, for a variance of 1."""
    verdicts: network.Verdicts
    lines: tuple[Array, Array]
    stride: int
    is_constant: Array
    """For each block."""

    @classmethod
    def of(
        cls, plane: Array, valid: Array, has_lines: bool = True, is_difference: bool = False
    ) -> Sighting:
        """With `has_lines`, any offsets of rows and columns are taken out first."""
        plane = fill_gaps(plane, valid)
        rows, columns = (np.zeros(side, np.float32) for side in plane.shape)
        if has_lines:
            rows, columns = line_offsets(plane)
        if rows.any() or columns.any():
            plane = plane - rows[:, None] - columns
        stride = stride_for(plane.shape)
        found = survey(plane, valid, Spikes.of(plane), stride)
        inputs = *found[:4], [min(stride, bands.SIDE), is_difference]
        reading = network.read(
            network.shipped(), *(np.asarray(one, np.float32)[None] for one in inputs)
        )
        levels, blurred, sharpening, verdicts, trust, turns = (one[0] for one in reading)
        counted, blurred = found.usable & found.varies, blurred[: -bands.COARSE]
        shape = np.r_[np.log(np.exp(blurred[bands.RING_OF[1:] == 1]).mean()), blurred] + sharpening
        shape, total = _normalised(shape, blurred)
        streaks = _STREAK_GAIN * (turns[..., 0] + 1j * turns[..., 1])
        variances = np.exp(levels.astype(np.float64) + total) * found.scale**2
        residuals = found.logs[..., : -bands.COARSE] - blurred - levels[..., None]
        coarse, fine = _ratios(residuals, blurred)
        flat = counted & found.is_plain & (coarse < _FLAT) & (fine < _FLAT**2)
        likeness = _likeness(coarse / fine, levels / 2, trust * counted, counted, stride)
        odds = network.Verdicts(*verdicts.tolist())
        return cls(
            _shortfall(odds, fine, trust * counted)
            * _correction(coarse, fine, flat, stride)
            * variances,
            fine * variances,
            found.means,
            counted,
            trust * counted * likeness,
            likeness,
            streaks / np.maximum(np.abs(streaks) / STRONGEST, 1),
            shape,
            odds,
            (rows, columns),
            stride,
            found.usable & ~found.varies,
        )

    @property
    def is_drawn(self) -> bool:
        """Whether much of it is exactly flat, at more values than a mask and clipping explain."""
        counts = np.unique(self.means[0][self.is_constant], return_counts=True)[1]
        return bool(np.sort(counts)[:-3].sum() > _DRAWN * self.counted.size)

    def relative_levels(self, noise: NoiseModel, is_wary: bool) -> Array:
        """Each block's standard deviation, as a multiple of what `noise` gives at its mean.

        If it `is_wary` of texture, a region with another spectrum is no louder than usual.
        """
        expected = noise.variance(self.means[int(not noise.outliers)])
        # A block holds few photons or none, where there is less than this.
        floor = (noise.gain / 10) ** 2 + 1e-300
        logs = np.log((self.variances + floor) / (expected + floor)) / 2
        if noise.follows_signal:
            # A block that a bright spot fills says little of the noise beside it.
            trust, doubt = self.trust + 1e-30, self.trust.mean() / 20 + 1e-30
            total, weight = (
                gaussian_filter(one, _TRUST_REACH / self.stride) for one in (trust * logs, trust)
            )
            logs = (trust * logs + doubt * total / (weight + doubt)) / (trust + doubt)
        if is_wary:
            usual = np.average(logs, weights=self.trust + 1e-30)
            logs = np.minimum(logs, usual + self.likeness * (logs - usual))
        return np.exp(fill_gaps(logs, self.counted).clip(-8, 8)).astype(np.float32)


def _normalised(shape: Array, blurred: Array) -> tuple[Array, float]:
    """The `shape` for a variance of 1, and the log variance at which blocks show it `blurred`."""
    spectrum = bands.spectrum_from(shape, 2 * bands.SIDE).ravel()
    gaps = blurred - np.log(bands.blurring(2 * bands.SIDE) @ spectrum)
    powers = np.exp(blurred) * bands.memberships(bands.SIDE)[1:].mean(axis=1)
    own = np.log(spectrum.mean())
    return shape - own, float(own + np.average(gaps, weights=powers))


def _ratios(residuals: Array, shape: Array) -> Array:
    """Each block's power over the noise's, in the coarse bands and in the fine ones."""
    powers = np.exp(shape) * bands.memberships(bands.SIDE)[1:].mean(axis=1)
    rings = bands.RING_OF[1:]
    is_fine = (np.cumsum(np.bincount(rings, powers)) > _COARSE_SHARE * powers.sum())[rings - 1]
    is_fine |= rings == rings[-1]
    parts = powers * np.array([~is_fine, is_fine])
    return np.moveaxis(np.exp(residuals.clip(max=20)) @ (parts.T / parts.sum(axis=1)), -1, 0)


def _correction(coarse: Array, fine: Array, flat: Array, stride: int) -> Array:
    """Of each block's variance, by the power in the flat blocks around it.

    They were chosen by their coarse power, so only the fine gives the plane's level without bias.
    How it changes from place to place comes from both, since a filter feels the coarse more.
    """
    count, powers = np.count_nonzero(flat), (coarse + fine) / 2
    overall = (fine[flat].sum() + _DOUBT) / (count + _DOUBT)
    excess, share = (
        gaussian_filter(one * flat, _CORRECTION_REACH / stride)
        for one in (powers - powers[flat].sum() / max(count, 1), 1.0)
    )
    local = np.clip(excess / (share + _FEW_FLAT), -_MOST_CORRECTION, _MOST_CORRECTION)
    return np.clip(overall, 1 - _MOST_CORRECTION, 1 + _MOST_CORRECTION) + local


def _shortfall(odds: network.Verdicts, fine: Array, trust: Array) -> float:
    """The network gives only part of the variance, as far as it doubts that there is any noise.

    But no magnitude image is free of it.
    """
    if odds.is_noisy < 0 or odds.is_rician < _RICIAN_DOUBTS[0]:
        return 1.0
    seen = np.quantile(fine, 0.5, weights=trust + 1e-30, method="inverted_cdf")
    return float(max(seen, 1) ** min(_DOUBTFUL * math.exp(-odds.is_noisy), 1))


def _likeness(slopes: Array, levels: Array, trust: Array, counted: Array, stride: int) -> Array:
    """Near 0 where even the flattest blocks have more coarse power than noise, as in grass."""
    total, weight = (
        gaussian_filter(one, _TRUST_REACH / stride) for one in (trust * np.log(slopes), trust)
    )
    excess = total / (weight + 1e-30)
    excess -= np.quantile(excess, 0.2, weights=trust + 1e-30, method="inverted_cdf")
    likeness = 1 / (1 + (excess.clip(0) / np.log(_FLAT)) ** 6)
    # Where noise is louder, it hides more of the scene. Only texture is loud and unlike it.
    is_textured = (
        counted.any() and np.cov(levels[counted], likeness[counted], ddof=0)[0, 1] < _TEXTURED
    )
    return likeness if is_textured else np.ones_like(likeness)


class Sightings(dict[Any, Sighting]):
    """By plane, of a few from all through an image that show anything."""

    @classmethod
    def of(cls, image: Image, is_difference: bool = False) -> Sightings:
        most = min(max(_SIGHTED_PIXELS // math.prod(image.shape[-2:]), 1), _MOST_PLANES)
        planes = [n for n in np.ndindex(image.shape[:-2]) if _varies(image.data[n], image.valid[n])]
        step = max(math.ceil(len(planes) / most), 1)
        planes = planes[step // 2 :: step]

        def sighted(has_lines: bool) -> Sightings:
            def sight(n: Any) -> Sighting:
                return Sighting.of(image.data[n], image.valid[n], has_lines, is_difference)

            pairs = zip(planes, parallel_map(sight, planes), strict=True)
            return cls({n: one for n, one in pairs if one.counted.any() and not one.is_drawn})

        seen = sighted(has_lines=True)
        # A camera's lines are in every plane, so those of a few belong to their scenes.
        return sighted(has_lines=False) if 0 < 2 * seen._lined < len(seen) else seen

    @property
    def _lined(self) -> int:
        return sum(any(map(np.any, one.lines)) for one in self.values())

    @property
    def has_lines(self) -> bool:
        return self._lined > 0

    def joined(self, name: str) -> Array:
        """A field of all the blocks that count."""
        parts = [getattr(one, name)[..., one.counted] for one in self.values()]
        return np.concatenate(parts, axis=-1)

    def _mean(self, name: str) -> Array:
        weights = [one.counted.sum() for one in self.values()]
        return np.average([getattr(one, name) for one in self.values()], 0, weights)

    @cached_property
    def verdicts(self) -> network.Verdicts:
        """As booleans."""
        odds = network.Verdicts(*self._mean("verdicts").tolist())
        darkest = np.quantile(self.joined("means")[0] / np.sqrt(self.joined("variances")), 0.01)
        odds = odds._replace(is_rician=odds.is_rician - _RICIAN_DOUBTS[int(darkest > _AIR)])
        return network.Verdicts(*(one > 0 for one in odds))

    @property
    def means(self) -> Array:
        """Of the blocks, without any outliers."""
        return self.joined("means")[0 if self.verdicts.has_outliers else 1]

    @property
    def shape(self) -> Array:
        return self._mean("shape")

    @property
    def is_band_pass(self) -> bool:
        rings = np.bincount(bands.RING_OF, self.shape) / np.bincount(bands.RING_OF)
        return bool(rings[0] < rings[1:5].max() - _WHITE and np.ptp(rings) > 4 * _WHITE)

    @property
    def spectrum(self) -> Array | None:
        """Square, or `None` for white noise."""
        spectrum = bands.spectrum_from(self.shape, _SPECTRUM_SIDE)
        return spectrum / spectrum.mean() if np.log(spectrum).std() > _WHITE else None


def _varies(plane: Array, valid: Array) -> bool:
    return bool(plane.max(initial=-np.inf, where=valid) > plane.min(initial=np.inf, where=valid))
