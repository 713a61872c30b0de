"""Random numbers: their distributions, and what decides them."""

import pytest
import torch
import torch.nn.functional as F
from device_checks import assert_refused_like_cpu, sample
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import tenun

COUNT = 20_000
FILLS = [
    (Tensor.uniform_, (1, 3), 2, 3**-0.5),
    (Tensor.normal_, (3, 2), 3, 2),
    (Tensor.exponential_, (0.5,), 2, 2),
    (Tensor.bernoulli_, (0.25,), 0.25, 0.1875**0.5),
    (Tensor.bernoulli_, (torch.tensor([0.25]),), 0.25, 0.1875**0.5),
    (Tensor.random_, (-3, 7), 1.5, 8.25**0.5),
]


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "error")
    torch.manual_seed(0)


def draw(**options):
    options["device"] = "tenun"
    floats = [torch.rand(50, **options), torch.randn(50, **options)]
    return torch.stack([*floats, torch.randint(1000, (50,), **options), torch.randperm(50, **options)]).cpu()


@pytest.mark.parametrize(("fill", "arguments", "mean", "deviation"), FILLS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_fill_has_its_distribution_and_stays_in_its_view(fill, arguments, mean, deviation, dtype):
    base = torch.full((COUNT, 2), -100.0, dtype=dtype, device="tenun")
    fill(base[:, 1], *arguments)
    untouched, drawn = base.cpu().t()
    assert untouched.eq(-100).all()
    assert drawn.mean().item() == pytest.approx(mean, abs=4 * deviation / COUNT**0.5)
    assert drawn.std().item() == pytest.approx(deviation, rel=0.04)


def test_ranges_leave_out_their_upper_end():
    assert torch.rand(COUNT, dtype=torch.bfloat16, device="tenun").max().item() < 1
    assert set(torch.randint(-2, 3, (500,), device="tenun").tolist()) == {-2, -1, 0, 1, 2}
    assert sorted(torch.randperm(20, device="tenun").tolist()) == list(range(20))


def test_the_seed_decides_the_draws():
    first, following = draw(), draw()
    torch.manual_seed(1)
    other = draw()
    torch.manual_seed(0)
    assert draw().equal(first)
    assert (first != following).sum(1).min() > 40
    assert (first != other).sum(1).min() > 40


def test_draws_do_not_depend_on_when_they_are_read():
    unread, second = torch.rand(9, device="tenun"), torch.rand(9, device="tenun")
    del unread
    torch.manual_seed(0)
    torch.rand(9, device="tenun").cpu()
    assert torch.rand(9, device="tenun").tolist() == second.tolist()


def test_generators_and_their_states():
    with torch.random.fork_rng(device_type="tenun"):
        expected = draw()
    assert draw(generator=torch.Generator("tenun").manual_seed(0)).equal(expected)
    assert draw().equal(expected)
    with pytest.raises(RuntimeError, match="device type for generator"):
        draw(generator=torch.Generator())


def test_the_fallback_draws_from_the_generator_of_the_device(monkeypatch, recwarn):
    monkeypatch.setenv("TENUN_FALLBACK", "warn")
    rates = torch.full((50,), 20.0, device="tenun")
    state, calls = torch.tenun.get_rng_state(), tenun.stats()["fallbacks"].get("aten::poisson", 0)
    first, following = torch.poisson(rates).tolist(), torch.poisson(rates).tolist()
    torch.tenun.set_rng_state(state)
    assert torch.poisson(rates).tolist() == first != following
    assert tenun.stats()["fallbacks"]["aten::poisson"] == calls + 3


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_and_its_gradient_share_a_mask_under_checkpointing(reentrant):
    x = torch.ones(COUNT, device="tenun", requires_grad=True)
    y = checkpoint(lambda x: F.dropout(x * x, 0.75), x, use_reentrant=reentrant)
    y.sum().backward()
    assert set(y.tolist()) == {0, 4}
    assert y.mean().item() == pytest.approx(1, abs=0.05)
    assert x.grad.equal(2 * y)


REFUSED = {
    "reversed_range": lambda x: x.uniform_(2, 1),
    "negative_deviation": lambda x: x.normal_(0, -1),
    "probability": lambda x: x.bernoulli_(1.5),
    "integer_normal": lambda x: x.long().normal_(),
    "empty_range": lambda x: x.random_(3, 3),
    "range_past_the_type": lambda x: x.byte().random_(0, 300),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_what_the_cpu_refuses(name):
    assert_refused_like_cpu(REFUSED[name], sample(3))


def test_a_saved_state_is_the_seed_and_the_counter():
    generator = torch.Generator("tenun").manual_seed(7)
    torch.rand(5, device="tenun", generator=generator)
    assert generator.get_state().view(torch.int64).tolist() == [7, 5]
