"""Wide and partial stripes: runs of detectors that are offset through a run of views.

Each has two sharp edges that stay on their detectors, while the object's edges move on.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from priorfield.images.fill import fill_lines
from priorfield.images.median import running_median
from priorfield.operators.protocol import Linear
from priorfield.support.arrays import Array

_SPELLS = 18  # into which the views are cut for the search
_SHORTEST = 3  # spells; the object's own edges stand still for about 30 degrees
_CERTAIN = 6.0  # standard errors, for each edge
_GAINS = 2.0  # standard errors; the object's own edges give about so many everywhere
_WIDEST = 1 / 8  # of the detector
_FLANK = 3  # detectors on each side of a step, which show the object's slope
_MOST = 12  # that are tried in a round
_SKIRT = 3.0  # by this, the steep parts of a ring count no more than its gentle ones
_PRESENT = 0.7  # of a band's ring; with more, the image is flatter without it
_ROUNDS = 3
_FEWEST_VIEWS = 2 * _SPELLS


class Band(NamedTuple):
    views: slice
    first: int
    """The steps into it and out of it."""
    last: int


def remove_bands(views: Array, works: Array, centre: float, picture: Linear) -> bool:
    """From (views, detectors), in place. `picture` reconstructs. Returns whether there were any."""
    if len(views) < _FEWEST_VIEWS or views.shape[1] < 8 * _FLANK:
        return False
    seen = None
    for done in range(_ROUNDS):
        filled = fill_lines(views, np.broadcast_to(works, views.shape))
        steps, spreads = _steps(filled)
        scores = np.clip(steps / spreads, -2, 2)  # a few views of a strong edge must count little
        offsets = [
            (one, _offset(one, steps, spreads, centre)) for one in _candidates(scores)[: 4 * _MOST]
        ]
        offsets = [(one, size) for one, size in offsets if abs(size) > _steepness(one, filled)]
        is_changed = False
        for band, offset in offsets[:_MOST]:
            seen = _slopes(picture(filled)) if seen is None else seen
            stripe = np.zeros_like(views)
            stripe[band.views, band.first + 1 : band.last + 1] = offset
            if _is_seen(ring := _slopes(picture(stripe)), seen):
                views -= stripe
                seen, is_changed = seen - ring, True
        if not is_changed:
            return done > 0
    return True


def _steepness(band: Band, views: Array) -> float:
    """Of the object beside it. At the rim of a nearly centred cylinder, a lower step is chance."""
    sides = (views[band.views, max(n, 0) : n + _FLANK] for n in (band.first - 2, band.last + 1))
    return max(abs(np.median(one[:, -1] - one[:, 0])) for one in sides) / (_FLANK - 1)


def _slopes(image: Array) -> Array:
    return np.array(np.gradient(image))


def _is_seen(ring: Array, image: Array) -> bool:
    """Whether those slopes are among an image's. A real arc lacks a ring's skirt and streaks."""
    sizes = np.hypot(*image)
    floor, strengths = np.median(sizes) + 1e-30, np.hypot(*ring)
    weights = 1 / (
        np.minimum(sizes, np.hypot(*(image - ring))) ** 2 + 2 * floor**2 + _SKIRT * strengths**2
    )
    return bool(np.sum(weights * ring * image) > _PRESENT * np.sum(weights * ring**2))


def steps_beyond_slopes(views: Array) -> Array:
    """From each detector to the next."""
    slopes = np.diff(views)
    return slopes - running_median(slopes, -1, 2 * _FLANK + 1, "edge")


def _steps(views: Array) -> tuple[Array, Array]:
    """With how much such steps vary."""
    steps = steps_beyond_slopes(views)
    # A stripe does not change from one view to the next, so it is no part of this.
    changes = np.abs(np.diff(steps, axis=0, append=steps[-2:-1]))
    spreads = 0.9 * ndimage.uniform_filter(changes, (9, 5))
    return steps, np.maximum(spreads, 1e-3 * np.ptp(views[::4]) + 1e-30)


def _candidates(scores: Array) -> list[Band]:
    """The most certain ones that share no edge."""
    bounds = np.linspace(0, len(scores), _SPELLS + 1).astype(int)
    sums = np.cumsum(np.pad(np.add.reduceat(scores, bounds[:-1]), [(1, 0), (0, 0)]), axis=0)
    starts, stops = np.triu_indices(_SPELLS + 1, _SHORTEST)
    edges = (sums[stops] - sums[starts]) / np.sqrt(bounds[stops] - bounds[starts])[:, None]
    # Where every detector has a gain of its own, an edge must stand out from those.
    edges /= np.maximum(1.5 * np.median(np.abs(edges), axis=1, keepdims=True) / _GAINS, 1)
    places = np.flatnonzero(np.abs(edges).max(axis=0) > _CERTAIN)
    gaps = places - places[:, None]
    first, last = (
        places[one] for one in np.nonzero((gaps > 0) & (gaps <= _WIDEST * edges.shape[1]))
    )
    certainty = np.minimum(*np.abs([edges[:, first], edges[:, last]]))
    certainty *= edges[:, first] * edges[:, last] < 0
    bands, is_used = [], np.zeros(edges.shape[1], bool)
    # Of two that are about as certain, the narrower is the likelier.
    for n in np.argsort(-certainty.max(axis=0) / (last - first) ** 0.1):
        spell = certainty[:, n].argmax()
        if certainty[spell, n] > _CERTAIN and not is_used[first[n] : last[n] + 1].any():
            is_used[first[n] : last[n] + 1] = True
            evidence = np.sign(edges[spell, first[n]]) * (scores[:, first[n]] - scores[:, last[n]])
            level = evidence[bounds[starts[spell]] : bounds[stops[spell]]].mean()
            bands.append(Band(_best_run(evidence - level / 2), first[n], last[n]))
    return bands


def _best_run(values: Array) -> slice:
    """The one with the largest sum."""
    sums = np.r_[0, np.cumsum(values)]
    stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
    return slice(int(np.argmin(sums[: stop + 1])), stop)


def _offset(band: Band, steps: Array, spreads: Array, centre: float) -> float:
    """It is 0 unless both edges have about that one height throughout, and no mirror image."""
    weights = spreads[band.views] ** -2

    def height(edge: int, views: slice = slice(None)) -> float:
        own, trust = steps[band.views, edge][views], weights[views, edge]
        return float(np.quantile(own, 0.5, weights=trust, method="inverted_cdf"))

    offset, third = (height(band.first) - height(band.last)) / 2, len(weights) // 3
    if third < _FEWEST_VIEWS // 12:
        return 0.0
    parts = [slice(third), slice(third, -third), slice(-third, None)]
    heights = [(height(band.first, one) - height(band.last, one)) / 2 for one in parts]
    heights += [height(band.first), -height(band.last)]
    mirror = round(2 * centre - 1)
    edges = np.add.outer([mirror - band.first, mirror - band.last], [-1, 0, 1]).ravel()
    everywhere = np.median(steps[:, edges[(edges >= 0) & (edges < steps.shape[1])]], axis=0)
    # With no mirror image to look at, only a wide band is unlike the wall of a centred tube.
    is_plain = (
        everywhere.size == len(edges)
        or band.last - band.first > 1 + 2 * _FLANK
        or len(weights) < 0.9 * len(steps)
    )
    is_steady = is_plain and np.ptp(heights) < abs(offset)
    return offset if is_steady and np.abs(everywhere).max(initial=0) < abs(offset) / 3 else 0.0
