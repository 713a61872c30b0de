"""What PyTorch has around its operators: mixed precision, hooks, copies, processes, and the ways back from errors."""

import copy
import inspect
import pickle
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from device_checks import assert_matches_cpu, sample
from torch import nn, optim
from torch.utils.checkpoint import checkpoint_sequential
from torch.utils.data import DataLoader, TensorDataset

INPUTS, LABELS = sample(6, 4), torch.tensor([0, 2, 1, 1, 0, 2])


def make_model(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3)).to(device)


def step(model, optimizer, inputs=INPUTS):
    device = model[0].weight.device
    optimizer.zero_grad()
    F.cross_entropy(model(inputs.to(device)), LABELS.to(device)).backward()
    optimizer.step()


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


def test_a_gradient_scaler_skips_overflows_and_moves_its_scale():
    def train(inputs):
        model = make_model(inputs.device)
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        scaler, scales = torch.amp.GradScaler(inputs.device.type, init_scale=4.0, growth_interval=2), []
        for weight in (1, 1, float("inf"), 1, float("nan"), 1, 1):
            optimizer.zero_grad()
            scaler.scale(model(inputs).square().mean() * weight).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        assert scales == [4, 8, 4, 4, 2, 2, 4]
        return list(model.parameters()), scaler.state_dict()["_growth_tracker"]

    assert_matches_cpu(train, INPUTS)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_layers_train_under_autocast(dtype):
    torch.manual_seed(0)
    layers = nn.ModuleList([nn.Conv1d(4, 8, 3), nn.LSTM(8, 8), nn.GRU(8, 8), nn.TransformerEncoderLayer(8, 2, 8, 0.0)])

    def gradients(device):
        convolution, lstm, gru, encoder = moved = copy.deepcopy(layers).to(device)
        with torch.autocast(device, dtype, enabled=device == "tenun"):
            features = convolution(sample(2, 4, 6).to(device) / 3).permute(2, 0, 1)
            assert features.dtype == (dtype if device == "tenun" else torch.float32)
            loss = encoder(gru(lstm(features)[0])[0])[..., 0].sum()
        return torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(moved.parameters()))]).cpu()

    lowered, exact = gradients("tenun"), gradients("cpu")
    assert 0 < (lowered - exact).norm() < 8 * torch.finfo(dtype).eps * exact.norm()


def test_hooks_of_every_kind():
    def compute(x):
        model, seen = make_model(x.device), []
        model[0].register_forward_pre_hook(lambda _, inputs: inputs[0] * 2)
        model[2].register_forward_hook(lambda _, inputs, output: seen.append(output.argmax().item()))
        model[3].register_full_backward_hook(lambda _, to_inputs, to_outputs: (to_inputs[0].flip(0),))
        model[3].bias.register_hook(torch.neg)
        model[3].weight.register_post_accumulate_grad_hook(lambda weight: seen.append(weight.grad.sign().tolist()))
        with torch.autograd.graph.save_on_cpu():
            loss = model(x.requires_grad_()).square().mean()
        loss.backward()
        x.requires_grad_(False)
        return seen, model[3].bias.grad, x.grad

    assert_matches_cpu(compute, INPUTS)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_a_model(reentrant):
    def compute(x):
        model = make_model(x.device).double()
        checkpoint_sequential(model, 2, x.clone().requires_grad_(), use_reentrant=reentrant).square().sum().backward()
        return [weight.grad for weight in model.parameters()]

    assert_matches_cpu(compute, INPUTS.double())


def test_a_backward_pass_runs_on_its_own_thread_and_leaves_multithreading_on():
    threads = []

    def hook(gradient):
        threads.append(threading.get_ident())
        if len(threads) == 2:
            raise ValueError("in a hook")

    x = torch.ones(2, device="tenun", requires_grad=True)
    x.register_hook(hook)
    x.sum().cpu().backward()
    with pytest.raises(ValueError, match="in a hook"):
        x.sum().backward()
    assert threads == [threading.get_ident()] * 2
    assert torch.autograd.is_multithreading_enabled()
    with torch.autograd.set_multithreading_enabled(False):
        x.sum().backward()
        assert not torch.autograd.is_multithreading_enabled()


def test_torchscript_may_begin_a_backward_pass():
    source = "def forces(x):\n    return torch.autograd.grad([(x * x).sum()], [x])[0]\n"
    forces = torch._C.CompilationUnit(source).forces
    x = torch.ones(2, device="tenun", requires_grad=True)
    x.sum().backward()
    assert [forces(x).tolist() for _ in range(3)] == [[2, 2]] * 3
    with pytest.raises(RuntimeError, match="does not require grad"):
        forces(x.detach())
    assert torch.autograd.is_multithreading_enabled()


def test_function_transforms():
    def compute(x):
        def energy(row):
            return row.tanh().square().sum()

        slopes = torch.func.vmap(torch.func.grad(energy))(x)
        return slopes, torch.func.hessian(energy)(x[0]), torch.func.jvp(energy, (x,), (x + 1,))

    assert_matches_cpu(compute, INPUTS.double() / 4)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
def test_a_copy_of_a_training_run_goes_its_own_way(duplicate):
    model = make_model("tenun")
    model.append(nn.Linear(3, 5, bias=False)).append(nn.Linear(5, 3, bias=False)).to("tenun")
    model[5].weight = model[3].weight
    optimizer = optim.Adam(model.parameters())
    step(model, optimizer)
    twin, twin_optimizer = duplicate((model, optimizer))
    assert twin[5].weight is twin[3].weight
    step(model, optimizer)
    assert not twin[3].weight.equal(model[3].weight)
    step(twin, twin_optimizer)
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_generator_is_copied_with_its_state():
    generator = torch.Generator("tenun").manual_seed(3)
    torch.rand(5, device="tenun", generator=generator)
    copies = [copy.deepcopy(generator), pickle.loads(pickle.dumps(generator)), generator.clone_state(), generator]
    assert len({tuple(torch.rand(5, device="tenun", generator=one).tolist()) for one in copies}) == 1


def test_forking_the_generator_and_seeding_it_anew():
    torch.manual_seed(1)
    with torch.random.fork_rng(device_type="tenun"):
        inside = torch.rand(4, device="tenun")
        torch.seed()
        assert not torch.rand(4, device="tenun").equal(inside)
    assert torch.rand(4, device="tenun").equal(inside)


def test_a_checkpoint_loads_where_tenun_is_not(tmp_path):
    model = make_model("tenun")
    optimizer = optim.Adam(model.parameters())
    step(model, optimizer)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "row": model[0].weight[1].bfloat16()}
    torch.save(state, tmp_path / "zip.pt")
    torch.save(state, tmp_path / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(model, tmp_path / "module.pt")
    program = """if True:
        import sys, torch
        sys.modules["tenun"] = None
        states = [torch.load("zip.pt", map_location="cpu"), torch.load("legacy.pt", "cpu", weights_only=False)]
        module = torch.load("module.pt", map_location="cpu", weights_only=False)
        torch.save([*states, module.state_dict()], "again.pt")"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    for loaded, saved in zip(torch.load(tmp_path / "again.pt"), [state, state, state["model"]], strict=True):
        for part in (loaded, saved):
            part.get("optimizer", {}).pop("param_groups", None)
        torch.testing.assert_close(loaded, saved, rtol=0, atol=0, check_device=False)


def test_the_bytes_of_a_storage():
    def compute(x):
        storage = x.untyped_storage()
        storage.byteswap(x.dtype)
        storage[1] = 7
        return storage.tolist(), storage[5], storage.clone().tolist()

    assert_matches_cpu(compute, torch.tensor([1, 2**20 + 3], dtype=torch.int32))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_load_a_dataset_that_is_on_the_device():
    dataset = TensorDataset(INPUTS.to("tenun") * 2, LABELS.to("tenun"))
    try:
        batches = list(DataLoader(dataset, batch_size=4, num_workers=1, timeout=300, multiprocessing_context="fork"))
    except RuntimeError as error:
        assert "a forked process cannot use the GPU" in str(error)
        return
    assert all(part.device.type == "tenun" for batch in batches for part in batch)
    assert torch.cat([inputs for inputs, _ in batches]).cpu().equal(INPUTS * 2)


def test_processes_cannot_share_weights():
    assert make_model("cpu").share_memory()[0].weight.is_shared()
    with pytest.raises(RuntimeError, match="cannot share a tensor on tenun"):
        make_model("tenun").share_memory()


def test_the_accelerator_interface():
    accelerator = torch.accelerator
    assert (accelerator.current_accelerator().type, accelerator.device_count()) == ("tenun", 1)
    accelerator.empty_cache()
    accelerator.reset_peak_memory_stats()
    before = accelerator.memory_allocated()
    start, end = (torch.Event("tenun", enable_timing=True) for _ in range(2))
    start.record()
    with accelerator.device_index(0), torch.Stream("tenun"):
        x = torch.ones(1000, device=accelerator.current_accelerator())
    end.record()
    assert start.elapsed_time(end) > 0
    assert accelerator.memory_allocated() == torch.tenun.memory_allocated() == before + x.nbytes
    del x
    assert accelerator.memory_allocated() + 4000 == accelerator.max_memory_allocated() == before + 4000
    free, total = accelerator.get_memory_info()
    assert free == total - before


def test_a_late_error_names_its_line_and_spares_other_tensors():
    table, indices = nn.Embedding(5, 3).to("tenun"), torch.tensor([1, 4]).to("tenun") + 1
    doubled = table.weight.detach() * 2
    rows, line = table(indices), here()
    rows.sum().backward()
    gradient = table.weight.grad
    assert doubled.cpu().equal(table.weight.cpu() * 2)
    for spoilt in (rows, gradient * rows.sum()):
        with pytest.raises(IndexError, match=f"out of bounds for size 5. The call was .* at {line}"):
            spoilt.cpu()


def test_a_step_raises_what_an_earlier_read_came_upon():
    weight = torch.ones(3, device="tenun", requires_grad=True)
    indices = torch.tensor([1, 2]).to("tenun") + 1
    loss, line = weight[indices].sum(), here()
    loss.backward()
    assert indices.tolist() == [2, 3]
    with pytest.raises(IndexError, match=line):
        optim.SGD([weight]).step()
