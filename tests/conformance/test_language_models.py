"""The manual's language model, and `tenun bench` on a small one."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import LlamaConfig, LlamaForCausalLM


def test_the_example_of_the_manual_answers():
    page = (Path(__file__).parents[2] / "docs/language-models.md").read_text(encoding="utf-8")
    [example] = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    check = "assert 'Paris' in answer and not tenun.stats()['fallbacks'], answer"
    result = subprocess.run([sys.executable, "-c", example + check], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("bits", [4, 16])
def test_bench_gives_tokens_a_second(bits, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=100, max_position_embeddings=128, **sizes)).save_pretrained(tmp_path)
    command = [sys.executable, "-m", "tenun", "bench", tmp_path, f"--bits={bits}", "--peers", "--json"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    report = json.loads(run.stdout)
    ours, peer, *_ = report["results"]
    assert (report["bits"], report["inputs"]) == (bits, {"prompt": [1, 127]})
    assert (ours["correctness"], ours["fallbacks"], peer["written_compiled_per_second"]) == ("PASS", {}, None)
    assert min(ours[f"{rate}_per_second"] for rate in ("read", "written", "written_compiled")) > 0
