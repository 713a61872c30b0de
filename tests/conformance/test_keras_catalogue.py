"""Keras's layers, optimizers, losses and metrics give on Tenun what they give on PyTorch's CPU, with no fallback."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

sys.path.append(str(Path(__file__).parents[1] / "python"))
from keras_checks import assert_trains_as_on_cpu, keras, no_fallback, normal, on_both  # noqa: F401

L = keras.layers
ROW, SEQUENCE, IMAGE, VOLUME = (6,), (5, 4), (8, 8, 3), (4, 4, 4, 2)


def twice(layer, **options):
    return lambda x: layer([x, keras.ops.tanh(x)], **options)


def attending(layer, **options):
    return lambda x: layer(x, x, **options)


def masked(layer):
    return lambda x: layer(x, mask=x[:, :, 0] > -0.5)


ACTIVATIONS = """celu elu gelu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid log_softmax mish
    relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparsemax squareplus"""
LAYERS = {
    "Dense": (ROW, lambda: L.Dense(4, kernel_regularizer="l2", kernel_constraint=keras.constraints.MaxNorm(0.5))),
    "EinsumDense": (SEQUENCE, lambda: L.EinsumDense("abc,cd->abd", (5, 3), bias_axes="d")),
    "Embedding": (ROW, lambda: lambda x: x[..., None] * L.Embedding(4, 3)(keras.ops.cast(x > 0, "int32"))),
    "Conv1D": (SEQUENCE, lambda: L.Conv1D(3, 2, padding="causal", dilation_rate=2)),
    "Conv2D": (IMAGE, lambda: L.Conv2D(6, 3, strides=2, padding="same", groups=3)),
    "Conv3D": (VOLUME, lambda: L.Conv3D(3, 2)),
    "Conv1DTranspose": (SEQUENCE, lambda: L.Conv1DTranspose(3, 2, strides=2)),
    "Conv2DTranspose": (IMAGE, lambda: L.Conv2DTranspose(2, 3, strides=2, padding="same")),
    "DepthwiseConv2D": (IMAGE, lambda: L.DepthwiseConv2D(3, depth_multiplier=2)),
    "SeparableConv2D": (IMAGE, lambda: L.SeparableConv2D(4, 3, padding="same")),
    "MaxPooling1D": (SEQUENCE, lambda: L.MaxPooling1D(2)),
    "MaxPooling2D": (IMAGE, lambda: L.MaxPooling2D(3, 2, "same")),
    "MaxPooling3D": (VOLUME, lambda: L.MaxPooling3D(2)),
    "AveragePooling1D": (SEQUENCE, lambda: L.AveragePooling1D(2)),
    "AveragePooling2D": (IMAGE, lambda: L.AveragePooling2D(3, 2, "same")),
    "GlobalMaxPooling2D": (IMAGE, L.GlobalMaxPooling2D),
    "GlobalAveragePooling1D": (SEQUENCE, lambda: masked(L.GlobalAveragePooling1D())),
    "BatchNormalization": (IMAGE, L.BatchNormalization),
    "LayerNormalization": (SEQUENCE, L.LayerNormalization),
    "GroupNormalization": (SEQUENCE, lambda: L.GroupNormalization(2)),
    "RMSNormalization": (SEQUENCE, L.RMSNormalization),
    "UnitNormalization": (ROW, L.UnitNormalization),
    "SpectralNormalization": (ROW, lambda: L.SpectralNormalization(L.Dense(3))),
    "Normalization": (ROW, lambda: L.Normalization(mean=1.0, variance=2.0)),
    "SimpleRNN": (SEQUENCE, lambda: L.SimpleRNN(3)),
    "LSTM": (SEQUENCE, lambda: L.LSTM(3, return_sequences=True, go_backwards=True)),
    "LSTM-masked": (SEQUENCE, lambda: masked(L.LSTM(3))),
    "LSTM-relu": (SEQUENCE, lambda: L.LSTM(3, "relu")),
    "LSTM-no-bias": (SEQUENCE, lambda: L.LSTM(3, use_bias=False)),
    "LSTM-states": (SEQUENCE, lambda: lambda x: L.LSTM(3)(x, L.LSTM(3, return_state=True)(x)[1:])),
    "GRU": (SEQUENCE, lambda: L.GRU(3)),
    "GRU-reset-before": (SEQUENCE, lambda: L.GRU(3, reset_after=False)),
    "Bidirectional": (SEQUENCE, lambda: L.Bidirectional(L.LSTM(3))),
    "ConvLSTM2D": (VOLUME, lambda: L.ConvLSTM2D(2, 2)),
    "TimeDistributed": (SEQUENCE, lambda: L.TimeDistributed(L.Dense(2))),
    "MultiHeadAttention": (SEQUENCE, lambda: attending(L.MultiHeadAttention(2, 3), use_causal_mask=True)),
    "GroupQueryAttention": (SEQUENCE, lambda: attending(L.GroupQueryAttention(3, 4, 2))),
    "Attention": (SEQUENCE, lambda: twice(L.Attention(use_scale=True))),
    "AdditiveAttention": (SEQUENCE, lambda: twice(L.AdditiveAttention())),
    **{name: (ROW, lambda name=name: twice(getattr(L, name)())) for name in ("Average", "Concatenate", "Maximum")},
    "Dot": (ROW, lambda: twice(L.Dot(1, normalize=True))),
    "PReLU": (ROW, L.PReLU),
    "ReLU": (ROW, lambda: L.ReLU(max_value=1, negative_slope=0.1, threshold=0.2)),
    "UpSampling1D": (SEQUENCE, L.UpSampling1D),
    "UpSampling2D": (IMAGE, L.UpSampling2D),
    "UpSampling2D-bilinear": (IMAGE, lambda: L.UpSampling2D(interpolation="bilinear")),
    "ZeroPadding2D": (IMAGE, L.ZeroPadding2D),
    "Cropping2D": (IMAGE, lambda: L.Cropping2D(1)),
    "RepeatVector": (ROW, lambda: L.RepeatVector(2)),
    "Permute": (SEQUENCE, lambda: L.Permute((2, 1))),
    "Masking": (SEQUENCE, L.Masking),
    "Rescaling": (IMAGE, lambda: L.Rescaling(0.5, 1)),
    "Resizing": (IMAGE, lambda: L.Resizing(5, 11, "bicubic")),
    "CenterCrop": (IMAGE, lambda: L.CenterCrop(4, 4)),
    **{name: (ROW, lambda name=name: L.Activation(name)) for name in ACTIVATIONS.split()},
}

RANDOM_LAYERS = {
    "Dropout": (ROW, lambda: L.Dropout(0.5)),
    "SpatialDropout2D": (IMAGE, lambda: L.SpatialDropout2D(0.5)),
    "AlphaDropout": (ROW, lambda: L.AlphaDropout(0.5)),
    "GaussianNoise": (ROW, lambda: L.GaussianNoise(0.5)),
    "GaussianDropout": (ROW, lambda: L.GaussianDropout(0.5)),
    "LSTM": (SEQUENCE, lambda: L.LSTM(3, dropout=0.5, recurrent_dropout=0.5)),
    "RandomFlip": (IMAGE, L.RandomFlip),
    "RandomRotation": (IMAGE, lambda: L.RandomRotation(0.2)),
    "RandomTranslation": (IMAGE, lambda: L.RandomTranslation(0.2, 0.2)),
    "RandomZoom": (IMAGE, lambda: L.RandomZoom(0.2)),
    "RandomContrast": (IMAGE, lambda: L.RandomContrast(0.2)),
    "RandomBrightness": (IMAGE, lambda: L.RandomBrightness(0.2)),
}

OPTIMIZERS = {
    **{
        name: getattr(keras.optimizers, name)
        for name in "Adadelta Adafactor Adagrad Adam Adamax AdamW Ftrl Lamb Lion Muon Nadam RMSprop".split()  # noqa: SIM905
    },
    "SGD": lambda: keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 5), 0.9, nesterov=True),
    "clipped": lambda: keras.optimizers.Adam(amsgrad=True, global_clipnorm=0.1, use_ema=True),
    "accumulating": lambda: keras.optimizers.RMSprop(centered=True, clipnorm=0.1, gradient_accumulation_steps=2),
}


def classes_in(module, base):
    return sorted(name for name, kind in vars(module).items() if isinstance(kind, type) and base in kind.__mro__[1:])


def around(shape, make_layer):
    """The dense layer in front makes the gradient of the layer's input count."""
    x = keras.Input(shape)
    return keras.Model(x, L.Dense(2)(L.Flatten()(make_layer()(L.Dense(shape[-1])(x)))))


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    shape, make_layer = LAYERS[name]
    assert_trains_as_on_cpu(lambda: around(shape, make_layer), normal(4, *shape), normal(4, 2))


@pytest.mark.parametrize("name", RANDOM_LAYERS)
def test_random_layer(name):
    shape, make_layer = RANDOM_LAYERS[name]
    model = around(shape, make_layer)
    model.compile(keras.optimizers.SGD(0.0), "mse")
    losses = [model.train_on_batch(normal(16, *shape), normal(16, 2)) for _ in range(4)]
    assert np.isfinite(losses).all()
    assert len(set(losses)) > 1


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(name):
    assert_trains_as_on_cpu(lambda: around(ROW, L.ReLU), normal(8, *ROW), normal(8, 2), optimizer=OPTIMIZERS[name])


def labels_and_scores(name):
    labels = np.arange(12) % 3
    scores = np.exp(normal(12, 3))
    scores /= scores.sum(1, keepdims=True)
    if name in ("MeanIoU", "IoU"):
        return labels, scores.argmax(1)
    return labels if name.startswith(("Sparse", "Circle", "CategoricalGeneralized")) else np.eye(3, dtype="float32")[
        labels
    ], scores


@pytest.mark.parametrize("name", [name for name in classes_in(keras.losses, keras.Loss) if name != "CTC"])
def test_loss(name):
    def value_and_gradient():
        labels, scores = map(keras.ops.convert_to_tensor, labels_and_scores(name))
        loss = getattr(keras.losses, name)()(labels, scores.requires_grad_())
        loss.backward()
        return loss, scores.grad

    on_both(value_and_gradient)


def metric_arguments(name):
    if name == "MeanMetricWrapper":
        return [keras.losses.huber]
    if "IoU" in name and name != "BinaryIoU":
        return [3] if "Mean" in name else [3, [0, 2]]
    return [0.5] if "At" in name else [2] if "TopK" in name else []


@pytest.mark.parametrize("name", classes_in(keras.metrics, keras.Metric))
def test_metric(name):
    def result():
        metric = getattr(keras.metrics, name)(*metric_arguments(name))
        for _ in range(2):
            metric.update_state(*labels_and_scores(name)[name in ("Mean", "Sum") :])
        return metric.result()

    on_both(result)


@pytest.mark.parametrize("kind", [L.LSTM, L.GRU])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("mixed_float16", 1e-2)])
def test_stateful_layer(kind, dtype, tolerance):
    def train():
        model = keras.Sequential([keras.Input(SEQUENCE, 4), kind(3, stateful=True, dtype=dtype), L.Dense(2)])
        model.compile("sgd", "mse")
        model.fit(normal(8, *SEQUENCE), normal(8, 2), batch_size=4, shuffle=False, verbose=0)
        return model.get_weights(), model.predict(normal(8, *SEQUENCE), batch_size=4, verbose=0)

    on_both(train, tolerance)


@pytest.mark.parametrize("source", ["arrays", "loader", "generator"])
def test_the_options_of_fit(source, tmp_path):
    x, y = normal(22, *ROW), np.arange(22) % 2

    def train():
        data = {
            "arrays": {"x": x, "y": y, "batch_size": 4, "class_weight": {0: 1, 1: 2}},
            "loader": {"x": torch.utils.data.DataLoader(list(zip(x, y, strict=True)), 4)},
            "generator": {"x": ((x, y) for _ in itertools.count()), "steps_per_epoch": 3},
        }[source]
        callbacks = [
            keras.callbacks.EarlyStopping(restore_best_weights=True),
            keras.callbacks.ModelCheckpoint(tmp_path / "best.weights.h5", save_weights_only=True),
            keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 / (1 + epoch)),
            keras.callbacks.TerminateOnNaN(),
        ]
        model = around(ROW, L.ReLU)
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
        history = model.fit(**data, epochs=3, validation_data=(x, y), callbacks=callbacks, shuffle=False).history
        model.load_weights(tmp_path / "best.weights.h5")
        return history, model.get_weights()

    on_both(train)
