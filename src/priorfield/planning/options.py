"""All that `solve` is told but the measurements, checked before any long work."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from priorfield.estimator.passes import Effort, checked_effort
from priorfield.noise.channels import ChannelNoise
from priorfield.noise.estimation import AnyNoise, Noise
from priorfield.operators.protocol import Operator
from priorfield.operators.wrappers import as_operator
from priorfield.planning.devices import checked_device
from priorfield.planning.strength import Strength
from priorfield.priors.protocol import Prior
from priorfield.solvers.choice import Method, Solver
from priorfield.support.arrays import Array
from priorfield.support.outputs import PathLike

Bounds = tuple[float | None, float | None]
Limits = tuple[float, float] | None
GivenNoise = Noise | float | Sequence[Noise | float] | Literal["auto"] | None


class Level(NamedTuple):
    """Noise whose standard deviation in a flat region is known, and whose kind is estimated."""

    sigma: float


@dataclass(frozen=True)
class Options:
    operator: Operator | None
    prior: Prior | PathLike | None
    noise: AnyNoise
    level: float | None
    strength: Strength
    keep: float
    limits: Limits
    solver: Solver
    effort: Effort
    channel_axis: int | None
    device: Any
    threads: int | None
    callback: Callable[[Array], object] | None

    @classmethod
    def of(
        cls,
        operator: Any = None,
        *,
        prior: Prior | PathLike | None = None,
        noise: GivenNoise | Level = None,
        strength: Strength = 1.0,
        keep: float = 0.0,
        method: Method = "auto",
        effort: Effort = "balanced",
        bounds: Bounds | None = None,
        iterations: int = 200,
        tolerance: float | None = None,
        channel_axis: int | None = None,
        device: Any = None,
        threads: int | None = None,
        callback: Callable[[Array], object] | None = None,
    ) -> "Options":
        if not 0 <= keep <= 1 or (keep and operator is not None):
            raise ValueError(f"keep is a share from 0 to 1, for denoising only, but is {keep}")
        low, high = bounds or (None, None)
        limits = -math.inf if low is None else float(low), math.inf if high is None else float(high)
        if not limits[0] < limits[1]:
            raise ValueError(f"bounds must be (least, greatest), but are {bounds}")
        if device is not None:
            checked_device(device)
        return cls(
            None if operator is None else as_operator(operator),
            prior,
            Noise() if isinstance(noise, Level) else as_noise(noise),
            noise.sigma if isinstance(noise, Level) else None,
            strength,
            keep,
            None if limits == (-math.inf, math.inf) else limits,
            Solver(method, iterations, tolerance),
            checked_effort(effort),
            channel_axis,
            device,
            threads,
            callback,
        )


def as_noise(noise: GivenNoise) -> AnyNoise:
    if isinstance(noise, Noise):
        return noise
    if noise is None or (isinstance(noise, str) and noise == "auto"):
        return Noise()
    if isinstance(noise, Iterable) and np.ndim(noise) == 1:  # type: ignore[arg-type]
        return ChannelNoise(one if isinstance(one, Noise) else Noise(one) for one in noise)
    if isinstance(noise, str) or np.ndim(noise):  # type: ignore[arg-type]
        raise ValueError("noise must be a number, a Noise, or one of those for each channel")
    return Noise(noise)  # type: ignore[arg-type]
