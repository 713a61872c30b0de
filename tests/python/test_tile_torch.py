"""Tile functions among PyTorch's operators."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from device_checks import moved, sample

import tenun
import tenun.torch

PRODUCT = tenun.tile("function (A[M, K], B[K, N]) -> (C) { C[i, j : M, N] = +(A[i, k] * B[k, j]); }")
CONVOLUTION = tenun.tile("""function (I[N, C, H, W], K[D, C, R, S], Stride) -> (O) {
    O[n, d, y, x : N, D, (H - 1) / Stride + 1, (W - 1) / Stride + 1] =
        +(I[n, c, Stride * y + r - R / 2, Stride * x + s - S / 2] * K[d, c, r, s]);
}""")
DEVICES = ["cpu", "tenun"]


def leaf(*shape, seed=0, dtype=torch.float32):
    return sample(*shape, seed=seed, dtype=dtype).requires_grad_()


def derivatives(function, arguments):
    """The result, the gradients of a loss, and the gradients of a penalty on those."""
    result = function(*arguments)
    first = torch.autograd.grad(result.sin().sum(), arguments, create_graph=True, materialize_grads=True)
    second = torch.autograd.grad(sum(g.square().sum() for g in first), arguments, materialize_grads=True)
    return result, first, second


def assert_derivatives_match(function, oracle, *arguments, device="tenun"):
    actual = derivatives(function, moved(arguments, device))
    assert actual[0].device.type == device
    torch.testing.assert_close(actual, derivatives(oracle, arguments), check_device=False)


@pytest.mark.parametrize(
    ("statements", "oracle"),
    [
        ("O = sin(A) * cos(B) - tan(A) / exp(B);", lambda a, b: a.sin() * b.cos() - a.tan() / b.exp()),
        ("O = asin(A) + acos(B) * atan(A);", lambda a, b: a.asin() + b.acos() * a.atan()),
        ("O = sinh(A) * cosh(B) + tanh(A) * -sigmoid(B);", lambda a, b: a.sinh() * b.cosh() - a.tanh() * b.sigmoid()),
        ("O = asinh(A) * acosh(B + 2) + atanh(A);", lambda a, b: a.asinh() * (b + 2).acosh() + a.atanh()),
        (
            "O = sqrt(A + 1) * log(B + 1) + abs(A) * relu(B);",
            lambda a, b: (a + 1).sqrt() * b.log1p() + a.abs() * b.relu(),
        ),
        ("O = pow(A + 1, B) + pow(A, 3) + pow(B + 1, 1.5);", lambda a, b: (a + 1) ** b + a**3 + (b + 1) ** 1.5),
        ("O = max(A, B) * min(A, 0) + floor(A);", lambda a, b: a.maximum(b) * a.minimum(0 * a) + a.floor()),
        ("O = A < B ? A * A : as_float(B, 64);", lambda a, b: torch.where(a < b, a * a, b)),
        ("O = gather(reshape(A, 6), index(B, 0) / 2) * B;", lambda a, b: a[0, [0, 0, 1]] * b),
        ("O = scatter(B * B, index(B, 0) / 2, A);", lambda a, b: torch.stack([b[0] ** 2 + b[1] ** 2, b[2] ** 2])),
        ("O[i : 2] = *(A[i, j] + B[j]);", lambda a, b: (a + b).prod(1)),
        ("T = A * (A > 0); O[j : 3] = *(T[i, j]);", lambda a, b: (a * (a > 0))[0] * (a * (a > 0))[1]),
        ("O[i : 2] = >(A[i, j] * B[j]);", lambda a, b: (a * b).amax(1)),
    ],
)
def test_two_derivatives_are_pytorchs(statements, oracle):
    a = torch.tensor([[0.0, -0.5, 0.75], [-0.25, 0.5, 0.125]], dtype=torch.float64, requires_grad=True)
    b = torch.tensor([0.625, -0.5, 0.5], dtype=torch.float64, requires_grad=True)
    assert_derivatives_match(tenun.tile(f"function (A, B) -> (O) {{ {statements} }}"), oracle, a, b)


@pytest.mark.parametrize(("device", "stride"), [("cpu", 1), ("tenun", 2)])
def test_a_convolution_is_pytorchs(device, stride):
    x, w = leaf(2, 3, 7, 6, dtype=torch.float64), leaf(4, 3, 3, 3, dtype=torch.float64)
    assert_derivatives_match(
        lambda x, w: CONVOLUTION(x, w, stride), lambda x, w: F.conv2d(x, w, None, stride, 1), x, w, device=device
    )


def convolve_tap_by_tap(x, w, stride):
    """It pads the products rather than the image, so what lies outside is never multiplied."""
    taps, total = w.shape[2], 0
    for r, s in itertools.product(range(taps), repeat=2):
        products = (x[:, None] * w[:, :, r, s, None, None]).sum(2)
        half = taps // 2
        total = total + F.pad(products, (half - s, s - half, half - r, r - half))
    return total[:, :, ::stride, ::stride]


@pytest.mark.parametrize(("size", "taps", "stride"), [(6, 3, 1), (7, 3, 2), (9, 5, 1), (3, 5, 1)])
def test_an_infinity_meets_nothing_outside_a_convolution(size, taps, stride):
    # All is positive, so only a product with the padding could give NaN.
    x, w = sample(2, 4, size, size).abs(), sample(5, 4, taps, taps).abs()
    gradient = sample(*CONVOLUTION(x.to("meta"), w, stride).shape).abs()
    w[0, 0, 0, 0] = w[1, 1, -1, 1] = gradient[0, 2, 0, 0] = gradient[1, 3, -1, 1] = torch.inf

    def results(convolve, x, w, gradient):
        y = convolve(x.requires_grad_(), w.requires_grad_(), stride)
        return y, torch.autograd.grad(y, w, gradient)

    actual = results(CONVOLUTION, *moved((x, w, gradient), "tenun"))
    torch.testing.assert_close(actual, results(convolve_tap_by_tap, x, w, gradient), check_device=False)


@pytest.mark.parametrize(
    "statement",
    [
        "O[i : 1] = >(A[i + k] * B[k]), k - i < 2;",
        "O[i : 2] = >(A[k] * B[k]), k - i < 1;",
        "O[i : 2] = <(A[k] * B[k]), i - k < 3;",
        "O[i : 2] = *(A[k] * B[k]), i - k < 3;",
        "O[i + k : 2] = *(A[i] * B[k]);",
    ],
)
def test_a_term_that_is_left_out_has_no_part_in_the_gradient_of_any_aggregate(statement):
    function = tenun.tile(f"function (A, B) -> (O) {{ {statement} }}")

    def gradient(unused):
        a = torch.tensor([1.0, 2, 3], device="tenun", requires_grad=True)
        return torch.autograd.grad(function(a, torch.tensor([4.0, 5, unused], device="tenun")).sum(), a)

    torch.testing.assert_close(gradient(torch.inf), gradient(6))


def test_it_is_planned_as_the_built_in_operator_is():
    """Plans are found by their graphs, so a second one is built only if the graph differs."""
    a, x, w = (sample(*shape).to("tenun") for shape in [(24, 24), (2, 8, 9, 9), (8, 8, 3, 3)])
    torch.tenun.synchronize()
    convolution = tenun.tile("""function (I[N, C, H, W], K[D, C, R, S]) -> (O) {
        O[n, d, y, x : N, D, H - R + 1, W - S + 1] = +(I[n, c, y + r, x + s] * K[d, c, r, s]);
    }""")
    expected = (a @ a).relu().cpu(), F.conv2d(x, w).relu().cpu()
    plans = tenun.stats()["plans_built"]
    torch.testing.assert_close((PRODUCT(a, a).relu().cpu(), convolution(x, w).relu().cpu()), expected)
    assert tenun.stats()["plans_built"] == plans


def test_it_is_recorded_and_fuses_with_its_neighbours():
    x = sample(5, 7).to("tenun")
    function = tenun.tile("function (X[M, N]) -> (O) { S[i : M] = +(X[i, j]); O = S / N; }")
    torch.tenun.synchronize()
    launched = tenun.stats()["kernels_launched"]
    y = function(x.tanh()).exp()
    assert tenun.stats()["kernels_launched"] == launched
    torch.tenun.synchronize()
    assert tenun.stats()["kernels_launched"] == launched + 1
    torch.testing.assert_close(y.cpu(), x.cpu().tanh().mean(1).exp())


@pytest.mark.parametrize("device", DEVICES)
def test_an_unused_output_has_no_part_in_the_gradient(device):
    x = torch.tensor([0.0, 2.0], device=device, requires_grad=True)
    square, _, positive = tenun.tile("function (X) -> (S, L, P) { S = X * X; L = log(X); P = X > 0; }")(x)
    square.mul_(2).sum().backward()
    assert (x.grad.tolist(), positive.tolist(), positive.requires_grad) == ([0, 8], [False, True], False)


@pytest.mark.parametrize("device", DEVICES)
def test_views_half_types_and_other_arguments(device):
    function = tenun.tile("function (A, B, C) -> (O) { O = A * B + C; }")
    a = torch.arange(12.0).reshape(3, 4).to(device, torch.bfloat16).requires_grad_()
    result = function(a.T[1:], np.int32([1, 2, 3]), 0.5)
    torch.testing.assert_close(result, a.T[1:] * torch.tensor([1, 2, 3], device=device) + 0.5)
    result.sum().backward()
    assert (a.grad.dtype, a.grad.tolist()) == (torch.bfloat16, [[0, k, k, k] for k in (1, 2, 3)])
    assert function(a[:0], torch.tensor(2), True).shape == (0, 4)


@pytest.mark.parametrize("device", DEVICES)
def test_the_transforms_of_torch_func(device):
    a, b = sample(2, 3), sample(3, 2, seed=1)

    def transformed(product, a, b):
        return torch.func.hessian(lambda a: product(a, b).sin().sum())(a), torch.vmap(product)(
            a[:, None], b.expand(2, 3, 2)
        )

    expected = transformed(torch.matmul, a, b)
    torch.testing.assert_close(
        transformed(PRODUCT, a.to(device), b.to(device)), expected, check_device=False, rtol=1e-4, atol=1e-4
    )


def test_under_torch_compile_and_inference_mode():
    a = sample(3, 3).to("tenun")
    with torch.inference_mode():
        expected = PRODUCT(a + 1, a) * 2
    torch.testing.assert_close(torch.compile(lambda a: PRODUCT(a + 1, a) * 2, backend="tenun")(a), expected)


def test_tensors_without_values_give_shapes():
    result = PRODUCT(torch.empty(1 << 20, 7, device="meta"), sample(7, 1 << 20).to("tenun"))
    assert (result.device.type, result.shape) == ("meta", (1 << 20, 1 << 20))


def test_mistakes_are_raised_at_the_call():
    a = sample(2, 3).to("tenun")
    with pytest.raises(ValueError, match=r"line 1, column 22: the dimension 'K' is 2 here.*\n  function"):
        PRODUCT(a, a)
    with pytest.raises(ValueError, match="several values"):
        tenun.tile("function (A) -> (O) { O[i + j : 4] = =(A[i, j]); }")(a)
    with pytest.raises(ValueError, match="not on cpu and tenun"):
        PRODUCT(a, sample(3, 2))
    with pytest.raises(TypeError, match="complex64"):
        PRODUCT(a.cpu() + 1j, a.cpu())
    torch.testing.assert_close(PRODUCT(a, a.T), a @ a.T)


@pytest.mark.parametrize(("name", "oracle"), [("softmax", torch.softmax), ("logsoftmax", torch.log_softmax)])
def test_softmaxes_of_rows(name, oracle):
    function = tenun.tile(f"function (A[R, C]) -> (O) {{ O = builtin_{name}(A, R, C); }}")
    assert_derivatives_match(function, lambda a: oracle(a, 1), leaf(3, 5, dtype=torch.float64))
    large = torch.tensor([[1e4, 0, -torch.inf]])
    torch.testing.assert_close(function(large), oracle(large, 1))
    with pytest.raises(ValueError, match="takes a matrix and its two sizes"):
        tenun.tile(f"function (A[R, C]) -> (O) {{ O = builtin_{name}(A, C, R); }}")(large)


def test_reverse_grad_changes_only_the_gradient():
    x = leaf(3, 5)
    y = tenun.tile("function (A, Factor) -> (O) { O = reverse_grad(A, Factor) + 2 * A; }")(x, 0.5)
    y.sum().backward()
    torch.testing.assert_close((y, x.grad), (3 * x, torch.full_like(x, 1.5)))
