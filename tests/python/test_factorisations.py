"""LU, Cholesky and QR factorisations, and what is solved with them."""

import os
import subprocess
import sys

import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample
from torch import linalg

import tenun


@pytest.fixture
def no_lapack(monkeypatch):
    """Has Tenun's own kernels take all sizes."""
    monkeypatch.setenv("TENUN_FALLBACK", "error")


def matrices(*shape, dtype=torch.float64, seed=0):
    if dtype.is_complex:
        return torch.view_as_complex(sample(*shape, 2, dtype=dtype.to_real(), seed=seed))
    return sample(*shape, dtype=dtype, seed=seed)


def with_cholesky(a, b):
    upper = linalg.cholesky(a @ a.mH + torch.eye(3, device=a.device), upper=True)
    return upper, torch.cholesky_solve(b, upper, upper=True), torch.cholesky_inverse(upper.mH)


CALLS = {
    "solve": lambda a, b: [linalg.solve(a, b), linalg.solve(a[0], b.mT, left=False), linalg.solve(a, b[..., 0])],
    "inverse_and_determinant": lambda a, b: [linalg.inv(a), linalg.det(a), *linalg.slogdet(a.mT)],
    "lu": lambda a, b: [*linalg.lu(a[..., :2]), linalg.lu_solve(*linalg.lu_factor(a), b, adjoint=True)],
    "triangular": lambda a, b: linalg.solve_triangular(a.mH, b.mT, upper=True, left=False, unitriangular=True),
    "cholesky": with_cholesky,
    "qr": lambda a, b: [
        *linalg.qr(a[:, :2]),
        *linalg.qr(b, "complete"),
        torch.ormqr(*torch.geqrf(b), b, transpose=True),
    ],
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.usefixtures("no_lapack")
def test_values_and_gradients_are_the_cpus(name, dtype):
    a = matrices(2, 3, 3, dtype=dtype).requires_grad_(not dtype.is_complex)
    assert_matches_cpu(CALLS[name], a, matrices(2, 3, 2, dtype=dtype, seed=1))


@pytest.mark.usefixtures("no_lapack")
def test_ties_and_zeros_give_the_pivots_and_the_info_of_lapack():
    a = torch.tensor([[[1, 2, 0], [1, 0, 1], [-2, -2, 1]], [[0, 1, 1], [0, 2, 2], [0, 2, 2]]], dtype=torch.float64)
    assert_matches_cpu(lambda a: [*linalg.lu_factor_ex(a), linalg.cholesky_ex(a).info, *torch.geqrf(a.triu())], a)


@pytest.mark.parametrize(
    "shapes", [[(0, 3, 3), (0, 3, 2)], [(2, 1, 3, 3), (2, 1, 3, 0)], [(2, 0, 0), (2, 0, 2)], [(2, 1, 3, 3), (4, 3, 2)]]
)
@pytest.mark.usefixtures("no_lapack")
def test_batches_may_be_empty_and_broadcast(shapes):
    def solutions(a, b):
        solved = [linalg.solve(a, b), linalg.solve_triangular(a, b, upper=False), torch.cholesky_solve(b, a)]
        return *solved, linalg.lu_solve(*linalg.lu_factor(a), b), linalg.det(a), *linalg.qr(b)

    assert_matches_cpu(solutions, matrices(*shapes[0]), matrices(*shapes[1], seed=1))


@pytest.mark.usefixtures("no_lapack")
def test_a_nan_stays_in_its_matrix_and_is_ignored_in_the_other_triangle():
    a = matrices(3, 3, 3) + 20 * torch.eye(3)
    a[1, 0, 2] = torch.nan
    assert_matches_cpu(lambda a: [linalg.det(a), linalg.inv(a)[::2], linalg.qr(a).R, linalg.cholesky_ex(a.mT).info], a)
    assert_matches_cpu(lambda a: [linalg.cholesky(a), linalg.solve_triangular(a, a.tril(), upper=False)], a)


@pytest.mark.parametrize(
    "function", [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a), torch.cholesky_inverse]
)
@pytest.mark.usefixtures("no_lapack")
def test_a_singular_matrix_raises_as_on_the_cpu(function):
    a = torch.eye(3, dtype=torch.float64).repeat(2, 1, 1)
    a[1, 2, 2] = 0
    messages = []
    for device in ("cpu", "tenun"):
        with pytest.raises(linalg.LinAlgError) as raised:
            function(a.to(device))
        messages.append(str(raised.value).splitlines()[0])
    assert messages[1].startswith(messages[0])


@pytest.mark.usefixtures("no_lapack")
def test_mistakes_are_refused():
    a = matrices(2, 3, 3)
    assert_refused_like_cpu(linalg.solve, a, a[:, :2])
    assert_refused_like_cpu(linalg.solve, a, a.float())
    assert_refused_like_cpu(linalg.inv, a[:, :2])
    assert_refused_like_cpu(lambda a, pivots: linalg.lu_solve(a, pivots, a).cpu(), a, torch.full((2, 3), 4).int())


def factors_of(a):
    return *linalg.lu_factor_ex(a), *linalg.lu(a), *torch.geqrf(a), *linalg.qr(a, "complete")


def solutions_of(a, b):
    factors, pivots = linalg.lu_factor(a)
    lower = linalg.cholesky(a @ a.mH)
    solved = [linalg.solve(a, b), linalg.lu_solve(factors, pivots, b, adjoint=True), torch.cholesky_solve(b, lower)]
    return *solved, lower, torch.ormqr(*torch.geqrf(a), b), linalg.solve_triangular(lower.mH, b, upper=True)


def well_conditioned(*shape, dtype):
    """Unitary matrices, which still need their rows exchanged, with a little noise."""
    return (
        linalg.qr(matrices(*shape, dtype=dtype)).Q.contiguous() + matrices(*shape, dtype=dtype, seed=2) / shape[-1] / 20
    )


def assert_near_cpu(function, *arguments):
    """For long chains of roundings. Each result is compared with its own greatest element."""
    fallbacks = tenun.stats()["fallbacks"]
    tolerance = 1000 * torch.finfo(arguments[0].dtype).eps
    for actual, expected in zip(function(*(x.to("tenun") for x in arguments)), function(*arguments), strict=True):
        size = expected.abs().max().item() if expected.dtype != torch.int32 else 0
        torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=tolerance * size)
    assert tenun.stats()["fallbacks"] == fallbacks


# A CPU puts small matrices side by side in its vectors, and cuts the columns of others into vectors.
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 1, 1), torch.float32),
        ((21, 7, 4), torch.float32),
        ((5, 2, 6), torch.complex128),
        ((2, 35, 19), torch.float32),
        ((1, 9, 40), torch.float64),
        ((3, 70, 2), torch.complex64),
    ],
)
@pytest.mark.usefixtures("no_lapack")
def test_factors_of_any_shape_and_order_in_memory(shape, dtype):
    a = matrices(*shape, dtype=dtype)
    assert_near_cpu(factors_of, a)
    assert_near_cpu(factors_of, a.mT.contiguous().mT)


@pytest.mark.parametrize(
    ("batch", "order", "sides", "dtype"),
    [(37, 5, 19, torch.float32), (9, 3, 1, torch.complex64), (2, 37, 70, torch.float32), (1, 18, 3, torch.complex128)],
)
@pytest.mark.usefixtures("no_lapack")
def test_solutions_for_any_number_of_sides(batch, order, sides, dtype):
    a = well_conditioned(batch, order, order, dtype=dtype)
    assert_near_cpu(solutions_of, a, matrices(batch, order, sides, dtype=dtype, seed=1))


@pytest.mark.parametrize(("order", "dtype"), [(64, torch.float32), (71, torch.float32), (37, torch.complex128)])
@pytest.mark.usefixtures("no_lapack")
def test_one_side_is_solved_for_along_rows_and_along_columns(order, dtype):
    def with_triangles(a, b):
        return [linalg.solve_triangular(triangle, b, upper=up) for triangle, up in [(a, False), (a.mT, True)]]

    a, b = well_conditioned(2, order, order, dtype=dtype), matrices(2, order, 1, dtype=dtype, seed=1)
    assert_near_cpu(solutions_of, a, b)
    lower = (a + 3 * torch.eye(order)).tril() + torch.full_like(a, torch.nan).triu(1)
    assert_near_cpu(with_triangles, lower.contiguous(), b)
    assert_near_cpu(with_triangles, lower.mT.contiguous().mT, b)


def test_long_reflections_are_applied_to_many_sides():
    def products(factors, scales, c):
        return linalg.householder_product(factors, scales), torch.ormqr(factors, scales, c, transpose=True)

    assert_near_cpu(products, *torch.geqrf(sample(20001, 7)), sample(20001, 11, seed=1))


@pytest.mark.parametrize("rows", [3, 40])
def test_given_pivots_make_a_permutation(rows):
    assert_matches_cpu(torch.lu_unpack, *linalg.lu_factor(matrices(19, rows, 5)))


@pytest.mark.usefixtures("no_lapack")
def test_sizes_may_change_from_call_to_call():
    def results(a, b):
        return linalg.solve(a, b), linalg.solve(a, b[..., :1]), *linalg.qr(b), linalg.cholesky(a @ a.mT)

    for step in range(8):
        order = 17 + step
        assert_near_cpu(
            results, well_conditioned(2, order, order, dtype=torch.float64), matrices(2, order, 5 + step % 3)
        )
    for batch in range(17, 31, 2):
        assert_near_cpu(results, well_conditioned(batch, 3, 3, dtype=torch.float64), matrices(batch, 3, 2))


@pytest.mark.usefixtures("no_lapack")
def test_failures_stay_in_their_matrices_among_many():
    a = torch.eye(4, dtype=torch.float64).repeat(11, 1, 1) * 4 + 0.5
    a[2, 2], a[2, :, 2], a[9, 1, 1], a[5] = 0, 0, torch.nan, 0
    others = [0, 1, 3, 4, 6, 7, 8, 10]

    def results(a):
        return (
            linalg.lu_factor_ex(a).info,
            linalg.cholesky_ex(a[:9]).info,
            linalg.inv_ex(a).inverse[others],
            linalg.det(a),
        )

    assert_matches_cpu(results, a)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.usefixtures("no_lapack")
def test_squares_may_be_out_of_range(scale):
    a = well_conditioned(2, 6, 6, dtype=torch.complex64)
    assert_near_cpu(lambda a: [*linalg.qr(a), linalg.inv(a)], a * scale)


def run_tests(selection, **settings):
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", __file__, "-k", selection]
    finished = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout


def test_the_loops_of_other_devices_agree():
    run_tests("values_and_gradients or ties_and_zeros or among_many or any_size", TENUN_DISABLE="matrix_routines")


@pytest.mark.skipif(os.environ.get("TENUN_DEVICE") != "cpu", reason="Other devices take fewer sizes.")
def test_a_cpu_takes_small_and_middling_matrices_and_leaves_a_large_one_to_lapack(recwarn):
    for shape in [(3, 3), (500, 32, 32), (128, 128)]:
        assert_near_cpu(lambda a: [linalg.inv(a)], well_conditioned(*shape, dtype=torch.float32))
    assert_matches_cpu(linalg.inv, matrices(390, 390), falls_back=True)


@pytest.mark.usefixtures("no_lapack")
def test_the_kernels_do_not_grow_in_number_with_the_order():
    before = tenun.stats()["kernels_compiled"]
    assert_matches_cpu(linalg.lu_factor, matrices(390, 390))
    assert tenun.stats()["kernels_compiled"] - before < 100


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex128])
def test_matrix_exponentials_of_different_norms(dtype):
    scales = torch.tensor([0, 1e-3, 0.1, 1.0 if dtype != torch.float32 else 0.2])[:, None, None]
    a = (matrices(4, 5, 5, dtype=dtype) * scales).requires_grad_(dtype == torch.float64)
    assert_matches_cpu(lambda a: [linalg.matrix_exp(a), linalg.matrix_exp(a[:, :1, :1])], a)
    assert_refused_like_cpu(linalg.matrix_exp, a[:, :2].detach())


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 5, 3), torch.float64),
        ((90, 67), torch.float64),
        ((500, 300), torch.float64),
        ((2, 20, 18), torch.complex128),
    ],
)
def test_given_factors_are_expanded_at_any_size(shape, dtype):
    def expanded(a, factors, scales, lu, pivots):
        applied = [torch.ormqr(factors, scales, a), torch.ormqr(factors, scales, a.mT, left=False, transpose=True)]
        return *applied, linalg.householder_product(factors, scales[..., :-1]), *torch.lu_unpack(lu, pivots)

    a = matrices(*shape, dtype=dtype)
    factors, scales = torch.geqrf(a)
    factors[..., 0, :] = torch.nan
    assert_matches_cpu(expanded, a, factors, scales, *linalg.lu_factor(a))


def test_reflections_that_do_not_fit_are_refused():
    assert_refused_like_cpu(linalg.householder_product, matrices(2, 3), matrices(2))
    assert_refused_like_cpu(linalg.householder_product, matrices(4, 2), matrices(3))
    assert_refused_like_cpu(torch.ormqr, matrices(4, 2), matrices(2), matrices(3, 3))
