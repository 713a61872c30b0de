"""A `Loop` that ends by its condition, whose turns can be counted beforehand if that only looks at a counter."""

import numpy as np
import pytest
from onnx_models import Dice, assert_agrees, parse

import tenun
import tenun.onnx

LOOP = """m (float[n,4] x, int64 start) => (float[turns,4] y, int64 end) {{
    shape = Shape(x)  length = Gather(shape, zero)  first = Gather(x, zero)
    end, same, last, y = Loop(most, yes, start, length, first)
        <body = b (int64 i, bool c, int64 t, int64 bound, float[4] h)
        => (bool again, int64 later, int64 kept, float[4] next, float[4] seen) {{
        row = Gather(x, i)  sum = Add(h, row)  next = Tanh(sum)  seen = Identity(next)  {} }}> }}"""
RISES = "later = Add(t, one)  kept = Identity(bound)"
COUNTED = [
    f"{RISES}  again = Less(later, length)",
    f"{RISES}  again = Greater(bound, later)",
    f"{RISES}  k = Constant<value = int64 {{2}}>()  j = Add(k, i)  l = Less(j, length)  again = And(c, l)",
    f"{RISES}  a = Less(t, most)  b = Less(later, kept)  both = And(a, b)  again = Identity(both)",
]
UNCOUNTED = [
    "later = Add(t, two)  kept = Identity(bound)  again = Less(later, length)",
    "later = Add(t, one)  kept = Sub(bound, one)  again = Less(later, kept)",
    "later = Add(bound, one)  kept = Add(t, one)  again = Less(kept, length)",
    f"{RISES}  twice = Add(later, t)  again = Less(twice, length)",
    f"{RISES}  a = Less(later, length)  b = Less(i, one)  nb = Not(b)  nn = Not(nb)  again = And(a, nn)",
]


def model(body, most=2**63 - 1):
    numbers = {"zero": 0, "one": 1, "two": 2, "most": most, "yes": True}
    return parse(LOOP.format(body), **{name: np.array(value) for name, value in numbers.items()})


def feed(length, start=0):
    return {"x": Dice(length).floats(length, 4), "start": np.array(start)}


@pytest.mark.parametrize("body", COUNTED + UNCOUNTED)
def test_it_takes_as_many_turns_as_the_peer(body):
    assert_agrees(model(body), feed(7), feed(2), feed(9, 3), feed(3, 50), feed(6), atol=1e-6)


def test_its_limit_still_holds():
    assert_agrees(model(COUNTED[0], most=4), feed(7), feed(3), atol=1e-6)


@pytest.mark.parametrize("body", COUNTED)
def test_new_lengths_need_no_new_plans(body):
    session = tenun.onnx.InferenceSession(model(body).SerializeToString())
    least = 100 + 20 * COUNTED.index(body)  # Plans outlast a session.
    for length in range(least, least + 12):
        session.run(None, feed(length))
    before = tenun.stats()["plans_built"]
    for length in range(least + 12, least + 20):
        session.run(None, feed(length))
    assert tenun.stats()["plans_built"] == before
