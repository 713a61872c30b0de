"""Keras on Tenun. tests/conformance goes through its layers, optimizers, losses, metrics and applications."""

import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from keras_checks import assert_trains_as_on_cpu, keras, no_fallback, normal  # noqa: F401

import tenun
from tenun import _core

L = keras.layers
LABELS = np.arange(16) % 3
ENTROPY = "sparse_categorical_crossentropy"


def classifier(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers, L.Flatten(), L.Dense(3), L.Softmax(dtype="float32")])


def convolutional():
    return classifier((6, 6, 2), L.Conv2D(4, 3), L.BatchNormalization(), L.ReLU(), L.MaxPooling2D())


def attending():
    x = keras.Input((4, 3))
    return classifier((4, 3), keras.Model(x, L.LayerNormalization()(x + L.MultiHeadAttention(2, 2)(x, x))))


@pytest.mark.parametrize("make_model", [convolutional, lambda: classifier((4, 3), L.LSTM(4)), attending])
def test_training_gives_what_it_gives_on_the_cpu(make_model):
    x = normal(16, *make_model().input_shape[1:])
    assert_trains_as_on_cpu(make_model, x, LABELS, loss=ENTROPY, metrics=["accuracy"])


@pytest.mark.parametrize("options", [{}, {"jit_compile": True}])
def test_a_step_is_one_graph_which_is_soon_compiled(options):
    model = classifier((5,), L.GaussianNoise(0.1), L.Dense(4), L.Dropout(0.2, seed=1), L.Dropout(0.2))
    model.compile("adam", ENTROPY, metrics=["accuracy"], **options)
    launches = []

    def launched():
        return tenun.stats()["kernels_launched"]

    def train_step(data, record=model.train_step):
        before = launched()
        logs = record(data)
        launches.append(launched() - before)
        return logs

    model.train_step = train_step
    model.fit(normal(16, 5), LABELS, batch_size=4, epochs=2, verbose=0)
    warm, compiling = tenun.stats(), _core.seconds_compiling()
    model.fit(normal(16, 5), LABELS, batch_size=4, epochs=3, verbose=0)
    assert launches == [0] * 20
    assert launched() > warm["kernels_launched"]
    assert (tenun.stats()["plans_built"], _core.seconds_compiling()) == (warm["plans_built"], compiling)


def test_seeds_advance_as_on_the_cpu():
    def seeds():
        generator = keras.random.SeedGenerator(7)
        return [generator.next(ordered).tolist() for ordered in (True, True, False, True)]

    with keras.device("cpu"):
        expected = seeds()
    assert seeds() == expected


def test_a_saved_model_predicts_and_trains_on_as_before(tmp_path):
    model, x = classifier((5,), L.BatchNormalization()), normal(16, 5)
    model.compile("adam", ENTROPY)
    model.fit(x, LABELS, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    with keras.device("cpu"):
        elsewhere = keras.saving.load_model(tmp_path / "model.keras").predict(x, verbose=0)
    assert {weight.value.device.type for weight in loaded.weights} == {"tenun"}
    np.testing.assert_allclose(model.predict(x, verbose=0), elsewhere, atol=1e-6)
    for each in (model, loaded):
        each.train_on_batch(x, LABELS)
    np.testing.assert_allclose(loaded.predict(x, verbose=0), model.predict(x, verbose=0), atol=1e-6)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_trains_as_float32_does(policy):
    def losses(name):
        keras.utils.set_random_seed(0)
        keras.mixed_precision.set_global_policy(name)
        try:
            model = convolutional()
            model.compile(keras.optimizers.SGD(0.1), ENTROPY)
        finally:
            keras.mixed_precision.set_global_policy("float32")
        return model.fit(normal(16, 6, 6, 2), LABELS, epochs=4, verbose=0).history["loss"]

    mixed, single = losses(policy), losses("float32")
    assert mixed != single
    assert mixed == pytest.approx(single, rel=0.03)


@pytest.mark.parametrize("method", ["fit", "evaluate", "train_on_batch"])
def test_a_label_past_the_last_class_raises_and_changes_nothing(method):
    model = classifier((5,), L.BatchNormalization())
    model.compile("adam", ENTROPY)
    model.train_on_batch(normal(16, 5), LABELS)
    variables = model.weights + model.optimizer.variables
    before = [variable.value.tolist() for variable in variables]
    with pytest.raises(IndexError, match="out of bounds"):
        getattr(model, method)(normal(16, 5), LABELS + 1)
    assert [variable.value.tolist() for variable in variables] == before


def test_a_tile_function_trains_as_a_layer():
    product = tenun.tile("function (X[B, I], W[I, O]) -> (Y) { Y[b, o : B, O] = +(X[b, i] * W[i, o]); }")

    class Product(L.Layer):
        def build(self, shape):
            self.kernel = self.add_weight((shape[-1], 4))

        def call(self, x):
            return product(x, self.kernel)

    def trained(make_layer):
        model = classifier((5,), make_layer())
        model.set_weights([normal(*weight.shape) for weight in model.weights])
        model.compile("sgd", ENTROPY)
        model.fit(normal(16, 5), LABELS, epochs=2, verbose=0)
        return model.get_weights()[0]

    np.testing.assert_allclose(trained(Product), trained(lambda: L.Dense(4, use_bias=False)), atol=1e-6)


def test_the_gpu_is_tenun():
    with keras.device("GPU:0"):
        assert keras.ops.ones(2).device.type == "tenun"


def test_importing_it_too_late_is_an_error():
    program = "import sys; sys.modules['keras'] = sys; import tenun.keras"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ImportError: tenun.keras is imported too late" in run.stderr


def test_child_processes_get_the_users_variables():
    program = "import os, tenun.keras; print(os.environ['KERAS_BACKEND'], os.environ.get('KERAS_TORCH_DEVICE'))"
    variables = os.environ | {"KERAS_BACKEND": "jax"}
    assert subprocess.check_output([sys.executable, "-c", program], env=variables, text=True) == "jax None\n"


def test_an_initializer_may_hold_a_tensor():
    table = keras.ops.arange(10.0).reshape(5, 2)
    layer = keras.layers.Embedding(5, 2, embeddings_initializer=keras.initializers.Constant(table))
    assert layer(np.array([3])).tolist() == [[6, 7]]


def test_results_and_weights_become_arrays():
    result = keras.ops.ones(2) + 1
    assert np.array(result).flags.writeable
    assert np.array(result).tolist() == result.numpy().tolist() == [2, 2]
    assert np.mean(np.asarray(keras.Variable([1.0, 3.0], trainable=False))) == 2
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(result)[0] = 5


@pytest.mark.parametrize("kind", [L.LSTM, L.GRU])
def test_a_recurrent_layer_exports_to_onnx_for_any_batch(kind, tmp_path):
    model, x = keras.Sequential([keras.Input((3, 2)), kind(4)]), normal(5, 3, 2)
    expected = model.predict(x, verbose=0)
    model.export(str(tmp_path / "model.onnx"), format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: x})[0], expected, atol=1e-6)
