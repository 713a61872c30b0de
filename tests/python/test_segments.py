"""Reductions over segments."""

import math

import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample


@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "min", "prod"])
def test_values_and_gradients_with_ties_zeros_nans_and_empty_segments(reduction):
    x = (sample(2, 9, 4, dtype=torch.float64) / 2).round()
    x[0, 1, 0] = x[1, 3:5, 2] = math.nan
    lengths = torch.tensor([[3, 0, 6], [0, 7, 2]])
    offsets = torch.tensor([1, 1, 5, 8], dtype=torch.int32)

    def reductions(x, lengths, offsets):
        by_offsets = torch.segment_reduce(x[1], reduction, offsets=offsets, initial=0.5)
        return torch.segment_reduce(x, reduction, lengths=lengths, axis=-2), by_offsets

    assert_matches_cpu(reductions, x.requires_grad_(), lengths, offsets)


@pytest.mark.parametrize("lengths", [[2, 2], [6, -1], [[2, 3]]])
def test_lengths_that_do_not_fit_are_refused(lengths):
    assert_refused_like_cpu(
        lambda x, n: torch.segment_reduce(x, "sum", lengths=n).cpu(), sample(5), torch.tensor(lengths)
    )
