"""Fitting an implicit prior for the error that it leaves, rather than for its likelihood.

The solver's result is a fixed point. A few more steps towards it, taken in PyTorch, show how it
would move with the predictors.
"""

import copy
import math

import numpy as np
import torch
from torch import Tensor

import priorfield as pf
from priorfield.priors.conditional import GatedPredictors

CROPS, SIDE = 6, 40
NOISE = 7, 45
SETTLING = 8  # steps
MOMENTUM = 0.55
# Adam's, in the units of each field.
RATES = {
    "weights": 0.03,
    "centres": 0.03,
    "gate_sigma": 0.01,
    "predictors": 0.002,
    "intercepts": 0.02,
    "sigmas": 0.015,
}
POSITIVE = "weights", "gate_sigma", "sigmas"


class Predictors:
    def __init__(self, start: GatedPredictors) -> None:
        self._power, self._radius = start.power, start.radius
        self.free = {name: torch.tensor(getattr(start, name)).float() for name in RATES}
        for name, table in self.free.items():
            (table.log_() if name in POSITIVE else table).requires_grad_()

    def _fields(self) -> dict[str, Tensor]:
        fields = {name: one.exp() if name in POSITIVE else one for name, one in self.free.items()}
        taps = fields["predictors"]
        return fields | {"predictors": taps + (1 - taps.sum(1, keepdim=True)) / taps.shape[1]}

    def conditional(self) -> GatedPredictors:
        fields = {name: one.detach().double().numpy() for name, one in self._fields().items()}
        fields["gate_sigma"] = float(fields["gate_sigma"])
        fields["weights"] /= fields["weights"].sum()
        return GatedPredictors(**fields, power=self._power)

    def derivatives(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The slope and the curvature of equation 7, for crops (count, rows, columns)."""
        weights, centres, gate_sigma, predictors, intercepts, sigmas = self._fields().values()
        padded = torch.nn.functional.pad(x, [self._radius] * 4, mode="replicate")
        values = torch.nn.functional.unfold(padded[:, None], 2 * self._radius + 1)
        middle = values.shape[1] // 2
        neighbours = torch.cat([values[:, :middle], values[:, middle + 1 :]], 1)
        level = neighbours.mean(1, keepdim=True)
        centred, own = neighbours - level, values[:, middle, None] - level
        features = centred * (centred.square().sum(1, keepdim=True) + 1e-6) ** (
            (self._power - 1) / 2
        )
        taps = torch.column_stack([-predictors, torch.ones_like(sigmas), -intercepts])
        errors = taps / sigmas[:, None] @ torch.cat([centred, own, torch.ones_like(own)], 1)
        biases = (weights / sigmas).log() - centres.square().sum(1) / (2 * gate_sigma**2)
        logits = torch.cat([centres / gate_sigma**2, biases[:, None]], 1) @ torch.cat(
            [features, torch.ones_like(own)], 1
        )
        shares = logits.addcmul(errors, errors, value=-0.5).softmax(1)
        slope, curvature = (1 / sigmas) @ (shares * errors), sigmas**-2 @ shares
        return slope.view_as(x), curvature.view_as(x)


def tuned(prior: pf.ImplicitMRF, photos: list[np.ndarray], steps: int) -> pf.ImplicitMRF:
    """`photos` are in the prior's own unit."""
    rng, model = np.random.default_rng(0), Predictors(prior.conditional)
    adam = torch.optim.Adam([{"params": [one]} for one in model.free.values()], betas=(0.9, 0.98))
    lam = prior.calibrated(0, 0).lam
    for step in range(steps):
        clean = np.array([_crop(photos[n], rng) for n in rng.integers(len(photos), size=CROPS)])
        sigma = math.exp(rng.uniform(*np.log(NOISE)))
        noisy = clean + sigma * rng.standard_normal(clean.shape, np.float32)
        present = pf.ImplicitMRF(model.conditional(), lam, prior.alpha)
        x = torch.from_numpy(pf.denoise(noisy, prior=present, noise=sigma, threads=1))
        weight, move = (sigma / lam) ** 2, 0
        for _ in range(SETTLING):
            slope, curvature = model.derivatives(x)
            stiffness = 1 + weight * (1 + prior.alpha) * curvature.detach()
            move = MOMENTUM * move - (x - torch.from_numpy(noisy) + weight * slope) / stiffness / 2
            x = x + move
        adam.zero_grad()
        (x - torch.from_numpy(clean)).square().mean().log().backward()
        torch.nn.utils.clip_grad_norm_(model.free.values(), 1)
        for group, rate in zip(adam.param_groups, RATES.values(), strict=True):
            group["lr"] = rate * min((step + 1) / 20, 1 - step / steps)
        adam.step()
    result = copy.copy(prior)
    result.conditional = model.conditional()
    return result


def _crop(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    top, left = rng.integers(np.subtract(photo.shape, SIDE))
    crop = np.rot90(photo[top : top + SIDE, left : left + SIDE], rng.integers(4))
    return np.float32(rng.choice([-1, 1]) * crop[:, :: rng.choice([-1, 1])])
