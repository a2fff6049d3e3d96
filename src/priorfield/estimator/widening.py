"""Each pass's filter: a mixture widened by the noise, as tables."""

import math
from typing import NamedTuple

import numpy as np

from priorfield.estimator.classifier import Classifier
from priorfield.estimator.engine import Engine, Maps
from priorfield.estimator.model import MixturePrior
from priorfield.estimator.schedule import Pass, Tuning
from priorfield.support.arrays import Array, Shape

_SINGLE_CONDITION = 5e4  # up to this ratio of variances, float32 is accurate enough


class PassFilter(NamedTuple):
    classifier: Classifier
    maps: Maps
    """From a patch less the classifier's centre to the noise that each class expects in it:
    `(z - mu_k) (S_k + N)^-1 N`."""
    window: Array
    class_outputs: Array
    """Each class's vote, extra noisy share and step, then its features for the network."""
    taps: Array
    offsets: Array
    control_weights: Array
    window_weights: Array
    noisy_share: float
    sigma: float
    """Of the noise at this pass's scale."""

    def mirrored(self, order: Array, axes: Shape) -> PassFilter:
        """`order` is that of a patch's values once its `axes` (-2, -1 or both) are reversed."""
        classifier = self.classifier._replace(
            centre=self.classifier.centre[order], basis=self.classifier.basis[:, order]
        )
        features, (matrices, offsets) = self.taps.shape[-1], self.maps
        padded = np.r_[order, len(order) : offsets.shape[1]]
        taps = self.taps.reshape(len(self.taps), 3, 3, features, features)
        return self._replace(
            classifier=classifier,
            maps=Maps(matrices.take(order, 1).take(padded, 2), offsets.take(padded, 1)),
            window_weights=self.window_weights.take(order, 1),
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
        sigma: float,
    ) -> None:
        self._engine, self._prior, self._tuning = engine, prior, tuning
        self._sigma, self._log_weights = sigma, engine.xp.log(weights)
        self._covariances = covariances / sigma**2
        self._largest = self._covariances.diagonal(0, -2, -1).sum(axis=1).max()
        self._centre = engine.array(weights @ tuning.means, "float32")
        self._deviations = tuning.means - self._centre
        self._means = self._deviations @ tuning.basis.T / sigma
        self._tables: dict[str, tuple[Array, ...]] = {
            "float64": (self._covariances, *self._split(self._covariances))
        }
        self._tables["float32"] = tuple(
            engine.array(one, "float32") for one in self._tables["float64"]
        )
        self._radii = engine.array(_squared_radii(prior.patch, prior.channels), "float32")

    def _split(self, covariances: Array) -> tuple[Array, Array]:
        """In the basis: those of the joint coordinates, and the variances of the others."""
        engine, rank = self._engine, self._prior.schedule.rank
        basis = self._tuning.basis
        half_turned = engine.product(covariances, basis.T)
        joint = engine.product(half_turned[..., :rank].mT, basis[:rank].T)
        return joint, (half_turned * basis.T).sum(axis=1)[:, rank:]

    def _coarse_noise(self, noise: Array) -> Array:
        """White within a plane, with the power that the noise has at low frequencies."""
        channels, pixels = self._prior.channels, math.prod(self._prior.patch[-2:])
        powers = noise.reshape((len(noise) // pixels // channels, pixels, channels) * 2)
        return np.einsum("apcbqd,rs->arcbsd", powers, np.eye(pixels) / pixels).reshape(noise.shape)

    def _dtype(self, noise: Array) -> str:
        """Only noise that is faint beside the classes needs inverses in double precision."""
        is_single = self._engine.xp is not np or (
            self._largest < _SINGLE_CONDITION * np.linalg.eigvalsh(noise)[0]
        )
        return "float32" if is_single else "float64"

    def _classifier(
        self, noise: Array, dtype: str, variances: Array, log_weights: Array, temperature: float
    ) -> Classifier:
        engine, basis, (_, joint, others) = self._engine, self._tuning.basis, self._tables[dtype]
        joint_noise, other_noise = self._split(noise[None])
        others = others + variances[:, None] * other_noise
        precisions, logs = engine.invert(joint + variances[:, None, None] * joint_noise)
        return Classifier.build(
            self._centre,
            basis / self._sigma,
            (log_weights - (logs + engine.xp.log(others).sum(axis=1)) / 2) / temperature,
            self._means,
            precisions / temperature,
            1 / (temperature * others),
            engine.xp,
        )

    def _seen(self, settings: Pass, noise: Array) -> tuple[Array, str]:
        """The noise as that pass takes it, in the precision that it needs."""
        dtype = self._dtype(noise)
        noise = noise if settings.spacing == 1 else self._coarse_noise(noise)
        return self._engine.array(noise, dtype), dtype

    def maps(self, turn: int, settings: Pass, noise: Array) -> Maps:
        """The noise's covariance over a patch is `sigma^2 noise`."""
        engine, (noise, dtype) = self._engine, self._seen(settings, noise)
        factors = engine.xp.exp(-2 * self._tuning.classes[turn, :, 2]) / settings.width**2
        filters = engine.noise_filters(self._tables[dtype][0], engine.array(factors, dtype), noise)
        return engine.tables(engine.maps(engine.array(self._deviations, dtype), filters), "float32")

    def __call__(
        self, turn: int, settings: Pass, noise: Array, maps: Maps, feeds_next: bool
    ) -> PassFilter:
        engine, xp, tuning = self._engine, self._engine.xp, self._tuning
        bias, to_classify, _, vote, share, step = tuning.classes[turn].T
        sigma = self._sigma * math.sqrt(noise.diagonal().mean())
        noise, dtype = self._seen(settings, noise)
        classifier = self._classifier(
            noise,
            dtype,
            settings.width**2 * xp.exp(2 * to_classify),
            self._log_weights + bias,
            settings.temperature,
        )
        posterior_variances = (1 - maps.matrices.diagonal(0, -2, -1)).sum(axis=1).clip(0)
        votes = xp.exp(vote) * (1 + posterior_variances) ** -settings.vote
        class_outputs = xp.stack([votes, share, settings.step + step], axis=1)
        if feeds_next:
            class_outputs = xp.concat([class_outputs, tuning.class_features[turn]], axis=1)
        tables = tuning.taps, tuning.offsets, tuning.control_weights, tuning.window_weights
        network = [one[:0].reshape(0, *one.shape[2:]) for one in tables]
        if turn and tuning.logit_weights.shape[-1]:
            table = xp.concat([classifier.coefficients, tuning.logit_weights[turn - 1]], axis=1)
            classifier = classifier._replace(coefficients=table)
            network = [one[turn - 1] for one in tables]
            if xp is np and not network[-1].any():  # even windows are quicker
                network[-1] = network[-1][:0]
        window = xp.exp(tuning.windows[turn] - self._radii / (2 * settings.taper**2))
        made = classifier, maps, window, class_outputs, *network, settings.noisy_share, sigma
        return engine.tables(PassFilter._make(made), "float32")


def _squared_radii(patch: Shape, channels: int) -> Array:
    """From the middle of a patch to each of its values, with each side counted as 1."""
    places = (np.indices(patch).reshape(len(patch), -1).T + 0.5) / patch - 0.5
    return np.repeat((places**2).sum(axis=1), channels)
