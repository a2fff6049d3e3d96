"""Adam, and for the stacks of matrices, momentum that is made orthogonal (Muon)."""

import math
from typing import Any

import torch
from torch import Tensor

_ADAM_RATES = {
    "settings": 5e-3,
    "means": 5e-3,
    "classes": 1.2e-2,
    "windows": 1e-2,
    "class_features": 2e-2,
    "logit_weights": 2e-2,
    "offsets": 3e-3,
    "control_weights": 1e-3,
}
_MUON_RATES = {"roots": 1e-3, "taps": 5e-4, "window_weights": 5e-4}


def orthogonal(matrices: Tensor) -> Tensor:
    """With all singular values brought near 1, by Newton and Schulz's iteration."""
    wide = matrices.flatten(0, -3).mT
    wide = wide / (wide.norm(dim=(1, 2), keepdim=True) + 1e-20)
    for _ in range(5):
        gram = wide @ wide.mT
        wide = wide.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445)
    return wide.mT.reshape(matrices.shape)


class Optimiser:
    def __init__(self, module: torch.nn.Module) -> None:
        self._parameters = dict(module.named_parameters())
        groups = [{"params": [self._parameters[name]]} for name in _ADAM_RATES]
        self._adam = torch.optim.Adam(groups, betas=(0.9, 0.98), eps=1e-12, fused=True)
        self._momenta = {name: torch.zeros_like(self._parameters[name]) for name in _MUON_RATES}
        self._usual_norm = math.inf

    @torch.no_grad()
    def step(self, gradients: list[Tensor], pace: float) -> None:
        """`pace` multiplies the learning rates. A gradient far above the usual is cut down."""
        for parameter, gradient in zip(self._parameters.values(), gradients, strict=True):
            parameter.grad = gradient.contiguous()
        limit = min(2 * self._usual_norm, 1e9)
        norm = float(torch.nn.utils.clip_grad_norm_(self._parameters.values(), limit))
        if not 0 < norm < math.inf:
            return
        self._usual_norm = min(0.9 * self._usual_norm + 0.1 * norm, 1.1 * min(limit / 2, 4 * norm))
        for group, rate in zip(self._adam.param_groups, _ADAM_RATES.values(), strict=True):
            group["lr"] = pace * rate
        self._adam.step()
        for name, rate in _MUON_RATES.items():
            parameter = self._parameters[name]
            if parameter.grad is not None and parameter.numel():
                ahead = parameter.grad.lerp(self._momenta[name].lerp_(parameter.grad, 0.1), 0.9)
                parameter.sub_(pace * rate * math.sqrt(parameter.shape[-2]) * orthogonal(ahead))

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._momenta, "norm": self._usual_norm}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        self._momenta, self._usual_norm = state["momenta"], state["norm"]
