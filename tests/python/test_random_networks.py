"""Random networks of middling size, against float64.

They are large enough for what small graphs never meet: Winograd's transform, slices, packed weights, and kernels that
take their sizes as arguments. TENUN_TEST_SEED chooses the first seed, and TENUN_TEST_SCALE multiplies their number.
"""

import copy
import os
import random
import statistics

import pytest
import torch
from torch import nn

import tenun.torch  # noqa: F401

FIRST = int(os.environ.get("TENUN_TEST_SEED", 0))
SEEDS = range(FIRST, FIRST + 3 * int(os.environ.get("TENUN_TEST_SCALE", 1)))


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def network(dice):
    width = dice.choice([48, 64, 72])
    layers = [nn.Conv2d(3, width, 3, padding=1, bias=dice.random() < 0.5), nn.ReLU()]
    for place in range(3):
        wider = dice.choice([64, 80, 96])
        if place > 0 and dice.random() < 0.3:
            layers.append(Residual(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 1)))
            continue
        layers.append(nn.Conv2d(width, wider, 3, padding=dice.choice([0, 1, 1]), bias=dice.random() < 0.5))
        layers += dice.choice([[], [nn.BatchNorm2d(wider)]])
        layers += [nn.ReLU(inplace=dice.random() < 0.5), *([nn.MaxPool2d(2)] if place == 0 else [])]
        width = wider
    return nn.Sequential(*layers, nn.Conv2d(width, 16, 1))


def images(dice, count, rows, columns, outlier):
    """Noise with blocks of zeros and of one colour, and one pixel that is `outlier` times too large."""
    batch = torch.randn(count, 3, rows, columns)
    for image in batch:
        for colour in torch.zeros(3, 1, 1), torch.randn(3, 1, 1):
            top, left = dice.randrange(rows), dice.randrange(columns)
            image[:, top : top + dice.randint(4, rows), left : left + dice.randint(4, columns)] = colour
    batch[dice.randrange(count), :, dice.randrange(rows), dice.randrange(columns)] *= outlier
    return batch


def sizes(dice):
    """The first comes again, and from the third on the kernels take them as arguments."""
    first = (8, 40, 40)
    return [first, first, *((dice.randint(5, 8), dice.randint(30, 44), dice.randint(30, 44)) for _ in range(3))]


def assert_each_pixel_is_right(actual, expected):
    errors = (actual.detach().cpu() - expected).norm(dim=1)
    assert (errors <= 3e-5 * expected.norm(dim=1)).all()


def pair(seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    net = network(dice)
    return dice, copy.deepcopy(net).to("tenun"), net.double()


def aliased_write(dice):
    """Writes to a weight through another tensor, after which whatever was prepared from it is stale."""
    return dice.choice(
        [
            lambda weight: weight.data.view(-1)[::7].mul_(-2),
            lambda weight: weight.detach().transpose(0, 1)[5].zero_(),
            lambda weight: weight.data[:, :, -1].zero_(),
            lambda weight: weight.detach().view(torch.int32 if weight.itemsize == 4 else torch.int64)[3].zero_(),
            lambda weight: weight.data.copy_(weight.data.flip(0)),
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
@torch.no_grad()
def test_inference_while_weights_are_written_and_sizes_change(seed):
    dice, ours, exact = pair(seed)
    ours.eval(), exact.eval()
    filters = [name for name, weight in exact.named_parameters() if weight.ndim == 4][1:]
    for size in sizes(dice):
        batch = images(dice, *size, outlier=dice.choice([1, 1e3, 1e15]))
        assert_each_pixel_is_right(ours(batch.to("tenun")), exact(batch.double()))
        name, write = dice.choice(filters), aliased_write(dice)
        write(ours.get_parameter(name)), write(exact.get_parameter(name))
        if dice.random() < 0.7:
            torch.tenun.synchronize()


@pytest.mark.parametrize("seed", SEEDS)
def test_training_while_sizes_change(seed):
    dice, ours, exact = pair(seed)
    optimizer = torch.optim.SGD(ours.parameters(), 1e-5, momentum=0.9)
    errors = []
    for size in sizes(dice):
        exact.load_state_dict(ours.state_dict())
        batch = images(dice, *size, outlier=dice.choice([1, 30]))
        x, exact_x = batch.to("tenun").requires_grad_(), batch.double().requires_grad_()
        output, expected = ours(x), exact(exact_x)
        gradient = torch.randn(expected.shape) * (torch.rand(expected[:, :1].shape) < dice.choice([0.02, 1]))
        optimizer.zero_grad(), exact.zero_grad()
        output.backward(gradient.to("tenun")), expected.backward(gradient.double())
        optimizer.step()
        assert_each_pixel_is_right(output, expected.detach())
        for actual, right in zip([x, *ours.parameters()], [exact_x, *exact.parameters()], strict=True):
            # A bias that batch norm takes away has no gradient but rounding.
            if right.grad.norm() > 1e-9:
                errors.append(((actual.grad.cpu() - right.grad).norm() / right.grad.norm()).item())
    # Rounding turns a ReLU or a maximum that is close to a tie now and then, which moves gradients by some thousandths.
    assert max(errors) < 2e-2
    assert statistics.median(errors) < 1e-5
