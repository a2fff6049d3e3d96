"""The default estimator as a function of everything that tuning may change."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from priorfield.estimator.passes import Estimator, filtering_mixture, neutral_tuning
from priorfield.estimator.schedule import Pass, Schedule, Tuning
from priorfield.estimator.tensors.engine import TorchEngine
from priorfield.estimator.widening import Widening
from priorfield.learning.examples import Example
from priorfield.priors.gm_mrf import GMMRF

FEATURES = 32
_RANK = 20
_NEGLIGIBLE = 0.05  # of the noise; a blank scene must not count for more than any other
_FAST_SHARE = 0.15  # of the loss, for the pass at which effort="fast" stops
_LEARNED = Pass._fields.index("spacing")  # the settings before it
_POSITIVE = [Pass._fields.index(name) for name in ("width", "temperature", "taper")]


def _first_passes(count: int) -> list[Pass]:
    """Of falling width. After the second, they go down through the scales and come up again."""
    coarse = {5: (2,), 6: (2, 4)}.get(count, (2, 4, 2) * (count > 6))
    shares = np.linspace(0.55, 0.3, count - len(coarse) - 1).tolist()
    fine = [Pass(1.0, 0.95, 1.1, 0.3, 0.8)]
    fine += [
        Pass(share, 1.15 * share + 0.08, 1.1, 0.3, 0.8, 0.85, reuses=n > 0)
        for n, share in enumerate(shares)
    ]
    dip = [
        Pass(0.2, 0.4, 1.1, 0.3, 0.8, 0.5, scale=scale, reuses=scale in coarse[:n])
        for n, scale in enumerate(coarse)
    ]
    return fine[:2] + dip + fine[2:]


def first_schedule(prior: GMMRF, passes: int, rng: np.random.Generator) -> Schedule:
    """Where tuning starts, with a network of no effect."""
    stride, steps = (max(prior.patch) + 1) // 2, _first_passes(passes)
    tuning = neutral_tuning(prior.mixture, passes, FEATURES)
    tuning = tuning._replace(
        roots=np.linalg.cholesky(prior.covariances),
        class_features=rng.normal(0, 0.3, tuning.class_features.shape),
        taps=rng.normal(0, 0.5 / math.sqrt(9 * FEATURES), tuning.taps.shape),
    )
    # The fast effort stops after the last coarse pass.
    fast_passes = max(
        n for n, one in enumerate(steps, 1) if one.scale > 1 or n <= (passes + 1) // 2
    )
    return Schedule(tuple(steps), stride, _RANK, False, fast_passes, cutoff=0.1, tuning=tuning)


class Unrolled(torch.nn.Module):
    """A tuned prior, with a parameter for each of its arrays.

    A class's mean and root move in its own axes, each scaled by its spread under typical noise
    `sigma`, so that one learning rate suits flat classes and edges alike.
    """

    def __init__(self, prior: GMMRF, sigma: float, engine: TorchEngine) -> None:
        super().__init__()
        assert prior.schedule.tuning is not None
        self._prior, self._engine = prior, engine
        variances, axes = np.linalg.eigh(filtering_mixture(prior).covariances)
        roots, self._frames = (
            engine.array(axes * np.sqrt(variances.clip(0) + extra)[:, None], "float32")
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
