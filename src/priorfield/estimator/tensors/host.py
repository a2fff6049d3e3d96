"""Gradients on a CPU, where NumPy's BLAS and our kernels are several times faster than PyTorch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from priorfield.estimator.classifier import Classifier
from priorfield.estimator.engine import NUMBA, Memberships
from priorfield.estimator.tensors.engine import TorchEngine, exact_products
from priorfield.kernels import mixture
from priorfield.support.threads import SharedSetting


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _product(left: Tensor, right: Tensor) -> Tensor:
    return torch.from_numpy(left.detach().numpy() @ right.detach().numpy())


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, left: Tensor, right: Tensor) -> Tensor:
        saved.save_for_backward(left, right)
        return _product(left, right)

    @staticmethod
    def backward(saved: Any, *slopes: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), slope = saved.saved_tensors, slopes[0].contiguous()
        return (
            _product(slope, right.mT) if saved.needs_input_grad[0] else None,
            _product(left.mT, slope) if saved.needs_input_grad[1] else None,
        )


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, *inputs: Tensor) -> Tensor:
        dense, rows, means, matrices = _arrays(*inputs)
        sparse = Memberships(*mixture.compress(dense[None], len(rows)))
        saved.parts = sparse, rows, means, matrices
        return torch.from_numpy(NUMBA.blend(sparse, rows, means, matrices))

    @staticmethod
    def backward(saved: Any, *slopes: Tensor) -> tuple[Tensor, ...]:
        sparse, rows, means, matrices = saved.parts
        in_rows, in_weights, *in_classes = mixture.blend_gradients(
            rows,
            sparse.starts,
            sparse.members,
            sparse.weights,
            means,
            matrices,
            _arrays(slopes[0])[0],
        )
        in_dense = np.zeros((len(means), len(rows)), rows.dtype)
        in_dense[sparse.classes, sparse.members] = in_weights
        return tuple(map(torch.from_numpy, (in_dense, in_rows, *in_classes)))


class HostEngine(TorchEngine):
    """Its memberships are dense: (classes, patches)."""

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))

    def product(self, left: Any, right: Any) -> Any:
        if left.ndim == right.ndim:
            return _Product.apply(left, right)
        return _Product.apply(left.flatten(0, -2), right).view(*left.shape[:-1], -1)

    def factorise(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        inverses, log_determinants = NUMBA.invert(*_arrays(matrices))
        return torch.from_numpy(inverses), torch.from_numpy(log_determinants)

    def classify(
        self, classifier: Classifier, rows: Any, cutoff: float, activations: Any = None
    ) -> tuple[Any, Any]:
        return self.class_weights(classifier, rows, cutoff, activations)

    def blend(self, memberships: Any, rows: Any, means: Any, matrices: Any) -> Any:
        return _Blend.apply(memberships, rows, means, matrices)

    def average(self, memberships: Any, count: int, values: Any) -> Any:
        return self.product(values.T, memberships).T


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
