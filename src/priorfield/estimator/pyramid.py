"""A noisy image at several scales, and what the passes at each have found out about it."""

from priorfield.estimator.engine import Engine
from priorfield.images.patches import Grid
from priorfield.images.resampling import enlarging, shrinking, tent
from priorfield.support.arrays import Array, Shape

_PLANE = -2, -1


class Pyramid:
    def __init__(self, engine: Engine, y: Array, levels: Array | None, patch: Shape) -> None:
        """No scale is smaller than the `patch`."""
        self._engine, self._shape, self._patch = engine, y.shape, patch
        self._images = {1: (y, levels)}
        self._contexts: dict[int, tuple[Array, Grid]] = {}
        self._last = 1

    def shrunk(self, values: Array, scale: int) -> Array:
        for axis in _PLANE if scale > 1 else ():
            taps = shrinking(self._shape[axis], scale, self._patch[axis])
            values = self._engine.resample(values, taps, axis)
        return values

    def enlarged(self, values: Array, scale: int) -> Array:
        for axis in _PLANE[::-1] if scale > 1 else ():
            values = self._engine.resample(values, enlarging(self._shape[axis], scale), axis)
        return values

    def image(self, scale: int) -> tuple[Array, Array | None]:
        """With the levels of its noise, if that is uneven."""
        if scale not in self._images:
            y, levels = self._images[1]
            y = self.shrunk(y, scale)
            for axis in _PLANE:
                taps = tent(range(self._shape[axis]), range(0, scale * y.shape[axis], scale))
                levels = None if levels is None else self._engine.resample(levels, taps, axis)
            self._images[scale] = y, levels
        return self._images[scale]

    def keep(self, context: Array, grid: Grid, scale: int) -> None:
        self._contexts[scale], self._last = (context, grid), scale

    def context(self, grid: Grid, scale: int) -> Array | None:
        """For the cells of `grid`: the last pass's, plus that of the last at this `scale`."""
        if not self._contexts or not self._contexts[self._last][0].shape[-1]:
            return None
        context, last = self._contexts[self._last]
        if scale == self._last:
            return context
        for axis in _PLANE:
            old, new = _times(last.middles[axis], self._last), _times(grid.middles[axis], scale)
            context = self._engine.resample(context, tent(old, new), axis - 1)
        return context + self._contexts[scale][0] if scale in self._contexts else context


def _times(places: range, factor: int) -> range:
    return range(factor * places.start, factor * places.stop, factor * places.step)
