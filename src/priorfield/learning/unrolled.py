"""The default estimator as a function of everything that tuning may change."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from priorfield.estimator.classifier import principal_basis
from priorfield.estimator.passes import Estimator, filtering_mixture, mirror_order, neutral_tuning
from priorfield.estimator.schedule import REACHES, Pass, Schedule, Tuning
from priorfield.estimator.tensors.engine import TorchEngine
from priorfield.estimator.widening import Widening
from priorfield.learning import symmetry
from priorfield.learning.examples import Example
from priorfield.priors.gm_mrf import GMMRF
from priorfield.support.arrays import Array, Shape

_FEATURE_ORBITS = (
    *(symmetry.ROUND,) * 8,
    *(symmetry.LEVEL, symmetry.DIAGONAL, symmetry.SIDE, symmetry.SIDE),
    *(symmetry.CORNER, symmetry.LOPSIDED),
)
FEATURES = symmetry.orbit_orders(_FEATURE_ORBITS).shape[1]
_CUTOFF = 0.2
_RANK = 20
_NEGLIGIBLE = 0.05  # of the noise; a blank scene must not count for more than any other
_FAST_SHARE = 0.15  # of the loss, for the pass at which effort="fast" stops
_LEARNED = Pass._fields.index("spacing")  # the settings before it
_POSITIVE = [Pass._fields.index(name) for name in ("width", "temperature", "taper")]


def usual_scales(passes: int) -> Shape:
    """After the second pass, they go down through the scales and come up again."""
    coarse = {5: (2,), 6: (2, 4)}.get(passes, (2, 4, 2) * (passes > 6))
    return (1, 1, *coarse, *(1,) * passes)[:passes]


def _first_passes(scales: Shape) -> Iterator[Pass]:
    """Of falling width. Each scale has one set of filters, and the first pass has its own."""
    yield Pass(1.0, 0.95, 1.1, 0.3, 0.8)
    shares = iter(np.linspace(0.55, 0.3, scales.count(1) - 1).tolist())
    for turn, scale in enumerate(scales[1:], start=1):
        reuses = scale in scales[1:turn]
        if scale > 1:
            yield Pass(0.2, 0.4, 1.1, 0.3, 0.8, 0.5, scale=scale, reuses=reuses)
        else:
            yield Pass(
                share := next(shares), 1.15 * share + 0.08, 1.1, 0.3, 0.8, 0.85, reuses=reuses
            )


def table_ties(prior: GMMRF, passes: int) -> dict[str, Array]:
    """Which entries of the tuned tables are equal, if the prior's mixture is made of orbits."""
    if (classes := symmetry.class_orders(prior.mixture, prior.patch)) is None:
        return {}
    pixels = symmetry.pixel_orders(prior.patch, prior.channels)
    features, gaps, layers = symmetry.orbit_orders(_FEATURE_ORBITS), passes - 1, len(REACHES)
    taps = (FEATURES * symmetry.pixel_orders((3, 3))[..., None] + features[:, None]).reshape(8, -1)
    axes: dict[str, tuple[Array | int, ...]] = {
        "means": (classes, pixels),
        "roots": (classes, pixels, pixels),
        "classes": (passes, classes, 6),
        "windows": (passes, pixels),
        "class_features": (gaps, classes, features),
        "taps": (gaps, layers, taps, features),
        "offsets": (gaps, layers, features),
        "logit_weights": (gaps, classes, features),
        "control_weights": (gaps, features, 3),
        "window_weights": (gaps, features, pixels),
    }
    return {name: symmetry.ties(*own) for name, own in axes.items()}


def first_schedule(prior: GMMRF, scales: Shape, rng: np.random.Generator) -> Schedule:
    """Where tuning starts, with a network of no effect."""
    stride, passes, steps = (max(prior.patch) + 1) // 2, len(scales), list(_first_passes(scales))
    tuning = neutral_tuning(prior.mixture, passes, FEATURES)
    ties = table_ties(prior, passes)

    def random(name: str, spread: float) -> Array:
        table = rng.normal(0, spread, getattr(tuning, name).shape)
        return table.ravel()[ties[name]] if ties else table

    tuning = tuning._replace(
        roots=np.linalg.cholesky(prior.covariances),
        class_features=random("class_features", 0.3),
        taps=random("taps", 0.5 / math.sqrt(9 * FEATURES)),
    )
    if ties:
        # Of two axes that are a quarter turn apart, one is then even and the other odd.
        covariance = prior.mixture.covariance
        mirrored = covariance[mirror_order(prior, (-1,))]
        tuning = tuning._replace(basis=principal_basis(covariance + 1e-4 * mirrored))
    # The fast effort stops after the last coarse pass.
    fast_passes = max(
        n for n, one in enumerate(steps, 1) if one.scale > 1 or n <= (passes + 1) // 2
    )
    return Schedule(tuple(steps), stride, _RANK, False, fast_passes, _CUTOFF, tuning=tuning)


class Unrolled(torch.nn.Module):
    """A tuned prior, with a parameter for each of its arrays.

    A class's mean and root move along each of its axes in proportion to its spread there under
    typical noise `sigma`, so that one learning rate suits flat classes and edges alike.
    """

    def __init__(self, prior: GMMRF, sigma: float, engine: TorchEngine) -> None:
        super().__init__()
        assert prior.schedule.tuning is not None
        self._prior, self._engine = prior, engine
        variances, axes = np.linalg.eigh(filtering_mixture(prior).covariances)
        roots, self._frames = (
            engine.array(axes * np.sqrt(variances.clip(0) + extra)[:, None] @ axes.mT, "float32")
            for extra in (0, 0.15 * sigma**2)
        )
        self._start: Any = engine.tables(prior.schedule.tuning, "float32")._replace(roots=roots)
        settings = np.array(prior.schedule.passes)[:, :_LEARNED]
        settings[:, _POSITIVE] = np.log(settings[:, _POSITIVE])
        self.settings = torch.nn.Parameter(engine.array(settings, "float32"))
        for name, table in self._start._asdict().items():
            if name != "basis":
                self.register_parameter(name, torch.nn.Parameter(torch.zeros_like(table)))

    def _tuning(self) -> Tuning:
        changes: dict[str, Any] = dict(self.named_parameters()) | {"basis": 0}
        changes["roots"] = self._engine.product(self._frames, changes["roots"])
        changes["means"] = (self._frames * changes["means"][:, None]).sum(2)
        return Tuning(*(table + changes[name] for name, table in self._start._asdict().items()))

    def _passes(self) -> list[Pass]:
        columns: list[Any] = [
            column.exp() if n in _POSITIVE else column for n, column in enumerate(self.settings.T)
        ]
        rows = zip(zip(*columns, strict=True), self._prior.schedule.passes, strict=True)
        return [Pass._make(learned + one[_LEARNED:]) for learned, one in rows]

    def forward(self, batch: Example) -> Tensor:
        """The log of the crops' mean RMSE, so that every level of noise counts alike."""
        engine, prior, tuning = self._engine, self._prior, self._tuning()
        batch = engine.tables(batch, "float32")
        assert batch.noisy is not None and batch.covariance is not None
        covariances = engine.product(tuning.roots, tuning.roots.mT)
        weights = engine.array(prior.weights, "float32")
        widening = Widening(engine, prior, weights, tuning, covariances, batch.sigma)
        estimator = Estimator.of(engine, prior, widening, batch.covariance, self._passes())
        estimates = list(estimator.estimates(engine, batch.noisy, batch.levels))
        fast = estimates[: prior.schedule.fast_passes][-1]
        return log_error(estimates[-1], batch, torch) + _FAST_SHARE * log_error(fast, batch, torch)

    def prior(self) -> GMMRF:
        with torch.no_grad():
            tables = [self._engine.to_numpy(table).astype(np.float64) for table in self._tuning()]
            rows = [(*map(float, one[:_LEARNED]), *one[_LEARNED:]) for one in self._passes()]
        passes = tuple(map(Pass._make, rows))
        tuning = Tuning(*tables)
        triangles = np.matrix_transpose(np.linalg.qr(tuning.roots.mT, mode="r"))  # half the room
        tuned = copy.copy(self._prior)
        tuned.schedule = replace(
            tuned.schedule, passes=passes, tuning=tuning._replace(roots=triangles)
        )
        return tuned


def log_error(estimate: Any, batch: Example, xp: Any) -> Any:
    squares = (batch.valid * (estimate - batch.clean) / batch.sigma) ** 2
    errors = squares.swapaxes(0, 1).reshape(squares.shape[1], -1).mean(axis=1)
    return xp.log(((errors + _NEGLIGIBLE**2) ** 0.5).mean())
