"""Mutates Tile programs and their arguments, and runs and differentiates them under a memory cap.

Each mutant must give a result or a proper error. TENUN_FUZZ_SECONDS sets the time, and TENUN_TEST_SEED the first seed.
`python test_tile_fuzz.py SEED` repeats one mutant, and prints it.
"""

import random
import re
import sys
from pathlib import Path

import fuzzing
import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from test_tile import CASES
from tile_programs import Contraction

import tenun

TOKEN = re.compile(r"[\w.]+|->|[<>=!]=|<<|>>|\S")
SMALL = ["0", "1", "2", "3", "7", "64", "0.5", "1e30", "1e-320"]
HUGE = [str(2**power - less) for power in (31, 49, 56, 62, 63) for less in (0, 1)]
UNARY = "- ~ abs sqrt exp log floor ceil round relu sigmoid sin tan acos cosh tanh atanh as_bool as_int shape"
BINARY = "pow min max as_float as_int as_uint index reshape gather"
OPERATORS = "+ - * / < <= > >= == != & | ^ << >>"
STRAYS = [*"()[]{},;:?='#\0\r\n\t\ufeff\ud800é", "->", "//", "[[", "]]", "function", "default", "no_defract", "1e", "."]
TYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]


def expression(dice: random.Random, names: list[str], depth: int) -> str:
    if depth == 0:
        return dice.choice(dice.choices([names, SMALL, ["8", "16", "32"], HUGE], [20, 6, 1, 1])[0])
    a, b, c = (expression(dice, names, dice.randrange(depth)) for _ in range(3))
    unary, binary, operator = (dice.choice(words.split()) for words in (UNARY, BINARY, OPERATORS))
    forms = [f"{unary}({a})", f"{binary}({a}, {b})", f"({a} {operator} {b})", f"({a} ? {b} : {c})"]
    return dice.choices([*forms, f"scatter({a}, {b}, {c})", f"reshape({a}, {b}, {c})"], [8, 4, 10, 2, 1, 1])[0]


def original(dice: random.Random) -> tuple[str, list[np.ndarray]]:
    kind = dice.randrange(3)
    if kind == 0:
        source, arguments, _ = dice.choice(list(CASES.values()))
        return "function " + source, list(arguments)
    if kind == 1:
        contraction = Contraction(dice.getrandbits(32))
        return str(contraction), [np.ones(shape, np.float32) for shape in contraction.shapes]
    body = f"T = {expression(dice, list('AABLMNS'), 2)}; O = {expression(dice, list('ATTTLN'), 2)};"
    arguments = [np.ones((3, 4), np.float32), np.ones(4, np.float32), np.int32([0, 2, 1, 1]), np.array(2)]
    return f"function (A[M, N], B, L, S) -> (O, T) {{ {body} }}", arguments


def mutate_tokens(dice: random.Random, tokens: list[str]) -> None:
    """Most changes keep a token's kind, so that the mutant gets past the parser."""
    place, kind = dice.randrange(len(tokens)), dice.randrange(10)
    if kind == 0:
        start = dice.randrange(len(tokens))
        tokens[place : place + dice.randrange(3)] = tokens[start : start + dice.choice([1, 1, 4, 20])]
    elif kind == 1:
        tokens[place : place + dice.randrange(2)] = [dice.choice(STRAYS)]
    else:
        names, indices = ([x for x in tokens if re.fullmatch(pattern, x)] for pattern in (r"[A-Z]\w*", "[a-z]"))
        terms = [f"({dice.choice(indices or 'z')} {op} {dice.choice(SMALL[:6] + HUGE + names)})" for op in "+-*/"]
        kinds = [(r"\d+", SMALL + HUGE), (r"[A-Z]\w*", names), (r"\d*[a-z]", indices + terms), ("[-+*/<>]", "+-*/<>=")]
        pattern, others = dice.choice(kinds)
        if places := [at for at, token in enumerate(tokens) if re.fullmatch(pattern, token) and "{" in tokens[:at]]:
            tokens[dice.choice(places)] = dice.choice(others)


def mutate_argument(dice: random.Random, array: np.ndarray) -> np.ndarray | float:
    shape, kind = list(array.shape), dice.randrange(20)
    if kind < 4:
        return array.astype(dice.choice(TYPES))
    if kind == 4 or (kind < 10 and not shape):
        return dice.choice([True, 0, 1, -1, 3, 0.5, np.nan, np.inf])
    if kind == 5:
        shape.insert(dice.randint(0, len(shape)), dice.choice([0, 1, 2]))
    elif kind < 8:
        shape[dice.randrange(len(shape))] = dice.choice([0, 1, 2, 33])
    return np.resize(array, shape)


def mutant(seed: int) -> tuple[str, list[np.ndarray | float]]:
    dice = random.Random(seed)
    source, arguments = original(dice)
    tokens = TOKEN.findall(source)
    for _ in range(dice.choice([0, 1, 1, 2, 4])):
        mutate_tokens(dice, tokens)
    return " ".join(tokens), [mutate_argument(dice, x) for x in arguments]


def outcome(source: str, arguments: list[np.ndarray | float]) -> str:
    # A huge number may well ask for days of work, so that is recorded and not run.
    device = "meta" if any(number in source for number in HUGE) else "cpu"
    given = [torch.tensor(x).to(device) if isinstance(x, np.ndarray) else x for x in arguments]
    leaves = [x.requires_grad_() for x in given if torch.is_tensor(x) and x.is_floating_point()]
    stage = "refused at load"
    try:
        function = tenun.tile(source)
        stage = "refused at call"
        results = function(*given)
        results = results if isinstance(results, tuple) else (results,)
        stage = "refused at gradient"
        for _ in range(2):
            if results := [y for y in results if torch.is_tensor(y) and y.requires_grad]:
                results = torch.autograd.grad(results, leaves, results, create_graph=True, allow_unused=True)
    except (ValueError, IndexError, MemoryError) as error:
        if fuzzing.is_internal(error) or (isinstance(error, ValueError) and not str(error).startswith("line ")):
            raise
        return stage
    return "ran" if device == "cpu" else "recorded"


def test_no_mutant_crashes_or_hangs():
    fuzzing.assert_survives(__file__)


if __name__ == "__main__":
    np.seterr(all="ignore")
    fuzzing.main(mutant, outcome)
