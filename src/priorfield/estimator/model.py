"""What the estimator needs of a GM-MRF."""

from typing import Protocol

from priorfield.estimator.mixture import Mixture
from priorfield.estimator.schedule import Schedule
from priorfield.support.arrays import Shape


class MixturePrior(Protocol):
    mixture: Mixture
    schedule: Schedule
    channels: int
    channel_axis: int

    @property
    def patch(self) -> Shape: ...
