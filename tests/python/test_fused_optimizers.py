"""The optimizers' `fused` and `foreach` forms, against the plain form on the CPU."""

import pytest
import torch
from device_checks import sample
from torch import optim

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


def test_a_step_whose_scaled_gradients_overflowed_is_skipped():
    torch.testing.assert_close(train("adam", "tenun", (1, float("inf"), -2), fused=True), train("adam", "cpu", (1, -2)))
