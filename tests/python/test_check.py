"""Check mode, in processes of their own, on a device whose kernels are made to go wrong."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PROGRAM = HERE / "planted_faults.py"
OPERATORS = {
    "argmax": "argmax",
    "gates": "lstm",
    "padding": "convolution_overrideable",
    "scatter": "embedding_dense_backward in the backward pass of the call",
    "exp": "exp",
    "epilogue": "tanh",
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="plants faults by preloading a library")


def python(folder, *arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=900)


def line_marked(name):
    (number,) = (n for n, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith(f"  # {name}"))
    return f"{PROGRAM}:{number}"


@pytest.fixture(scope="module")
def reports(tmp_path_factory, faulty):
    folder = tmp_path_factory.mktemp("faults")
    run = python(folder, "-m", "tenun", "check", "--sample", "--nan", PROGRAM, **faulty)
    assert run.stderr.endswith("runs compared, 7 found.\n"), run.stderr
    assert run.returncode == 1  # Though the program caught every error.
    assert list(folder.iterdir()) == []
    return json.loads(run.stdout)


@pytest.mark.parametrize("fault", OPERATORS)
def test_a_planted_fault_is_traced_to_the_line(reports, fault):
    first, again = reports[fault]
    assert f"found a wrong result in {OPERATORS[fault]} at {line_marked(fault)}.\n" in first
    assert re.search(r"-> [fi]32\[.*\n  Element \[.*\] is \S+ and should be \S+: the error is", first)
    assert again == first


@pytest.mark.parametrize("fault", OPERATORS)
def test_a_small_program_reproduces_it(reports, faulty, fault):
    program = Path(reports[fault][0].partition("Reproducer: ")[2])
    assert len(program.with_name("graph.txt").read_text().splitlines()) <= 10
    spoilt, sound = python(HERE, program, FAULT=fault, **faulty), python(HERE, program)
    assert (spoilt.returncode, sound.returncode) == (1, 0)
    assert spoilt.stderr.startswith("The device gets this wrong.\n")


def test_a_reproducer_is_kept_from_other_users_and_from_git(reports, faulty, tmp_path):
    folder = Path(reports["exp"][0].partition("Reproducer: ")[2]).parent
    assert folder.parent == Path(faulty["TMPDIR"])
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}
    shutil.copytree(folder, tmp_path / folder.name)
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["git", "add", "--dry-run", "."], cwd=tmp_path) == b""


def test_summing_in_another_order_is_no_fault(reports):
    assert reports["order"] == []


def test_the_nan_that_reaches_a_result_is_traced_and_stays_readable(reports):
    (message,) = reports["nan"]
    assert f"found the first NaN in log at {line_marked('nan')}.\n" in message
    assert "Element [1] is NaN, from -2." in message


@pytest.mark.parametrize(("option", "runs"), [([], range(6, 7)), (["--sample"], range(2, 6))])
def test_a_sound_device_raises_no_alarm(tmp_path, option, runs):
    run = python(tmp_path, "-m", "tenun", "check", *option, HERE / "checked_workload.py", "train-mlp", "train-mlp")
    compared = int(re.fullmatch(r"tenun check: (\d+) runs compared, nothing found.\n", run.stderr)[1])
    assert run.returncode == 0
    assert compared in runs
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_products_of_half_types_are_checked(tmp_path, dtype):
    (tmp_path / "script.py").write_text(
        "import torch, tenun.torch\n"
        "torch.manual_seed(0)\n"
        "layer = torch.nn.TransformerEncoderLayer(64, 2, 256, dropout=0)\n"
        f"x = torch.randn(200, 1, 64).to('tenun', torch.{dtype})\n"
        "layer.to(x)(layer(x)).cpu()\n"
    )
    run = python(tmp_path, "-m", "tenun", "check", "script.py")
    assert re.fullmatch(r"tenun check: \d+ runs? compared, nothing found.\n", run.stderr), run.stderr


def test_the_command_passes_on_arguments_and_status(tmp_path):
    (tmp_path / "script.py").write_text("import sys\nprint(__name__, sys.argv)\nsys.exit(3)\n")
    run = python(tmp_path, "-m", "tenun", "check", "script.py", "--nan", "x")
    assert (run.returncode, run.stdout) == (3, "__main__ ['script.py', '--nan', 'x']\n")
    assert "nothing ran on Tenun" in run.stderr


def test_a_script_for_cuda_is_checked_under_run_and_does_not_pass_unchecked(tmp_path):
    script = "import torch\nprint(torch.ones(9, device='cuda' if torch.cuda.is_available() else 'cpu').sum().item())"
    (tmp_path / "script.py").write_text(script)
    run = python(tmp_path, "-m", "tenun", "check", "script.py", CUDA_VISIBLE_DEVICES="")
    assert run.returncode == 1
    assert "TENUN_CHECK=1 tenun run" in run.stderr
    run = python(tmp_path, "-m", "tenun", "run", "script.py", TENUN_CHECK="1")
    assert run.stderr.endswith("runs compared, nothing found.\n"), run.stderr


def test_an_unknown_setting_is_refused(tmp_path):
    run = python(tmp_path, "-c", "from tenun import _core; _core.open_device()", TENUN_CHECK="yes")
    assert "TENUN_CHECK can be 0, 1, sample, nan" in run.stderr
