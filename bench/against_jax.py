#!/usr/bin/env python3
"""Times train-vgg16 on the `xla` device and, written channels last in JAX, under `jax.jit`. They take turns.

Both start from the same weights. A step includes the upload of its batch and the read of its loss.
"""

import argparse
import functools
import importlib
import itertools
import os
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from torch import nn
from workloads import WORKLOADS, build

NAME = "train-vgg16"
STAGES = (2, 2, 3, 3, 3)  # Convolutions before each pooling.


def weights_of(model):
    def array(tensor, *order):
        return jnp.array(tensor.detach().permute(order or (0,)).numpy())

    blocks = [layer for layer in model if isinstance(layer, nn.Sequential)]
    linears = [layer for layer in model if isinstance(layer, nn.Linear)]
    convolutions = [(array(conv.weight, 2, 3, 1, 0), array(norm.weight), array(norm.bias)) for conv, norm in blocks]
    running = [(array(norm.running_mean), array(norm.running_var)) for _, norm in blocks]
    return (convolutions, [(array(layer.weight, 1, 0), array(layer.bias)) for layer in linears]), running


def loss_of(weights, running, images, labels):
    layers, updated = zip(weights[0], running, strict=True), []
    x = images.transpose(0, 2, 3, 1)
    for depth in STAGES:
        for (kernel, scale, shift), before in itertools.islice(layers, depth):
            x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
            updated.append((0.9 * before[0] + 0.1 * mean, 0.9 * before[1] + 0.1 * variance))
            x = jax.nn.relu((x - mean) * lax.rsqrt(variance + 1e-5) * scale + shift)
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    for matrix, bias in weights[1][:-1]:
        x = jax.nn.relu(x @ matrix + bias)
    scores = jax.nn.log_softmax(x @ weights[1][-1][0] + weights[1][-1][1])
    return -jnp.take_along_axis(scores, labels[:, None], 1).mean(), updated


@functools.partial(jax.jit, donate_argnums=0)
def update(state, images, labels):
    weights, momenta, running = state
    with jax.default_matmul_precision("highest"):
        (loss, running), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights, running, images, labels)
    momenta = jax.tree.map(lambda momentum, gradient: 0.9 * momentum + gradient, momenta, gradients)
    return (jax.tree.map(lambda weight, momentum: weight - 1e-4 * momentum, weights, momenta), momenta, running), loss


def jax_step(model, images, labels):
    weights, running = weights_of(model)
    state = weights, jax.tree.map(jnp.zeros_like, weights), running

    def step():
        nonlocal state
        state, loss = update(state, images.numpy(), labels.numpy().astype(np.int32))
        return float(loss)

    return step


def tenun_step(model, images, labels):
    optimizer = WORKLOADS[NAME].optimizer(list(model.to("tenun").parameters()))

    def step():
        loss = nn.functional.cross_entropy(model(images.to("tenun")), labels.to("tenun"))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    rounds = parser.parse_args().rounds
    os.environ.setdefault("TENUN_DEVICE", "xla")
    importlib.import_module("tenun.torch")
    model, (images, _) = build(NAME)
    labels = torch.randint(10, (len(images),))
    steps = {"jax.jit": jax_step(model, images, labels), "tenun": tenun_step(model, images, labels)}
    losses = [[step() for _ in range(3)] for step in steps.values()]
    np.testing.assert_allclose(*losses, rtol=1e-2)
    times = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            times[name].append(time.perf_counter() - start)
    for name, seconds in times.items():
        print(f"{name:8} {statistics.median(seconds) * 1e3:8.1f} ms a step")
    print(f"Tenun's time over JAX's: {statistics.median(np.divide(times['tenun'], times['jax.jit'])):.2f}")


if __name__ == "__main__":
    main()
