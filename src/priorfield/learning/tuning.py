"""Lowering the estimator's error by gradient descent, with checkpoints and validation."""

import copy
import hashlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from priorfield.estimator.engine import NUMBA
from priorfield.estimator.passes import Estimator, mixture_for
from priorfield.estimator.tensors.engine import TorchEngine
from priorfield.images.patches import patch_steps
from priorfield.learning.examples import Batches, Example
from priorfield.learning.optimiser import Optimiser
from priorfield.learning.symmetry import tied
from priorfield.learning.unrolled import FEATURES, Unrolled, first_schedule, log_error, table_ties
from priorfield.priors.gm_mrf import GMMRF
from priorfield.support.arrays import Shape
from priorfield.support.outputs import whole_file
from priorfield.support.progress import report
from priorfield.support.threads import parallel_map, thread_count

_CHECKPOINT_SECONDS = 20
_MOST_THREADS = 8  # each has a batch of its own in every step
_PACE, _TIED_PACE = 0.7, 1.1  # tied parameters average more patches, so they can move faster
_SLOWING = 1000  # the pace falls as the root of the steps taken, counted in so many
_FAINTEST = 0.5  # of the least noise in tuning; down to there, the filters do well as they are
_TUNED_AGE = 7000  # what has been tuned before needs only short steps


@dataclass(frozen=True)
class Budget:
    """A run ends when either is spent."""

    seconds: float
    steps: float

    def share(self, seconds: float, steps: int) -> float:
        return max(seconds / self.seconds, steps / self.steps)


class Run:
    def __init__(
        self,
        prior: GMMRF,
        batches: Batches,
        engine: TorchEngine,
        scales: Shape,
        seed: int,
        age: int = _TUNED_AGE,
    ) -> None:
        """An untuned prior gets passes at those `scales`. A tuned one has had `age` steps."""
        start = copy.copy(prior.with_channel_axis(0))
        self._age = 0 if prior.schedule.tuning is None else age
        if prior.schedule.tuning is None:
            start.schedule = first_schedule(prior, scales, np.random.default_rng(seed))
        mirrored = batches.augment and any(one.noisy is None for one in batches.examples)
        faintest = min(start.schedule.faintest_noise or math.inf, _FAINTEST * batches.sigmas[0])
        start.schedule = replace(start.schedule, symmetric=mirrored, faintest_noise=faintest)
        assert start.schedule.tuning is not None
        can_tie = mirrored and start.schedule.tuning.offsets.shape[-1] == FEATURES
        ties = table_ties(start, len(start.schedule.passes)) if can_tie else {}
        self._ties = {name: engine.array(one, "int64") for name, one in ties.items()}
        self._batches, self._seed, self._on_host = batches, seed, engine.device.type == "cpu"
        # The coarsest pass needs room, so it gets fewer and larger crops.
        halvings = int(max(one.scale for one in start.schedule.passes) > 4)
        self._crop = crop_shape(start, round(30 * 2 ** (halvings / 2)))
        self._crops = (4 if self._on_host else 32) >> halvings
        self._device = engine.device
        self.model = Unrolled(start, math.sqrt(math.prod(batches.sigmas)), engine)
        self._optimiser = Optimiser(self.model)
        self.seconds, self.steps = 0.0, 0
        fingerprint = hashlib.sha256(
            repr((start.schedule, batches.sigmas, seed, list(self.model.state_dict()))).encode()
        )
        for array in (prior.means, *(example.clean for example in batches.examples)):
            fingerprint.update(array.tobytes())
        self._fingerprint = fingerprint.hexdigest()

    def _gradients(self, part: int) -> tuple[torch.Tensor, ...]:
        rng = np.random.default_rng([self._seed, self.steps, part])
        loss = self.model(self._batches.draw(rng, self._crop, self._crops))
        return torch.autograd.grad(loss, list(self.model.parameters()), materialize_grads=True)

    def _mean_gradients(self, parts: range) -> Iterator[Any]:
        found = parallel_map(self._gradients, parts)
        for name, *each in zip(dict(self.model.named_parameters()), *found, strict=True):
            mean: Any = torch.stack(each).mean(0)
            yield tied(mean, self._ties[name], torch) if self._ties and name != "settings" else mean

    def advance(self, budget: Budget) -> Iterator[None]:
        """Take steps until the budget is spent, and yield after each."""
        parts = range(min(thread_count(), _MOST_THREADS) if self._on_host else 1)
        started = time.perf_counter() - self.seconds
        while (share := budget.share(self.seconds, self.steps)) < 1:
            report("Tuning", round(1000 * share), 1000)
            pace = _TIED_PACE if self._ties else _PACE
            pace *= min((self.steps + 1) / 20, 1, 1.3 * (1 - share))
            pace /= math.sqrt(1 + (self._age + self.steps) / _SLOWING)
            self._optimiser.step(list(self._mean_gradients(parts)), pace)
            self.seconds, self.steps = time.perf_counter() - started, self.steps + 1
            yield

    def finish(self, budget: Budget, checkpoint: Path | None) -> None:
        if checkpoint is not None and checkpoint.exists():
            self._resume(checkpoint)
        saved = self.seconds
        try:
            for _ in self.advance(budget):
                if checkpoint is not None and self.seconds > saved + _CHECKPOINT_SECONDS:
                    self._save(checkpoint)
                    saved = self.seconds
        except KeyboardInterrupt:
            if checkpoint is not None:
                self._save(checkpoint)
            raise

    def _save(self, path: Path) -> None:
        state = {
            "fingerprint": self._fingerprint,
            "spent": (self.seconds, self.steps),
            "model": self.model.state_dict(),
            "optimiser": self._optimiser.state_dict(),
        }
        with whole_file(path, overwrite=True) as draft, draft.open("wb") as file:
            torch.save(state, file)

    def _resume(self, path: Path) -> None:
        try:
            state: dict[str, Any] = torch.load(path, self._device, weights_only=True)
            is_ours = state["fingerprint"] == self._fingerprint
        except Exception as error:  # zipfile, pickle and torch each raise their own
            raise ValueError(f"{path} is damaged, or is not a checkpoint") from error
        if not is_ours:
            raise ValueError(
                f"{path} is a checkpoint for other images, noise, seed, prior or version; "
                "delete it, or name another"
            )
        self.model.load_state_dict(state["model"])
        self._optimiser.load_state_dict(state["optimiser"])
        self.seconds, self.steps = state["spent"]


def crop_shape(prior: GMMRF, cells: int) -> Shape:
    """One that holds about `cells` squared patches."""
    steps = patch_steps(prior.patch, prior.schedule.stride)
    counts = (cells,) * 2 if len(steps) < 3 else (*(3,) * (len(steps) - 2), cells // 2, cells // 2)
    return tuple(
        side + step * (n - 2) for side, step, n in zip(prior.patch, steps, counts, strict=False)
    )


def validation_error(prior: GMMRF, batches: list[Example]) -> float:
    """The geometric mean of the RMSE, as a share of the noise, that `denoise` would leave."""
    logs, prior = [], prior.with_channel_axis(0)
    for batch in batches:
        assert batch.noisy is not None and batch.covariance is not None
        noise = batch.sigma**2 * batch.covariance(1)
        mixture = mixture_for(prior, batch.noisy, batch.valid > 0, noise, batch.levels, "balanced")
        passes = prior.schedule.passes
        estimator = Estimator.prepared(prior, mixture, batch.covariance, batch.sigma, passes)
        logs.append(log_error(estimator(NUMBA, batch.noisy, batch.levels), batch, np))
    return math.exp(np.mean(logs))
