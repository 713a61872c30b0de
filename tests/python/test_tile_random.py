"""Seeded contractions against enumeration. TENUN_TEST_SEED and TENUN_TEST_SCALE choose other and more of them."""

import itertools

import numpy as np
import pytest
import torch
from tile_programs import Contraction, Convolution, seeds

import tenun
import tenun.torch


@pytest.mark.parametrize("seed", seeds(200))
def test_result_is_that_of_enumeration(seed):
    contraction = Contraction(seed)
    generator = np.random.default_rng(seed)
    # Products of these are exact, and neither overflow nor vanish.
    values = [-1, 1, 1, 2, 0.5] if contraction.aggregate == "*" else range(-3, 4)
    inputs = [
        generator.choice(values, shape).astype(np.float64 if contraction.aggregate == "*" else np.float32)
        for shape in contraction.shapes
    ]
    expected = contraction.evaluate(*inputs)
    function = tenun.tile(str(contraction))
    if expected is None:
        with pytest.raises(ValueError, match="several values to one element of 'O'"):
            function(*inputs)
    else:
        actual = function(*inputs)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-12, err_msg=str(contraction))


@pytest.mark.parametrize("seed", seeds(20))
@pytest.mark.parametrize("kind", [Contraction, Convolution])
def test_infinities_reach_only_the_terms_that_count_in_a_sum_of_products_and_its_gradients(kind, seed):
    candidates = map(kind, itertools.count(1000 * seed))
    contraction = next(c for c in candidates if (c.aggregate, c.body, c.has_default) == ("+", "{} * {}", False))
    generator = np.random.default_rng(seed)
    values = [1, 2, 3, 4, 5, 6, np.inf]
    a, b, given = (np.array(generator.choice(values, shape)) for shape in [*contraction.shapes, contraction.shape])
    expected = y, by_a, by_b = [np.zeros_like(x) for x in (given, a, b)]
    for element, in_a, in_b in contraction.terms():
        y[element] += a[in_a] * b[in_b]
        by_a[in_a] += given[element] * b[in_b]
        by_b[in_b] += given[element] * a[in_a]

    leaves = [torch.tensor(x, dtype=torch.float32, device="tenun", requires_grad=True) for x in (a, b)]
    result = tenun.tile(str(contraction))(*leaves)
    actual = result, *torch.autograd.grad(result, leaves, torch.tensor(given).to(result))
    for ours, right in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours.detach().cpu(), right, err_msg=str(contraction))


@pytest.mark.parametrize("seed", seeds(50))
def test_two_derivatives_are_those_of_finite_differences(seed):
    contraction = Contraction(seed)
    generator = np.random.default_rng(seed)
    compared = 2 if "==" in contraction.body else 0
    inputs = [generator.uniform(0.8, 1.2, shape) for shape in contraction.shapes]
    inputs[:compared] = [generator.integers(0, 2, x.shape) for x in inputs[:compared]]
    if len(inputs) == compared or contraction.evaluate(*inputs) is None:
        return
    weights = generator.standard_normal(contraction.shape)
    direction = [generator.standard_normal(np.shape(x)) for x in inputs[compared:]]

    def loss(step):
        moved = [x + step * d for x, d in zip(inputs[compared:], direction, strict=True)]
        return (weights * contraction.evaluate(*inputs[:compared], *moved) ** 2).sum()

    def along(y):
        gradients = torch.autograd.grad(y, leaves, create_graph=True)
        return sum((g * torch.tensor(d, device="tenun")).sum() for g, d in zip(gradients, direction, strict=True))

    tensors = [torch.tensor(x, device="tenun") for x in inputs]
    leaves = [x.requires_grad_() for x in tensors[compared:]]
    source = str(contraction)
    first = along((torch.tensor(weights, device="tenun") * tenun.tile(source)(*tensors) ** 2).sum())
    second = along(first)
    step = 1e-5
    below, at, above = loss(-step), loss(0), loss(step)
    scale = (abs(weights) * contraction.evaluate(*inputs) ** 2).sum()
    assert first.item() == pytest.approx((above - below) / (2 * step), rel=1e-4, abs=1e-8 * scale), source
    assert second.item() == pytest.approx((above - 2 * at + below) / step**2, rel=1e-3, abs=1e-4 * scale), source
