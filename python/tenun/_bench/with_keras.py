"""Keras's applications, on Tenun or on one of PyTorch's own devices."""

import importlib
import inspect
import os
from typing import Any

import numpy as np

from tenun._bench import with_torch
from tenun._bench.job import Array, Job, Prepared, Step

_WEIGHTS = "model.weights.h5"
_SIDE = 224  # For an application that takes any.


def prepare(job: Job) -> Prepared:
    keras = _import_keras("torch-cpu")
    model = build(keras, job.network)
    calibrate(keras, model)
    model.save_weights(job.folder / _WEIGHTS)
    batch = images(model, job.batch_size)
    expected = [model.predict_on_batch(batch)] if job.is_compared_with_torch else None
    return Prepared({"input": batch.shape}, with_torch.peers(), expected)


def make_step(job: Job, peer: str | None) -> Step:
    keras = _import_keras(peer)
    keras.config.set_dtype_policy("mixed_float16" if job.half else "float32")
    model = build(keras, job.network)
    model.load_weights(job.folder / _WEIGHTS)
    batch = images(model, job.batch_size)
    if not job.train:
        return lambda: [model.predict_on_batch(batch)]
    model.compile(keras.optimizers.SGD(1e-4, 0.9), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    labels = np.arange(job.batch_size) % model.output_shape[-1]
    return lambda: [np.asarray(model.train_on_batch(batch, labels))]


def build(keras: Any, name: str) -> Any:
    applications = {key: value for key, value in vars(keras.applications).items() if inspect.isfunction(value)}
    for key, application in applications.items():
        if key.lower() == name.lower().replace("_", "").replace("-", ""):
            keras.utils.set_random_seed(0)
            return application(weights=None, classifier_activation=None)
    raise ValueError(f"Keras has no application '{name}', but {', '.join(sorted(applications))}")


def images(model: Any, count: int) -> Array:
    shape = [count, *(size or _SIDE for size in model.input_shape[1:])]
    return np.random.default_rng(count).standard_normal(shape, np.float32)


def calibrate(keras: Any, model: Any) -> None:
    """With the statistics that batch norms begin with, activations die away, and any device would seem right.

    The offsets keep most units on, as a network whose units are half off magnifies rounding from layer to layer.
    """
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(np.linspace(0.5, 1.5, layer.beta.shape[0]))
    with importlib.import_module("torch").no_grad():
        model(images(model, 2), training=True)


def _import_keras(peer: str | None) -> Any:
    if peer is None:
        importlib.import_module("tenun.keras")
    else:
        os.environ.update(KERAS_BACKEND="torch", KERAS_TORCH_DEVICE=with_torch.device_of(peer))
    return importlib.import_module("keras")
