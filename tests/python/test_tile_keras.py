"""Tile functions as layers of Keras."""

import numpy as np
import pytest
from keras_checks import keras, no_fallback, normal  # noqa: F401

import tenun

AFFINE = tenun.tile("function (X[B, K], W[K, N], Bias) -> (Y) { P[b, n : B, N] = +(X[b, k] * W[k, n]); Y = P + Bias; }")


class TileDense(keras.layers.Dense):
    def call(self, x):
        return AFFINE(x, self.kernel, self.bias)


@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-5), ("mixed_bfloat16", 2e-2)])
def test_a_layer_trains_and_is_saved_as_the_built_in_one_is(policy, tolerance, tmp_path):
    x, predictions = normal(16, 5), []
    for kind in (TileDense, keras.layers.Dense):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input([5]), kind(4, dtype=policy), kind(2, dtype=policy)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        losses = model.fit(x, x[:, :2], epochs=4, verbose=0).history["loss"]
        assert losses[-1] < losses[0] / 2
        model.save(tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras", {"TileDense": TileDense})
        assert loaded(x).dtype == model(x).dtype == keras.layers.Dense(1, dtype=policy)(x).dtype
        predictions.append(np.float32(loaded.predict(x, verbose=0)))
    np.testing.assert_allclose(*predictions, rtol=tolerance, atol=tolerance)


def test_a_function_is_a_lambda_layer_whose_shape_is_inferred():
    pairs = tenun.tile("function (X[B, N]) -> (Y) { Y[b, i : B, N / 2] = >(X[b, 2i + j]), j < 2; }")
    model, x = keras.Sequential([keras.Input([6]), keras.layers.Lambda(pairs)]), normal(4, 6)
    assert model.output_shape == (None, 3)
    np.testing.assert_array_equal(model.predict(x, verbose=0), x.reshape(4, 3, 2).max(2))
