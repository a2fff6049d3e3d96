"""Learning a prior."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

import numpy as np

from priorfield.images.hounsfield import is_hounsfield
from priorfield.kernels.patches import shrink_detail
from priorfield.learning.em import adapt_mixture, fit_mixture
from priorfield.learning.predictors import fit_predictors
from priorfield.learning.sampling import flip_and_turn, sample_patches, thin_air
from priorfield.learning.training_images import Source, TrainingImages
from priorfield.learning.training_noise import EvenNoise
from priorfield.planning.choose_prior import given_prior
from priorfield.planning.devices import on_device
from priorfield.planning.options import GivenNoise
from priorfield.planning.scaling import scaled_to
from priorfield.priors.gm_mrf import GMMRF
from priorfield.priors.implicit import ImplicitMRF
from priorfield.priors.loading import prior_files
from priorfield.priors.protocol import Prior
from priorfield.support.arrays import Array, Shape, count, format_shape, positive
from priorfield.support.outputs import PathLike
from priorfield.support.threads import using_threads

Kind = Literal["gm-mrf", "implicit"]

MOST_COMPONENTS = 4096


def train(
    images: Source | Iterable[Source],
    kind: Kind = "gm-mrf",
    *,
    noise: GivenNoise = None,
    start: Prior | PathLike | None = None,
    patch: Sequence[int] | int | None = None,
    components: int = 64,
    samples: int | None = None,
    epochs: float = 16,
    floor: float | None = None,
    augment: bool = False,
    power: float = 0.5,
    channel_axis: int | None = None,
    credits: str = "",
    seed: int = 0,
    device: Any = None,
    threads: int | None = None,
) -> Any:
    """Learn a `GMMRF` or an `ImplicitMRF` from images, holding one of them in memory at a time.

    Args:
        images: Arrays, Dask arrays, `Image` objects, files or folders, all in one unit. Padding
            and NaN are left out.
        kind: The model.
        noise: The images' noise, which a GM-MRF leaves out of what it learns: the standard
            deviation of white noise, a `Noise`, or `"auto"`. `None` says that they are clean.
        start: A GM-MRF to adapt to the images. Its patch and classes are kept, but not its tuning.
        patch: (rows, columns), or (slices, rows, columns); by default 8x8. For an implicit prior
            it is the neighbourhood: a square with an odd side, by default 3x3.
        components: The number of classes.
        samples: The most patches to learn from; by default 200,000, or twice that if noisy.
        epochs: How often each patch is seen, on average.
        floor: Added to every variance. By default (a patch's typical contrast / 100)^2.
        augment: Mirror and transpose patches, for images in which no direction is special.
        power: For an implicit prior, the `p` with which the gate shrinks contrast.
        channel_axis: The axis of each array that holds channels. A GM-MRF models them jointly.
        credits: Whom to credit for the images; it is saved with the prior.
        seed: The same seed gives the same prior.
        device: Where PyTorch runs EM, such as `"cuda"`. `None` is the CPU without PyTorch.
        threads: At most this many threads; by default, one for each core.

    >>> train(np.random.default_rng(0).random((64, 64)), patch=3, components=2)
    GMMRF(2 classes of 3x3 patches)
    """
    if kind != "gm-mrf" and (noise is not None or start is not None):
        raise ValueError("only a GM-MRF can learn from noisy images or from a start")
    first = None if start is None else given_prior(start, None, has_channels=True)
    if first is not None and not isinstance(first, GMMRF):
        raise ValueError(f"start must be a GM-MRF, but is {first}")
    patch = _checked_patch(patch, kind) if first is None else first.patch
    if count(components, "components") > MOST_COMPONENTS:
        raise ValueError(f"components can be at most {MOST_COMPONENTS}, but is {components}")
    positive(epochs, "epochs")
    rng = np.random.default_rng(seed)
    joint = kind == "gm-mrf" and (first is None or first.channels > 1)
    source = TrainingImages(images, patch, channel_axis, joint)
    with using_threads(threads), on_device(device):
        even = None if noise is None else EvenNoise(noise, patch, source.channels)
        chances = thin_air if is_hounsfield(source.unit) else None
        samples = 200_000 * (1 + bool(even)) if samples is None else count(samples, "samples")
        patches, levels = sample_patches(
            source.prepared(even), source.window, samples, rng, chances
        )
        if len(patches) < 2 * components:
            raise ValueError(
                f"{len(patches)} patches are too few for {components} classes; "
                "give more images or samples, or ask for fewer components"
            )
        floor = _default_floor(patches) if floor is None else positive(floor, "floor")
        covariance = None
        if even is not None and even.sigma > 0:
            shrink_detail(patches, np.clip(levels / np.float32(even.sigma), 0.25, 4))
            covariance = even.covariance
        if augment:
            flip_and_turn(patches, patch, rng)
        prior: Prior
        if kind == "implicit":
            model = fit_predictors(
                patches, components, positive(power, "power"), floor, epochs, rng
            )
            prior = ImplicitMRF(model, lam=None)
        elif first is None:
            mixture = fit_mixture(patches, components, floor, epochs, rng, covariance)
            prior = GMMRF(mixture.weights, mixture.means, mixture.covariances, patch)
        else:
            prior = _adapted(first, source, patches, covariance, floor)
            credits = "; ".join(filter(None, [credits, first.credits]))
    prior.unit, prior.spacing, prior.credits = source.unit, source.spacing, credits
    prior._files = [*source.files, *prior_files(start)]
    return prior


def _adapted(
    start: GMMRF, source: TrainingImages, patches: Array, noise: Array | None, floor: float
) -> GMMRF:
    given_prior(start, source.unit, has_channels=True)
    if start.channels != source.channels:
        raise ValueError(f"start has {start.channels} channels, the images {source.channels}")
    stack = np.moveaxis(patches[:20_000].reshape(-1, *start.patch, start.channels), -1, 0)
    mixture = scaled_to(start, stack, np.ones(stack.shape, bool)).mixture
    covariance = floor * np.eye(mixture.size) if noise is None else noise
    mixture = adapt_mixture(mixture, [patches] * 4, covariance, floor, inertia=70)
    # What was tuned for the old mixture does not fit the new one.
    schedule = None if start.schedule.tuning else start.schedule
    return GMMRF(
        mixture.weights, mixture.means, mixture.covariances, start.patch, schedule=schedule
    )


def _checked_patch(patch: Sequence[int] | int | None, kind: Kind) -> Shape:
    if kind not in get_args(Kind):
        raise ValueError(f"kind must be one of {get_args(Kind)}, but is {kind!r}")
    if patch is None:
        patch = 8 if kind == "gm-mrf" else 3
    sides = tuple(
        count(side, "a side of the patch") for side in np.resize(patch, np.shape(patch) or 2)
    )
    if kind == "implicit" and (sides != sides[:1] * 2 or sides[0] % 2 == 0 or sides[0] < 3):
        raise ValueError(
            f"an implicit prior's patch is an odd square of 3x3 or more, not {format_shape(sides)}"
        )
    return sides


def _default_floor(patches: Array) -> float:
    sample = patches[:20_000].astype(np.float64)
    variance = sample.var(axis=1).mean() or sample.var()
    if variance == 0:
        raise ValueError("the images are constant, so there is nothing to learn from them")
    return 1e-4 * float(variance)
