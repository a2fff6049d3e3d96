"""The noise of training images, brought to one level and one covariance."""

import numpy as np

from priorfield.images.image import Image
from priorfield.planning.options import GivenNoise, Options
from priorfield.planning.posing import pose_image
from priorfield.support.arrays import Array, Shape


class EvenNoise:
    """Treats each image's noise just as denoising it would, and averages what it found."""

    def __init__(self, noise: GivenNoise, patch: Shape, channels: int) -> None:
        self._options = Options.of(noise=noise)
        self._patch, self._channels = patch, channels
        self._sigmas: list[float] = []
        self._shapes = np.zeros((int(np.prod(patch)) * channels,) * 2)

    def planes(self, image: Image) -> tuple[Array, Array, Array]:
        """The values, which are valid, and each one's noise."""
        problem, _, _, known = pose_image(image, self._options)[1]
        shape, sigma, levels = problem.patch_noise(self._patch, self._channels)
        self._shapes += shape(1)
        self._sigmas.append(sigma)
        return problem.y, known, sigma * (np.ones(1) if levels is None else levels)

    @property
    def sigma(self) -> float:
        return float(np.median(self._sigmas))

    @property
    def covariance(self) -> Array:
        return self.sigma**2 * self._shapes / len(self._sigmas)
