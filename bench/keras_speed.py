#!/usr/bin/env python3
"""Trains three Keras models on Fashion-MNIST, on Tenun and on PyTorch's CPU kernels, an epoch of each in turns.

Both start from the same weights and see the same batches. The first epoch compiles, and is left out of the times.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import tenun.keras

# isort: split
import keras
from keras import layers

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import fashion_mnist


def convolutional(x):
    x = layers.Reshape((28, 28, 1))(x)
    for width in (32, 64):
        x = layers.Conv2D(width, 3, padding="same", use_bias=False)(x)
        x = layers.MaxPooling2D()(layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x)))
    return layers.Dropout(0.25)(layers.Flatten()(x))


def recurrent(x):
    return layers.GRU(128)(layers.LSTM(128, return_sequences=True)(x))


def attention(x):
    x = layers.EinsumDense("brc,cd->brd", (28, 64), bias_axes="rd")(
        x
    )  # A row is a token, and its bias tells its place.
    for _ in range(2):
        normed = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(4, 16)(normed, normed)
        x = x + layers.Dense(64)(layers.Dense(128, "gelu")(layers.LayerNormalization()(x)))
    return layers.Flatten()(x)


MODELS = {body.__name__: body for body in (convolutional, recurrent, attention)}


def load(part: str, count: int):
    images, labels = fashion_mnist.load(fashion_mnist.DEBIAN_FOLDER, part, None)
    return (images[:count] / 255).numpy(), labels[:count].numpy()


def compare(name: str, train, test, arguments: argparse.Namespace) -> None:
    models, seconds = {}, {"cpu": [], "tenun": []}
    for device in seconds:
        keras.utils.set_random_seed(0)
        with keras.device(device):
            x = keras.Input((28, 28))
            models[device] = keras.Model(x, layers.Dense(10)(MODELS[name](x)))
            models[device].compile("adam", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    for epoch in range(arguments.epochs):
        compiled = tenun.stats()["kernels_compiled"]
        for device, model in models.items():
            with keras.device(device):
                start = time.perf_counter()
                model.fit(*train, batch_size=64, initial_epoch=epoch, epochs=epoch + 1, verbose=0)
                seconds[device].append(time.perf_counter() - start)
    compiled = tenun.stats()["kernels_compiled"] - compiled
    for device, model in models.items():
        with keras.device(device):
            accuracy = model.evaluate(*test, batch_size=64, verbose=0)[1]
        first, *later = seconds[device]
        print(f"{name:14} {device:6} {accuracy:.1%}   {statistics.median(later):6.2f} s an epoch   first {first:.1f} s")
    ratio = statistics.median(theirs / ours for theirs, ours in list(zip(*seconds.values(), strict=True))[1:])
    print(
        f"{name:14} Tenun's speed over PyTorch's: {ratio:.2f}. Its last epoch compiled {compiled} kernels.\n",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--images", type=int, default=3200)
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()
    os.environ["TENUN_FALLBACK"] = "error"
    train, test = load("train", arguments.images), load("t10k", 2048)
    for name in arguments.models:
        compare(name, train, test, arguments)


if __name__ == "__main__":
    main()
