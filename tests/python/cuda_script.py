"""What scripts for `cuda` and `mps` say, for `tenun run`. It prints the name of each part that has passed."""

import io
import os
import pickle
import unittest.mock

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def on_tenun(*tensors):
    return all(tensor.is_tenun for tensor in tensors)


def as_a_package(expression, **names):
    return eval(compile(expression, unittest.__file__, "eval"), {"torch": torch, **names})


def placement():
    assert pickle.loads(pickle.dumps([torch.tensor, torch.randn_like])) == [torch.tensor, torch.randn_like]
    with unittest.mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
        assert not torch.cuda.is_available()
    assert (device.type, torch.cuda.device_count(), torch.cuda.current_device()) == ("cuda", 1, 0)
    x = torch.ones(2)
    y = x.to(device)
    assert on_tenun(y, x.cuda(), x.cuda(0), x.to("cuda:1"), x.to(device="cuda"), x.to("cuda", torch.half), x.to(0))
    assert on_tenun(torch.zeros(2, device=device), torch.ones_like(x, device="cuda"), x.new_ones(2, device=y.device))
    assert on_tenun(torch.tensor([1], device="cuda"), torch.arange(3, device="cuda"), torch.as_tensor(x, device="cuda"))
    assert y.to(device) is y
    assert y.cuda() is y
    assert (y.device, y.is_cuda, y.is_mps, x.is_cuda) == (torch.device("cuda:0"), True, False, False)
    assert on_tenun(nn.Linear(2, 2).cuda().weight, nn.Linear(2, 2).to(device).bias, nn.Linear(2, 2, device=device).bias)
    with torch.device("cuda"), torch.cuda.device(0):
        assert on_tenun(torch.ones(2), nn.Linear(2, 2).weight)
    assert not on_tenun(torch.ones(2))


def one_name():
    x, layer, first = torch.ones(2).to(0), nn.Linear(2, 2).to(0), torch.device("cuda:0")
    names = "[x.device, x.untyped_storage().device, layer.bias.device, torch.device(0), torch.ones(1, device=0).device]"
    assert eval(names) == as_a_package(names, x=x, layer=layer) == [first] * 5
    assert x.is_cuda and as_a_package("x.is_cuda", x=x)
    assert (repr(x), x.type()) == ("tensor([1., 1.], device='cuda:0')", "torch.cuda.FloatTensor")
    assert as_a_package("torch.accelerator.current_accelerator()") == device
    assert on_tenun(torch.ones(2).type(x.type()), torch.from_dlpack(torch.ones(2), device=x.device))
    assert nn.Linear(2, 2).to(1).bias.device == torch.device("cuda:1")
    assert isinstance(first, torch.device | str) and type(first) in {torch.device}
    assert pickle.loads(pickle.dumps(first)) == first
    with torch.device("cuda"):
        assert torch.get_default_device().type == "cuda"


def typed_tensors():
    assert on_tenun(torch.cuda.FloatTensor([1, 2]), torch.ones(2).type("torch.cuda.HalfTensor"))
    assert isinstance(torch.ones(2).type(torch.cuda.LongTensor), torch.cuda.LongTensor)
    assert not isinstance(torch.ones(2), torch.cuda.FloatTensor)


def seeding():
    torch.cuda.manual_seed_all(3)
    state = torch.cuda.get_rng_state()
    first = torch.rand(4, device=device)
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(4, device=device), first)
    generator = torch.Generator(device="cuda").manual_seed(3)
    assert isinstance(generator, torch.Generator)
    assert torch.equal(torch.rand(4, device=device, generator=generator), first)
    assert not torch.equal(torch.rand(4, device=device), first)
    assert pickle.loads(pickle.dumps(torch.Generator().manual_seed(5))).initial_seed() == 5


def mixed_precision():
    torch.manual_seed(0)
    model = torch.compile(nn.Linear(4, 2).to(device), mode="max-autotune")
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    x = torch.randn(32, 4)
    loader = DataLoader(TensorDataset(x, (x[:, 0] > 0).long()), 16, pin_memory=True, num_workers=1)
    losses = []
    for scaler, autocast in [
        (torch.amp.GradScaler(init_scale=8), torch.autocast(device.type)),
        (torch.cuda.amp.GradScaler(init_scale=8), torch.cuda.amp.autocast()),
    ]:
        for inputs, labels in loader:
            assert inputs.is_pinned()
            with autocast:
                scores = model(inputs.cuda(non_blocking=True))
                assert torch.is_autocast_enabled()
                loss = F.cross_entropy(scores, labels.to(device, non_blocking=True))
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.item())
        assert (scores.dtype, scaler.get_scale()) == (torch.float16, 8)
    assert losses[2] < losses[0]


def checkpoints():
    def reloaded(tensor, **options):
        file = io.BytesIO()
        torch.save(tensor, file)
        return torch.load(io.BytesIO(file.getvalue()), **options)

    x = torch.arange(3.0)
    for location in ("cuda", device, {"cpu": "cuda:0"}, lambda storage, _: storage.cuda()):
        assert on_tenun(reloaded(x, map_location=location))
    assert on_tenun(reloaded(x.cuda()))
    assert torch.equal(reloaded(x.cuda(), map_location={"cuda:0": "cpu"}), x)


def counters():
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x = torch.ones(1024, device=device)
    torch.cuda.current_stream().wait_stream(stream)
    x.record_stream(torch.cuda.current_stream())
    end.record()
    torch.cuda.synchronize(device)
    torch.accelerator.synchronize(device)
    torch.accelerator.set_device_index(x.device)
    with torch.cuda.nvtx.range("waiting"):
        (event := torch.Event(device=x.device)).record(torch.Stream(x.device))
    assert event.query() and isinstance(event, torch.Event)
    assert isinstance(type("Derived", (torch.Stream,), {})(), torch.Stream)
    torch.cuda.empty_cache()
    assert start.elapsed_time(end) > 0
    assert torch.cuda.max_memory_allocated() >= torch.cuda.memory_allocated() == before + x.nbytes
    assert torch.cuda.get_device_properties(0).total_memory == torch.cuda.mem_get_info()[1] > 0
    assert torch.cuda.get_device_name(0).startswith("Tenun on ")


def torchscript():
    if not hasattr(torch.jit, "script"):  # Newer versions lack it.
        return

    @torch.jit.script
    def padded(x):
        return torch.cat([x, torch.zeros(1, device=x.device)])

    assert padded(torch.ones(1).cuda()).tolist() == [1, 0]


def mps():
    assert torch.backends.mps.is_available()
    assert torch.backends.mps.is_built()
    torch.mps.manual_seed(1)
    x = torch.rand(2, 2, device=torch.device("mps"))
    with torch.autocast("mps", torch.bfloat16):
        assert (x @ x).dtype == torch.bfloat16
    torch.amp.GradScaler("cuda", enabled=False)
    torch.mps.synchronize()
    torch.mps.empty_cache()
    assert (on_tenun(x), x.device.type, x.is_mps, x.is_cuda) == (True, "mps", True, False)
    assert torch.mps.current_allocated_memory() > 0


def several_gpus():
    layer, x = nn.Linear(2, 2).cuda(), torch.ones(3, 2)
    assert torch.equal(nn.DataParallel(layer, device_ids=[0, 1])(x), layer(x.cuda()))
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    nn.parallel.DistributedDataParallel(layer, device_ids=[1], output_device=1)(x).sum().backward()
    torch.distributed.destroy_process_group()
    assert layer.bias.grad.tolist() == [3, 3]


def overrides():
    class Doubles(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            extra = {"dtype": torch.float64} if function is torch.zeros else {}
            return function(*arguments, **(options or {}), **extra)

    class Marked(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            is_known = function in (torch.zeros_like, torch.Tensor.to)
            return "known" if is_known else super().__torch_function__(function, types, arguments, options)

    with Doubles():
        assert [torch.zeros(1, device=name).dtype for name in ("cpu", "cuda")] == [torch.float64] * 2
    marked = torch.ones(1).as_subclass(Marked)
    assert torch.zeros_like(marked) == marked.to("cuda") == "known"
    lazy = nn.LazyLinear(2).to("cuda").cuda()
    assert on_tenun(lazy(torch.ones(3).cuda()))
    assert isinstance(torch.cuda.Stream(), torch.cuda.Stream)
    assert isinstance(torch.cuda.Event(), torch.cuda.Event)


def wrapper_subclass():
    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
            wrapper.inner = inner
            return wrapper

        @classmethod
        def __torch_dispatch__(cls, function, types, arguments=(), options=None):
            return cls(function(*(getattr(each, "inner", each) for each in arguments), **(options or {})))

    assert (Wrapper(torch.ones(2, device="cuda")).requires_grad_() * 2).inner.tolist() == [2, 2]


def fallback():
    assert torch.linalg.svdvals(torch.eye(2, device=device)).tolist() == [1, 1]


def place_one(queue, given):
    queue.put(on_tenun(torch.ones(1).cuda()) and given.tolist() == [0, 1])


def child_process():
    context = torch.multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    child = context.Process(target=place_one, args=(queue, torch.arange(2, device="cuda")))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert queue.get()


if __name__ == "__main__":
    for_cuda = [placement, one_name, typed_tensors, seeding, mixed_precision, checkpoints, counters, torchscript]
    for part in [*for_cuda, overrides, wrapper_subclass, several_gpus, mps, fallback, child_process]:
        part()
        print(part.__name__)
