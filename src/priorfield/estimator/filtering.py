"""One pass of a mixture widened by the noise: the posterior mean of each patch, averaged."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from priorfield.estimator.classifier import Classifier
from priorfield.estimator.engine import Engine
from priorfield.estimator.model import MixturePrior
from priorfield.estimator.schedule import REACHES, Pass, Tuning
from priorfield.images.patches import Grid, Tile
from priorfield.support.arrays import Array, Shape

_LARGEST_NOISE = 2.0  # the RMS of the noise in one patch, in standard deviations
_SINGLE_CONDITION = 5e4  # up to this ratio of variances, float32 is accurate enough


class PassFilter(NamedTuple):
    classifier: Classifier
    means: Array
    filters: Array
    """`M_k = (S_k + N)^-1 N`, so that `(z - mu_k) M_k` is the noise expected in patch `z`."""
    window: Array
    class_outputs: Array
    """Each class's vote, extra noisy share and step, then its features for the network."""
    taps: Array
    offsets: Array
    control_weights: Array
    noisy_share: float
    sigma: float

    def mirrored(self, order: Array, axes: Shape) -> PassFilter:
        """`order` is that of a patch's values once its `axes` (-2, -1 or both) are reversed."""
        classifier = self.classifier._replace(
            centre=self.classifier.centre[order], basis=self.classifier.basis[:, order]
        )
        features = self.taps.shape[-1]
        taps = self.taps.reshape(len(self.taps), 3, 3, features, features)
        return self._replace(
            classifier=classifier,
            means=self.means[:, order],
            filters=self.filters.take(order, axis=1).take(order, axis=2),
            window=self.window[order],
            taps=np.flip(taps, tuple(axis - 2 for axis in axes)).reshape(self.taps.shape),
        )


class Widening:
    """Makes each pass's filter, in which every class's covariance is `S_k + width^2 N`.

    Classes are told apart by the joint density of `rank` coordinates, and by the mere sizes of the
    others. That costs a fraction of the exact E-step.
    """

    def __init__(
        self,
        engine: Engine,
        prior: MixturePrior,
        weights: Array,
        tuning: Tuning,
        covariances: Array,
        noise: Array,
        sigma: float,
    ) -> None:
        """The noise's covariance over a patch is `sigma^2 noise`."""
        self._engine, self._prior, self._tuning = engine, prior, tuning
        self._sigma = sigma
        self._log_weights, self._covariances = engine.xp.log(weights), covariances / sigma**2
        # Only where the noise is faint beside the classes do the inverses need double precision.
        quietest = np.linalg.eigvalsh(engine.to_numpy(noise))[0]
        largest = self._covariances.diagonal(0, -2, -1).sum(axis=1).max()
        single = engine.xp is not np or largest < _SINGLE_CONDITION * quietest
        self._dtype = "float32" if single else "float64"
        self._covariances, self._noise, basis = (
            engine.array(one, self._dtype) for one in (self._covariances, noise, tuning.basis)
        )
        self._centre = engine.array(weights @ tuning.means, "float32")
        self._means = (tuning.means - self._centre) @ tuning.basis.T / sigma
        half_turned = engine.product(self._covariances, basis.T)
        self._joint, self._others = self._split(engine.product(half_turned.mT, basis.T))
        self._radii = engine.array(_squared_radii(prior.patch, prior.channels), "float32")

    def _split(self, covariances: Array) -> tuple[Array, Array]:
        """Those of the joint coordinates, and the variances of the others."""
        rank = self._prior.schedule.rank
        return covariances[..., :rank, :rank], covariances.diagonal(0, -2, -1)[..., rank:]

    def _coarse_noise(self) -> Array:
        """White within a plane, with the power that the noise has at low frequencies."""
        xp, channels = self._engine.xp, self._prior.channels
        pixels = math.prod(self._prior.patch[-2:])
        powers = self._noise.reshape((len(self._noise) // pixels // channels, pixels, channels) * 2)
        white = xp.eye(pixels, dtype=powers.dtype, device=powers.device) / pixels
        return xp.einsum("apcbqd,rs->arcbsd", powers, white).reshape(self._noise.shape)

    def _classifier(
        self, noise: Array, variances: Array, log_weights: Array, temperature: float
    ) -> Classifier:
        xp, basis = self._engine.xp, self._tuning.basis
        joint_noise, other_noise = self._split(basis @ noise @ basis.T)
        others = self._others + variances[:, None] * other_noise
        precisions, logs = self._engine.invert(self._joint + variances[:, None, None] * joint_noise)
        return Classifier.build(
            self._centre,
            basis / self._sigma,
            (log_weights - (logs + xp.log(others).sum(axis=1)) / 2) / temperature,
            self._means,
            precisions / temperature,
            1 / (temperature * others),
            xp,
        )

    def __call__(self, turn: int, settings: Pass, feeds_next: bool) -> PassFilter:
        engine, xp, tuning = self._engine, self._engine.xp, self._tuning
        bias, to_classify, to_filter, vote, share, step = tuning.classes[turn].T
        noise = self._noise if settings.spacing == 1 else self._coarse_noise()
        classifier = self._classifier(
            noise,
            settings.width**2 * xp.exp(2 * to_classify),
            self._log_weights + bias,
            settings.temperature,
        )
        precisions = xp.exp(-2 * to_filter)[:, None, None] / settings.width**2
        widened = self._covariances * engine.array(precisions, self._dtype)
        inverses, _ = engine.invert(widened + noise)
        filters = engine.product(inverses, noise)
        posterior_variances = (1 - filters.diagonal(0, -2, -1)).sum(axis=1).clip(0)
        votes = xp.exp(vote) * (1 + posterior_variances) ** -settings.vote
        class_outputs = xp.stack([votes, share, settings.step + step], axis=1)
        if feeds_next:
            class_outputs = xp.concat([class_outputs, tuning.class_features[turn]], axis=1)
        network = tuning.taps[:0], tuning.offsets[:0], tuning.control_weights[:0]
        if turn and tuning.logit_weights.shape[-1]:
            table = xp.concat([classifier.coefficients, tuning.logit_weights[turn - 1]], axis=1)
            classifier = classifier._replace(coefficients=table)
            network = (
                tuning.taps[turn - 1],
                tuning.offsets[turn - 1],
                tuning.control_weights[turn - 1],
            )
        window = xp.exp(tuning.windows[turn] - self._radii / (2 * settings.taper**2))
        made = classifier, tuning.means, filters, window, class_outputs, *network
        return engine.tables(PassFilter(*made, settings.noisy_share, self._sigma), "float32")


def _squared_radii(patch: Shape, channels: int) -> Array:
    """From the middle of a patch to each of its values, with each side counted as 1."""
    places = (np.indices(patch).reshape(len(patch), -1).T + 0.5) / patch - 0.5
    return np.repeat((places**2).sum(axis=1), channels)


def run_pass(
    engine: Engine,
    one: PassFilter,
    grid: Grid,
    y: Array,
    estimate: Array,
    levels: Array | None,
    context: Array,
    cutoff: float,
) -> tuple[Array, Array]:
    """The next estimate, and the `context` (cells, features) with this pass's features added.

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
        around = _convolved_context(engine, one, tile.cells, context) if len(one.taps) else None
        activations = None if around is None else around.clip(0).reshape(len(tile), -1)
        memberships, _ = engine.classify(one.classifier, patches, cutoff, activations)
        outputs = engine.average(memberships, len(tile), one.class_outputs)
        if features:
            own = outputs[:, 3:].reshape(*tile.counts, features)
            new_context[tile.cells] = own if around is None else own + around
        votes, shares, steps = outputs[:, :3].T
        if activations is not None:
            log_votes, extra_shares, extra_steps = (activations @ one.control_weights).T
            votes = votes * engine.xp.exp(log_votes.clip(-4, 4))
            shares, steps = shares + extra_shares, steps + extra_steps
        patches = patches + (shares / scales)[:, None] * residuals
        noise = engine.blend(memberships, patches, one.means, one.filters)
        factors = engine.xp.stack([votes, steps * (one.noisy_share + shares), steps * scales])
        limit = _LARGEST_NOISE * one.sigma
        return engine.scatter_votes(tile, residuals, noise, factors, one.window, limit)

    sums = engine.zeros((*grid.shape, 2), "float32")
    sums = grid.assemble(engine.map(filter_tile, grid.tiles), sums)
    return estimate + sums[..., 0] / (sums[..., 1] + 1e-18), new_context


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
