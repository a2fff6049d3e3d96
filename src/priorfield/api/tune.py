"""Tuning a prior for the error that it leaves."""

import copy
import math
import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from priorfield.estimator.schedule import MOST_PASSES
from priorfield.learning.examples import Batches, Example, split
from priorfield.learning.training_images import Source
from priorfield.learning.tuning_examples import Pair, read_examples
from priorfield.planning.choose_prior import given_prior
from priorfield.planning.devices import checked_device
from priorfield.planning.scaling import measure_contrast
from priorfield.priors.gm_mrf import GMMRF
from priorfield.priors.loading import prior_files
from priorfield.priors.protocol import Prior
from priorfield.support.arrays import count, positive
from priorfield.support.extras import require
from priorfield.support.outputs import PathLike, claim_file
from priorfield.support.threads import using_threads

_VALIDATION_BATCHES = 12


def tune(
    prior: Prior | PathLike,
    images: Source | Iterable[Source | Pair],
    *,
    seconds: float | None = None,
    steps: int | None = None,
    noise: float | tuple[float, float] | None = None,
    passes: int = 8,
    augment: bool = False,
    checkpoint: PathLike | None = None,
    channel_axis: int | None = None,
    seed: int = 0,
    device: Any = None,
    threads: int | None = None,
) -> GMMRF:
    """A copy of a GM-MRF whose default estimator leaves less error on images like these.

    A tenth of the images is held out. If tuning does not lower the error there, it warns and
    returns the prior as it was. The density, which `energy` and `method="map"` use, is unchanged.
    Tuning needs the `torch` extra, and using the result does not.

    Args:
        prior: A GM-MRF, a shipped one's name or a prior file.
        images: Clean ones, as for `train`, or a list of (low-dose, full-dose) pairs.
        seconds: The time to spend; by default 600, unless `steps` is given.
        steps: The most steps to take. The same steps, seed and threads give the same prior.
        noise: The least and the most noise to add to clean images, or one level to stay near. By
            default, a wide range that follows their contrast.
        passes: For a prior that has not been tuned before. Denoising takes time in proportion.
        augment: Mirror and transpose clean images, if no direction is special.
        checkpoint: A file that keeps the progress. The same call resumes from it, and deletes it
            once it is done.
        channel_axis: The axis of each array that holds channels.
        seed: For the crops and their noise.
        device: `"cuda"` tunes on a GPU.
        threads: At most this many threads; by default, one for each core, up to 8.
    """
    require("torch", "torch", "tuning")
    from priorfield.estimator.tensors.host import tuning_engine
    from priorfield.learning.tuning import Budget, Run, crop_shape, validation_error
    from priorfield.learning.unrolled import usual_scales

    start = given_prior(prior, None, has_channels=True)
    if not isinstance(start, GMMRF):
        raise ValueError(f"only a GM-MRF can be tuned, but the prior is {start}")
    if count(passes, "passes") > MOST_PASSES:
        raise ValueError(f"passes can be at most {MOST_PASSES}, but is {passes}")
    budget = Budget(
        (math.inf if steps else 600.0) if seconds is None else positive(seconds, "seconds"),
        math.inf if steps is None else count(steps, "steps"),
    )
    path = None if checkpoint is None else Path(checkpoint)
    files = [*start._files, *prior_files(prior)]
    with (
        nullcontext() if path is None else claim_file(path, overwrite=True),
        using_threads(threads),
        tuning_engine(checked_device(device or "cpu")) as engine,
    ):
        examples = read_examples(start, images, channel_axis, files)
        sigmas = _noise_range(noise, examples)
        learned, held = (
            Batches(part, start.patch, sigmas, augment, start.span)
            for part in split(examples, start.patch)
        )
        rng, crop = np.random.default_rng(seed), crop_shape(start, 60)
        validation = [held.draw(rng, crop, 2) for _ in range(_VALIDATION_BATCHES)]
        run = Run(start, learned, engine, usual_scales(passes), seed)
        run.finish(budget, path)
        tuned = run.model.prior().with_channel_axis(start.channel_axis)
        ratio = validation_error(tuned, validation) / validation_error(start, validation)
    if path is not None:
        path.unlink(missing_ok=True)
    if not ratio < 1:
        message = (
            f"tuning left {ratio:.3f} times the error on validation, so the prior is unchanged"
        )
        warnings.warn(f"{message}; give it more time or more images", stacklevel=2)
        tuned = copy.copy(start)
    else:
        tuned.name, tuned.tuned_error = None, ratio
    tuned._files = files
    return tuned


def _noise_range(
    noise: float | tuple[float, float] | None, examples: list[Example]
) -> tuple[float, float]:
    if examples[0].noisy is not None:
        if noise is not None:
            raise ValueError("pairs bring their own noise; leave out noise= (--noise)")
        return min(one.sigma for one in examples), max(one.sigma for one in examples)
    if noise is None:
        contrasts = [measure_contrast(one.clean, one.valid) for one in examples[:50]]
        contrast = positive(float(np.mean(contrasts)), "the images' contrast")
        return contrast / 6, contrast * 8
    low, high = noise if isinstance(noise, Iterable) else (noise / 2, noise * 2)
    if positive(low, "noise") > positive(high, "noise"):
        raise ValueError(f"noise must be (least, most), but is {noise}")
    return low, high
