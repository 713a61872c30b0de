"""Connectionist temporal classification."""

from functools import partial

import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample
from torch.nn.functional import ctc_loss

import tenun

# Repeated labels, none, too many for their input, and padding that is no class.
LABELS = torch.tensor([[1, 1, 2, 4], [3, 2, -1, -1], [9, 9, 9, 9], [2, 2, 2, -1], [1, 0, 0, 0]])
LABEL_LENGTHS = [4, 2, 0, 3, 1]
INPUT_LENGTHS = [11, 7, 3, 4, 0]


def scores(time=11):
    return sample(time, 5, 6, dtype=torch.float64).log_softmax(2)


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("is_padded", [False, True])
def test_losses_and_gradients_are_the_cpus(is_padded, zero_infinity):
    joined = torch.cat([row[:length] for row, length in zip(LABELS, LABEL_LENGTHS, strict=True)]).int()

    def loss(x, labels):
        return ctc_loss(x, labels, INPUT_LENGTHS, LABEL_LENGTHS, 0 if is_padded else 5, "none", zero_infinity)

    assert_matches_cpu(loss, scores().requires_grad_(), LABELS if is_padded else joined)


def test_one_time_and_no_labels():
    x = scores(1).float().requires_grad_()
    assert_matches_cpu(lambda x, labels: ctc_loss(x, labels, [1] * 5, [0] * 5), x, LABELS[0, :0])


def test_numbers_that_are_not_finite_spread_as_on_the_cpu():
    x = scores()
    x[0, 0, 4] = x[9, 1] = x[1, 2, 0] = torch.nan
    x[3, 1, 3] = x[2, 0, 5] = -torch.inf

    def loss(x, labels):
        return ctc_loss(x, labels, INPUT_LENGTHS, LABEL_LENGTHS, reduction="none")

    assert_matches_cpu(loss, x.requires_grad_(), LABELS)


def test_mistakes_are_refused():
    for inputs, labels, blank in [
        ([12] * 5, LABEL_LENGTHS, 0),
        (INPUT_LENGTHS, [5] * 5, 0),
        ([1], [1], 0),
        ([1] * 5, [1] * 5, 6),
    ]:
        assert_refused_like_cpu(
            partial(ctc_loss, input_lengths=inputs, target_lengths=labels, blank=blank), scores(), LABELS
        )
    with pytest.raises(IndexError, match="ctc_loss"):
        ctc_loss(scores().to("tenun"), LABELS.to("tenun"), INPUT_LENGTHS, [1] * 5).item()


def test_the_kernels_do_not_grow_in_number_with_the_time():
    before = tenun.stats()["kernels_compiled"]
    x = scores(600).requires_grad_()
    assert_matches_cpu(lambda x, labels: ctc_loss(x, labels, [600] * 5, LABEL_LENGTHS), x, LABELS)
    assert tenun.stats()["kernels_compiled"] - before < 100
