"""What a wrong reading costs. Tensors have the axes plane, row, column and band."""

import numpy as np
import torch
from torch.nn import functional

from priorfield.noise import bands, network

UNNOTICED = 0.5 / 255  # an RMS change, as a share of the range, that does a clean image no harm
# Each band's share of all frequencies. The coarse bands count too, a little.
BAND_SIZES = bands.memberships(bands.SIDE)[1:].mean(axis=1)
BAND_SIZES = torch.tensor(np.r_[BAND_SIZES, BAND_SIZES[: bands.COARSE] / 8]).float()
TURNS = torch.tensor(network.TURNS).float()


class Truth:
    def __init__(self, batch):
        self.counted = batch["counted"][..., None]
        self.noise, self.scene = batch["noise"].exp(), batch["scene"].exp()
        self.variances = (self.noise @ BAND_SIZES)[..., None]
        typical = self.mean(self.variances)
        # The loud blocks have most of the error, but the quiet ones are seen too.
        self.stakes = self.counted * (self.variances / (typical + 1e-14)).sqrt()
        self.stakes = self.stakes / (self.mean(self.stakes) + 1e-6)
        shape = self.mean(self.stakes * self.noise / self.variances) + 1e-9
        self.shape = shape / (shape @ BAND_SIZES)[..., None]
        self.floor = 1e-3 * (self.variances + typical * self.shape) + 1e-14

    def mean(self, values):
        """Over the blocks."""
        sums = (one.sum((1, 2), keepdim=True) for one in (self.counted * values, self.counted))
        return next(sums) / (next(sums) + 1e-3)

    def total(self, values):
        """Over the blocks and the bands."""
        return (self.mean(values) @ BAND_SIZES).ravel()

    def regret(self, found):
        """About the error that the reading costs a Wiener filter, as a log."""
        expected = self.variances * self.shape

        def error(assumed):
            # A filter takes an excess over the noise for signal more readily than Wiener's does.
            assumed = assumed * (assumed / expected).clamp(1e-6, 1) ** 0.7
            gains = functional.softplus(1 - assumed / (self.scene + expected), 25)
            errors = (1 - gains) ** 2 * self.scene + (gains**2 + 1 / 30) * expected
            return self.total(errors) + UNNOTICED**2 / 4

        return (error(found) / error(expected)).log()

    def misfit(self, gaps):
        """The Gaussian likelihood, which has no bias even for few photons, with a straight tail."""
        misfits = gaps.clamp(max=2).exp() * (1 + (gaps - 2).clamp(min=0)) - gaps - 1
        emphasis = self.stakes * self.shape.sqrt()
        return (self.total(misfits * emphasis) / (self.total(emphasis) + 1e-6) + 0.05).log()

    def bias(self, gaps):
        """Where the noise can be measured closely, it should be: by band, and by region."""
        ratios, emphasis = self.stakes * gaps.clamp(max=2).exp(), self.shape.sqrt() * BAND_SIZES
        emphasis = emphasis / emphasis.sum(3, keepdim=True)
        by_band = ((self.mean(ratios) + 1e-3) / (self.mean(self.stakes) + 1e-3)).log() ** 2
        sums, counts = (
            functional.avg_pool2d(one.sum(3), min(3, one.shape[1]), ceil_mode=True) + 0.01
            for one in (ratios * emphasis, self.stakes)
        )
        by_region = ((sums / counts).log() ** 2 * counts).sum((1, 2)) / counts.sum((1, 2))
        by_band = (by_band * emphasis).sum((1, 2, 3))
        return torch.log1p(by_band / 0.04**2) + torch.log1p(by_region / 0.06**2)

    def streak_error(self, streaks):
        emphasis = self.shape * BAND_SIZES * TURNS.any(1)
        ratios = (self.noise / (self.variances * self.shape + self.floor)).clamp(max=7)
        true = (ratios * emphasis / emphasis.sum(3, keepdim=True)) @ TURNS
        return self.mean(self.stakes * (streaks - true + self.mean(true)) ** 2).sum((1, 2, 3))


def verdict_errors(batch, verdicts):
    errors = functional.binary_cross_entropy_with_logits(
        verdicts, batch["verdicts"], reduction="none"
    )
    # A wrong verdict on outliers costs the more, the more energy the spikes have.
    spikes = (batch["counted"] * torch.expm1(2 * batch["shapes"][..., 9].clamp(max=4))).mean((1, 2))
    is_noisy, has_outliers, *others = errors.T
    stake = 0.05 + 0.4 * torch.log1p(30 * spikes).clamp(max=4)
    return 0.3 * is_noisy, stake * has_outliers, *(0.2 * one for one in others)


def losses(weights, batch):
    inputs = (batch[name] for name in ("logs", "brightness", "shapes", "usable", "facts"))
    reading = network.read(weights, *inputs, xp=torch)
    truth, is_noisy = Truth(batch), batch["verdicts"][:, 0]
    found = (reading.levels[..., None] + reading.shape[:, None, None]).clamp(-40, 3).exp()
    gaps = ((truth.noise + truth.floor) / (found + truth.floor)).log()
    sharpening = functional.smooth_l1_loss(
        reading.sharpening, batch["sharpening"], beta=0.05, reduction="none"
    )
    if_noisy = (
        0.5 * truth.misfit(gaps),
        0.1 * truth.bias(gaps),
        0.8 * (sharpening.mean(1) + sharpening[:, :9].mean(1) / 3),
        3 * truth.streak_error(reading.streaks),
    )
    parts = truth.regret(found), *(one * is_noisy for one in if_noisy)
    return torch.stack([one.mean() for one in (*parts, *verdict_errors(batch, reading.verdicts))])
