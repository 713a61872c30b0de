#!/usr/bin/env python3
"""Times operations written in Tile beside the built-in ones, on the device "tenun". The two take turns."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

import tenun
import tenun.torch

Operation = Callable[..., torch.Tensor]

TURN_SECONDS = 0.1

PRODUCT = "function (A[M, K], B[K, N]) -> (C) { C[i, j : M, N] = +(A[i, k] * B[k, j]); }"
CONVOLUTION = """function (I[N, C, H, W], K[D, C, R, S]) -> (O) {{
    O[n, d, y, x : N, D, H / {0}, W / {0}] = +(I[n, c, {0} * y + r - 1, {0} * x + s - 1] * K[d, c, r, s]);
}}"""
DEPTHWISE = """function (I[N, C, H, W], K[C, One, R, S]) -> (O) {
    O[n, c, y, x : N, C, H, W] = +(I[n, c, y + r - 1, x + s - 1] * K[c, 0, r, s]);
}"""


def convolution(stride: int = 1, groups: int = 1) -> Operation:
    return lambda x, w: F.conv2d(x, w, stride=stride, padding=1, groups=groups)


CASES = {
    "matrix product": (PRODUCT, torch.matmul, [(1024, 1024), (1024, 1024)]),
    "convolution": (CONVOLUTION.format(1), convolution(), [(8, 64, 56, 56), (64, 64, 3, 3)]),
    "convolution of one image": (CONVOLUTION.format(1), convolution(), [(1, 128, 112, 112), (128, 128, 3, 3)]),
    "convolution with stride 2": (CONVOLUTION.format(2), convolution(stride=2), [(8, 64, 56, 56), (128, 64, 3, 3)]),
    "depthwise convolution": (DEPTHWISE, convolution(groups=128), [(16, 128, 56, 56), (128, 1, 3, 3)]),
}


def step(operation: Operation, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    results = [operation(*inputs)]
    if inputs[0].requires_grad:
        results += torch.autograd.grad(results[0].square().sum(), inputs)
    torch.tenun.synchronize()
    return results


def turn(operation: Operation, inputs: list[torch.Tensor]) -> float:
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < TURN_SECONDS:
        step(operation, inputs)
        steps += 1
    return (time.perf_counter() - start) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--gradients", action="store_true", help="also take the gradients of both operands")
    arguments = parser.parse_args()
    print(f"{'':26} {'Tile':>9} {'built in':>9}  ratio (medians of {arguments.rounds} turns)")
    for name, (source, built_in, shapes) in CASES.items():
        operations = tenun.tile(source), built_in
        inputs = [torch.randn(shape).to("tenun").requires_grad_(arguments.gradients) for shape in shapes]
        for ours, theirs in zip(*(step(operation, inputs) for operation in operations), strict=True):
            if not torch.dist(ours, theirs) < 1e-5 * theirs.norm():
                raise SystemExit(f"the two results of the {name} differ")
        turns = [[turn(operation, inputs) for operation in operations] for _ in range(arguments.rounds)]
        tile_time, built_in_time = map(statistics.median, zip(*turns, strict=True))
        ratio = statistics.median(ours / theirs for ours, theirs in turns)
        print(f"{name:26} {tile_time * 1e3:6.2f} ms {built_in_time * 1e3:6.2f} ms {ratio:6.2f}")


if __name__ == "__main__":
    main()
