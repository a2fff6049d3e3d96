"""What a solve returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from priorfield.priors.protocol import Prior
from priorfield.support.arrays import Array


class Estimate(NamedTuple):
    """A solver's outcome."""

    x: Array
    costs: list[float] | None = None
    converged: bool = True


@dataclass(frozen=True)
class Result[Picture]:
    image: Picture = field(repr=False)
    """A float32 array, or an `Image` if the measurements were one."""
    costs: list[float] | None = field(repr=False)
    """The MAP cost at the start and after each iteration, if the solver minimises one."""
    converged: bool
    noise: Any
    """A `Noise` as given or as estimated, or a tuple with one for each channel."""
    strength: float | Mapping[Any, float]
    prior: Prior
    """As used: chosen, and scaled to the data."""
