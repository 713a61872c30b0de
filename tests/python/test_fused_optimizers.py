"""The optimizers' `fused` and `foreach` forms, against the plain form on the CPU."""

import functools
import sys

import pytest
import torch
from device_checks import sample
from torch import optim
from torch.fx.experimental.proxy_tensor import make_fx

import tenun

OPTIMIZERS = {
    "adam": (optim.Adam, {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    "adamw": (optim.AdamW, {"betas": (0.0, 0.9)}),
    "sgd": (optim.SGD, {"weight_decay": 0.1}),
    "nesterov": (optim.SGD, {"momentum": 0.9, "nesterov": True}),
    "dampened": (optim.SGD, {"momentum": 0.9, "dampening": 0.5}),
    "adagrad": (optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1}),
}


def train(name: str, device: str, factors: tuple[float, ...] = (1, -2, 0.5), **form: bool) -> list[torch.Tensor]:
    weights = [sample(*shape).to(device).requires_grad_() for shape in [(3, 4), ()]]
    kind, options = OPTIMIZERS[name]
    optimizer = kind(weights, lr=0.1, **options, **form)
    scaler = torch.amp.GradScaler(device, enabled=float("inf") in factors)
    for factor in factors:
        optimizer.zero_grad()
        scaler.scale(sum((weight * weight).sum() for weight in weights) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    return [weight.detach().cpu() for weight in weights]


@pytest.mark.parametrize("form", ["fused", "foreach"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_reaches_the_same_weights(name, form):
    fallbacks = tenun.stats()["fallbacks"]
    torch.testing.assert_close(train(name, "tenun", **{form: True}), train(name, "cpu"))
    assert tenun.stats()["fallbacks"] == fallbacks


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd", "nesterov"])
def test_a_default_step_is_one_operator(name):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        weights = train(name, "tenun")
    assert any(event.name in ("tenun::adam_step", "tenun::sgd_step") for event in profile.events())
    torch.testing.assert_close(weights, train(name, "cpu"))


@pytest.mark.parametrize("other", ["alike", "of two types", "on the CPU", "without a gradient", "with a tensor's rate"])
@pytest.mark.parametrize("name", ["adam", "adamw", "sgd", "nesterov", "dampened"])
def test_each_group_is_stepped_once_with_its_present_options(name, other):
    def final_state(device):
        second_type = torch.float64 if other == "of two types" else torch.float32
        places = [
            (device, torch.float32),
            (device, torch.float32),
            ("cpu" if other == "on the CPU" else device, second_type),
        ]
        weights = [sample(3, 4).to(*place, copy=True).requires_grad_() for place in places]
        kind, options = OPTIMIZERS[name]
        rate = torch.tensor(0.2) if other == "with a tensor's rate" else 0.2
        optimizer = kind([{"params": weights[:1]}, {"params": weights[1:], "lr": rate}], lr=0.1, **options)
        scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for step in range(4):
            optimizer.zero_grad()
            for weight in weights[: 1 + step % 3 if other == "without a gradient" else None]:
                weight.sin().sum().backward()
            optimizer.step()
            scheduler.step()
        return [weight.detach() for weight in weights], optimizer.state_dict()

    torch.testing.assert_close(final_state("tenun"), final_state("cpu"), check_device=False)


def test_a_step_that_the_program_has_wrapped_is_called(monkeypatch):
    calls = []
    original = optim.SGD.step

    @functools.wraps(original, updated=())
    def counted(optimizer):
        calls.append(optimizer)
        original(optimizer)

    monkeypatch.setattr(optim.SGD, "step", counted)
    torch.testing.assert_close(train("sgd", "tenun"), train("sgd", "cpu"))
    assert len(calls) == 6


@pytest.mark.parametrize(
    ("name", "owner", "helper"), [("adam", optim.Adam, "_init_group"), ("sgd", sys.modules["torch.optim.sgd"], "sgd")]
)
def test_a_helper_that_the_program_has_wrapped_is_called(name, owner, helper, monkeypatch):
    calls = []
    original = getattr(owner, helper)

    def counted(*arguments, **options):
        calls.append(helper)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, helper, counted)
    torch.testing.assert_close(train(name, "tenun"), train(name, "cpu"))
    assert len(calls) == 6


@pytest.mark.parametrize("name", ["adamw", "nesterov"])
@pytest.mark.parametrize("dtypes", [[torch.float64] * 2, [torch.float32, torch.float64], [torch.bfloat16] * 2])
def test_weights_that_join_later_or_differ_in_type_keep_their_own_state(name, dtypes):
    def run(device):
        weights = [sample(5, 3).to(device, dtype).t().requires_grad_() for dtype in dtypes]
        kind, options = OPTIMIZERS[name]
        # PyTorch's CPU rounds `alpha` in `add` to bfloat16 and its GPUs do not, so these factors are exact in it.
        optimizer = kind(weights, lr=0.125, **options | ({"momentum": 0.875} if "momentum" in options else {}))
        for used in [1, 1, 2, 2, 1, 2]:
            optimizer.zero_grad()
            sum((weight * weight).sum() for weight in weights[:used]).backward()
            optimizer.step()
        return weights, optimizer.state_dict()["state"]

    # The last bit of a bfloat16 weight is a good part of a step.
    exact = {"atol": 0, "rtol": 0} if torch.bfloat16 in dtypes else {}
    torch.testing.assert_close(run("tenun"), run("cpu"), check_device=False, **exact)


@pytest.mark.parametrize("kind", [optim.Adam, optim.SGD])
def test_a_step_spoils_a_graph_that_saved_the_weights(kind):
    weight = sample(4).to("tenun").requires_grad_()
    loss = (weight * weight).sum()
    loss.backward(retain_graph=True)
    kind([weight]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("kind", [optim.Adam, optim.SGD])
@pytest.mark.parametrize("way", ["plain", "functional", "pre-dispatch"])
def test_a_traced_step_keeps_its_update(kind, way):
    def step(weight, gradient):
        weight.grad = gradient
        kind([weight], lr=0.1).step()
        return weight + 0

    def ones():
        return [torch.ones(2).to("tenun") for _ in range(2)]

    function = torch.func.functionalize(step) if way == "functional" else step
    traced = make_fx(function, pre_dispatch=way == "pre-dispatch")(*ones())
    torch.testing.assert_close(traced(*ones()).cpu(), torch.full((2,), 0.9))


def test_nesterov_steps_leave_the_gradient_as_it_was():
    weight = torch.zeros(2).to("tenun")
    weight.grad = torch.ones_like(weight)
    optimizer = optim.SGD([weight], lr=0.1, momentum=0.9, nesterov=True)
    optimizer.step()
    optimizer.step()
    torch.testing.assert_close([weight.cpu(), weight.grad.cpu()], [torch.full((2,), -0.461), torch.ones(2)])


def test_a_gradient_that_is_the_weight_decays_with_it():
    weight = torch.ones(2).to("tenun")
    weight.grad = weight.detach()
    optimizer = optim.AdamW([weight], lr=0.1, weight_decay=0.5)
    optimizer.step()
    torch.testing.assert_close(optimizer.state[weight]["exp_avg"].cpu(), torch.full((2,), 0.095))


def test_a_step_whose_scaled_gradients_overflowed_is_skipped():
    torch.testing.assert_close(train("adam", "tenun", (1, float("inf"), -2), fused=True), train("adam", "cpu", (1, -2)))
