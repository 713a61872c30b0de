"""After a bad batch or a lack of memory, every variable is as before the training step, and the loop goes on."""

import contextlib
import copy
import io
import json
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from device_checks import moved, sample
from torch import nn, optim
from torch.utils.checkpoint import checkpoint

INPUTS, LABELS = sample(6, 4), torch.tensor([0, 2, 1, 1, 0, 2])
BAD_LABELS = torch.tensor([0, 2, 1, 3, 0, 2])


@pytest.fixture(autouse=True)
def nothing_pending():
    torch.tenun.synchronize()


class Hungry(nn.Module):
    """Needs more memory than any machine has, though no tensor of its own does, and none is ever written."""

    def forward(self, x):
        column = x.flatten()[:1].expand(1 << 14)
        self.kept = [column[:, None] * (column + number) for number in range(1 << 11)]
        return x + self.kept[0].detach().mean()


def far_too_large(x):
    """A number that cannot be computed even by itself, since it needs three times half of the device's memory."""
    column = x.flatten()[:1].expand(math.isqrt(torch.accelerator.get_memory_info()[1] // 8))
    squares = [(column[:, None] * (column + number)).detach().cumsum(0) for number in range(3)]
    largest = sum(square.max() for square in squares)
    return sum((square - largest).max() for square in squares)


class Loop:
    def __init__(self, device="tenun", scales=False, **options):
        torch.manual_seed(0)
        self.device = device
        self.model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)).to(device)
        self.optimizer = optim.AdamW(self.model.parameters(), eps=1e-3, **options)
        self.scaler = torch.amp.GradScaler(device, growth_interval=2, enabled=scales)

    def loss(self, labels):
        return F.cross_entropy(self.model(INPUTS.to(self.device)), labels[:, None].to(self.device).squeeze(1))

    def state(self):
        state = [self.model.state_dict(), self.optimizer.state_dict()["state"], self.scaler.state_dict()]
        return copy.deepcopy(moved(state, "cpu"))


def unread(loop, labels):
    loop.optimizer.zero_grad()
    loop.loss(labels).backward()
    loop.optimizer.step()


def read_before_backward(loop, labels):
    loop.optimizer.zero_grad()
    loss = loop.loss(labels)
    loss.item()
    loss.backward()
    loop.optimizer.step()


def read_after_the_step(loop, labels):
    loop.optimizer.zero_grad(set_to_none=False)
    loss = loop.loss(labels)
    loss.backward()
    loop.optimizer.step()
    loss.item()


def clipped(loop, labels, set_to_none=True):
    loop.loss(labels).backward()
    nn.utils.clip_grad_norm_(loop.model.parameters(), 0.1).item()
    loop.optimizer.step()
    loop.optimizer.zero_grad(set_to_none)


def clipped_and_zeroed(loop, labels):
    clipped(loop, labels, set_to_none=False)


def synchronized(loop, labels):
    loss = loop.loss(labels)
    torch.tenun.synchronize()
    loss.backward()
    torch.tenun.synchronize()
    loop.optimizer.step()
    loop.optimizer.zero_grad()


def accumulated(loop, labels):
    for each in (labels, LABELS, LABELS):
        loop.loss(each).backward()
    loop.optimizer.step()
    loop.optimizer.zero_grad(set_to_none=False)


def with_closure(loop, labels):
    loop.optimizer.zero_grad()
    loop.optimizer.step(lambda: loop.loss(labels).backward())


def checkpointed(loop, labels):
    loop.optimizer.zero_grad()
    checkpoint(loop.loss, labels, use_reentrant=False).exp().backward()
    loop.optimizer.step()


def scaled(loop, labels):
    loop.optimizer.zero_grad()
    loop.scaler.scale(loop.loss(labels)).backward()
    loop.scaler.step(loop.optimizer)
    loop.scaler.update()


def unscaled_and_clipped(loop, labels):
    loop.optimizer.zero_grad()
    loop.scaler.scale(loop.loss(labels)).backward()
    loop.scaler.unscale_(loop.optimizer)
    nn.utils.clip_grad_norm_(loop.model.parameters(), 0.1)
    loop.scaler.step(loop.optimizer)
    loop.scaler.update()


PLAIN = [unread, read_before_backward, read_after_the_step, clipped, clipped_and_zeroed, synchronized, accumulated]
STEPS = {step.__name__: (step, {}) for step in [*PLAIN, with_closure, checkpointed]} | {
    "scaled": (scaled, {"scales": True}),
    "scaled_and_fused": (scaled, {"scales": True, "fused": True}),
    "unscaled_and_clipped": (unscaled_and_clipped, {"scales": True}),
}


@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("fault", [IndexError, torch.OutOfMemoryError])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_that_fails_is_skipped(name, fault, steps_before):
    step, options = STEPS[name]
    loop, control = Loop(**options), Loop("cpu", **options)
    for each in [loop, control] * steps_before:
        step(each, LABELS)
    before = control.state()
    with torch.no_grad():
        for each in (loop, control):
            each.model[3].weight.mul_(2)
    before[0]["3.weight"] *= 2

    hook = loop.model.register_forward_hook(lambda _, __, y: y if fault is IndexError else y + far_too_large(y))
    try:
        step(loop, BAD_LABELS if fault is IndexError else LABELS)
        pytest.fail("the step has passed")
    except fault:
        hook.remove()
    torch.testing.assert_close(loop.state(), before)
    for each in [loop, control] * 2:
        step(each, LABELS)
    torch.testing.assert_close(loop.state(), control.state())


@pytest.mark.parametrize("fault", [IndexError, torch.OutOfMemoryError])
def test_skipping_one_batch_keeps_the_gradients_of_those_before_it(fault):
    loop, control = Loop(), Loop("cpu")
    for each in (loop, control):
        each.loss(LABELS).backward()
    with pytest.raises(fault):
        (loop.loss(BAD_LABELS) if fault is IndexError else far_too_large(loop.loss(LABELS))).item()
    for each in (loop, control):
        each.loss(LABELS.flip(0)).backward()
        each.optimizer.step()
    torch.testing.assert_close(loop.state(), control.state())


def on_device(*numbers):
    return torch.tensor(numbers).to("tenun") + 0


BAD_LOSSES = {
    "label_from_bytes": lambda w: F.cross_entropy(w, torch.tensor([0, 1, 2, 5]).byte().to("tenun").long()),
    "embedding": lambda w: F.embedding(on_device(1, 4), w).sum(),
    "bag_sum": lambda w: F.embedding_bag(on_device([1, 4]), w, mode="sum").sum(),
    "bag_mean": lambda w: F.embedding_bag(on_device([1, 4]), w, mode="mean").sum(),
    "bag_max": lambda w: F.embedding_bag(on_device([1, 4]), w, mode="max").sum(),
    "bag_offsets": lambda w: F.embedding_bag(on_device(1, 2), w, on_device(0, 3)).sum(),
    "division": lambda w: w.sum() + on_device(1) // on_device(0),
    "probability": lambda w: F.binary_cross_entropy(w @ w.t(), w.new_ones(4, 4)),
}


@pytest.mark.parametrize("name", BAD_LOSSES)
def test_a_step_raises_though_the_loss_is_not_kept(name):
    weight = sample(4, 5).to("tenun").requires_grad_()
    optimizer = optim.SGD([weight], 0.5, weight_decay=0.1)
    BAD_LOSSES[name](weight).backward()
    with pytest.raises((IndexError, RuntimeError), match="The call was"):
        optimizer.step()
    assert weight.grad is None
    assert weight.cpu().equal(sample(4, 5))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_the_gradient_of_a_bag_with_a_bad_index_cannot_be_read(mode):
    weight = sample(4, 5).to("tenun").requires_grad_()
    BAD_LOSSES[f"bag_{mode}"](weight).backward()
    with pytest.raises(IndexError, match="embedding_bag"):
        weight.grad.cpu()


def test_a_loss_that_has_raised_cannot_spoil_the_weights_later():
    loop = Loop()
    loss = loop.loss(BAD_LABELS)
    with pytest.raises(IndexError):
        loss.item()
    (loss * loop.loss(LABELS)).backward()
    with pytest.raises(IndexError):
        loop.optimizer.step()
    torch.testing.assert_close(loop.state(), Loop().state())


def test_writes_of_a_failed_value_are_undone_without_an_optimizer():
    weight, total = sample(4, 5).to("tenun").requires_grad_(), torch.zeros((), device="tenun")
    loss = BAD_LOSSES["embedding"](weight)
    loss.backward()
    with torch.no_grad():
        weight -= weight.grad
        total += loss
    torch.tenun.synchronize()
    with pytest.raises(IndexError):
        loss.item()
    assert weight.cpu().equal(sample(4, 5))
    assert total.item() == 0


def test_a_result_that_was_made_by_writes_in_place_keeps_raising():
    indices = on_device(1, 4)
    for result in [F.one_hot(indices, 3), F.embedding(indices, sample(4, 5).to("tenun")).relu_()] * 2:
        with pytest.raises(IndexError):
            result.cpu()


def test_a_checkpoint_that_is_loaded_after_a_bad_batch_stays():
    loop, other = Loop(), Loop("cpu")
    unread(other, LABELS)
    loss = loop.loss(BAD_LABELS)
    torch.tenun.synchronize()
    loop.model.load_state_dict(other.model.state_dict())
    with pytest.raises(IndexError):
        loss.item()
    torch.testing.assert_close(loop.state()[0], other.state()[0])


def test_a_tensor_that_is_larger_than_the_device_undoes_the_forward_pass():
    loop = Loop()
    with pytest.raises(torch.OutOfMemoryError, match="tried to allocate"):
        loop.loss(LABELS).repeat(1 << 50)
    torch.testing.assert_close(loop.state(), Loop().state())


@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_model_can_be_saved_while_too_much_is_held(steps_before):
    loop, control = Loop(), Loop("cpu")
    for each in [loop, control] * steps_before:
        unread(each, LABELS)
    loop.model.append(Hungry())
    with pytest.raises(torch.OutOfMemoryError, match="step was undone"):
        unread(loop, LABELS)
    torch.save([loop.model.state_dict(), loop.optimizer.state_dict()], io.BytesIO())
    del loop.model[-1]
    for each in (loop, control):
        unread(each, LABELS)
    torch.testing.assert_close(loop.state(), control.state())


def test_a_step_that_has_partly_run_is_undone_on_the_host_too():
    class Reading(optim.Optimizer):
        @torch.no_grad()
        def step(self):
            group = self.param_groups[0]
            first, second, on_host = group["params"]
            group["count"] += 1
            on_host.add_(first.add_(1).sum().item())
            second.add_(far_too_large(second))

    weights = [torch.ones(2).to(device).requires_grad_() for device in ("tenun", "tenun", "cpu")]
    optimizer = Reading(weights, {"count": 0})
    with pytest.raises(torch.OutOfMemoryError):
        optimizer.step()
    assert [weight.tolist() for weight in weights] == [[1, 1]] * 3
    assert optimizer.param_groups[0]["count"] == 0


def test_an_optimizer_on_the_cpu_steps_whatever_the_device_lacks():
    weight = torch.ones(3, requires_grad=True)
    weight.grad = torch.ones(3)
    optimizer = optim.Adam([weight], 0.25)
    held = far_too_large(torch.ones(1, device="tenun"))
    optimizer.step()
    del held
    assert optimizer.state[weight]["step"] == 1
    torch.testing.assert_close(weight, torch.full((3,), 0.75))


@pytest.mark.parametrize("accumulates", [False, True])
def test_other_writes_that_cannot_be_computed_are_undone(accumulates):
    weight, mean = torch.ones(3, device="tenun", requires_grad=True), torch.ones(()).to("tenun")
    mean += far_too_large(weight.detach())
    weight.sum().backward()
    with pytest.raises(torch.OutOfMemoryError):
        weight.sum().backward() if accumulates else optim.SGD([weight]).step()
    assert (mean.item(), weight[0].item()) == (1, 1)


def use_bad_index():
    return sample(4, 5).to("tenun")[on_device(4)]


def gradients(loop):
    return [moved(weight.grad, "cpu") for weight in loop.model.parameters()]


@pytest.mark.parametrize("other_thread", ["reads", "waits", "ends"])
def test_a_bad_index_on_another_thread_leaves_training_alone(other_thread):
    loop, control = Loop(), Loop("cpu")
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(use_bad_index).result()
        if other_thread == "ends":
            pool.shutdown()
        for each in (loop, control):
            each.loss(LABELS).backward()
        if other_thread == "reads":
            assert isinstance(pool.submit(result.cpu).exception(), IndexError)
        for each in (loop, control):
            each.optimizer.step()
    torch.testing.assert_close(loop.state(), control.state())
    with pytest.raises(IndexError):
        result.cpu()


def test_a_step_raises_another_threads_error_if_it_depends_on_it():
    loop, control = Loop(), Loop("cpu")
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(use_bad_index).result()
        (loop.loss(LABELS) * result.sum()).backward()
        with pytest.raises(IndexError):
            loop.optimizer.step()
    torch.testing.assert_close([loop.state(), gradients(loop)], [control.state(), gradients(control)])


def test_a_step_on_another_thread_neither_takes_an_error_nor_keeps_it_from_being_undone():
    loop, other, control = Loop(), Loop(), Loop("cpu")
    loop.loss(BAD_LABELS).backward()
    with ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            pool.submit(unread, other, LABELS).result()
    with pytest.raises(IndexError):
        loop.optimizer.step()
    torch.testing.assert_close([loop.state(), gradients(loop)], [control.state(), gradients(control)])


@pytest.mark.parametrize("batches", [1, 2, 3])
def test_a_bad_metric_leaves_the_gradients_of_a_finished_pass(batches):
    loop, control = Loop(), Loop("cpu")
    for each in [loop, control] * (batches - 1):
        each.loss(LABELS).backward()
    metric = use_bad_index()
    for each in (loop, control):
        each.loss(LABELS).backward()
    with pytest.raises(IndexError):
        metric.cpu()
    for each in (loop, control):
        each.optimizer.step()
    torch.testing.assert_close(loop.state(), control.state())


@pytest.mark.parametrize("goes_backward", [False, True])
def test_a_dropped_bad_index_does_not_rewind_later_passes(goes_backward):
    loop, control = Loop(), Loop("cpu")
    use_bad_index()
    for each in [loop, control] * 5:
        loss = each.loss(LABELS)
        if goes_backward:
            loss.backward()
        loss.item()
    with pytest.raises(IndexError):
        loop.optimizer.step()
    torch.testing.assert_close([loop.state(), gradients(loop)], [control.state(), gradients(control)])


@pytest.mark.parametrize("good_before", [0, 1, 2])
def test_batches_that_are_added_to_a_failed_gradient_are_undone_with_it(good_before):
    loop, control = Loop(), Loop("cpu")
    for each in [loop, control] * good_before:
        each.loss(LABELS).backward()
    for labels in [BAD_LABELS, *[LABELS] * 5]:
        loop.loss(labels).backward()
    with pytest.raises(IndexError):
        loop.optimizer.step()
    torch.testing.assert_close([loop.state(), gradients(loop)], [control.state(), gradients(control)])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("spoils_gradients", [False, True])
def test_old_statistics_are_not_kept_while_an_error_waits(spoils_gradients):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    channels, passes = 1 << 16, 200
    norm, inputs = nn.BatchNorm1d(channels).to("tenun"), sample(2, channels).to("tenun")
    (norm(inputs).sum() * use_bad_index().sum()).backward()
    sizes = []
    for count in (10, passes):
        for _ in range(count):
            if not spoils_gradients:
                norm.zero_grad()
            norm(inputs).sum().backward()
        torch.tenun.synchronize()
        sizes.append(resident_bytes())
    with pytest.raises(IndexError):
        optim.SGD(norm.parameters()).step()
    assert sizes[1] - sizes[0] < passes * norm.running_mean.nbytes / 2
    assert norm.num_batches_tracked.item() == (0 if spoils_gradients else 1 + 10 + passes)


def test_a_lack_of_memory_is_blamed_on_the_batch_that_does_not_fit():
    weight, hungry = torch.ones(1, device="tenun", requires_grad=True), Hungry()
    column = torch.ones(1, device="tenun").expand(1 << 14)
    loss = weight.sum() + (column[:, None] * column).mean()
    loss.backward()
    with pytest.raises(torch.OutOfMemoryError):
        hungry(weight * 2).sum().backward()
    del hungry.kept
    assert weight.grad.item() == 1


def test_a_step_that_runs_out_of_memory_drops_first_gradients_that_were_computed():
    loop, hungry = Loop(), Hungry()
    loop.loss(LABELS).backward()
    torch.tenun.synchronize()
    hungry(torch.ones(1, device="tenun"))
    with pytest.raises(torch.OutOfMemoryError):
        loop.optimizer.step()
    del hungry.kept
    control = Loop("cpu")
    torch.testing.assert_close([loop.state(), gradients(loop)], [control.state(), gradients(control)])


def test_an_optimizer_that_assigns_to_data_is_undone():
    class Assigning(optim.Optimizer):
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.data = weight.data * 0.9
                weight.data = weight.data - 0.1 * weight.grad

    loop, control = Loop(), Loop("cpu")
    for each in (loop, control):
        each.optimizer = Assigning(each.model.parameters(), {})
    with pytest.raises(IndexError):
        unread(loop, BAD_LABELS)
    for each in (loop, control):
        unread(each, LABELS)
    torch.testing.assert_close(loop.state(), control.state())


RAISING_AT_ONCE = {
    "label": F.cross_entropy,
    "embedding": lambda scores, labels: F.embedding(labels, scores.t()),
    "index": lambda scores, labels: scores[:, labels],
    "division": lambda scores, labels: scores.long() // labels[:, None] // 0,
}


@pytest.mark.parametrize("name", RAISING_AT_ONCE)
def test_a_bad_value_from_the_host_undoes_the_forward_pass(name):
    loop, control = Loop(), Loop("cpu")
    for each in (loop, control):
        each.loss(LABELS).backward()
    with pytest.raises((IndexError, RuntimeError)):
        RAISING_AT_ONCE[name](loop.model(INPUTS.to("tenun")), BAD_LABELS.to("tenun"))
    for each in (loop, control):
        each.optimizer.step()
    torch.testing.assert_close(loop.state(), control.state())


def test_a_slice_out_of_range_undoes_nothing():
    loop = Loop()
    with pytest.raises(IndexError):
        loop.model(INPUTS.to("tenun"))[6]
    assert loop.model[0].num_batches_tracked.item() == 1


@pytest.mark.parametrize("step", [unread, read_before_backward, synchronized])
def test_the_statistics_of_instance_norm_are_undone(step):
    loop, control = Loop(), Loop("cpu")
    for each in (loop, control):
        norm = nn.InstanceNorm1d(2, track_running_stats=True)
        each.model[0] = nn.Sequential(nn.Unflatten(1, (2, 2)), norm, nn.Flatten()).to(each.device)
        step(each, LABELS)
    with pytest.raises(IndexError):
        step(loop, BAD_LABELS)
    torch.testing.assert_close(loop.state(), control.state())


def test_a_gradient_penalty_is_part_of_its_batch():
    loop = Loop()
    inputs = INPUTS.to("tenun").requires_grad_()
    scores = loop.model(inputs)
    (slope,) = torch.autograd.grad(scores.square().sum(), inputs, create_graph=True)
    (F.cross_entropy(scores, BAD_LABELS.to("tenun") + 0) + slope.square().sum()).backward()
    with pytest.raises(IndexError):
        loop.optimizer.step()
    torch.testing.assert_close(loop.state(), Loop().state())


def test_a_model_is_averaged_with_its_buffers():
    states = []
    for loop in (Loop(), Loop("cpu")):
        averaged = optim.swa_utils.AveragedModel(loop.model, use_buffers=True)
        for _ in range(3):
            unread(loop, LABELS)
            averaged.update_parameters(loop.model)
        states.append(moved(averaged.state_dict(), "cpu"))
    torch.testing.assert_close(*states)


def test_each_optimizer_survives_a_failure_at_each_point_of_a_step(faulty):
    command = [sys.executable, Path(__file__).with_name("failing_steps.py")]
    run = subprocess.run(command, env=os.environ | faulty | {"TENUN_DEVICE": "cpu"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    failures = json.loads(run.stdout)
    assert len(failures) >= 15
    for name, counts in failures.items():
        assert counts["allocations"] >= 4 and counts["interrupts"] >= 10 and counts["indices"] == 4, name


def test_weights_that_are_given_new_data_by_hand_survive_a_bad_label():
    def train(labels):
        torch.manual_seed(0)
        layer = torch.nn.Linear(2, 3).to("tenun")
        for label in labels:
            layer.zero_grad()
            loss = torch.nn.functional.cross_entropy(
                layer(torch.ones(1, 2).to("tenun")), torch.tensor([label]).to("tenun") + 0
            )
            loss.backward()
            for weight in layer.parameters():
                weight.data = weight.data - 0.1 * weight.grad
            with pytest.raises(IndexError) if label == 3 else contextlib.nullcontext():
                loss.item()
        return [weight.cpu() for weight in layer.parameters()]

    torch.testing.assert_close(train([0, 3, 1]), train([0, 1]), rtol=0, atol=0)
