"""`tenun bench`. tests/conformance runs the larger networks, and all devices."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import parse

NETWORK = """network (float[batch,3,side,8] image, int64[batch] bonus) => (float[batch,4] scores) {
    c = Conv<pads = [1, 1, 1, 1]>(image, w)  p = GlobalMaxPool(c)  f = Flatten(p)
    b = Gather(table, bonus)  scores = Add(f, b) }"""


def bench(folder, arguments, **variables):
    command = [sys.executable, "-m", "tenun", "bench", *arguments.split()]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=900)


@pytest.fixture
def folder(tmp_path):
    weights = np.random.default_rng(0).standard_normal((4, 3, 3, 3), "float32")
    for name, text in {"model": NETWORK, "average": NETWORK.replace("Max", "Average")}.items():
        onnx.save(parse(text, w=weights, table=np.eye(2, 4, dtype="float32")), tmp_path / f"{name}.onnx")
    return tmp_path


def test_an_onnx_file_needs_no_framework(folder):
    (folder / "torch.py").write_text("raise ImportError")
    run = bench(folder, "model.onnx -n 5 -b 2 --size side=6 --peers --json --trace trace.json")
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    ours, peer, *_ = report["results"]
    assert report["inputs"] == {"image": [2, 3, 6, 8], "bonus": [2]}
    assert (ours["correctness"], ours["examples"], peer["device"], peer["examples"]) == ("PASS", 6, "onnxruntime", 6)
    assert report["compared_with"] == "ONNX Runtime"
    assert 0 < ours["largest_error"] < 1e-5
    assert 0 < ours["compile_seconds"] < ours["first_step_seconds"]
    assert 0 < ours["device_bytes"] < ours["process_bytes"]
    assert sum(kernel["share_of_time"] for kernel in ours["kernels"]) == pytest.approx(1)
    launches = [event for event in json.loads((folder / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert len(launches) == 5 * sum(kernel["launches"] for kernel in ours["kernels"])
    assert max(launch["args"]["operations"] for launch in launches) == 2 * (2 * 6 * 8 * 4) * (3 * 3 * 3)


def test_a_guessed_size_that_fails_is_named_and_random_results_are_checked_alone(tmp_path):
    text = "m (float[batch,?] x) => (float[batch,2] y) { p = MatMul(x, w)  r = RandomNormalLike(p)  y = Add(p, r) }"
    onnx.save(parse(text, w=np.ones((6, 2), "float32")), tmp_path / "model.onnx")
    run = bench(tmp_path, "model.onnx -n 1", COLUMNS="300")
    assert (run.returncode, "try others: --size batch=1 --size x.1=128" in run.stdout) == (1, True), run.stdout
    report = json.loads(bench(tmp_path, "model.onnx -n 1 --size x.1=6 --json").stdout)
    assert (report["compared_with"], report["results"][0]["correctness"]) == (None, "PASS")


def test_a_quantised_model_is_not_held_to_onnx_runtimes_noise(tmp_path):
    text = "m (float[1,6] x) => (float[1,2] y) { w = DequantizeLinear(codes, scale)  y = MatMul(x, w) }"
    onnx.save(parse(text, codes=np.ones((6, 2), "int8"), scale=np.array(0.5, "float32")), tmp_path / "model.onnx")
    run = bench(tmp_path, "model.onnx -n 1")
    assert (run.returncode, "checked in check mode alone" in run.stdout) == (0, True), run.stdout


def test_a_profile_counts_the_work_of_its_own_sizes(tmp_path):
    # The device's peak is measured just before, on the same graph at other sizes.
    model = parse("m (float[100,48] x) => (float[100,40] y) { y = MatMul(x, w) }", w=np.ones((48, 40), "float32"))
    onnx.save(model, tmp_path / "model.onnx")
    run = bench(tmp_path, "model.onnx -n 3 --trace trace.json")
    assert run.returncode == 0, run.stderr
    launches = [
        event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"
    ]
    assert max(launch["args"]["operations"] for launch in launches) == 2 * 100 * 48 * 40


@pytest.mark.parametrize(
    ("arguments", "fault", "problem"),
    [
        ("average.onnx", "padding", "its outputs differ from those of ONNX Runtime"),
        ("model.onnx", "padding", "check mode found a wrong result"),
        ("mobilenet", "padding", "its outputs differ from those of PyTorch"),
    ],
)
def test_a_planted_fault_fails(folder, faulty, arguments, fault, problem):
    run = bench(folder, f"{arguments} -n 1", FAULT=fault, **faulty)
    assert run.returncode == 1
    assert re.search(r" FAIL \d\.\de(-0[12]|\+00)", run.stdout)
    assert f"failed: {problem}" in run.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("alexnet", "'alexnet' is none of mobilenet"),
        ("absent.onnx", "absent.onnx"),
        ("model.onnx --train", "--train and --half do not apply"),
        (".", "has no config.json"),
        ("model/model.safetensors", "give the folder"),
        ("model.onnx --bits 4", "--bits is for language models"),
        ("model.onnx --size width=3", "no dimension 'width'"),
        ("model.onnx --size side", "a name and a whole number"),
        ("model.onnx --trace absent/trace.json", "there is no folder 'absent'"),
        ("model.onnx --device tpu", "'tpu' is none of cpu"),
    ],
)
def test_a_mistake_is_named(folder, arguments, message):
    run = bench(folder, arguments)
    assert run.returncode != 0
    assert message in run.stderr
    assert "Traceback" not in run.stderr
