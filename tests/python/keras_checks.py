"""Runs Keras on Tenun and on PyTorch's CPU, and compares what comes out."""

import numpy as np
import pytest

import tenun.keras  # noqa: F401

# isort: split
import keras


@pytest.fixture(autouse=True)
def no_fallback(monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "error")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")


def on_both(compute, tolerance=1e-4):
    """Each array must agree to this share of its largest element."""
    results = []
    for device in ("tenun", "cpu"):
        keras.utils.set_random_seed(0)
        with keras.device(device):
            results.append([keras.ops.convert_to_numpy(x) for x in keras.tree.flatten(compute())])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max() + 1e-6)


def assert_trains_as_on_cpu(make_model, x, y, optimizer=lambda: keras.optimizers.SGD(0.05), loss="mse", **options):
    def train():
        model = make_model()
        model.compile(optimizer(), loss, **options)
        history = model.fit(x, y, epochs=2, verbose=0).history
        return history, model.get_weights(), model.evaluate(x, y, verbose=0), model.predict(x, verbose=0)

    on_both(train)
