"""PyTorch's libraries by each way into Tenun. docs/libraries.md has their table."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest


class Way(NamedTuple):
    launcher: tuple[str, ...]
    first_line: str
    device: str


WAYS = {
    "without": Way((), "", "cpu"),
    "import": Way((), "import tenun.torch", "tenun"),
    "auto": Way((), "import tenun.auto", "cuda"),
    "run": Way(("-m", "tenun", "run"), "", "cuda"),
}
every_way = pytest.mark.parametrize("way", ["import", "auto", "run"])

JOBS = [
    "trainer",
    "pipeline",
    "accelerate",
    "lightning",
    "sentence_transformers",
    "stable_baselines3",
    "peft",
    "diffusers",
    "ultralytics",
    "torch_geometric",
]
TRAINER = """
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    def train(folder, steps, resume=None, **options):
        torch.manual_seed(0)
        model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=20))
        model = get_peft_model(model, LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True))
        schedule = {"max_steps": steps, "save_steps": 1, "learning_rate": 0.01, "lr_scheduler_type": "constant"}
        arguments = TrainingArguments(folder, report_to="none", **schedule, **options)
        Trainer(model, arguments, train_dataset=[{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 32).train(resume)
        return model
"""
LIGHTNING = """
    import lightning, torch

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch, index):
            self.result = self.layer(batch)
            return self.result.mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(net, **options):
        trainer = lightning.Trainer(max_steps=2, logger=False, enable_checkpointing=False, **options)
        trainer.fit(net, torch.utils.data.DataLoader(torch.ones(4, 2)))
        return net
"""


def execute(command, folder, **variables):
    quiet = {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(folder), "HF_HUB_DISABLE_TELEMETRY": "1"}
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment = os.environ | quiet | loopback | {"PYTHONPATH": str(Path(__file__).parent)} | variables
    done = subprocess.run([sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def run_program(way, folder, *parts):
    """The program finds the way's name for the device in DEVICE, and must launch kernels of Tenun's."""
    launcher, first_line, device = WAYS[way]
    last_line = "" if way == "without" else "import tenun; assert tenun.stats()['kernels_launched']"
    lines = [first_line, f"DEVICE = {device!r}", *map(textwrap.dedent, parts), last_line]
    folder.mkdir(exist_ok=True)
    (folder / "program.py").write_text("\n".join(lines))
    execute([*launcher, "program.py"], folder, **({"CUDA_VISIBLE_DEVICES": ""} if way == "without" else {}))


@pytest.mark.parametrize("job", JOBS)
def test_a_job_takes_the_device_and_gives_what_it_gives_without_tenun(job, tmp_path):
    def results(way):
        run_program(way, tmp_path / way, f"import library_jobs; library_jobs.run({job!r}, DEVICE)")
        device, values = json.loads((tmp_path / way / "results.json").read_text())
        assert device == WAYS[way].device
        return values

    expected = results("without")
    for way in ("import", "auto"):
        for actual, right in zip(results(way), expected, strict=True):
            np.testing.assert_allclose(actual, right, rtol=0, atol=2e-4 * np.abs(right).max(), equal_nan=False)


@pytest.mark.parametrize(
    ("job", "imports"),
    [
        ("lightning", "import lightning"),
        ("sentence_transformers", "import sentence_transformers"),
        ("stable_baselines3", "import stable_baselines3"),
        ("diffusers", "from diffusers import DiffusionPipeline"),
        ("ultralytics", "from ultralytics.models.yolo import detect"),
    ],
)
def test_a_library_may_be_imported_before_the_device(job, imports, tmp_path):
    execute(["-c", f"{imports}; import library_jobs, tenun.torch; library_jobs.run({job!r}, 'tenun')"], tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())[0] == "tenun"


@every_way
def test_a_trainer_resumes_an_adapter_in_bfloat16_with_the_same_dropout(way, tmp_path):
    body = """
        whole = train("whole", 3, bf16=True)
        train("parts", 2, bf16=True)
        torch.testing.assert_close(train("parts", 3, resume=True, bf16=True).state_dict(), whole.state_dict())
    """
    run_program(way, tmp_path, TRAINER, body)


def test_a_trainers_checkpoint_opens_without_tenun(tmp_path):
    run_program("run", tmp_path, TRAINER, "train('out', 1)")
    names = ["optimizer.pt", "rng_state.pth", "scheduler.pt", "training_args.bin"]
    load = f"import torch; [torch.load(name, 'cpu', weights_only=False) for name in {names}]"
    execute(["-c", load], tmp_path / "out" / "checkpoint-1")


@pytest.mark.parametrize(("way", "name"), [("import", "tenun"), ("import", "gpu"), ("run", "mps"), ("run", "gpu")])
def test_lightning_takes_the_accelerators_name_and_mixes_precision(way, name, tmp_path):
    body = f"""
        for precision, dtype in [("bf16-mixed", torch.bfloat16), ("16-mixed", torch.float16)]:
            result = fit(Net(), accelerator={name!r}, precision=precision).result
            assert (result.device.type, result.dtype) == (DEVICE, dtype)
        fabric = lightning.Fabric(accelerator={name!r}, precision="bf16-mixed")
        layer = fabric.setup(torch.nn.Linear(2, 2))
        with fabric.autocast():
            assert layer.module(fabric.to_device(torch.ones(2))).dtype == torch.bfloat16
    """
    run_program(way, tmp_path, LIGHTNING, body)


@pytest.mark.parametrize("package", ["lightning", "pytorch_lightning"])
def test_lightning_leaves_a_model_where_it_found_it(package, tmp_path):
    body = """
        assert fit(Net().to("tenun")).layer.weight.is_tenun
        assert fit(Net()).layer.weight.is_cpu
        assert fit(Net(), accelerator="cpu").result.is_cpu
    """
    run_program("import", tmp_path, LIGHTNING.replace("import lightning", f"import {package} as lightning"), body)


def test_lightning_trains_in_two_processes(tmp_path):
    body = """
        net = Net()
        torch.nn.init.zeros_(net.layer.bias)
        assert fit(net, devices=2).result.is_tenun and net.trainer.world_size == 2
        torch.testing.assert_close(net.layer.bias, torch.tensor([-0.2]))
    """
    run_program("import", tmp_path, LIGHTNING, body)


@every_way
def test_a_pipeline_leaves_a_model_on_its_device_unless_told_otherwise(way, tmp_path):
    body = """
        from transformers import AutoModel, AutoTokenizer, pipeline

        name = "sentence-transformers/all-MiniLM-L6-v2"
        parts = {"model": AutoModel.from_pretrained(name).to(DEVICE), "tokenizer": AutoTokenizer.from_pretrained(name)}
        pipeline("feature-extraction", **parts)("a sentence")
        assert parts["model"].device == next(parts["model"].parameters()).device
        assert parts["model"].device.type == DEVICE
        assert pipeline("feature-extraction", device="cpu", **parts).model.device.type == "cpu"
    """
    run_program(way, tmp_path, body)


@every_way
def test_a_mixture_of_experts_generates_with_either_cache(way, tmp_path):
    body = """
        import torch
        from transformers import MixtralConfig, MixtralForCausalLM

        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
        model = MixtralForCausalLM(MixtralConfig(vocab_size=100, num_hidden_layers=1, **sizes)).eval()
        prompt, options = torch.tensor([[1, 3, 4]]), {"max_new_tokens": 4, "do_sample": False}
        expected = model.generate(prompt, **options).tolist()
        for cache in ("dynamic", "static"):
            tokens = model.to(DEVICE).generate(prompt.to(DEVICE), cache_implementation=cache, **options)
            assert tokens.tolist() == expected
    """
    run_program(way, tmp_path, body)


@every_way
def test_compile_needs_no_back_end_named(way, tmp_path):
    body = """
        import torch

        layer, x = torch.nn.Linear(2, 2).to(DEVICE), torch.ones(2, device=DEVICE)
        torch.testing.assert_close(torch.compile(layer)(x), layer(x))
    """
    run_program(way, tmp_path, body)


@pytest.mark.parametrize("way", ["auto", "run"])
def test_keras_results_become_arrays(way, tmp_path):
    run_program(way, tmp_path, "import keras, numpy; assert numpy.array(keras.ops.ones(2) + 1).sum() == 4")


def test_run_starts_torchrun_with_a_device_for_each_rank(tmp_path):
    script = """
        import os, torch

        rank = int(os.environ["LOCAL_RANK"])
        torch.distributed.init_process_group("nccl")
        layer = torch.nn.Linear(1, 1).to(rank)
        model = torch.nn.parallel.DistributedDataParallel(layer, device_ids=[rank])
        model(torch.tensor([2.0 * rank], device=rank)).backward()
        assert (layer.weight.device, layer.weight.grad.item()) == (torch.device("cuda", rank), 1)
        torch.distributed.destroy_process_group()
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(script))
    command = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "program.py"]
    done = execute(["-m", "tenun", "run", "--device", "cpu", *command], tmp_path)
    assert done.stderr.count("tenun run: ran on cpu") == 2


def test_run_starts_accelerate(tmp_path):
    (tmp_path / "program.py").write_text("import library_jobs; library_jobs.run('accelerate', 'cuda')")
    execute(["-m", "tenun", "run", "accelerate", "launch", "program.py"], tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())[0] == "cuda"


def test_run_starts_jupyter(tmp_path):
    notebook = json.loads((Path(__file__).parents[2] / "examples" / "notebook.ipynb").read_text())
    notebook["cells"] = [cell for cell in notebook["cells"] if cell["id"] not in ("auto", "stats")]
    (tmp_path / "plain.ipynb").write_text(json.dumps(notebook))
    folders = dict.fromkeys(("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"), str(tmp_path))
    execute(["-m", "tenun", "run", "jupyter", "execute", "--inplace", "plain.ipynb"], tmp_path, **folders)
    assert "Tenun on " in (tmp_path / "plain.ipynb").read_text()


def test_the_libraries_have_what_is_patched(tmp_path):
    script = """
        import importlib, operator
        from tenun.torch import _patches

        for patch in _patches.PATCHES:
            if not patch.module.startswith("torch"):
                operator.attrgetter(patch.name)(importlib.import_module(patch.module))
    """
    execute(["-c", textwrap.dedent(script)], tmp_path)
