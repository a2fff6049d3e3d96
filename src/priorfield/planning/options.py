"""All that `solve` is told but the measurements, checked before any long work."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

import numpy as np

from priorfield.estimator.passes import Effort
from priorfield.noise.channels import ChannelNoise
from priorfield.noise.estimation import AnyNoise, Noise
from priorfield.noise.fitting import Known
from priorfield.operators.protocol import Operator
from priorfield.operators.wrappers import as_operator
from priorfield.planning.devices import checked_device
from priorfield.planning.strength import Strength
from priorfield.priors.protocol import Prior
from priorfield.solvers.choice import Method
from priorfield.support.arrays import Array, count, positive
from priorfield.support.outputs import PathLike

Bounds = tuple[float | None, float | None]
Limits = tuple[float, float] | None
GivenNoise = Noise | float | Sequence[Noise | float] | Literal["auto"] | None


class Keywords(TypedDict, total=False):
    """The keywords of `solve`."""

    prior: Prior | PathLike | None
    noise: GivenNoise
    strength: Strength
    keep: float
    method: Method
    effort: Effort
    link: bool
    bounds: Bounds | None
    iterations: int
    tolerance: float | None
    channel_axis: int | None
    device: Any
    threads: int | None
    callback: Callable[[Array], object] | None


@dataclass(frozen=True)
class Options:
    operator: Operator | None
    noise: AnyNoise
    known: Known = Known()  # noqa: RUF009  (a tuple)
    prior: Prior | PathLike | None = None
    strength: Strength = 1.0
    keep: float = 0.0
    method: Method = "auto"
    effort: Effort = "balanced"
    link: bool = True
    bounds: Bounds | None = None
    iterations: int = 200
    tolerance: float | None = None
    channel_axis: int | None = None
    device: Any = None
    threads: int | None = None
    callback: Callable[[Array], object] | None = None

    @classmethod
    def of(cls, operator: Any = None, noise: GivenNoise = None, **keywords: Any) -> Options:
        if unknown := keywords.keys() - Keywords.__optional_keys__:
            raise TypeError(f"solve has no option {min(unknown)!r}")
        return cls(None if operator is None else as_operator(operator), as_noise(noise), **keywords)

    def __post_init__(self) -> None:
        if not 0 <= self.keep <= 1:
            raise ValueError(f"keep is a share from 0 to 1, but is {self.keep}")
        if self.limits and not self.limits[0] < self.limits[1]:
            raise ValueError(f"bounds must be (least, greatest), but are {self.bounds}")
        if self.device is not None:
            checked_device(self.device)
        for name, choices in (("method", get_args(Method)), ("effort", get_args(Effort))):
            if (given := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {choices}, but is {given!r}")
        count(self.iterations, "iterations")
        if self.tolerance is not None:
            positive(self.tolerance, "tolerance")

    @property
    def limits(self) -> Limits:
        low, high = self.bounds or (None, None)
        limits = -math.inf if low is None else float(low), math.inf if high is None else float(high)
        return None if limits == (-math.inf, math.inf) else limits


def as_noise(noise: GivenNoise) -> AnyNoise:
    if isinstance(noise, Noise | ChannelNoise):
        return noise
    if noise is None or (isinstance(noise, str) and noise == "auto"):
        return Noise()
    if isinstance(noise, Iterable) and np.ndim(noise) == 1:  # type: ignore[arg-type]
        return ChannelNoise(one if isinstance(one, Noise) else Noise(one) for one in noise)
    if isinstance(noise, str) or np.ndim(noise):  # type: ignore[arg-type]
        raise ValueError("noise must be a number, a Noise, or one of those for each channel")
    return Noise(noise)  # type: ignore[arg-type]
