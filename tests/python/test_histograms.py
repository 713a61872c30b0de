"""Histograms over edges."""

import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_points_on_edges_and_special_values_count_as_on_the_cpu(dtype):
    def histograms(x, weights, edges):
        return torch.histogram(x, 30, range=(-1, 2)), torch.histogram(x, edges, weight=weights, density=True)

    x = torch.cat([torch.arange(-15, 25, dtype=dtype) / 10, torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0])])
    assert_matches_cpu(histograms, x, sample(44, dtype=dtype).abs(), torch.tensor([-1, 0, 0.5, 2], dtype=dtype))


@pytest.mark.parametrize("x", [sample(50, 7), torch.ones(3), torch.ones(0), torch.tensor(2.0)])
def test_the_range_is_that_of_the_points(x):
    assert_matches_cpu(lambda x: [torch.histogram(x, 7), torch.histogram(x, 1, density=True)], x)


def test_several_axes():
    def histograms(x, weights, edges):
        return torch.histogramdd(x, [3, 4], weight=weights), torch.histogramdd(x, [edges, edges[1:]], density=True)

    assert_matches_cpu(histograms, sample(9, 11, 2), sample(9, 11, seed=1), torch.tensor([-4.0, -1, 0, 5]))


def test_mistakes_are_refused():
    x = sample(4, 2)
    assert_refused_like_cpu(torch.histogram, x, 0)
    assert_refused_like_cpu(torch.histogram, x.log(), 3)
    assert_refused_like_cpu(torch.histogram, x, torch.arange(3.0).double())
    assert_refused_like_cpu(lambda x: torch.histogram(x, 3, range=(2, 1)), x)
    assert_refused_like_cpu(lambda x: torch.histogram(x, 3, weight=x[0]), x)
    assert_refused_like_cpu(torch.histogramdd, x, [2, 2, 2])


@pytest.mark.parametrize("ends", [(0, 7), (-3, 20), (0, 0)])
def test_histc_counts_integers_as_cuda_does(ends):
    x = (sample(200) * 2).int()
    counts = x.to("tenun").histc(8, *ends)
    torch.testing.assert_close(counts.cpu(), x.double().histc(8, *ends).int())
