#!/usr/bin/env python3
"""Times every operator of PyTorch's database (OpInfo) at a large size beside PyTorch's CPU, and lists the slowest.

    operators.py                          every operator
    operators.py cumprod linalg.cross     chosen ones
    operators.py --mean 1.5 --worst 0.5   exit 1 if the native operators are below either ratio

The database's samples are tiny, so each operator's largest one is tiled until it has about a million elements. A step
calls the operator and waits for its results. Left out are operators that only make a view, those for which Tenun needs
no kernel, and those with no sample that stays valid when it is tiled. It needs the package `expecttest`.
"""

import argparse
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils._pytree import tree_leaves, tree_map

import tenun
import tenun.torch

Arguments = tuple[Any, tuple[Any, ...], dict[str, Any]]
TURNS = 5
TURN_SECONDS = 0.01
#: PyTorch's time for one call. A quicker call does no large work, and a slower one would hold up the sweep.
MIN_SECONDS, MAX_SECONDS = 2e-5, 0.2
MAX_SAMPLES = 8


def tensors_of(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def tiled(arguments: Arguments, repeats: Callable[[torch.Tensor], list[int]]) -> Arguments:
    """Tiling keeps indices and probabilities in their ranges. So does the noise, which parts equal floats."""

    def tile(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor) or leaf.dim() == 0:
            return leaf
        large = leaf.repeat(repeats(leaf))
        return large * (1 - 1e-3 * torch.rand_like(large)) if large.is_floating_point() else large

    enlarged: Arguments = tree_map(tile, arguments)
    return enlarged


def enlargements(arguments: Arguments, elements: int) -> Iterator[Arguments]:
    """First along all dimensions, then along the leading one of the tensors that share it, then along the input's."""
    first = tensors_of(arguments)[0]
    largest = max(tensors_of(arguments), key=torch.numel)
    growth = elements // largest.numel()
    each = round(growth ** (1 / max(tensor.squeeze().dim() for tensor in tensors_of(arguments))))

    def along_batch(tensor: torch.Tensor, grows: bool) -> list[int]:
        return [growth if grows else 1] + [1] * (tensor.dim() - 1)

    if max(tensor.dim() for tensor in tensors_of(arguments)) < 4:
        yield tiled(arguments, lambda tensor: [each if size > 1 else 1 for size in tensor.shape])
    yield tiled(arguments, lambda tensor: along_batch(tensor, tensor.shape[0] == first.shape[0]))
    yield tiled(arguments, lambda tensor: along_batch(tensor, tensor is first))


def make_step(op: Any, arguments: Arguments, device: str) -> Callable[[], Any]:
    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.to(device)
        return device if isinstance(leaf, str | torch.device) and str(leaf) == "cpu" else leaf

    first, others, keywords = tree_map(move, arguments)

    def step() -> Any:
        results = op(first, *others, **keywords)
        if device == "tenun":
            torch.tenun.synchronize()
        return results

    return step


def seconds_a_step(step: Callable[[], Any]) -> float:
    start, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - start < TURN_SECONDS:
        step()
        steps += 1
    return (time.perf_counter() - start) / steps


def is_view(results: Any, arguments: Arguments) -> bool:
    inputs = {tensor.untyped_storage().data_ptr() for tensor in tensors_of(arguments)}
    return any(tensor.untyped_storage().data_ptr() in inputs for tensor in tensors_of(results))


def large_arguments(op: Any, elements: int) -> Arguments | None:
    torch.manual_seed(0)
    samples = [(each.input, each.args, each.kwargs) for each in op.sample_inputs("cpu", torch.float32)]
    usable = [
        sample
        for sample in samples
        if (tensors := tensors_of(sample))
        and tensors[0].numel() > 1
        and all(tensor.layout == torch.strided and tensor.numel() > 0 for tensor in tensors)
    ]
    usable.sort(key=lambda sample: -tensors_of(sample)[0].numel())
    # The small size shows, at little cost, whether the work grows much faster than the arguments.
    small = elements // 256
    for sample in usable[:MAX_SAMPLES]:
        if max(map(torch.numel, tensors_of(sample))) > small:
            continue
        for trial, large in zip(enlargements(sample, small), enlargements(sample, elements), strict=True):
            try:
                results = make_step(op, trial, "cpu")()
                if is_view(results, trial):
                    return None
                if sum(map(torch.numel, tensors_of(results))) > 16 * small:
                    continue
                start = time.perf_counter()
                make_step(op, trial, "cpu")()
                if time.perf_counter() - start > MAX_SECONDS / 64:
                    continue
                if MIN_SECONDS < seconds_a_step(make_step(op, large, "cpu")) < MAX_SECONDS:
                    return large
            except (RuntimeError, ValueError, TypeError, IndexError, AssertionError):
                continue
    return None


def measure(op: Any, arguments: Arguments) -> tuple[float, float]:
    """PyTorch's seconds, and Tenun's."""
    steps = [make_step(op, arguments, device) for device in ("cpu", "tenun")]
    steps[1]()
    turns = []
    for _, step in itertools.product(range(TURNS), steps):
        time.sleep(0.01)  # Lets the other side's threads stop spinning.
        step()
        turns.append(seconds_a_step(step))
    return statistics.median(turns[::2]), statistics.median(turns[1::2])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--elements", type=int, default=1 << 20)
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("INDEX", "COUNT"))
    parser.add_argument("--mean", type=float, default=0.0)
    parser.add_argument("--worst", type=float, default=0.0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    # The database's wrapper saves and restores every generator around a call.
    common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    chosen = [
        op
        for op in common_methods_invocations.op_db
        if op.supports_dtype(torch.float32, "cpu") and op.name in (options.operators or [op.name])
    ][options.shard[0] :: options.shard[1]]

    rows = []
    for op in chosen:
        if (arguments := large_arguments(op, options.elements)) is None:
            continue
        before = tenun.stats()
        theirs, ours = measure(op, arguments)
        fell_back = tenun.stats()["fallbacks"] != before["fallbacks"]
        if not fell_back and tenun.stats()["kernels_launched"] == before["kernels_launched"]:
            continue
        shapes = " ".join(str(list(tensor.shape)) for tensor in tensors_of(arguments)[:3])
        line = f"{theirs / ours:6.2f}  {op.full_name:44} {theirs * 1e3:8.3f} ms {ours * 1e3:8.3f} ms  {shapes}"
        print(line, "fallback" * fell_back, flush=True)
        if not fell_back:
            rows.append((theirs / ours, line))
    rows.sort()
    mean = statistics.geometric_mean(ratio for ratio, _ in rows)
    print("\nThe slowest native operators, with PyTorch's time and Tenun's:", *(row[1] for row in rows[:20]), sep="\n")
    print(f"{len(rows)} of {len(chosen)} operators timed natively; geometric mean {mean:.2f}, worst {rows[0][0]:.2f}")
    return int(mean < options.mean or rows[0][0] < options.worst)


if __name__ == "__main__":
    raise SystemExit(main())
