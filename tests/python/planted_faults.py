"""Meets each fault of faulty_backend.cpp in turn, and prints what check mode says. A comment marks each line."""

import json
import os

import torch
import torch.nn.functional as F
from torch import nn

import tenun.torch  # noqa: F401


def argmax():
    scores = torch.randn(37, 10).to("tenun").softmax(1)
    guesses = scores.argmax(1)  # argmax
    return (guesses == 3).float().mean()


def gates():
    lstm = nn.LSTM(5, 7).to("tenun")
    sequence = torch.randn(6, 3, 5).to("tenun") * 2
    output, _ = lstm(sequence)  # gates
    return output.square().sum()


def padding():
    images = torch.randn(4, 16, 32, 32).to("tenun").relu()
    features = F.conv2d(images, torch.randn(16, 16, 3, 3).to("tenun"), padding=1)  # padding
    return features.relu().mean()


def scatter():
    table = nn.Embedding(5000, 8).to("tenun")
    rows = table(torch.tensor([3, 7, 3, 3]).to("tenun"))  # scatter
    rows.sin().sum().backward()
    return table.weight.grad


def exp():
    x = torch.randn(50).to("tenun") / 2
    y = x.exp()  # exp
    return (y * 3 + x).sum()


def epilogue():
    x, weight = torch.randn(9, 8).to("tenun"), torch.randn(8, 8).to("tenun")
    product = (x.sin() @ weight).cos() @ weight
    squashed = product.tanh()  # epilogue
    return (squashed @ weight).relu().sum(0)


def nan():
    x = torch.tensor([1.0, -2.0, 3.0]).to("tenun")
    harmless = torch.where(x > 0, x.sqrt(), x)
    spoilt = harmless.log()  # nan
    return (spoilt[:, None] * x).sum()


def order():
    """A bias before a norm has a gradient of pure rounding error, whose sign is anything."""
    layers = [nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 4, 3)]
    model = nn.Sequential(*layers).to("tenun")
    loss = model(torch.randn(8, 8, 34, 34).to("tenun")).square().mean()
    loss.backward()
    model[0].bias.data -= model[0].bias.grad.sign()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()] + [model[0].bias.detach()])


def report(program):
    os.environ["FAULT"] = program.__name__
    bystander, result = torch.ones(3).to("tenun") * 2, program()
    messages = []
    for _ in range(2):
        try:
            result.cpu()
        except RuntimeError as error:
            messages.append(str(error))
    assert bystander.tolist() == [2, 2, 2]
    return messages


torch.manual_seed(0)
print(json.dumps({f.__name__: report(f) for f in (argmax, gates, padding, scatter, exp, epilogue, order, nan)}))
