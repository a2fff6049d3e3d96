"""What every prior offers a solver."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from priorfield.estimator.denoiser import Denoiser
from priorfield.estimator.passes import Effort
from priorfield.priors.record import Record
from priorfield.support.arrays import Array, Shape, positive
from priorfield.support.outputs import Inputs, PathLike


@dataclass(frozen=True)
class Quadratic:
    """A prior's surrogate at `point`: `value + gradient' v + v' B v / 2` for `v = x - point`."""

    point: Array
    value: float | None
    """The energy at `point`, if the prior has one."""
    gradient: Array
    hessian: Callable[[Array], Array]
    """The product `B v`."""
    diagonal: Array
    """The diagonal of `B`."""

    def __call__(self, x: Array) -> float:
        step = x - self.point
        return (self.value or 0.0) + float((step * (self.gradient + self.hessian(step) / 2)).sum())


class Prior(ABC):
    """A model of images. The attributes describe the images that it was made for."""

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type[Prior]]] = {}
    name: str | None = None
    unit: str | None = None
    spacing: tuple[float, ...] | None = None
    """The pixel size in mm, one number an axis."""
    credits: str = ""
    span: float | None = None
    """For images in arbitrary units, their range from black to white. `solve` scales such a prior
    to its input."""
    channels: int = 1
    channel_axis: int = -1
    """Where the arrays given to a prior of several channels have them."""
    _files: Sequence[Path] = ()
    """Those that it has just learned from, which saving it must not replace."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Prior.kinds[cls.kind] = cls

    @property
    @abstractmethod
    def patch(self) -> Shape:
        """The block of pixels that the prior looks at together."""

    @abstractmethod
    def surrogate(self, x: ArrayLike) -> Quadratic:
        """A quadratic that touches the energy at `x` and lies above it."""

    def gradient(self, x: ArrayLike) -> Array:
        """The gradient of the energy at `x`."""
        return self.surrogate(x).gradient

    def denoiser(self, effort: Effort) -> Denoiser | None:
        """For solvers, if it has a better estimator than the minimum of its energy."""
        return None

    @property
    def magnitude(self) -> float | None:
        """The RMS of the values that it expects, if it has a scale of its own."""
        return None

    def calibrated(self, contrast: float, noise: float) -> Self:
        """With any setting that was left open chosen for an image's contrast and noise."""
        return self

    @abstractmethod
    def _rescale(self, scale: float, offset: float) -> None:
        """Replace the parameters of a fresh copy with those for `scale * x + offset`."""

    @abstractmethod
    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The settings and arrays that `_from_contents` needs."""

    @classmethod
    @abstractmethod
    def _from_contents(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self: ...

    def rescaled(self, scale: float, offset: float = 0.0, unit: str | None = None) -> Self:
        """The same prior for the images `scale * x + offset`, whose unit is `unit`.

        >>> import priorfield as pf
        >>> pf.load_prior("ct").rescaled(scale=0.02 / 1000, offset=0.02, unit="1/mm").unit
        '1/mm'
        """
        if scale == 0 or not math.isfinite(scale) or not math.isfinite(offset):
            raise ValueError(f"cannot rescale a prior by {scale} with an offset of {offset}")
        other = copy.copy(self)
        other.unit, other.span = unit, None
        other._rescale(float(scale), float(offset))
        return other

    def with_channel_axis(self, axis: int) -> Self:
        other = copy.copy(self)
        other.channel_axis = axis
        return other

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a file that `load_prior` opens."""
        about = {key: getattr(self, key) for key in ("unit", "spacing", "credits", "span")}
        Record(self.kind, about, *self._contents()).write(path, overwrite, Inputs(self._files))

    @classmethod
    def from_record(cls, record: Record) -> Self:
        prior = cls._from_contents(record.settings, record.arrays)
        unit, spacing, span = (record.about[key] for key in ("unit", "spacing", "span"))
        prior.unit = None if unit is None else str(unit)
        prior.spacing = None if spacing is None else tuple(map(float, spacing))
        prior.span = None if span is None else positive(span, "span")
        prior.credits = str(record.about["credits"])
        return prior
