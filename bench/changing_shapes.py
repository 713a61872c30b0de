#!/usr/bin/env python3
"""Times work whose sizes never repeat, from an empty kernel cache, beside PyTorch's CPU or ONNX Runtime.

    changing_shapes.py [generation] [sentences] [images]

Nothing is left out of a total. "New over known" is the median, over sizes, of the time of a step at a size that has not
been seen over that of the same step once more. It needs `transformers` and `onnxruntime`, and fetches the models.
"""

import copy
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from workloads import build

import tenun
import tenun.onnx
import tenun.torch

TOKENS = 2000


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    result = work(*arguments)
    return result, time.perf_counter() - start


def counts() -> np.ndarray:
    return np.array([tenun.stats()["plans_built"], tenun.stats()["kernels_compiled"]])


def generation() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    models = {"cpu": model, "tenun": copy.deepcopy(model).to("tenun")}

    def generate(device: str, cache: str | None) -> list[int]:
        prompt = torch.tensor([[504, 3575, 282, 4649, 314]], device=device)
        options = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False, "disable_compile": True}
        tokens: list[int] = models[device].generate(prompt, cache_implementation=cache, **options)[0].tolist()
        return tokens

    expected, theirs = timed(generate, "cpu", None)
    print(f"{TOKENS} tokens: PyTorch writes {TOKENS / theirs:.1f} a second")
    for cache in (None, "static"):
        before = counts()
        tokens, ours = timed(generate, "tenun", cache)
        assert tokens[:50] == expected[:50]
        plans, kernels = counts() - before
        print(f"  {cache or 'growing'} cache: Tenun {TOKENS / ours:.1f}, with {plans} plans and {kernels} kernels")


def compare_sessions(title: str, path: str | Path, feeds: list[dict[str, np.ndarray]]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    peer = onnxruntime.InferenceSession(path, options)
    expected, theirs = zip(*(timed(peer.run, None, feed) for feed in feeds), strict=True)
    del peer
    session, start = tenun.onnx.InferenceSession(path), counts()
    new, known, settled = [], [], start
    for feed, wanted in zip(feeds, expected, strict=True):
        results, seconds = timed(session.run, None, feed)
        np.testing.assert_allclose(results[0], wanted[0], rtol=1e-3, atol=1e-3)
        new.append(seconds)
        known.append(timed(session.run, None, feed)[1])
        settled = counts() if len(new) == 5 else settled
    print(f"{len(feeds)} {title}: ONNX Runtime {sum(theirs):.2f} s, Tenun {sum(new):.2f} s")
    print(
        "  the first five: {:.2f} s and {:.2f} s, with {} plans and {} kernels".format(
            sum(theirs[:5]), sum(new[:5]), *(settled - start)
        )
    )
    print(
        "  the others: {:.2f} s and {:.2f} s, with {} plans and {} kernels".format(
            sum(theirs[5:]), sum(new[5:]), *(counts() - settled)
        )
    )
    print(f"  new over known: {statistics.median(np.divide(new, known)):.2f}")


def sentences() -> None:
    rows = [np.arange(length)[None] + 2000 for length in random.Random(0).sample(range(8, 200), 100)]
    feeds = [{"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": 0 * row} for row in rows]
    compare_sessions("sentences", hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feeds)


def images() -> None:
    rng = np.random.default_rng(0)
    feeds = [{"x": rng.standard_normal((1, 3, *rng.integers(200, 400, 2)), np.float32)} for _ in range(30)]
    for name in ("infer-resnet50", "infer-mobilenet"):
        model, batches = build(name)
        with tempfile.TemporaryDirectory() as folder:
            path, axes = Path(folder, "model.onnx"), {"x": {2: "height", 3: "width"}}
            torch.onnx.export(model, (batches[0][:1],), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
            compare_sessions(f"images through {name.removeprefix('infer-')}", path, feeds)


if __name__ == "__main__":
    if "TENUN_CACHE_DIR" not in os.environ:  # The import has opened the user's cache by now.
        with tempfile.TemporaryDirectory() as empty:
            sys.exit(subprocess.call([sys.executable, *sys.argv], env=os.environ | {"TENUN_CACHE_DIR": empty}))
    for job in (generation, sentences, images):
        if job.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            job()
