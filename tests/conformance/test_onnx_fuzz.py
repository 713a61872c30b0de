"""Mutates the onnx package's test models, and loads and runs them under a memory cap.

Each mutant must give a result or a proper error. TENUN_FUZZ_SECONDS sets the time, and TENUN_TEST_SEED the first seed.
`python test_onnx_fuzz.py SEED` repeats one mutant, and prints it.
"""

import collections
import os
import random
import signal
import sys
from pathlib import Path

import fuzzing
import numpy as np
import onnx
from onnx import helper, numpy_helper

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from onnx_models import published_arrays, published_cases

import tenun.onnx

INTEGERS = [0, 1, -1, 2, -2, 3, 5, 64, 65, 1000, 2**31 - 1, 2**31, -(2**31), 2**40, 2**56, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, float("inf"), float("nan")]
SCHEMAS = {schema.name: schema for schema in onnx.defs.get_all_schemas() if not schema.domain}


def graphs_in(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    inner = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    return [graph, *(each for body in inner for each in graphs_in(body))]


def mutate_array(dice: random.Random, array: np.ndarray) -> np.ndarray:
    shape, kind = list(array.shape), dice.randrange(6)
    if kind == 0:
        return array.astype(dice.choice(["f2", "f4", "f8", "i1", "u1", "i4", "i8", "u8", "?"]))
    if kind == 1:
        shape.insert(dice.randint(0, len(shape)), dice.choice([0, 1, 2]))
    elif kind == 2 and shape:
        shape.pop(dice.randrange(len(shape)))
    elif kind == 3 and shape:
        shape[dice.randrange(len(shape))] = dice.choice([0, 1, 2, 7])
    elif array.size:
        array = array.copy()
        array.flat[dice.randrange(array.size)] = np.array(
            dice.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)
        ).astype(array.dtype)
    return np.resize(array, shape)


def mutate_attribute(dice: random.Random, node: onnx.NodeProto) -> None:
    known = SCHEMAS[node.op_type].attributes if node.op_type in SCHEMAS else {}
    if missing := sorted(set(known) - {attribute.name for attribute in node.attribute}):
        name = dice.choice(missing)
        if dice.random() < 0.5:
            node.attribute.add(name=name, type=int(known[name].type), ints=[1] * dice.choice([1, 2, 4]))
    if not node.attribute:
        return
    attribute = dice.choice(node.attribute)
    if attribute.HasField("t"):
        attribute.t.CopyFrom(numpy_helper.from_array(mutate_array(dice, numpy_helper.to_array(attribute.t))))
    elif attribute.type == attribute.INTS and attribute.ints:
        attribute.ints[dice.randrange(len(attribute.ints))] = dice.choice(INTEGERS)
    elif attribute.type == attribute.INT:
        attribute.i = dice.choice(INTEGERS)
    elif attribute.type == attribute.FLOAT:
        attribute.f = dice.choice(FLOATS)
    else:
        node.attribute.remove(attribute)


def mutate(dice: random.Random, model: onnx.ModelProto, inputs: dict[str, np.ndarray]) -> None:
    graph = dice.choice(graphs_in(model.graph))
    node = dice.choice(graph.node) if graph.node else graph.node.add()
    kind = dice.randrange(12)
    if kind < 4 and inputs:
        name = dice.choice(list(inputs))
        inputs[name] = mutate_array(dice, inputs[name])
    elif kind < 8:
        mutate_attribute(dice, node)
    elif kind == 8:
        node.op_type = dice.choice(sorted(SCHEMAS))
        kept = [attribute for attribute in node.attribute if attribute.name in SCHEMAS[node.op_type].attributes]
        node.CopyFrom(onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=kept))
    elif kind == 9:
        names = ["", *inputs, *(name for each in graph.node for name in each.output)]
        place = dice.randint(0, len(node.input))
        node.input[:] = [*node.input[:place], *dice.choices(names, k=dice.randrange(3)), *node.input[place + 1 :]]
    elif kind == 10:
        node.output[:] = dice.choice([node.output[:-1], [*node.output, f"extra{len(node.output)}"]])
    else:
        model.opset_import[0].version = dice.randint(1, 27)


def mutant(seed: int, cases: dict[str, list[Path]]) -> tuple[bytes, dict[str, np.ndarray]]:
    dice = random.Random(seed)
    case = dice.choice(dice.choice(list(cases.values())))
    model = onnx.load(case / "model.onnx")
    inputs = dict(zip((value.name for value in model.graph.input), published_arrays(case, "input"), strict=False))
    for _ in range(dice.randint(1, 3)):
        mutate(dice, model, inputs)
    feeds = {name: array for name, array in inputs.items() if dice.random() < 0.5}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in inputs.items() if name not in feeds)
    del model.graph.input[:]
    model.graph.input.extend(
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None) for name, x in feeds.items()
    )
    for output in model.graph.output:
        output.ClearField("type")
    content = bytearray(model.SerializeToString())
    for _ in range(dice.choice([0, 0, 0, 1, 4])):
        place = dice.randrange(len(content))
        content[place : place + dice.choice([0, 1, 1, 1, 8])] = dice.randbytes(dice.choice([0, 1, 1, 1, 8]))
    return bytes(content), feeds


def outcome(content: bytes, feeds: dict[str, np.ndarray]) -> str:
    # A mutant may well loop for ever, but must then be possible to stop.
    options = tenun.onnx.RunOptions()
    signal.signal(signal.SIGALRM, lambda *_: setattr(options, "terminate", True))
    signal.alarm(1)
    stage = "refused at load"
    try:
        session = tenun.onnx.InferenceSession(content)
        stage = "refused at run"
        for _ in range(2):
            session.run(None, feeds, options)
    except (RuntimeError, ValueError, IndexError, MemoryError) as error:
        if fuzzing.is_internal(error):
            raise
        return stage
    return "ran"


def test_no_mutant_crashes_or_hangs():
    fuzzing.assert_survives(__file__)


if __name__ == "__main__":
    os.environ["TENUN_FALLBACK"] = "error"
    cases = collections.defaultdict(list)
    for case in published_cases():
        cases[case.name.split("_")[1]].append(case)
    np.seterr(all="ignore")
    fuzzing.main(
        lambda seed: mutant(seed, cases),
        outcome,
        lambda content, feeds: print(onnx.printer.to_text(onnx.load_from_string(content)), feeds),
    )
