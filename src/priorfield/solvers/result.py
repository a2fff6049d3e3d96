"""What a solve returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from priorfield.priors.protocol import Prior
from priorfield.support.arrays import Array


class Rays(NamedTuple):
    """How well the rays of a scan fit its image."""

    total: int
    set_aside: int
    """How many have no weight: they disagreed with the rest, or were given none."""
    distrusted: int
    """How many lost over half of it, since they cross metal."""
    residual: Array
    """In one slice, measured less predicted, in standard deviations."""
    trust: Array
    """In that slice, the share of its weight that each ray kept."""

    def joined(self, other: Rays) -> Rays:
        return self._replace(
            total=self.total + other.total,
            set_aside=self.set_aside + other.set_aside,
            distrusted=self.distrusted + other.distrusted,
        )

    def __str__(self) -> str:
        metal = f", and {self.distrusted:,} through metal distrusted" * bool(self.distrusted)
        return f"{self.set_aside:,} of {self.total:,} rays set aside{metal}"


class Estimate(NamedTuple):
    """A solver's outcome."""

    x: Array
    costs: list[float] | None = None
    converged: bool = True
    rays: Rays | None = None

    def joined(self, other: Estimate) -> Estimate:
        """What is known of two blocks together, with this one's image."""
        rays = self.rays.joined(other.rays) if self.rays and other.rays else self.rays or other.rays
        return Estimate(self.x, None, self.converged and other.converged, rays)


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
    rays: Rays | None = field(default=None, repr=False)
    """For a scan that is not a Dask array, how well they fit."""
