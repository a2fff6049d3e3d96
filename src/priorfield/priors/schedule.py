"""What the default estimator does in each of its passes."""

import math
from dataclasses import asdict, astuple, dataclass
from typing import Any

from priorfield.arrays import count, positive


@dataclass(frozen=True)
class Pass:
    """One filtering of the image."""

    noisy_share: float = 1.0
    """The pass filters this share of the noisy image, plus the rest of the last estimate."""
    width: float = 1.0
    """The noise that the mixture is widened by, as a share of the image's."""
    temperature: float = 1.0
    """Divides the classes' logits."""
    taper: float = 0.25
    """The standard deviation of a patch's Gaussian window, as a share of its side."""
    vote: float = 0.5
    """A patch counts in proportion to its posterior variance, to minus this power."""
    result_share: float = 1.0
    """The share of this pass's estimate in the result. The noisy image makes up the rest."""

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, astuple(self))):
            raise ValueError(f"a pass's settings must be finite: {self}")
        for name in ("width", "temperature", "taper"):
            positive(getattr(self, name), f"a pass's {name}")


@dataclass(frozen=True)
class Schedule:
    passes: tuple[Pass, ...] = (
        Pass(1.0, 0.88, temperature=1.0, taper=0.31, vote=1.2, result_share=0.15),
        Pass(0.3, 0.55, temperature=1.2, taper=0.29, vote=1.2, result_share=0.85),
    )
    stride: int = 3
    """Pixels between patches. The grid shifts from pass to pass."""
    rank: int = 42
    """How many of a patch's principal coordinates classify it jointly."""
    adapts: bool = True
    """Whether the mixture is first adapted to the image."""

    def __post_init__(self) -> None:
        count(len(self.passes), "the number of passes")
        count(self.stride, "stride")
        count(self.rank, "rank")

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Schedule":
        others = {key: value for key, value in fields.items() if key != "passes"}
        return cls(tuple(Pass(**one) for one in fields["passes"]), **others)
