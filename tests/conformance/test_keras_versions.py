"""Earlier versions of Keras, which read no KERAS_TORCH_DEVICE, run on Tenun or are refused."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

UV = Path(sys.executable).with_name("uv")
TRAINING = """
import tenun.keras, keras, numpy as np
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
model.compile(keras.optimizers.SGD(0.25), "mse")
model.fit(np.ones((4, 3)), np.ones(4), verbose=0)
kernel = model.weights[0].value
print(keras.__version__, kernel.device, *kernel.flatten().tolist())
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "softmax")])
model.compile("sgd", "sparse_categorical_crossentropy")
model.fit(np.ones((4, 3)), np.arange(4), verbose=0)
"""


def train_with(version, folder):
    install = [UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", folder]
    subprocess.run([*install, f"keras=={version}"], check=True)
    variables = os.environ | {"PYTHONPATH": str(folder), "KERAS_HOME": str(folder)}
    return subprocess.run([sys.executable, "-c", TRAINING], env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("version", ["3.5.0", "3.13.2"])
def test_it_trains_on_the_device_and_swallows_no_bad_label(tmp_path, version):
    run = train_with(version, tmp_path)
    assert run.stdout == f"{version} tenun:0 0.5 0.5 0.5\n", run.stderr
    assert run.stderr.splitlines()[-1].startswith("IndexError: ")


def test_one_that_is_too_old_is_named(tmp_path):
    assert "tenun.keras needs Keras 3.5 or later, and this is Keras 3.4.1" in train_with("3.4.1", tmp_path).stderr
