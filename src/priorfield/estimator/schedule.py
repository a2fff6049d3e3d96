"""What the default estimator does in each of its passes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from priorfield.support.arrays import Array, count, finite_array, non_negative, positive

MOST_PASSES = 64
_WIDEST_KEPT = 16
SCALES = 1, 2, 4, 8
REACHES = 1, 2
"""How many patches apart the taps are, in each layer of the network."""


class Pass(NamedTuple):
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
    step: float = 1.0
    """The share of the way that the estimate moves towards the filtered image."""
    spacing: int = 1
    """Pixels from one of a patch's rows or columns to the next. Above 1, it sees coarser noise."""
    scale: int = 1
    """The pass filters the image shrunk by this factor, and its change is enlarged again."""
    reuses: bool = False
    """Whether it takes the filters of the last pass at its scale. It still classifies afresh."""


class Tuning(NamedTuple):
    """What `tune` learns for T passes over K classes of d pixels, which share F features.

    Between two passes, a small convolutional network on the grid of patches turns each patch's
    class weights into F features of its neighbourhood. Those steer the next pass.
    """

    means: Array
    """(K, d): of the mixture that filters."""
    roots: Array
    """(K, d, d): its covariances are `roots @ roots.mT`."""
    basis: Array
    """(d, d): the coordinates that classify a patch."""
    classes: Array
    """(T, K, 6): the logs of factors on each class's weight and on its width in classifying and in
    filtering, then its controls: what it adds to a patch's log vote, noisy share and step."""
    windows: Array
    """(T, d): the logs of factors on the window."""
    class_features: Array
    """(T - 1, K, F): the network's input, as each class's row under the class weights."""
    taps: Array
    """(T - 1, layers, 9 F, F): its residual 3x3 convolutions."""
    offsets: Array
    """(T - 1, layers, F): their biases."""
    logit_weights: Array
    """(T - 1, K, F): from its output to each class's logit in the next pass."""
    control_weights: Array
    """(T - 1, F, 3): from its output to the controls."""
    window_weights: Array
    """(T - 1, F, d): from its output to each patch's own window."""

    @staticmethod
    def shapes(passes: int, classes: int, size: int, features: int) -> tuple[tuple[int, ...], ...]:
        by_class, layers = (passes - 1, classes, features), (passes - 1, len(REACHES))
        return (
            *((classes, size), (classes, size, size), (size, size)),
            *((passes, classes, 6), (passes, size)),
            *(by_class, (*layers, 9 * features, features), (*layers, features), by_class),
            *((passes - 1, features, 3), (passes - 1, features, size)),
        )


@dataclass(frozen=True)
class Schedule:
    passes: tuple[Pass, ...] = (
        Pass(1.0, 0.88, temperature=1.0, taper=0.31, vote=1.2),
        Pass(0.3, 0.55, temperature=1.2, taper=0.29, vote=1.2, step=0.85),
    )
    stride: int = 3
    """Pixels between patches. The grid shifts from pass to pass."""
    rank: int = 42
    """How many of a patch's principal coordinates classify it jointly."""
    adapts: bool = True
    """Whether `effort="balanced"` first adapts the mixture to the image."""
    fast_passes: int = 1
    """Where `effort="fast"` stops."""
    cutoff: float = 0.01
    """Each class weight loses this share of the patch's largest, which leaves few to filter."""
    symmetric: bool = False
    """Whether it was tuned on mirrored images too, so that `effort="best"` may mirror it."""
    faintest_noise: float = 0.0
    """The least that the tuned filters suit. Under less, they would remove the scene's grain."""
    kept_width: float = 0.0
    """Of a Gaussian, in pixels. Denoising leaves what is coarser as it was measured."""
    kept_range: tuple[float, ...] = 0.0, 0.0
    """It does so only where the image lies between these two values."""
    tuning: Tuning | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if count(len(self.passes), "the number of passes") > MOST_PASSES:
            raise ValueError(f"a schedule has at most {MOST_PASSES} passes")
        for name in ("stride", "rank", "fast_passes"):
            count(getattr(self, name), name)
        if not 0 <= self.cutoff < 1:
            raise ValueError(f"cutoff is a share below 1, but is {self.cutoff}")
        if not 0 <= self.kept_width <= _WIDEST_KEPT:
            raise ValueError(f"kept_width is from 0 to {_WIDEST_KEPT}, but is {self.kept_width}")
        non_negative(self.faintest_noise, "faintest_noise")
        if finite_array(self.kept_range, "kept_range").shape != (2,):
            raise ValueError(f"kept_range is two values, but is {self.kept_range}")
        for one in self.passes:
            if not all(map(math.isfinite, one)) or abs(one.vote) > 12:
                raise ValueError(f"a pass's settings must be finite, and its vote small: {one}")
            count(one.spacing, "a pass's spacing")
            if count(one.scale, "a pass's scale") not in SCALES:
                raise ValueError(f"a pass's scale is one of {SCALES}: {one}")
            for name in ("width", "temperature", "taper"):
                if not 1e-6 <= positive(getattr(one, name), f"a pass's {name}") <= 1e9:
                    raise ValueError(f"a pass's {name} must be from 1e-6 to 1e9: {one}")
        for turn, one in enumerate(self.passes):
            if one.reuses and one.scale not in {other.scale for other in self.passes[:turn]}:
                raise ValueError(f"the first pass at a scale has no filters to reuse: {one}")
        if self.tuning is not None:
            sizes = len(self.passes), *self.tuning.means.shape, self.tuning.class_features.shape[-1]
            if tuple(table.shape for table in self.tuning) != Tuning.shapes(*sizes):
                raise ValueError("the tuned arrays do not fit each other or the passes")

    def rescaled(self, scale: float, offset: float) -> Schedule:
        ends = tuple(scale * end + offset for end in self.kept_range)
        moved = replace(self, faintest_noise=abs(scale) * self.faintest_noise, kept_range=ends)
        if self.tuning is None:
            return moved
        means, roots = scale * self.tuning.means + offset, scale * self.tuning.roots
        return replace(moved, tuning=self.tuning._replace(means=means, roots=roots))

    def contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The settings and the arrays to save."""
        settings = vars(self) | {"passes": [one._asdict() for one in self.passes]}
        del settings["tuning"]
        arrays = {} if self.tuning is None else self.tuning._asdict()
        return settings, {f"tuned_{name}": table for name, table in arrays.items()}

    @classmethod
    def from_contents(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Schedule:
        fields: dict[str, Any] = settings | {
            "passes": tuple(Pass(**one) for one in settings["passes"]),
            "kept_range": tuple(settings.get("kept_range", cls.kept_range)),
        }
        if "tuned_means" not in arrays:
            return cls(**fields)
        tables = [np.asarray(arrays[f"tuned_{name}"], np.float64) for name in Tuning._fields]
        finite_array(np.concatenate(tables, axis=None), "the tuned arrays")
        return cls(**fields, tuning=Tuning(*tables))
