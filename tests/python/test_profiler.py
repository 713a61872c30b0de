"""`torch.profiler` shows the device's kernels, under the names of the operators that they came from."""

import pytest
import torch

import tenun
import tenun.torch

X = torch.randn(70, 70)


def step():
    x = X.to("tenun")
    return (x @ x).relu().cpu()


def kernels(profile):
    return {row.key: row.count for row in profile.key_averages() if row.key.startswith("tenun::") and "[" in row.key}


def test_a_kernel_names_the_operators_that_were_fused_into_it():
    expected = step()
    with torch.profiler.profile() as profile:
        torch.testing.assert_close(step(), expected)
    assert kernels(profile)["tenun::mm, relu: matmul [70,70] over [70]"] == 1


def test_it_shows_all_the_work_of_its_block_and_no_other():
    earlier = X.to("tenun").cos()
    with torch.profiler.profile() as profile:
        unread = earlier.sin()
    assert list(kernels(profile)) == ["tenun::sin: elementwise [4900]"]
    torch.testing.assert_close(unread.cpu(), X.cos().sin())


def test_equal_graphs_of_different_operators_keep_their_names():
    x = X.to("tenun")
    for name, square in [("pow", lambda: x**2), ("mul", lambda: x * x)]:
        with torch.profiler.profile() as profile:
            square().cpu()
        assert list(kernels(profile)) == [f"tenun::{name}: elementwise [4900]"]


def test_a_schedule_shows_its_active_steps_and_their_backward_passes():
    weight, seen = X.to("tenun").requires_grad_(), []
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=1)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=lambda done: seen.append(kernels(done))) as profile:
        for _ in range(5):
            weight.grad = None
            weight.tanh().sum().backward()
            weight.grad.cpu()
            profile.step()
    assert [count for name, count in seen[0].items() if "tanh_backward" in name] == [2]


def test_the_usual_plans_return_afterwards_even_from_an_error():
    step()
    with pytest.raises(ZeroDivisionError), torch.profiler.profile():
        step().sum().item() / 0
    plans = tenun.stats()["plans_built"]
    step()
    assert tenun.stats()["plans_built"] == plans
