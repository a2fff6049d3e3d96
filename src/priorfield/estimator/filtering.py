"""One pass of a mixture widened by the noise: the posterior mean of each patch, averaged."""

from collections.abc import Sequence

from priorfield.estimator.engine import Engine
from priorfield.estimator.schedule import REACHES
from priorfield.estimator.widening import PassFilter
from priorfield.images.patches import Grid, Tile
from priorfield.support.arrays import Array

_LARGEST_NOISE = 2.0  # the RMS of the noise in one patch, in standard deviations


def run_pass(
    engine: Engine,
    one: PassFilter,
    grid: Grid,
    y: Array,
    estimate: Array,
    levels: Array | None,
    context: Array | None,
    cutoff: float,
) -> tuple[Array, Array]:
    """The estimate's change, and the `context` (cells, features) plus this pass's features.

    `levels` gives each pixel's noise as a multiple of `sigma`, where that varies. A widened mixture
    for each level would take too long. So each patch's detail is divided by its level, which is the
    same as giving the prior that much more contrast there.
    """
    features = one.class_outputs.shape[1] - 3
    new_context = engine.zeros((*grid.counts, features), "float32")
    residual = y - estimate
    x = estimate + one.noisy_share * residual

    def filter_tile(tile: Tile) -> Array:
        patches, residuals = (engine.gather(tile, image, "float32") for image in (x, residual))
        scales = 1 + engine.zeros((len(tile),), "float32")
        if levels is not None:
            scales = tile.centres(levels)
            patches = engine.shrink_detail(patches, scales)
        around = (
            _convolved_context(engine, one, tile.cells, context) if context is not None else None
        )
        activations = None if around is None else around.clip(0).reshape(len(tile), -1)
        memberships = engine.classify(one.classifier, patches, cutoff, activations)
        outputs = engine.average(memberships, len(tile), one.class_outputs)
        if features:
            own = outputs[:, 3:].reshape(*tile.counts, features)
            new_context[tile.cells] = own if around is None else own + around
        (votes, shares, steps), bends = outputs[:, :3].T, residuals[:0]
        if activations is not None:
            log_votes, extra_shares, extra_steps = (activations @ one.control_weights).T
            votes = votes * engine.xp.exp(log_votes.clip(-4, 4))
            shares, steps = shares + extra_shares, steps + extra_steps
            if len(one.window_weights):
                bends = engine.product(activations, one.window_weights)
        patches = patches - one.classifier.centre + (shares / scales)[:, None] * residuals
        noise = engine.blend(memberships, patches, one.maps)
        factors = engine.xp.stack([votes, steps * (one.noisy_share + shares), steps * scales])
        limit = _LARGEST_NOISE * one.sigma
        return engine.scatter_votes(tile, residuals, noise, factors, one.window, bends, limit)

    sums = engine.zeros((*grid.shape, 2), "float32")
    sums = grid.assemble(engine.map(filter_tile, grid.tiles), sums)
    return sums[..., 0] / (sums[..., 1] + 1e-18), new_context


def _convolved_context(
    engine: Engine, one: PassFilter, cells: Sequence[slice], context: Array
) -> Array:
    """The context of some cells, after it has spread within their planes."""
    *planes, rows, columns = cells
    top, left = (min(side.start, sum(REACHES)) for side in (rows, columns))
    wide_rows = slice(rows.start - top, rows.stop + sum(REACHES))
    box = context[(*planes, wide_rows, slice(columns.start - left, columns.stop + sum(REACHES)))]
    spread = box.reshape(-1, *box.shape[-3:])
    for taps, offset, reach in zip(one.taps, one.offsets, REACHES, strict=True):
        spread = engine.residual_convolution(spread, taps, offset, reach)
    height, width = rows.stop - rows.start, columns.stop - columns.start
    return spread.reshape(box.shape)[..., top : top + height, left : left + width, :]
