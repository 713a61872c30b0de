"""The rules of docs/tile.md, on NumPy's arrays."""

import concurrent.futures
import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tenun

X = np.array([[0.25, -0.5, 0.75], [-0.125, 0.625, 0]], np.float32)
INTEGERS = np.array([-7, -1, 0, 3, 100], np.int32)
SUMS = "function (A[M, N]) -> (O) {\n  // Along the rows: Σ\n  O[i : M] = +(A[i, j]);\n}\n"


def run(statements, *arguments, inputs="A"):
    return tenun.tile(f"function ({inputs}) -> (O) {{ {statements} }}")(*arguments)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [(name, getattr(np, name)) for name in ["abs", "sqrt", "exp", "log", "floor", "ceil", "round"]]
    + [(name + h, getattr(np, name + h)) for name in ["sin", "cos", "tan"] for h in ["", "h"]]
    + [(f"a{name}{h}", getattr(np, f"arc{name}{h}")) for name in ["sin", "cos", "tan"] for h in ["", "h"]]
    + [("relu", lambda x: np.maximum(x, 0)), ("sigmoid", lambda x: 1 / (1 + np.exp(-x)))],
)
def test_a_function_of_a_tensor_and_of_a_number(name, oracle):
    x = np.array([-1.75, -0.25, 0.625, 2.25], np.float32)
    with np.errstate(invalid="ignore"):
        expected = oracle(x)
    np.testing.assert_allclose(run(f"O = {name}(A);", x), expected, rtol=1e-6)
    np.testing.assert_allclose([run(f"O = {name}({number});", x) for number in x], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-A * 2 + 1 - A", -3 * INTEGERS + 1),
        ("A / 2", np.int32([-3, 0, 0, 1, 50])),
        ("A / 2.0", np.float32(INTEGERS / 2)),
        ("A + N / 2 + -N / 2", INTEGERS - 1),
        ("(A << 1 + 1) >> 1", INTEGERS * 2),
        ("A & 6 | 1", INTEGERS & 6 | 1),
        ("A ^ 6 | 3", INTEGERS ^ 7),
        ("~A", ~INTEGERS),
        ("~(A > 0) & A != -1", np.array([True, False, True, False, False])),
        ("(A >= 0) + (A <= 0) + (A == 3)", np.int32([1, 1, 2, 2, 1])),
        ("A < 0 ? -1 : A > 0 ? 1 : 0", np.sign(INTEGERS)),
        ("N > 9 ? 1 : A", INTEGERS),
        ("cond(cmp_lt(A, 0), neg(A), mul(A, 2))", np.int32([7, 1, 0, 6, 200])),
        ("max(A, 0) + min(A, N)", np.int32([-7, -1, 0, 6, 105])),
        ("pow(A, 2)", np.float32(INTEGERS**2)),
        ("round(A * 0.5)", np.float32([-4, -1, 0, 2, 50])),
        ("as_uint(A, 8)", INTEGERS.astype(np.uint8)),
        ("as_uint(A, 8) + 300", INTEGERS.astype(np.uint8).astype(np.int32) + 300),
        ("as_uint(A, 8) + as_int(A, 8)", INTEGERS.astype(np.uint8) + INTEGERS.astype(np.int8)),
        ("as_int(A * 0.75, 64)", np.int64([-5, 0, 0, 2, 75])),
        ("as_float(A, 16) * 0.5 + A", np.float16(INTEGERS * 1.5)),
        ("as_float(A, 64) * 0 + sqrt(N)", np.full(5, np.sqrt(5))),
        ("as_bool(A)", INTEGERS != 0),
        ("index(reshape(A, 1, N), 1)", np.int32([range(5)])),
        ("shape(reshape(A, N, 1))", np.int32([5, 1])),
        ("scatter(A, index(A, 0) / 2, A)", np.int32([-8, 3, 100, 0, 0])),
        ("gather(A, as_uint(4, 8))", np.array(100, np.int32)),
        ("N * 1e1", np.array(50, np.float32)),
    ],
)
def test_an_expression_has_its_value_and_type(expression, expected):
    assert_same(run(f"O = {expression};", INTEGERS, inputs="A[N]"), expected)


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("O[i : 2 * N] = =(A[i / 2]);", np.stack([INTEGERS, 0 * INTEGERS], 1).ravel()),
        ("O[i / 2 : N] = +(A[i]);", np.int32([-7, 0, 100, 0, 0])),
        ("O[i, i : N, N] = =(A[i]);", np.diag(INTEGERS)),
        ("O[2i + j : 2 * N] = =(A[i]), j < 2;", INTEGERS.repeat(2)),
        ("Half = N / 2; O[i : max(Half, 1)] = >(A[i + Half]);", np.int32([0, 3])),
        ("O[:] = +(A[i] == A[j]);", np.array(5, np.int32)),
        ("O[i, j : N, N] = =(A[i] == A[j]);", np.eye(5, dtype=bool)),
        ("B = A > 0; O[i : N] = <(B[i + j]), j < 2;", np.array([False, False, False, True, True])),
        ("Nine = 9; O[i + 3 : N] = =(A[i]) default Nine;", np.int32([9, 9, 9, -7, -1])),
        ("[[pid(sum)]] [[fast(A, b)]] O[i:N]==(A[i]) no_defract;", INTEGERS),
        ("O[i : N] = +(A[k]), i - k < 1000000000000000;", INTEGERS.cumsum(dtype=np.int32)),
        ("O[i : 0] = +(A[i]);", np.int32([])),
        ("O[] = *(A[i]), i < 0;", np.array(0, np.int32)),
    ],
)
def test_a_contraction_has_its_value_and_type(statements, expected):
    assert_same(run(statements, INTEGERS, inputs="A[N]"), expected)


def test_what_a_constraint_or_an_edge_leaves_out_is_not_multiplied():
    a = np.float32([1, 2, np.inf])
    assert_same(run("O[i : 3] = +(A[i] * A[k]), i - k < 3;", a), np.float32([1, 6, np.inf]))
    assert_same(run("O[i : 4] = +(A[i + k] * A[k]);", a), np.float32([np.inf, np.inf, np.inf, 0]))
    assert_same(run("O[i + k : 3] = +(A[i] * A[k]);", a), np.float32([1, 4, np.inf]))
    assert_same(run("O[i : 4] = >(A[i + k] * A[k]);", a), np.float32([np.inf, np.inf, np.inf, 0]))


@pytest.mark.parametrize("outputs", [1, 2, 40])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_an_edge_is_left_out_of_a_convolution_of_any_size(outputs, value):
    kernel = np.ones((3, 1, outputs), np.float32)
    kernel[0] = value
    statement = "O[n, i, o : N, L, D] = +(A[n, i + t - 1, c] * K[t, c, o]);"
    result = run(statement, np.ones((outputs, 4, 1), np.float32), kernel, inputs="A[N, L, C], K[T, C, D]")
    assert_same(result, np.broadcast_to(np.float32([[2], [value], [value], [value]]), (outputs, 4, outputs)))


def test_the_work_is_that_of_the_terms_that_count():
    """A box around the original indices would have 10^12 points."""
    long, taps = np.ones(10**6, np.float32), np.float32([1, 2, 4])
    result = run("O[2i + k : 2 * N + 1] = +(A[i] * W[k]);", long, taps, inputs="A[N], W")
    assert_same(result, np.float32([1, *[2, 5] * (10**6 - 1), 2, 4]))


def test_half_types_are_summed_in_float32():
    assert_same(run("O[] = +(A[i]);", np.ones(4000, np.float16)), np.array(4000, np.float16))


def test_numbers_are_arguments_and_sizes():
    function = tenun.tile("function (A[N], Step, Scale[]) -> (O) { S[i : N / Step] = =(A[Step * i]); O = S * Scale; }")
    assert_same(function(INTEGERS, 2, 0.5), np.float32([-3.5, 0]))
    compiled = tenun.stats()["kernels_compiled"]
    assert_same(function(INTEGERS, 2, 1.5), np.float32([-10.5, 0]))
    assert tenun.stats()["kernels_compiled"] == compiled
    assert_same(function(INTEGERS, 1, 2), INTEGERS * 2)


@pytest.mark.parametrize(
    "array",
    [X.T, X[::-1, ::2], X.astype(">f4"), np.broadcast_to(X[0], (4, 3)), X[:0], X[:, :0], X.tolist(), np.int64(X * 8)],
)
def test_arrays_may_lie_in_any_way(array):
    np.testing.assert_array_equal(tenun.tile(SUMS)(array), np.sum(array, 1))


def test_results_are_new_arrays_that_follow_their_inputs():
    function, x = tenun.tile("function (A) -> (O, A, O) { O = A; }"), X.copy()
    first, second, third = function(x)
    first += 1
    x *= 2
    assert_same([second, third], [X, X])
    assert_same(function(x)[0], X * 2)


def test_a_function_is_copied_and_shared_among_threads():
    function = copy.deepcopy(pickle.loads(pickle.dumps(tenun.tile(SUMS))))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(function, [X * k for k in range(20)])), [X.sum(1) * k for k in range(20)])


def test_arrays_need_no_framework():
    program = f"""if True:
        import sys, tenun
        function = tenun.tile({SUMS!r})
        print("numpy" in sys.modules, function([[1, 2]]), "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False [3] False\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_source_as_editors_save_it(mark, ending):
    source = mark + SUMS.replace("\n", ending).replace("  ", "\t")
    assert_same(tenun.tile(source)(X), X.sum(1))
    with pytest.raises(ValueError) as raised:
        tenun.tile(source.replace("+(A", "+(B"))
    assert str(raised.value).split("\n") == [
        "line 3, column 15: 'B' is no input or dimension, and no earlier statement assigns it",
        "  \tO[i : M] = +(B[i, j]);",
        "  \t             ^",
    ]


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("O = A @$ A;", "no character '\\$'"),
        ("O = A @− 1;", "no character '−'"),  # noqa: RUF001
        ("O = A; @# Why", "comment begins with //"),
        ("@o = A;", "begins with a capital"),
        ("O = @a;", "begin with a capital"),
        ("O = A@[0, 0];", "only in a contraction"),
        ("O = 0 < A @< 1;", "do not chain"),
        ("O = @erfc(A);", "no function 'erfc'"),
        ("O = @pow(A);", "takes 2 arguments, not 1"),
        ("O = @99999999999999999999;", "does not fit"),
        ("O = 4611686018427387904 @* 4;", "does not fit"),
        ("O = A @& 1;", "as_int"),
        ("O = A @+ shape(A);", "cannot broadcast"),
        ("O = N @/ (M - 2);", "by zero"),
        ("O = 1 @/ as_int(A, 32);", "by zero"),
        ("O = @as_float(A, 8);", r"\[16,32,64\] bits, not 8"),
        ("O = @reshape(A, 7);", "cannot become"),
        ("O = @index(A, 2);", "no axis 2"),
        ("O = @gather(A, A);", "rows are integers"),
        ("O = A; @O = A;", "'O' has a value already"),
        ("@N = 3; O = A;", "'N' has a value already"),
        ("O[i@] = +(A[i, j]);", "expected ',' or ':'"),
        ("@O[i, j : M] = +(A[i, j]);", "a size for each index"),
        ("O[i : M] = @-(A[i, j]);", "aggregations"),
        ("O[i : M] = +(A[i, j] @- A[i, j]);", "a body such as"),
        ("O[i : M] = +(@A[i]);", "needs 2 indices, not 1"),
        ("O[i : M] = +(A[i, i @* j]);", "linear"),
        ("O[i : M] = +(A[i, @0.5]);", "integers"),
        ("O[i : M] = +(A[i, j @/ 0]);", "by zero"),
        ("O[i : M] = +(A[i, j]), j @<= 2;", "index < size"),
        ("O[i : @A] = +(A[i, j]);", "this is a tensor"),
        ("O[i : @N / 2.0] = +(A[i, j]);", "whole number, but this is 1.5"),
        ("@O[i : M - N] = +(A[i, j]);", "negative size"),
        ("@O[i : M] = +(A[i, 0 * j]);", "nothing bounds the values of 'j'"),
        ("@O[i + j : M + N] = =(A[i, j]);", "several values to one element of 'O'"),
        ("@O[i : 5] = +(A[i, j]) default A;", "cannot broadcast"),
        ("@O[] = +(A[0, 0]), i < 1 << 30, j < 1 << 30;", r"limit is 2\^48"),
        ("@O[i, j : 1 << 30, 1 << 30] = +(A[i, j]);", r"more than 2\^56"),
        ("@O[] = +(A[0, 0])" + ", i < 2" * 33 + ";", "33 constraints, and the limit is 32"),
    ],
)
def test_a_mistake_is_pointed_at(marked, words):
    with pytest.raises(ValueError, match=words) as raised:
        run("\n" + marked.replace("@", "") + "\n", X, inputs="A[M, N]")
    first, line, pointer = str(raised.value).split("\n")
    assert first.startswith(f"line 2, column {marked.index('@') + 1}: ")
    assert line[2:].startswith(marked.replace("@", "")[:200])
    assert pointer.index("^") == marked.index("@") + 2


def test_arguments_that_do_not_fit():
    for arguments, words in [([], "takes 1 argument, but was given 0"), ([X[0]], r"rank 2, but was given .*\[3\]")]:
        with pytest.raises(ValueError, match=words):
            tenun.tile(SUMS)(*arguments)
    for argument, words in [(X + 1j, "complex64"), (None, "NoneType"), ("text", "str")]:
        with pytest.raises(TypeError, match=words):
            tenun.tile(SUMS)(argument)
    with pytest.raises(IndexError, match=r"gather \(line 1 .* out of bounds for size 5"):
        run("O = gather(A, A);", INTEGERS)


def test_the_limits_of_the_source():
    assert_same(run(f"O = {'-(' * 100}A{')' * 100};", X), X)
    assert_same(run(f"O = A{' + 1' * 1000};", INTEGERS), INTEGERS + 1000)
    for opening in ["(", "-", "abs(", "A ? A : "]:
        with pytest.raises(ValueError, match="limit is 200 levels") as raised:
            run(f"O = {opening * 100_000}", X)
        assert len(str(raised.value)) < 1000
    with pytest.raises(ValueError, match="limit is 1048576"):
        tenun.tile(SUMS + " " * 2**20)
    with pytest.raises(ValueError, match="expected 'function', but found the end"):
        tenun.tile("")


def test_literals_are_rounded_to_the_type_in_use_and_to_no_other():
    assert run("O = A + (A > 1 ? 0.1 : 0.2);", np.zeros(2)).tolist() == [0.2, 0.2]
    assert run("O = A == 0.1;", np.float16([0.1, 0.2])).tolist() == [True, False]
