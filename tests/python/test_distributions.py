"""`torch.distributions`: draws follow their law, and densities are the CPU's."""

import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample
from torch import distributions as D

import tenun

COUNT = 20_000
# By Dvoretzky, Kiefer and Wolfowitz, right draws pass this distance from their law once in a million seeds.
DISTANCE = (7.25 / COUNT) ** 0.5


def empty() -> torch.Tensor:
    return torch.empty(COUNT, device="tenun")


LAWS = {
    "cauchy": (lambda: empty().cauchy_(1, 2), D.Cauchy(1, 2).cdf),
    "log_normal": (lambda: empty().log_normal_(0.5, 2), D.LogNormal(0.5, 2).cdf),
    "normal": (lambda: torch.normal(empty().fill_(3), empty().fill_(0.5)), D.Normal(3, 0.5).cdf),
    "gamma": (lambda: D.Gamma(empty().fill_(1), 2).sample(), D.Gamma(1, 2).cdf),
    "small_gamma": (lambda: D.Gamma(empty().fill_(0.3), 1).sample(), D.Gamma(0.3, 1).cdf),
    "large_gamma": (lambda: D.Gamma(empty().fill_(1e4), 1).sample(), D.Gamma(1e4, 1).cdf),
    "beta": (lambda: D.Beta(empty().fill_(3), 1).sample(), lambda x: x**3),
}


@pytest.fixture(autouse=True)
def seeded_and_native():
    torch.manual_seed(0)
    fallbacks = tenun.stats()["fallbacks"]
    yield
    assert tenun.stats()["fallbacks"] == fallbacks


@pytest.mark.parametrize("name", LAWS)
def test_draws_follow_their_law(name):
    draw, law = LAWS[name]
    assert (law(draw().cpu().sort().values) - torch.arange(COUNT) / COUNT).abs().max() < DISTANCE


def test_geometric_counts_from_one():
    counts = empty().geometric_(0.5).long().cpu().bincount()
    torch.testing.assert_close(counts[:4] / COUNT, torch.tensor([0, 0.5, 0.25, 0.125]), rtol=0, atol=DISTANCE)


def test_a_sparse_dirichlet_does_not_underflow_to_a_uniform_one():
    assert D.Dirichlet(torch.full((100, 4), 1e-4, device="tenun")).sample().amax(1).median() > 0.99


def test_multinomial_with_and_without_replacement():
    weights = torch.tensor([0, 1, 0, 3, 4, 0.0], device="tenun")
    pairs = weights.expand(COUNT, -1).multinomial(2).cpu()
    assert (pairs[:, 0] != pairs[:, 1]).all()
    for draws in (weights.multinomial(COUNT, replacement=True).cpu(), pairs[:, 0]):
        shares = draws.bincount(minlength=6) / COUNT
        torch.testing.assert_close(shares, weights.cpu() / 8, rtol=0, atol=DISTANCE)
        assert not shares[[0, 2, 5]].any()


@pytest.mark.parametrize("weights", [[0.0, 0.0], [1.0, -1.0], [1.0, float("nan")]])
def test_multinomial_refuses_what_are_no_probabilities(weights):
    assert_refused_like_cpu(lambda x: x.multinomial(1).cpu(), torch.tensor(weights))


def test_densities_and_entropies():
    def measure(a, b, x):
        laws = D.Beta(a, b), D.Gamma(a, b), D.StudentT(a, b), D.LogNormal(a, b)
        return [law.log_prob(x) + law.entropy() for law in laws], D.Normal(a, b).icdf(x), D.Bernoulli(x).entropy()

    a, b, x = (sample(5, dtype=torch.float64, seed=seed).abs() for seed in range(3))
    assert_matches_cpu(measure, a, b, x.sigmoid())
