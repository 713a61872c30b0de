"""Sorting and searching, and operators whose shapes depend on values."""

import math
import os

import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample

SPECIAL = torch.tensor([0.0, math.nan, -0.0, math.inf, 1e-45, -math.inf, -math.nan, 0.0, -1e-45, 2.0, 2.0])


@pytest.mark.parametrize(("shape", "dim"), [((2, 129), 1), ((300, 3), 0), ((5003,), 0), ((0, 4), 1), ((), 0)])
def test_sort_is_stable_at_any_length(shape, dim):
    def both_ways(x):
        return [x.sort(dim=dim, descending=descending, stable=True) for descending in (False, True)]

    assert_matches_cpu(both_ways, sample(*shape).round())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_nan_sorts_last_and_the_zeros_are_equal(dtype):
    assert_matches_cpu(lambda x: (x.sort(stable=True), x.sort(descending=True, stable=True)), SPECIAL.to(dtype))


def test_the_greatest_integer_is_told_from_padding():
    extremes = torch.tensor([2**63 - 1, -(2**63), 2**63 - 2]).repeat(43)
    assert_matches_cpu(lambda x: (x.sort(stable=True), x.sort(descending=True, stable=True)), extremes)


@pytest.mark.parametrize("count", [0, 1, 200])
def test_topk_of_long_rows(count):
    assert_matches_cpu(lambda x: (x.topk(count), x.topk(count, largest=False)), sample(2, 1000).requires_grad_())


def test_top_one_of_short_rows_is_the_first_among_equals():
    x = torch.stack([SPECIAL, SPECIAL.nan_to_num(0, 2, 0)])
    for largest in (False, True):
        expected = x.sort(descending=largest, stable=True).indices[:, :1]
        assert x.to("tenun").topk(1, largest=largest).indices.cpu().equal(expected)


def test_order_statistics_with_nan():
    x = torch.tensor([[3, math.nan, 1, 2], [math.nan] * 4, [4, 1, 3, 2]])
    assert_matches_cpu(lambda x: (x.median(1), x.nanmedian(1)[0], x.median(), x.nanmedian(), x.kthvalue(4)[0]), x)
    assert_matches_cpu(lambda x: x.mode(0), torch.tensor([[0, 5], [2, 1], [0, 1], [2, 5], [7, 5]]))


def test_long_rows_with_special_values():
    x = sample(3, 4001).round()
    x[1:, ::5] = SPECIAL.repeat(73)[:801]
    x[2, 1::5] = math.nan

    def select(x):
        return x.sort(descending=True, stable=True), x.topk(4)[0], x.median(1)[0], x.nanmedian(1)[0], x.kthvalue(9)[0]

    assert_matches_cpu(select, x)


@pytest.mark.parametrize("numbers", [[-128, 127, 5], [2**63 - 1, 2**63 - 9], [2**63 - 1, -(2**63), 0]])
def test_unique_counts_a_narrow_span_and_sorts_a_wide_one(numbers):
    x = torch.tensor(numbers).repeat(600)[1:]
    assert_matches_cpu(lambda x: [t.unique(return_inverse=True, return_counts=True) for t in (x, x.char())], x)


@pytest.mark.parametrize(("elements", "candidates"), [(0, 3), (3, 0), (5, 100), (100, 5), (100, 33), (300, 200)])
@pytest.mark.parametrize("dtype", [torch.int64, torch.float16])
def test_isin_compares_few_candidates_and_searches_many(elements, candidates, dtype):
    torch.manual_seed(0)
    x, among = torch.randint(-90, 90, (2, elements)).to(dtype), torch.randint(-70, 70, (candidates,)).float()
    if elements > 3 and candidates > 3:
        among[:3] = torch.tensor([torch.nan, -0.0, 80])
        x[0, :3] = torch.tensor([torch.nan if dtype.is_floating_point else 81, 0, 80])
    expected = (x.t()[..., None] == among).any(-1)
    for invert in (False, True):
        assert torch.equal(torch.isin(x.to("tenun").t(), among.to("tenun"), invert=invert).cpu(), expected ^ invert)


@pytest.mark.parametrize("copies", [1, 40])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_isin_compares_in_a_common_half_type(copies, dtype):
    whole, halves = torch.tensor([2049, 3, 7]).repeat(copies), torch.tensor([2048, 3, 0.5]).to(dtype).repeat(copies)
    assert_matches_cpu(lambda a, b: (torch.isin(a, b), torch.isin(b, a), torch.isin(b, b[1:])), whole, halves)


def test_search_finds_either_end_of_a_run():
    def search(boundaries, x):
        return torch.searchsorted(boundaries, x), torch.bucketize(x, boundaries, right=True, out_int32=True)

    assert_matches_cpu(search, torch.tensor([-1, 0, 0, 2, 2]), SPECIAL)


SELECTIONS = {
    "nonzero": lambda x: (x > 0).nonzero(),
    "none_chosen": lambda x: (x[x > 99], (x > 99).nonzero(), x[:0].nonzero()),
    "static": lambda x: torch.nonzero_static(x > 4, size=9, fill_value=-7),
    "mask_beside_indices": lambda x: x[torch.tensor([True, False, True]), :, [0, 1]],
    "write_through_a_mask": lambda x: x.index_put_((x[:, :, 0] > 0,), x[0, 0].clone()),
    "masked_scatter": lambda x: x.masked_scatter(x[0] > 0, -x),
    "repeat_interleave": lambda x: x.repeat_interleave(x[0, :, 0].abs().long(), dim=1),
    "unique": lambda x: x.unique(return_inverse=True, return_counts=True),
    "unique_slices": lambda x: (x.view(12, 5)[:, :3] > 0).long().unique(dim=0, return_inverse=True, return_counts=True),
    "unique_consecutive": lambda x: x.sign().unique_consecutive(return_inverse=True, return_counts=True),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_shapes_that_depend_on_values(name):
    assert_matches_cpu(SELECTIONS[name], sample(3, 4, 5).round())


MISTAKES = {
    "k_too_large": lambda x: x.topk(5),
    "k_of_zero": lambda x: x.kthvalue(0),
    "no_such_dim": lambda x: x.sort(2),
    "mask_of_another_shape": lambda x: x[x[0] > 0],
    "mask_of_floats": lambda x: x.masked_select(x),
    "negative_count": lambda x: x.repeat_interleave(x[0].long() * 0 - 1, dim=1),
    "source_too_small": lambda x: x.masked_scatter(x == x, x[0]).cpu(),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_refuses_what_the_cpu_refuses(name):
    assert_refused_like_cpu(MISTAKES[name], sample(3, 4))


def test_no_slices_have_no_distinct_ones_and_no_counts():
    x = torch.ones(2, 0, 3)
    assert_matches_cpu(lambda x: [x.unique(True, True, True, 1), x.unique_consecutive(True, True, -2), x.histc(4)], x)
    assert_refused_like_cpu(lambda x: x.unique(dim=0), x)


@pytest.mark.parametrize(("shape", "dim"), [((3, 5003), 1), ((2, 2049, 3), 1), ((70, 6), 1)])
def test_scans_of_whole_numbers_are_exact(shape, dim):
    def scan(x):
        return x.cumsum(dim) + x, x.long().cumsum(dim), x.cummax(dim), (x.sign() * 2 + 1).sign().cumprod(dim)

    assert_matches_cpu(scan, sample(*shape).round())


@pytest.mark.skipif(os.environ["TENUN_DEVICE"] != "cpu", reason="other devices scan in another order")
def test_a_cpus_sums_of_weights_never_decrease_and_its_products_keep_their_order():
    weights = sample(4, 5003).relu() ** 6
    steps = weights.to("tenun").cumsum(1).cpu().diff()
    assert (steps >= 0).all()
    assert (steps[weights[:, 1:] == 0] == 0).all()
    assert_matches_cpu(lambda x: x.cumprod(1), torch.tensor([0.0] + [1e30] * 2100).repeat(64, 1))
