"""All that is known of an image but its values: the axes' names, the geometry and the unit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from priorfield.support.arrays import Array, Shape, finite_array, format_shape, positive

UNNAMED = "?"
SPACE = "zyx"
_NAMES = "trczyx"


@dataclass(frozen=True, eq=False)
class Header:
    shape: Shape
    axes: str
    steps: Mapping[str, float] = field(default_factory=dict)
    """By the axis' name, where known: mm along z, y and x, and seconds along t."""
    unit: str | None = None
    affine: Array | None = field(default=None, repr=False)
    channel_names: tuple[str, ...] = ()
    source: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        """Whatever describes an axis that is not there is dropped."""
        _check_axes(self.axes, self.shape)
        steps = {
            name: positive(step, "interval" if name == "t" else "spacing")
            for name, step in self.steps.items()
            if name in self.axes and name in f"t{SPACE}" and not math.isnan(step)
        }
        object.__setattr__(self, "steps", steps)
        if len(self.channel_names) != self.length("c") or "c" not in self.axes:
            object.__setattr__(self, "channel_names", ())
        if self.affine is not None and finite_array(self.affine, "affine").shape != (4, 4):
            raise ValueError(f"affine must be 4x4, but is {format_shape(np.shape(self.affine))}")

    @classmethod
    def of(
        cls,
        shape: Shape,
        axes: str | None = None,
        channel_axis: int | None = None,
        spacing: ArrayLike | None = None,
        interval: float | None = None,
        **others: Any,
    ) -> Header:
        """From the arguments of `Image`, which may leave the names to convention."""
        if channel_axis is not None:
            channel_axis = normalize_axis_index(channel_axis, len(shape), "channel_axis")
        if axes is None:
            names = _unnamed_axes(shape, channel_axis, may_be_colour=spacing is None)
        else:
            _check_axes(names := axes.lower(), shape)
            if channel_axis not in (None, names.find("c")):
                raise ValueError(f"channel_axis is {channel_axis}, but axes are {axes!r}")
        sizes = _one_for_each_axis(spacing, names.replace("c", ""))
        if "z" not in names and names.replace("c", "").endswith("?yx") and sizes[-3] > 0:
            names = "z".join(names.rsplit(UNNAMED, 1))
            names = "t".join(names.rsplit(UNNAMED, 1)) if axes is None else names
        steps = dict(zip(names.replace("c", ""), sizes, strict=True))
        return cls(
            shape, names, steps | {"t": math.nan if interval is None else interval}, **others
        )

    @classmethod
    def of_xarray(cls, array: Any) -> Header:
        unit = array.attrs.get("units", "")
        unit = unit.decode() if isinstance(unit, bytes) else str(unit or "")
        axes = named_by_labels(array.shape, list(map(str, array.dims)))
        return cls.of(array.shape, axes, unit=unit or None)

    @property
    def solving_order(self) -> list[int]:
        """Of the axes: any channels first, and z, y and x last."""
        ranks = {"c": 0, "z": 2, "y": 3, "x": 3}
        return sorted(range(len(self.axes)), key=lambda axis: ranks.get(self.axes[axis], 1))

    @property
    def channel_axis(self) -> int | None:
        return self.axes.index("c") if "c" in self.axes else None

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """As `Image` has it."""
        sizes = {name: step for name, step in self.steps.items() if name in SPACE}
        names = self.axes.replace("c", "")
        return tuple(sizes.get(name, math.nan) for name in names) if sizes else None

    @property
    def is_sheared(self) -> bool:
        """Whether the slices are stacked askew, as a tilted gantry leaves them."""
        if self.affine is None:
            return False
        directions = self.affine[:3, :3] / np.linalg.norm(self.affine[:3, :3], axis=0)
        return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-3)

    def length(self, name: str) -> int:
        """Of an axis; 1 if there is none of that name."""
        return self.shape[self.axes.index(name)] if name in self.axes else 1

    def describes_as(self, other: Header) -> bool:
        """Whether the two say the same of their images, wherever those came from."""
        facts = "shape", "axes", "steps", "unit", "channel_names"
        same = all(getattr(self, name) == getattr(other, name) for name in facts)
        return same and np.array_equal(self.affine, other.affine)  # type: ignore[arg-type]

    def renamed(self, axes: str | None = None, channel_axis: int | None = None) -> Header:
        """With the names that a user gives in place of the file's."""
        if axes is not None:
            return replace(self, axes=Header.of(self.shape, axes, channel_axis).axes)
        if channel_axis is None:
            return self
        axis = normalize_axis_index(channel_axis, len(self.shape), "channel_axis")
        if axis == self.channel_axis:
            return self
        if self.axes[axis] in "yx":
            return replace(self, axes=_unnamed_axes(self.shape, axis), steps={}, affine=None)
        names = list(self.axes.replace("c", UNNAMED))
        names[axis] = "c"
        return replace(self, axes="".join(names))

    def ordered(self, order: str) -> tuple[Header, list[int]]:
        """With its axes in that order of names, and the permutation that puts values so."""
        axes = sorted(range(len(self.axes)), key=lambda axis: order.index(self.axes[axis]))
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, shape=shape, axes="".join(self.axes[axis] for axis in axes)), axes


def named_by_labels(shape: Shape, labels: Sequence[str]) -> str | None:
    """Our names for a file's or an array's own, or `None` if those say nothing."""
    synonyms = {"t": "time", "r": "echo repeat", "c": "ch channel band rgb", "z": "depth slice"}
    known = {word: name for name in _NAMES for word in (name, *synonyms.get(name, "").split())}
    names = [known.get(label.strip().lower().removesuffix("s"), UNNAMED) for label in labels]
    names = [name if names.index(name) == axis else UNNAMED for axis, name in enumerate(names)]
    if len(names) != len(shape) or set(names) == {UNNAMED}:
        return None
    if not {"y", "x"} <= set(names):
        names = [UNNAMED if name in "yx" else name for name in names]
        others = [axis for axis, name in enumerate(names) if name != "c"]
        if len(others) < 2:
            return None
        names[others[-2]], names[others[-1]] = "yx"
    return "".join(names)


def _unnamed_axes(shape: Shape, channel_axis: int | None, may_be_colour: bool = False) -> str:
    # No image is 3 or 4 pixels wide and more than 8 high, so those are colours.
    if may_be_colour and channel_axis is None and len(shape) > 2:
        channel_axis = len(shape) - 1 if shape[-1] in (3, 4) and shape[-2] > 8 else None
    count = len(shape) - (channel_axis is not None)
    if count < 2:
        raise ValueError(f"an image needs rows and columns, but has the shape {shape}")
    names = "yx".rjust(count, UNNAMED)
    return names if channel_axis is None else f"{names[:channel_axis]}c{names[channel_axis:]}"


def _check_axes(axes: str, shape: Shape) -> None:
    names = axes.replace(UNNAMED, "")
    if not {"y", "x"} <= set(names) <= set(_NAMES) or len(set(names)) < len(names):
        raise ValueError(
            f"axes takes y, x and any of t, c, z and r, each once, or ? for an axis without a "
            f"name; it is {axes!r}"
        )
    if len(axes) != len(shape):
        raise ValueError(f"axes {axes!r} name {len(axes)}, but the image is {format_shape(shape)}")


def _one_for_each_axis(spacing: ArrayLike | None, names: str) -> list[float]:
    """A single number is for every axis, and a short sequence for those through space."""
    sizes = np.array(math.nan if spacing is None else spacing, np.float64)
    spatial = [name in SPACE for name in names]
    if sizes.ndim == 0 or sizes.size == len(names):
        sizes = np.resize(sizes, len(names))
    elif sizes.size == sum(spatial) and UNNAMED not in names:
        given, sizes = sizes.ravel(), np.full(len(names), math.nan)
        sizes[spatial] = given
    else:
        raise ValueError(
            f"spacing needs one number for each of {len(names)} axes, but has {sizes.size}"
        )
    return [size if math.isnan(size) else positive(size, "spacing") for size in sizes.tolist()]
