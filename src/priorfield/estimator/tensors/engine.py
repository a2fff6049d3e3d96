"""The engine's operations on tensors, in plain PyTorch for any device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from priorfield.estimator.classifier import Classifier
from priorfield.estimator.engine import Engine
from priorfield.estimator.tensors.logits import Logits, SparseSoftmax
from priorfield.images.patches import Tile
from priorfield.images.resampling import Taps
from priorfield.support.arrays import Array, Shape
from priorfield.support.threads import SharedSetting

_GROUP = 128  # patches of one class in each matrix product


def _use_full_float32() -> Callable[[], None]:
    root: Any = torch.backends
    backends = [root.cuda.matmul, root.cudnn.conv, root.mkldnn.matmul, root.mkldnn.conv]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"

    def undo() -> None:
        for backend, precision in zip(backends, before, strict=True):
            # "none" follows PyTorch's overall setting, and reads as that.
            backend.fp32_precision = "none"
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision

    return undo


_full_float32 = SharedSetting(_use_full_float32)


@contextmanager
def exact_products(device: torch.device) -> Iterator[None]:
    """Logits are small differences of large sums, which TF32 and autocast would round away."""
    with _full_float32, torch.autocast(device.type, enabled=False):
        yield


class Groups(NamedTuple):
    """Class weights, in groups of patches that share a class, so that one product filters each."""

    classes: Tensor
    members: Tensor
    weights: Tensor
    """(groups, size, 1), and 0 where a group is not full."""

    @classmethod
    def of(cls, dense: Tensor) -> Groups:
        """From weights (classes, patches)."""
        chosen, count = dense > 0, dense.shape[1]
        classes, members = chosen.nonzero(as_tuple=True)
        sizes = chosen.sum(1)
        groups = (sizes + _GROUP - 1) // _GROUP
        spare = groups * _GROUP - sizes
        slots = torch.arange(len(members), device=dense.device) + (spare.cumsum(0) - spare)[classes]
        owners = torch.repeat_interleave(groups)
        # Spare slots name different patches, so that they do not queue to add their zeros.
        everyone = torch.arange(len(owners) * _GROUP, device=dense.device) % count
        weights = dense.flatten().index_select(0, classes * count + members)
        weights = dense.new_zeros(len(everyone)).index_copy(0, slots, weights)
        return cls(owners, everyone.index_copy(0, slots, members), weights.view(-1, _GROUP, 1))

    def to(self, device: torch.device | str) -> Groups:
        return Groups(*(part.to(device) for part in self))

    def gathered(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.members).view(-1, _GROUP, rows.shape[1])

    def summed(self, values: Tensor, count: int) -> Tensor:
        """For each of `count` patches, the weighted sum of its `values`."""
        weighted = (self.weights * values).flatten(0, 1)
        return weighted.new_zeros(count, weighted.shape[1]).index_add(0, self.members, weighted)


class TorchEngine(Engine):
    xp = torch

    def __init__(self, device: torch.device) -> None:
        self.device = device
        most = 2**14 if device.type == "cpu" else 2**18
        self.tile_patches = most, most

    def array(self, values: Any, dtype: str) -> Any:
        if not isinstance(values, Tensor):
            values = torch.from_numpy(np.require(values, dtype, ["C", "W"]))
        return values.to(self.device, getattr(torch, dtype)).contiguous()

    def to_numpy(self, values: Any) -> Array:
        return values.detach().cpu().numpy()

    def zeros(self, shape: Shape, dtype: str) -> Any:
        return torch.zeros(shape, dtype=getattr(torch, dtype), device=self.device)

    def map[Item, Outcome](
        self, work: Callable[[Item], Outcome], items: Sequence[Item]
    ) -> Iterable[Outcome]:
        return map(work, items)

    def invert(self, matrices: Any) -> tuple[Any, Any]:
        return Inverse.apply(matrices, self)

    def factorise(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        """`invert`, without a gradient."""
        factors = torch.linalg.cholesky_ex(matrices).L
        identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=self.device)
        inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
        return inverses.mT @ inverses, 2 * factors.diagonal(0, -2, -1).log().sum(-1)

    def noise_filters(self, covariances: Any, factors: Any, noise: Any) -> Any:
        return self.product(self.invert(covariances * factors[:, None, None] + noise)[0], noise)

    def resample(self, values: Any, taps: Taps, axis: int) -> Any:
        places, weights = self.array(taps.places, "int64"), self.array(taps.weights, "float32")
        return (values.movedim(axis, -1)[..., places] * weights).sum(-1).movedim(-1, axis)

    def _pixels(self, tile: Tile) -> Tensor:
        origins, offsets = (self.array(part, "int64") for part in tile.indices)
        return (origins[:, None] + offsets).flatten()

    def gather(self, tile: Tile, image: Any, dtype: str) -> Any:
        box = self.array(image[tile.box], dtype)
        return box.flatten().index_select(0, self._pixels(tile)).view(len(tile), -1)

    def scatter(self, tile: Tile, rows: Any) -> Any:
        total = rows.new_zeros(tile.shape).flatten()
        return total.index_add(0, self._pixels(tile), rows.flatten()).view(tile.shape)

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
        noise = noise[:, : len(window)]
        window = window * bends.asinh().exp() if len(bends) else window
        excess = (noise.detach() / limit).square().mean(1).clamp(min=1)
        votes, kept, removed = factors[..., None]
        weights, changes = votes * window, kept * residuals - removed / excess[:, None] ** 2 * noise
        return torch.stack([self.scatter(tile, weights * changes), self.scatter(tile, weights)], -1)

    def shrink_detail(self, rows: Any, divisors: Any) -> Any:
        means = rows.mean(1, keepdim=True)
        return means + (rows - means) / divisors[:, None]

    def residual_convolution(self, context: Any, kernel: Any, offset: Any, reach: int) -> Any:
        weight = kernel.view(3, 3, len(offset), -1).permute(3, 2, 0, 1)
        planes = context.relu().permute(0, 3, 1, 2)
        spread = torch.conv2d(planes, weight, offset, padding=reach, dilation=reach)
        return context + spread.permute(0, 2, 3, 1)

    def class_weights(
        self, classifier: Any, rows: Tensor, cutoff: float, activations: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Dense weights (classes, patches), and log-densities without a gradient."""
        coordinates: Any = self.product(classifier.basis, (rows - classifier.centre).T)
        logits = Logits.apply(
            coordinates,
            coordinates[:0] if activations is None else activations.T,
            classifier.coefficients,
            classifier.levels,
            classifier.level_coefficients,
            classifier.rank,
        )
        return SparseSoftmax.apply(logits, cutoff)

    def classify(
        self, classifier: Classifier, rows: Any, cutoff: float, activations: Any = None
    ) -> Any:
        return Groups.of(self.class_weights(classifier, rows, cutoff, activations)[0])

    def e_step(self, classifier: Classifier, rows: Any, cutoff: float) -> tuple[Any, Any]:
        dense, log_densities = self.class_weights(classifier, rows, cutoff, None)
        return Groups.of(dense), log_densities

    def stored(self, memberships: Any) -> Any:
        return memberships.to("cpu")

    def blend(self, memberships: Any, rows: Any, maps: Any) -> Any:
        groups = memberships.to(self.device)
        matrices, offsets = (table.index_select(0, groups.classes) for table in maps)
        return groups.summed(offsets[:, None].baddbmm(groups.gathered(rows), matrices), len(rows))

    def average(self, memberships: Any, count: int, values: Any) -> Any:
        groups = memberships.to(self.device)
        return groups.summed(values.index_select(0, groups.classes)[:, None], count)

    def moments(self, found: Sequence[tuple[Any, Array]], means: Any) -> Array:
        sums = self.zeros((len(means), means.shape[1] + 1, means.shape[1] + 1), "float64")
        for memberships, rows in found:
            groups = memberships.to(self.device)
            deviations = groups.gathered(self.array(rows, "float32")) - means[groups.classes, None]
            rooted = torch.nn.functional.pad(deviations, (0, 1), value=1) * groups.weights.sqrt()
            sums.index_add_(0, groups.classes, (rooted.mT @ rooted).double())
        return self.to_numpy(sums)


class Inverse(torch.autograd.Function):
    """Its gradient takes two products, far less than going back through the factors."""

    @staticmethod
    def forward(saved: Any, matrices: Tensor, engine: TorchEngine) -> tuple[Tensor, Tensor]:
        inverses, log_determinants = engine.factorise(matrices)
        saved.save_for_backward(inverses)
        saved.product = engine.product
        return inverses, log_determinants

    @staticmethod
    def backward(saved: Any, *slopes: Tensor) -> tuple[Tensor, None]:
        (inverses,) = saved.saved_tensors
        through = saved.product(saved.product(inverses, slopes[0].contiguous()), inverses)
        return slopes[1][:, None, None] * inverses - through, None
