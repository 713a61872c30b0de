"""Keeps the tests, and the processes that they start, apart from the user's settings and choice of device."""

import os
import tempfile

_settings = tempfile.TemporaryDirectory(prefix="tenun-settings-")
os.environ["XDG_CONFIG_HOME"] = _settings.name
os.environ.setdefault("TENUN_DEVICE", "cpu")
os.environ.setdefault("JAX_PLATFORMS", "cpu")


def pytest_unconfigure() -> None:
    _settings.cleanup()
