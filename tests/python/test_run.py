"""`tenun run` and `import tenun.auto`"""

import ast
import os
import re
import signal
import subprocess
import sys
import venv
from pathlib import Path

import nbclient
import nbformat
import pytest

RUN = [sys.executable, "-m", "tenun", "run"]
NOTHING = "tenun run: nothing ran on Tenun in this process.\n"


def finish(command, folder, **variables):
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=900)


def test_a_script_for_cuda_or_mps_runs_on_tenun(tmp_path):
    run = finish([*RUN, Path(__file__).with_name("cuda_script.py")], tmp_path)
    assert run.returncode == 0, run.stderr
    assert run.stdout.endswith("child_process\n")
    assert run.stderr.count("tenun run:") == 1
    line = run.stderr.splitlines()[-1]
    assert re.fullmatch(r"tenun run: ran on \S+, \d+\.\d s compiling, fallbacks: aten::_linalg_svd \(1\)\.", line)


@pytest.mark.parametrize(
    ("start", "ending"),
    [(["a script.py"], ""), (["a script.py"], "1 / 0"), (["absent.py"], ""), (["-m", "a script"], "sys.exit(3)")],
)
def test_it_does_what_python_does(tmp_path, start, ending):
    shown = "__name__, sys.argv, sys.path, 'torch' in sys.modules"
    (tmp_path / "a script.py").write_text(f"import atexit, sys\natexit.register(print, {shown})\n{ending}\n")
    arguments = [*start, "--help", "-m", "--", "", "é"]
    plain, run = finish([sys.executable, *arguments], tmp_path), finish([*RUN, *arguments], tmp_path)
    assert (run.returncode, run.stdout, run.stderr) == (plain.returncode, plain.stdout, plain.stderr + NOTHING)


def test_ctrl_c_interrupts_the_script(tmp_path):
    (tmp_path / "script.py").write_text("import time\nprint(flush=True)\nwhile True: time.sleep(0.01)\n")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*RUN, tmp_path / "script.py"], text=True, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
        assert process.stderr.read().endswith(f"KeyboardInterrupt\n{NOTHING}")


def test_the_notebook_runs_in_a_jupyter_kernel(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "notebook.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute()
    name, accuracy, counters = (output for cell in notebook.cells for output in cell.get("outputs", []))
    assert name.text.startswith("Tenun on ")
    assert float(accuracy.text.removeprefix("accuracy:")) > 0.95
    stats = ast.literal_eval(counters.data["text/plain"])
    assert stats["kernels_launched"] > 100
    assert stats["fallbacks"] == {}


def test_the_import_reaches_a_child_and_each_process_reports_once(tmp_path):
    child = "import tenun.auto, sys; assert tenun.tile('function (X) -> (Y) { Y = -X; }')(1.0) == -1"
    script = f"import tenun.auto, subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    of_child, of_parent = finish([sys.executable, "-c", script], tmp_path).stderr.splitlines()
    assert of_child.startswith("tenun run: ran on ")
    assert of_parent == "tenun.auto: nothing ran on Tenun in this process."


def test_the_import_says_when_it_is_too_late(tmp_path):
    (tmp_path / "torch.py").touch()
    run = finish([sys.executable, "-c", "import torch, tenun.auto"], tmp_path)
    assert "ImportError: tenun.auto is imported too late, after torch. Make" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("imports", ["torch, tenun.torch", "tenun.torch, torch"])
def test_a_script_that_imports_the_device_sees_its_own_name(tmp_path, imports):
    script = f"import {imports}; print(torch.ones(1).cuda().device, torch.device(0))"
    assert finish([*RUN, "python", "-c", script], tmp_path).stdout == "tenun:0 tenun:0\n"


def test_it_starts_a_command_on_the_chosen_device(tmp_path):
    launcher = tmp_path / "launch"
    launcher.write_text('#!/bin/sh\nexec python -c "$1"\n')
    launcher.chmod(0o755)
    script = "from tenun import _core; _core.open_device(); print(_core.device_name())"
    for command, path in [("launch", str(tmp_path)), (launcher, "")]:
        run = finish([*RUN, "--device", "reference", command, script], tmp_path, PATH=path)
        assert (run.stdout, run.stderr) == ("reference\n", NOTHING)


def test_it_refuses_a_device_of_no_known_kind(tmp_path):
    run = finish([*RUN, "--device", "gpu", "script.py"], tmp_path)
    assert run.returncode == 2
    assert "'gpu' is none of cpu" in run.stderr


def test_it_says_when_a_command_belongs_to_a_python_without_tenun(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    run = finish([*RUN, tmp_path / "other" / "bin" / "python", "-c", ""], tmp_path)
    assert run.stderr.startswith("tenun run: this program runs without Tenun, which is not installed for ")
