#!/usr/bin/env python3
"""Times work whose sizes keep changing, on Tenun and on PyTorch's CPU in turns, and counts the kernels compiled.

It needs `transformers`, and fetches distilbert/distilgpt2.
"""

import copy
import statistics
import time
from collections.abc import Callable

import torch
import transformers
from workloads import build

import tenun
import tenun.torch

TOKENS = 200
SENTENCES = 200
ROUNDS = 3


def compiled() -> int:
    return tenun.stats()["kernels_compiled"]


def compare(title: str, run: Callable[[str, int], torch.Tensor]) -> None:
    """`run` takes the device and the round. The first round is not timed."""
    seconds: dict[str, list[float]] = {"cpu": [], "tenun": []}
    for turn in range(ROUNDS + 1):
        results = []
        for device, times in seconds.items():
            start = time.perf_counter()
            results.append(run(device, turn))
            times.append(time.perf_counter() - start)
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    theirs, ours = (statistics.median(times[1:]) for times in seconds.values())
    print(f"{title}: PyTorch {theirs:.2f} s, Tenun {ours:.2f} s, ratio {theirs / ours:.2f}", end="; ")
    print(f"in the first round {seconds['cpu'][0]:.2f} s and {seconds['tenun'][0]:.2f} s")


class CompileCounter(transformers.StoppingCriteria):
    def __init__(self) -> None:
        self.counts: list[int] = []

    def __call__(self, tokens: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        self.counts.append(compiled())
        return torch.zeros(len(tokens), dtype=torch.bool, device=tokens.device)


def generation() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    models = {"cpu": model, "tenun": copy.deepcopy(model).to("tenun")}

    def generate(device: str, turn: int) -> torch.Tensor:
        prompt = torch.tensor([[464, 2068, 7586, 21831, 18045, 625]], device=device)
        counter = CompileCounter()
        options = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False, "pad_token_id": 0}
        tokens: torch.Tensor = models[device].generate(prompt, stopping_criteria=[counter], **options).cpu()
        if device == "tenun" and turn == 0:
            print(f"kernels compiled after the tenth token: {counter.counts[-1] - counter.counts[9]}")
        return tokens

    compare(f"{TOKENS} tokens", generate)


def encoding() -> None:
    model, _ = build("infer-encoder")
    models = {"cpu": model, "tenun": copy.deepcopy(model).to("tenun")}
    sentences = [torch.randint(30522, (1, length)) for length in torch.randint(4, 129, (SENTENCES,)).tolist()]

    @torch.no_grad()
    def encode(device: str, turn: int) -> torch.Tensor:
        before = compiled()
        means = torch.stack([models[device](sentence.to(device)).cpu().mean(0) for sentence in sentences])
        if device == "tenun" and turn < 2:
            print(f"kernels compiled in round {turn + 1}: {compiled() - before}")
        return means

    compare(f"{SENTENCES} sentences", encode)


if __name__ == "__main__":
    generation()
    encoding()
