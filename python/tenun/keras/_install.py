"""Imports Keras with its PyTorch back end on the device, both of which it reads from the environment just once."""

import importlib
import importlib.util
import os
import sys

from tenun import _lines


def install() -> None:
    if "keras" in sys.modules:
        raise ImportError(
            "tenun.keras is imported too late: Keras chose its back end and device when it was imported. "
            "Put `import tenun.keras` before `import keras`, and before any package that imports Keras."
        )
    if importlib.util.find_spec("keras") is None:
        raise ModuleNotFoundError("tenun.keras needs Keras 3: pip install keras", name="keras")
    importlib.import_module("tenun.torch")
    os.environ.update(KERAS_BACKEND="torch", KERAS_TORCH_DEVICE="tenun")
    try:
        keras = importlib.import_module("keras")
    finally:
        del os.environ["KERAS_TORCH_DEVICE"]  # A child process may not know the device.
    if int(keras.__version__.partition(".")[0]) < 3:
        raise ImportError(f"tenun.keras needs Keras 3, and this is Keras {keras.__version__}")
    _lines.pass_over(str(keras.__file__))
    importlib.import_module("tenun.keras._adapt").adapt()
