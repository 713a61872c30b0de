"""Keras's applications, with seeded weights, predict on Tenun what they predict on PyTorch's CPU."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1] / "python"))
from keras_checks import keras, no_fallback  # noqa: F401

from tenun._bench import with_keras


@pytest.mark.parametrize("name", ["MobileNet", "ResNet50", "VGG16", "Xception", "InceptionV3"])
def test_predictions_are_the_same(name):
    with keras.device("cpu"):
        original = with_keras.build(keras, name)
        with_keras.calibrate(keras, original)
        images = with_keras.images(original, 3)
        expected = original.predict(images, verbose=0)
    model = with_keras.build(keras, name)
    model.set_weights(original.get_weights())
    actual = model.predict(images, verbose=0)
    error, scale = np.abs(actual - expected).max(), np.abs(expected).max()
    print(f"{name}: error {error / scale:.1e}, between images {np.abs(expected[0] - expected[1]).max() / scale:.1e}")
    assert error < 1e-4 * scale
    assert error < 1e-2 * np.abs(expected[0] - expected[1]).max()  # So the input counts.
