"""A compiled graph that needs no gradients runs its Python once, and then gives what running it again would."""

import contextlib
import threading

import pytest
import torch
from device_checks import sample
from torch.fx._lazy_graph_module import _LazyGraphModule

import tenun
import tenun.torch


@pytest.fixture(autouse=True)
def forget_earlier_graphs():
    torch.compiler.reset()


def deep(x):
    """Has enough operators for a graph to be replayed."""
    for _ in range(8):
        x = x.sin() + 1
    return x


class Compiled:
    """Counts how often the Python of its graphs has run."""

    def __init__(self, function, **options):
        self.recordings = 0
        self.while_recording = lambda: None
        self._function = torch.compile(function, backend=self._compile, **{"dynamic": False} | options)

    def __call__(self, *arguments):
        return self._function(*arguments)

    def _compile(self, module, examples):
        _LazyGraphModule.force_recompile(module)
        forward = module.forward

        def counted(*arguments):
            self.recordings += 1
            self.while_recording()
            return forward(*arguments)

        module.forward = counted
        return torch._dynamo.lookup_backend("tenun")(module, examples)


def assert_as_on_cpu(function, calls, recordings, **options):
    """`calls(function, device)` gives all that is to be compared."""
    compiled = Compiled(function, **options)
    torch.testing.assert_close(calls(compiled, "tenun"), calls(function, "cpu"), check_device=False)
    assert compiled.recordings == recordings


def test_a_repeated_call_is_recorded_once_and_makes_one_plan():
    def compute(x, weight):
        y = deep(x @ weight + torch.tensor([1.0, 2.0, 3.0], device=x.device))
        return y, y.t()[1:] * 2, y, x, x.clone(), torch.zeros_like(x), x[:0] + 1, (y * 3).t()[1]

    def calls(function, device):
        return [function(torch.full((2, 4), float(n)).to(device), sample(4, 3).to(device)) for n in range(4)]

    plans = tenun.stats()["plans_built"]
    results = calls(Compiled(compute), "tenun")
    assert tenun.stats()["plans_built"] == plans + 1
    assert results[3][0] is results[3][2]
    assert [x.stride() for x in results[3]] == [x.stride() for x in results[0]]
    assert_as_on_cpu(compute, calls, recordings=1)


def test_writes_reach_the_arguments_and_spare_earlier_copies():
    def append(cache, length, x):
        cache.index_copy_(0, length[None], deep(x)[None])
        length.add_(1)
        return cache.sum(0)

    def calls(function, device):
        cache, length, seen = sample(6, 3).to(device), torch.tensor(0).to(device), []
        for step in range(6):
            seen.append(function(cache, length, torch.full((3,), float(step)).to(device)))
            seen += [cache.clone()] * (step % 2)
        return seen, cache, length, cache._version

    assert_as_on_cpu(append, calls, recordings=1)


def test_arguments_that_swap_their_values():
    def swap(a, b):
        old = a.clone()
        a.copy_(deep(b))
        b.copy_(old)
        return a + b

    def calls(function, device):
        a, b = sample(5).to(device), sample(5).neg().to(device)
        return [function(a, b) for _ in range(4)], a, b

    assert_as_on_cpu(swap, calls, recordings=1)


def test_equal_arguments_are_kept_apart_and_aliases_are_not():
    def compute(a, b):
        a.add_(1)
        return deep(a) - deep(b * 2)

    def calls(function, device):
        x = sample(4).to(device)
        pairs = [(x.clone(), x.clone()), (x.clone(), x * 3), (x, x.view(4)), (x, x.view(4)), (x * 2, x * 5)]
        return [function(a, b) for a, b in pairs]

    assert_as_on_cpu(compute, calls, recordings=2)


def test_each_slice_of_a_tensor_is_its_own():
    def calls(function, device):
        data = sample(4, 5).to(device)
        return [function(data[row]) for row in (0, 1, 2, 1, 0, 2)]

    assert_as_on_cpu(deep, calls, recordings=3)


def test_sizes_that_are_arguments():
    def calls(function, device):
        return [function(sample(size).to(device), count) for size, count in [(5, 2), (5, 3), (6, 3), (5, 2), (5, 3)]]

    assert_as_on_cpu(lambda x, count: deep(x[:count]) * count, calls, recordings=3, dynamic=True)


def test_new_weights_are_seen():
    def calls(function, device):
        weight, results = sample(70, 70).to(device), []
        for _ in range(3):
            results += [function(sample(2, 70).to(device), weight) for _ in range(2)]
            weight.mul_(0.5)
        return results

    assert_as_on_cpu(lambda x, weight: deep(x @ weight.t()), calls, recordings=1)


def test_a_bad_index_is_an_error_that_changes_nothing():
    def look_up(table, indices, total):
        total.add_(deep(table[indices.abs()]).sum())
        return total * 2

    compiled, table, total = Compiled(look_up), sample(3).to("tenun"), torch.tensor(0.0).to("tenun")
    for _ in range(2):
        compiled(table, torch.tensor([2]).to("tenun"), total)
    before = total.item()
    with pytest.raises(IndexError, match=f"The call was index at {__file__}:"):
        compiled(table, torch.tensor([3]).to("tenun"), total).cpu()
    assert total.item() == before
    assert compiled(table, torch.tensor([2]).to("tenun"), total).item() == pytest.approx(3 * before)


def test_a_failed_argument_fails_the_result():
    compiled, table = Compiled(deep), sample(3).to("tenun")
    for index in (0, 1):
        compiled(table[torch.tensor([index]).to("tenun") + 1])
    with pytest.raises(IndexError):
        compiled(table[torch.tensor([2]).to("tenun") + 1]).cpu()


def test_random_numbers_are_drawn_anew():
    def noisy(x):
        return deep(x) + torch.rand_like(x)

    def calls(function):
        torch.manual_seed(0)
        return [function(sample(4).to("tenun")) for _ in range(7)]

    torch.testing.assert_close(calls(Compiled(noisy)), calls(noisy))


@pytest.mark.filterwarnings("ignore:tenun runs")
def test_a_fallback_sees_each_argument():
    def calls(function, device):
        return [function(torch.full((2, 2), float(n)).to(device)) for n in range(3)]

    assert_as_on_cpu(lambda x: deep(torch.linalg.eigvalsh(x)), calls, recordings=3)


def test_another_librarys_operator_is_called_each_time():
    seen = []

    @torch.library.custom_op("replay_test::note", mutates_args=())
    def note(x: torch.Tensor) -> torch.Tensor:
        seen.append(1)
        return x * len(seen)

    note.register_fake(torch.empty_like)
    compiled = Compiled(lambda x: note(deep(x)))
    results = [compiled(sample(3).to("tenun")) for _ in range(3)]
    torch.testing.assert_close(results[2], 3 * results[0])


def test_results_that_are_views_stay_views():
    def compute(x):
        y = deep(x)
        return y, y[1], x[0]

    def calls(function, device):
        x = sample(2, 3).to(device)
        results = [function(x) for _ in range(3)][-1]
        results[1].zero_()
        results[2].fill_(7)
        return results, x

    assert_as_on_cpu(compute, calls, recordings=3)


@pytest.mark.parametrize("trains", [False, True])
def test_batch_norm_in_inference_mode(trains):
    def calls(function, device):
        norm = torch.nn.BatchNorm1d(3).to(device).train(trains)
        with torch.inference_mode():
            results = [function(norm, (sample(4, 3) * n).to(device)) for n in range(1, 4)]
        assert results[-1].is_inference()
        return results, norm.state_dict()

    assert_as_on_cpu(lambda norm, x: deep(norm(x)), calls, recordings=3 if trains else 1)


@pytest.mark.parametrize("part", [slice(None), slice(1, None)])
def test_a_write_to_an_argument_stays_in_its_history(part):
    def scale(hidden, x):
        hidden[part].mul_(deep(x))

    def calls(function, device):
        weights = [torch.ones(3, device=device, requires_grad=True) for _ in range(3)]
        for weight in weights:
            hidden = weight * 2
            function(hidden, torch.ones(1, device=device))
            hidden.sum().backward()
        return [weight.grad for weight in weights]

    assert_as_on_cpu(scale, calls, recordings=3)


def test_a_function_that_is_allowed_in_the_graph_keeps_its_state():
    factors = [1]
    scaled = torch.compiler.allow_in_graph(lambda x: x * factors[0])
    compiled, results = Compiled(lambda x: scaled(deep(x))), []
    for factors[0] in (1, 2, 3):
        results.append(compiled(sample(3).to("tenun")))
    torch.testing.assert_close(results[2], 3 * results[0])


@pytest.mark.parametrize("indices", [(0, 1, 5, 2), (5, 0, 1, 2)])
def test_a_bad_index_from_the_host_raises_at_the_call(indices):
    def look_up(count, table, index):
        found = deep(table[index])
        count.add_(1)
        return found

    compiled, count, table = Compiled(look_up), torch.tensor(0).to("tenun"), sample(3).to("tenun")
    for index in indices:
        with pytest.raises(IndexError) if index == 5 else contextlib.nullcontext():
            compiled(count, table, torch.tensor([index]).to("tenun"))
    assert (count.item(), compiled.recordings) == (3, 2)


def test_another_threads_write_is_no_part_of_the_graph():
    compiled, weight = Compiled(lambda weight, x: deep(x) * 0 + weight), torch.ones(3).to("tenun")

    def load_meanwhile():
        thread = threading.Thread(target=lambda: weight.copy_(torch.full((3,), 5.0)))
        thread.start()
        thread.join()

    compiled.while_recording = load_meanwhile
    compiled(weight, sample(3).to("tenun"))
    compiled.while_recording = lambda: None
    weight.copy_(torch.full((3,), 9.0))
    assert compiled(weight, sample(3).to("tenun")).tolist() == weight.tolist() == [9, 9, 9]


def test_threads_that_share_a_graph_get_their_own_results():
    compiled, results = Compiled(deep), {}
    compiled(sample(50).to("tenun"))

    def work(first):
        for n in range(first, first + 40):
            results[n] = compiled(torch.full((50,), float(n)).to("tenun") * 2)

    threads = [threading.Thread(target=work, args=(first,)) for first in (0, 40, 80)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = [deep(torch.full((50,), 2.0 * n)) for n in range(120)]
    torch.testing.assert_close([results[n] for n in range(120)], expected, check_device=False)
