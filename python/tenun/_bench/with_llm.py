"""A causal language model from Transformers, on Tenun or on one of PyTorch's own devices."""

import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from tenun._bench import with_torch
from tenun._bench.job import Announce, Array, Job, Prepared, Step, TokenRates

_PROMPT = 512
_WRITTEN = 64
_SHORT_PROMPT = 16
_TURNS = 3


def prepare(job: Job) -> Prepared:
    return Prepared({"prompt": (1, _fitting(_read(job), _PROMPT))}, with_torch.peers())


def make_step(job: Job, peer: str | None) -> Step:
    """Short enough to be checked and profiled."""
    model = _load(job, peer)

    def step() -> list[Array]:
        return [_generate(model, _fitting(model, _SHORT_PROMPT + 3) - 3, 4).numpy()]

    return step


@torch.no_grad()
def time_tokens(job: Job, peer: str | None, announce: Announce) -> TokenRates:
    model = _load(job, peer)
    length, count = _fitting(model, _PROMPT), _fitting(model, _WRITTEN)

    def rate(step: str, tokens: int, work: Callable[[], object]) -> float:
        seconds = []
        for _ in range(1 + _TURNS):
            announce(f"while {step}")
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
        return tokens / statistics.median(seconds[1:])

    read = rate("reading", length, lambda: _generate(model, length, 1))
    written = rate("writing", count, lambda: _generate(model, 1, count))
    if peer is not None or not model._can_compile_fullgraph:
        return TokenRates(read, written, None)
    model.forward = torch.compile(model.forward, backend="tenun")
    static = {"cache_implementation": "static", "disable_compile": True}
    return TokenRates(read, written, rate("writing compiled", count, lambda: _generate(model, 1, count, **static)))


def _read(job: Job) -> Any:
    transformers = importlib.import_module("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    stated, _ = transformers.PretrainedConfig.get_config_dict(job.network)
    kind = stated.get("model_type")
    if kind and kind not in transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise ValueError(f"'{kind}' is none of the causal language models that are built into Transformers")
    dtype = torch.bfloat16 if job.bits == 16 else torch.float32
    return transformers.AutoModelForCausalLM.from_pretrained(job.network, dtype=dtype, trust_remote_code=False)


def _load(job: Job, peer: str | None) -> Any:
    model = _read(job)
    if peer is not None:
        return model.to(with_torch.device_of(peer), torch.float32 if job.bits == 32 else torch.bfloat16)
    tenun_torch = importlib.import_module("tenun.torch")
    if job.bits < 16:
        tenun_torch.quantize(model, job.bits)
    return model.to("tenun")


def _fitting(model: Any, tokens: int) -> int:
    """So many, or as many as leave the model room for one more."""
    room: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return min(tokens, room - 1) if room else tokens


def _generate(model: Any, given: int, written: int, **options: object) -> torch.Tensor:
    prompt = (torch.arange(given)[None] % model.config.get_text_config().vocab_size).to(model.device)
    lengths = {"min_new_tokens": written, "max_new_tokens": written}
    text: torch.Tensor = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), do_sample=False, num_beams=1, **lengths, **options
    )
    return text.cpu()
