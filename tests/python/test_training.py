"""Training loops: optimizers, where the graph is cut, data loaders, threads and autocast."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from device_checks import assert_matches_cpu, sample
from torch import nn, optim
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import DataLoader, TensorDataset

import tenun

OPTIMIZERS = {
    "sgd": lambda weights: optim.SGD(weights, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
    "adam": lambda weights: optim.Adam(weights, amsgrad=True, maximize=True),
    "adamw": optim.AdamW,
    "adamw_one_by_one": lambda weights: optim.AdamW(weights, foreach=False),
    "rmsprop": lambda weights: optim.RMSprop(weights, momentum=0.5, centered=True),
    "adagrad": optim.Adagrad,
}
INPUTS, LABELS = sample(6, 4), torch.tensor([0, 2, 1, 1, 0, 2])


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


def step(model, optimizer, inputs, labels):
    loss = F.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    return loss.detach()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(name):
    def train(inputs, labels):
        model = make_model().to(inputs.device, torch.float64)
        optimizer = OPTIMIZERS[name](model.parameters())
        return [step(model, optimizer, inputs, labels) for _ in range(3)], list(model.parameters())

    assert_matches_cpu(train, INPUTS.double(), LABELS)


def test_a_loop_finds_its_plans_again_while_the_rate_changes():
    model = make_model().to("tenun")
    optimizer = optim.SGD(model.parameters(), momentum=0.9)
    plans = []
    for rate in (0.1, 0.2, 0.3, 0.4, 1.0, 0.0, 0.5):
        optimizer.param_groups[0]["lr"] = rate
        step(model, optimizer, INPUTS.to("tenun"), LABELS.to("tenun"))
        plans.append(tenun.stats()["plans_built"])
    assert plans[0] < plans[2] == plans[-1]


@pytest.mark.parametrize("nests", [False, True])
def test_a_loop_without_an_optimizer_is_cut_after_its_second_backward_pass(nests):
    x = sample(11 + nests).to("tenun").requires_grad_()
    torch.tenun.synchronize()
    plans = [tenun.stats()["plans_built"]]
    for _ in range(2):
        inner, outer = x.cos().sum(), x.exp()
        if nests:
            outer.register_hook(lambda _, inner=inner: inner.backward())
        outer.sin().sum().backward()
        plans.append(tenun.stats()["plans_built"])
    assert plans[0] == plans[1] == plans[2] - 1


def test_a_write_to_a_saved_tensor_is_noticed():
    y = sample(3).to("tenun").requires_grad_().exp()
    with torch.no_grad():
        torch._foreach_mul_([y], 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_double_backward():
    def slope(x):
        return torch.autograd.grad(F.silu(x).tanh().norm(), x, create_graph=True)

    assert_matches_cpu(slope, sample(5).double().requires_grad_())


def test_inference_mode():
    model = make_model()
    with torch.inference_mode():
        assert_matches_cpu(lambda x: copy.deepcopy(model).to(x.device)(x).relu_(), INPUTS)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_data_loader_forks_workers_while_work_is_pending():
    total = torch.ones(4, device="tenun")
    for (batch,) in DataLoader(TensorDataset(INPUTS), batch_size=2, num_workers=2, pin_memory=True):
        total += batch.to("tenun", non_blocking=True).sum(0)
    torch.testing.assert_close(total.cpu(), INPUTS.sum(0) + 1)


def test_threads_share_weights():
    def descend(weight, x):
        for _ in range(10):
            x = x.detach().requires_grad_()
            x = x - 0.1 * torch.autograd.grad((x * weight).tanh().sum(), x)[0]
            assert x.isfinite().all()
        return x

    def compute(weight, starts):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda x: descend(weight, x), starts))

    assert_matches_cpu(compute, sample(4).double() / 4, [sample(2, 4, seed=seed).double() for seed in range(4)])


def test_autocast_lowers_products_and_keeps_losses_wide():
    model, inputs = make_model().to("tenun"), INPUTS.to("tenun")
    with torch.autocast("tenun", torch.bfloat16):
        scores = model(inputs)
        loss = F.mse_loss(scores, inputs[:, :3])
        assert [x.dtype for x in (scores, scores.softmax(1), loss)] == [torch.bfloat16, torch.float32, torch.float32]
    loss.backward()
    assert model[0].weight.grad.dtype == torch.float32
    torch.testing.assert_close(scores.cpu(), make_model().bfloat16()(INPUTS.bfloat16()))


def test_there_is_one_device():
    assert torch.tenun.device_count() == 1
    assert torch.zeros(1, device="tenun").device == torch.device("tenun:0")
    with pytest.raises(RuntimeError, match="no device tenun:1"):
        torch.zeros(1, device="tenun:1")


def test_a_step_on_bad_values_raises_though_its_loss_is_never_read():
    model = make_model().to("tenun")
    optimizer = optim.SGD(model.parameters())
    F.binary_cross_entropy(model(INPUTS.to("tenun")) + 5, torch.ones(6, 3, device="tenun")).backward()
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        optimizer.step()


@pytest.mark.parametrize("mask_check", [False, True])
def test_a_stock_transformer_is_evaluated_with_padding(mask_check):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1, mask_check=mask_check).double().eval()
    padding = torch.tensor([[False, False, True], [False, False, False]])

    def encode(x, mask):
        moved = copy.deepcopy(encoder).to(x.device)
        moved.use_nested_tensor = not x.is_cpu  # With them, the CPU would skip the padded positions.
        return moved(x, src_key_padding_mask=mask)

    with torch.no_grad():
        assert_matches_cpu(encode, sample(2, 3, 8).double(), padding)


def test_hooks_and_the_profiler_see_a_step_on_the_device():
    weight = torch.ones(2, device="tenun", requires_grad=True)
    weight.grad = torch.ones(2, device="tenun")
    optimizer = torch.optim.SGD([weight], 0.25)
    seen = []
    for register in optimizer.register_step_post_hook, register_optimizer_step_pre_hook:
        with register(lambda *_: seen.append(weight[0].item())):
            optimizer.step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        optimizer.step()
        optimizer.zero_grad()
    assert seen == [0.75, 0.75]
    assert {"Optimizer.step#SGD.step", "Optimizer.zero_grad#SGD.zero_grad"} <= {
        event.name for event in profile.events()
    }
