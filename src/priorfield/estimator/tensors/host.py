"""Gradients on a CPU, where our kernels are several times faster than PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from priorfield.estimator.classifier import Classifier
from priorfield.estimator.engine import NUMBA, Maps
from priorfield.estimator.tensors.engine import TorchEngine, exact_products
from priorfield.images.patches import Tile
from priorfield.images.resampling import Taps, resample_adjoint
from priorfield.kernels import gradients, patches
from priorfield.support.arrays import Array
from priorfield.support.threads import SharedSetting

Backward = Callable[[Array], Sequence[Array | None]]
"""From the slopes in a result to those in each input."""


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


class _Outside(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, work: Callable[..., tuple[Array, Backward]], *inputs: Tensor) -> Tensor:
        result, saved.back = work(*map(_array, inputs))
        return torch.from_numpy(result)

    @staticmethod
    def backward(saved: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        found = saved.back(_array(slopes[0]))
        return None, *(None if one is None else torch.from_numpy(one) for one in found)


def _outside(work: Callable[..., tuple[Array, Backward]], *inputs: Any) -> Any:
    """`work` takes the `inputs` as arrays, and gives its result with the way back."""
    return _Outside.apply(work, *inputs)


class HostEngine(TorchEngine):
    """Its memberships are those of Numba's engine, with a tensor for their weights."""

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))

    def product(self, left: Any, right: Any) -> Any:
        is_wanted = left.requires_grad, right.requires_grad

        def work(left: Array, right: Array) -> tuple[Array, Backward]:
            return left @ right, lambda slopes: (
                slopes @ right.mT if is_wanted[0] else None,
                left.mT @ slopes if is_wanted[1] else None,
            )

        if left.ndim == right.ndim:
            return _outside(work, left, right)
        return _outside(work, left.flatten(0, -2), right).view(*left.shape[:-1], -1)

    def factorise(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        inverses, log_determinants = NUMBA.invert(_array(matrices))
        return torch.from_numpy(inverses), torch.from_numpy(log_determinants)

    def noise_filters(self, covariances: Any, factors: Any, noise: Any) -> Any:
        def work(covariances: Array, factors: Array) -> tuple[Array, Backward]:
            filters = NUMBA.noise_filters(covariances, factors, _array(noise))
            whitening = np.linalg.inv(_array(noise).astype(float)).astype(filters.dtype)
            return filters, partial(
                gradients.noise_filters, covariances, factors, whitening, filters
            )

        return _outside(work, covariances, factors)

    def resample(self, values: Any, taps: Taps, axis: int) -> Any:
        def work(values: Array) -> tuple[Array, Backward]:
            back = partial(resample_adjoint, taps=taps, axis=axis, length=values.shape[axis])
            return NUMBA.resample(values, taps, axis), lambda slopes: [back(slopes)]

        return _outside(work, values)

    def gather(self, tile: Tile, image: Any, dtype: str) -> Any:
        def work(box: Array) -> tuple[Array, Backward]:
            rows = patches.gather(box.ravel(), *tile.indices)
            return rows, lambda slopes: [NUMBA.scatter(tile, slopes)]

        return _outside(work, image[tile.box])

    def scatter_votes(
        self,
        tile: Tile,
        residuals: Any,
        noise: Any,
        factors: Any,
        window: Any,
        bends: Any,
        limit: float,
    ) -> Any:
        def work(*arrays: Any) -> tuple[Array, Backward]:
            def back(slopes: Array) -> Sequence[Array]:
                origins, offsets = tile.indices
                return gradients.scatter_votes(
                    limit, origins, offsets, slopes.reshape(-1, 2), *arrays
                )

            residuals, noise, factors, window, bends = arrays
            return NUMBA.scatter_votes(tile, residuals, noise, factors, window, bends, limit), back

        return _outside(work, residuals, noise, factors, window, bends)

    def classify(
        self, classifier: Classifier, rows: Any, cutoff: float, activations: Any = None
    ) -> Any:
        activations = rows[:, :0] if activations is None else activations
        plain = Classifier._make(_array(one) if torch.is_tensor(one) else one for one in classifier)
        found = NUMBA.classify(plain, _array(rows), cutoff, _array(activations))

        def work(*arrays: Any) -> tuple[Array, Backward]:
            def back(slopes: Array) -> Sequence[Array]:
                slopes = gradients.softmax(len(rows), found.members, found.weights, cutoff, slopes)
                return gradients.logits(plain.rank, found.starts, found.members, slopes, *arrays)

            return found.weights, back

        coordinates = self.product(rows - classifier.centre, classifier.basis.T)
        weights = _outside(work, coordinates, activations, *classifier[-3:])
        return found._replace(weights=weights)

    def blend(self, memberships: Any, rows: Any, maps: Any) -> Any:
        def work(rows: Array, weights: Array, *tables: Array) -> tuple[Array, Backward]:
            sparse = memberships._replace(weights=weights)
            back = partial(gradients.blend, rows, *sparse, *tables)
            return NUMBA.blend(sparse, rows, Maps(*tables)), back

        return _outside(work, rows, memberships.weights, *maps)

    def average(self, memberships: Any, count: int, values: Any) -> Any:
        def work(weights: Array, values: Array) -> tuple[Array, Backward]:
            sparse = memberships._replace(weights=weights)
            back = partial(gradients.average, sparse.starts, sparse.members, weights, values)
            return NUMBA.average(sparse, count, values), back

        return _outside(work, memberships.weights, values)


def _use_one_thread() -> Callable[[], None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    return partial(torch.set_num_threads, threads)


_serial_torch = SharedSetting(_use_one_thread)


@contextmanager
def tuning_engine(device: torch.device) -> Iterator[TorchEngine]:
    """PyTorch is held to one thread, since ours each take a batch of their own."""
    with _serial_torch, exact_products(device), torch.enable_grad():
        yield HostEngine() if device.type == "cpu" else TorchEngine(device)
