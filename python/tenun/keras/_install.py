"""Imports Keras with its PyTorch back end on the device, both of which it reads from the environment just once."""

import importlib
import importlib.util
import os
import sys
from types import ModuleType

from tenun import _lines

_VARIABLES = {"KERAS_BACKEND": "torch", "KERAS_TORCH_DEVICE": "tenun"}


def install() -> None:
    if "keras" in sys.modules:
        raise ImportError(
            "tenun.keras is imported too late: Keras chose its back end and device when it was imported. "
            "Put `import tenun.keras` before `import keras`, and before any package that imports Keras."
        )
    if importlib.util.find_spec("keras") is None:
        raise ModuleNotFoundError("tenun.keras needs Keras 3: pip install keras", name="keras")
    importlib.import_module("tenun.torch")
    keras = _import_keras()
    version = tuple(map(int, keras.__version__.split(".")[:2]))
    if version < (3, 5):
        raise ImportError(f"tenun.keras needs Keras 3.5 or later, and this is Keras {keras.__version__}")
    if version < (3, 14):  # It does not read KERAS_TORCH_DEVICE.
        vars(importlib.import_module("keras.src.backend.torch.core")).update(DEFAULT_DEVICE="tenun")
    if (device := keras.ops.zeros(0).device).type != "tenun":
        raise ImportError(f"tenun.keras cannot put Keras {keras.__version__} on Tenun: its tensors are on {device}.")
    _lines.pass_over(str(keras.__file__))
    importlib.import_module("tenun.keras._adapt").adapt(version)


def _import_keras() -> ModuleType:
    """Leaves the environment as it was, since a child process may not want Tenun."""
    users = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    os.environ.update(_VARIABLES)
    try:
        return importlib.import_module("keras")
    finally:
        for name in _VARIABLES:
            del os.environ[name]
        os.environ.update(users)
