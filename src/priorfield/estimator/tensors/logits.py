"""From a patch's coordinates to its class weights. Left to itself, autograd would keep and revisit
several copies of the large arrays in between."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def _product_rows(rank: int) -> Iterator[tuple[int, slice]]:
    """Each joint coordinate, and the features that hold its products with the later ones."""
    first = 0
    for i in range(rank):
        yield i, slice(first, first + rank - i)
        first += rank - i


class Logits(torch.autograd.Function):
    """What a `Classifier` gives for `coordinates` and `activations`, with one column a patch."""

    @staticmethod
    def forward(
        saved: Any,
        coordinates: Tensor,
        activations: Tensor,
        coefficients: Tensor,
        levels: Tensor,
        level_coefficients: Tensor,
        rank: int,
    ) -> Tensor:
        features = coordinates.new_empty(coefficients.shape[1], coordinates.shape[1])
        for i, rows in _product_rows(rank):
            torch.mul(coordinates[i:rank], coordinates[i], out=features[rows])
        others = [coordinates[rank:] ** 2, coordinates, torch.ones_like(coordinates[:1])]
        first = rank * (rank + 1) // 2
        for part in (*others, activations):
            features[first : first + len(part)] = part
            first += len(part)
        gaps = coordinates[0] - levels[:, None]
        saved.parts = coordinates, features, coefficients, gaps, level_coefficients, rank
        return (coefficients @ features).addcmul_(level_coefficients[:, None] * gaps, gaps)

    @staticmethod
    def backward(saved: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        coordinates, features, coefficients, gaps, level_coefficients, rank = saved.parts
        size, pairs = len(coordinates), rank * (rank + 1) // 2
        in_features = coefficients.T @ slopes[0]
        in_squares, in_coordinates, _, in_heard = in_features[pairs:].tensor_split(
            [size - rank, 2 * size - rank, 2 * size - rank + 1]
        )
        in_coordinates[rank:].addcmul_(in_squares, coordinates[rank:], value=2)
        for i, rows in _product_rows(rank):
            in_coordinates[i:rank].addcmul_(in_features[rows], coordinates[i])
            in_coordinates[i] += in_features[rows].mul_(coordinates[i:rank]).sum(0)
        moments = slopes[0] * gaps
        in_coordinates[0] += 2 * level_coefficients @ moments
        in_levels = -2 * level_coefficients * moments.sum(1)
        in_tables = slopes[0] @ features.T, in_levels, moments.mul_(gaps).sum(1)
        return in_coordinates, in_heard, *in_tables, None


class SparseSoftmax(torch.autograd.Function):
    """Each column's weights less `cutoff` times its largest, and its log-sum-exp."""

    @staticmethod
    def forward(saved: Any, logits: Tensor, cutoff: float) -> tuple[Tensor, Tensor]:
        peaks = logits.amax(0)
        # A wild pixel makes NaN, and its patches then belong to no class.
        shares = (logits - peaks).nan_to_num_(-40.0).clamp_(min=-40).exp_()
        weights = (shares - cutoff).relu_()
        totals = weights.sum(0).clamp_(min=1e-30)
        log_sums = peaks + shares.sum(0).log()
        saved.mark_non_differentiable(log_sums)
        saved.save_for_backward(weights.div_(totals), shares, totals)
        return weights, log_sums

    @staticmethod
    def backward(saved: Any, *slopes: Tensor) -> tuple[Tensor, None]:
        weights, shares, totals = saved.saved_tensors
        centred = slopes[0] - (slopes[0] * weights).sum(0)
        in_logits = centred.mul_(weights.sign()).mul_(shares).div_(totals)
        peaks = shares.floor()
        return in_logits.addcmul_(
            peaks, in_logits.sum(0) / peaks.sum(0).clamp_(min=1), value=-1
        ), None
