"""Hugging Face's libraries after `import tenun.torch`, on small models that start on the CPU."""

import subprocess
import sys

import pytest
import safetensors
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, load_model, save_file, save_model
from torch import nn
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSpeechSeq2Seq,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainingArguments,
)

import tenun.torch

TOKENS = torch.tensor([[1, 2, 3]])


def make_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=20, **sizes))


def train(folder, steps, resume=None, **options):
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 16
    schedule = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant"}
    arguments = TrainingArguments(folder, max_steps=steps, save_steps=1, report_to="none", **schedule, **options)
    trainer = Trainer(make_model(), arguments, train_dataset=data, eval_dataset=data)
    trainer.train(resume)
    return trainer.model.device.type, trainer.evaluate()["eval_loss"]


def test_a_trainer_takes_the_device_unless_told_otherwise_and_resumes(tmp_path):
    cpu, loss = train(tmp_path / "cpu", 3, use_cpu=True)
    assert cpu == "cpu"
    train(tmp_path / "device", 2)
    assert train(tmp_path / "device", 3, resume=True) == ("tenun", pytest.approx(loss, rel=1e-5))


@pytest.mark.parametrize("device", ["cpu", "tenun"])
def test_an_adapter_loads_onto_its_models_device(tmp_path, device):
    adapted = get_peft_model(make_model(), LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    adapted.save_pretrained(tmp_path)
    loaded = PeftModel.from_pretrained(make_model().to(device), tmp_path)
    assert {weight.device.type for weight in loaded.parameters()} == {device}
    torch.testing.assert_close(loaded(TOKENS.to(device)).logits.cpu(), adapted(TOKENS).logits)


def test_a_loaded_model_trains_where_prebuilt_kernels_are_looked_for(tmp_path):
    make_model().save_pretrained(tmp_path)
    model = LlamaForCausalLM.from_pretrained(tmp_path, use_kernels=True).to("tenun").train()
    assert model.use_kernels
    torch.testing.assert_close(model(TOKENS.to("tenun")).logits.cpu(), make_model()(TOKENS).logits)


@pytest.mark.parametrize("device", ["tenun", "tenun:0"])
def test_safetensors_saves_pending_tensors_and_loads_onto_the_device(tmp_path, device):
    weight = torch.arange(12.0).reshape(3, 4)
    save_file({"a": weight.to(device) + 1, "b": weight.to(device) + 1}, tmp_path / "weights")
    torch.testing.assert_close(load_file(tmp_path / "weights"), {"a": weight + 1, "b": weight + 1})
    moved = (weight + 1).to(device)
    torch.testing.assert_close(load_file(tmp_path / "weights", device=device), {"a": moved, "b": moved})
    with safetensors.safe_open(tmp_path / "weights", "pt", device) as file:
        torch.testing.assert_close(file.get_slice("a")[1:], moved[1:])


def test_safetensors_stores_tied_weights_once(tmp_path):
    def make():
        model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 5))
        model[3].weight = model[0].weight
        return model.to("tenun")

    first, second = make(), make()
    save_model(first, tmp_path / "weights")
    load_model(second, tmp_path / "weights", device="tenun")
    torch.testing.assert_close(second.state_dict(), first.state_dict())
    assert len(load_file(tmp_path / "weights")) == 6


@pytest.mark.parametrize("imports", ["tenun.torch, transformers, peft", "transformers, peft, tenun.torch"])
def test_the_order_of_imports_does_not_matter(tmp_path, imports):
    save_file({"a": torch.ones(1)}, tmp_path / "weights")
    script = f"""import {imports}, safetensors.torch
print(transformers.TrainingArguments("out").device, safetensors.torch.load_file("weights", "tenun")["a"].device)"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "tenun:0 tenun:0\n", run.stderr


def small(architecture):
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": None}
    torch.manual_seed(0)
    if architecture == "t5":
        config = AutoConfig.for_model("t5", vocab_size=100, d_model=64, d_ff=96, num_layers=2, decoder_start_token_id=0)
        return AutoModelForSeq2SeqLM.from_config(config), TOKENS
    if architecture == "whisper":
        config = AutoConfig.for_model("whisper", d_model=48, encoder_layers=1, decoder_layers=1, max_source_positions=8)
        return AutoModelForSpeechSeq2Seq.from_config(config), torch.randn(1, 80, 16)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **sizes, **heads)), TOKENS


@pytest.mark.parametrize("architecture", ["qwen3", "gemma3_text", "phi3", "t5", "whisper"])
def test_a_quantized_model_generates_as_its_saved_weights_do(architecture, tmp_path):
    model, prompt = small(architecture)
    tenun.torch.quantize(model.eval().to("tenun"), bits=4).save_pretrained(tmp_path)
    options = {"max_new_tokens": 5, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    before = tenun.stats()["fallbacks"]
    # A single row is rounded to 16 bits, and a few rows are not.
    pair = torch.cat([prompt, prompt])
    alone, together = (model.generate(each.to("tenun"), **options) for each in (prompt, pair))
    assert tenun.stats()["fallbacks"] == before
    expected = type(model).from_pretrained(tmp_path).generate(pair, **options)
    torch.testing.assert_close([each.cpu() for each in together.logits], list(expected.logits), rtol=1e-4, atol=1e-4)
    assert alone.sequences.tolist() == expected.sequences[:1].tolist()


def test_an_adapter_learns_on_four_bits():
    model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    model = get_peft_model(tenun.torch.quantize(model.to("tenun"), bits=4), LoraConfig(target_modules=["v_proj"]))
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 2e-3)
    tokens, losses = torch.arange(1000, 1016, device="tenun")[None], []
    for _ in range(8):
        optimizer.zero_grad()
        (loss := model(tokens, labels=tokens).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]
