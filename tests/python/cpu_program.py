"""Uses PyTorch without the device, and prints what it sees. Each argument is a module to import first."""

import importlib
import json
import multiprocessing
import os
import pickle
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as distributed_checkpoint
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.optim import _functional
from torch.utils.checkpoint import checkpoint

ENVIRONMENT = dict(os.environ)
PADDING = torch.arange(8) >= torch.tensor([[8], [3]])


def environment():
    return sorted(set(os.environ.items()) ^ set(ENVIRONMENT.items()))


def traced_backward():
    """It comes before any other backward pass, as the first starts autograd's threads."""
    return make_fx(lambda x: torch.autograd.grad(x.sin().sum(), x))(torch.ones(2, requires_grad=True)).code


def train():
    torch.ones(3, requires_grad=True).sum().backward()


def backward_in_a_forked_child():
    train()
    child = multiprocessing.get_context("fork").Process(target=train)
    child.start()
    child.join()
    return child.exitcode


def multithreading():
    train()
    return torch.autograd.is_multithreading_enabled()


def encode(prepare):
    encoder = prepare(nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 1).eval())
    with torch.no_grad():
        return encoder(torch.randn(2, 8, 16), src_key_padding_mask=PADDING).tolist()


def encoder():
    return encode(lambda module: module)


def scripted_encoder():
    return encode(torch.jit._script.script)


def compiled_encoder():
    return encode(lambda module: torch.compile(module, backend="eager", fullgraph=True))


def pickled_functions():
    functions = [_functional.adam, _functional.sgd, torch.set_num_threads, torch.UntypedStorage.share_memory_]
    return [pickle.loads(pickle.dumps(function)) is function for function in functions]


def optimizers():
    weight = torch.ones(3, requires_grad=True)
    weight.grad = torch.randn(3)
    for kind in (torch.optim.Adam, torch.optim.SGD):
        for foreach in (None, True):
            kind([weight], 0.1, foreach=foreach).step()
    return weight.tolist()


def unpickled_adafactor():
    optimizer = pickle.loads(pickle.dumps(torch.optim.Adafactor([nn.Parameter(torch.ones(2))])))
    (weight,) = optimizer.param_groups[0]["params"]
    weight.grad = torch.ones(2)
    optimizer.step()
    return weight.tolist()


def data_parallel():
    return repr(nn.DataParallel(nn.Linear(2, 2))(torch.ones(1, 2)))


def recomputed_dropout():
    x = torch.ones(9, requires_grad=True)
    checkpoint(nn.functional.dropout, x, use_reentrant=False).sum().backward()
    return x.grad.tolist()


def bare_process_group():
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
    total, objects = torch.ones(2), [None]
    dist.all_reduce(total)
    dist.all_gather_object(objects, "mine")
    if torch.__version__ >= "2.12":  # PyTorch 2.11 refuses it on a bare group.
        dist.monitored_barrier()
    layer = nn.Linear(2, 1)
    nn.parallel.DistributedDataParallel(layer)(total).backward()
    dist.destroy_process_group()
    return objects, layer.weight.grad.tolist()


def sharded_checkpoint():
    loaded = {"weight": torch.zeros(3)}
    with tempfile.TemporaryDirectory() as folder:
        distributed_checkpoint.save({"weight": torch.randn(3)}, checkpoint_id=folder, no_dist=True)
        distributed_checkpoint.load(loaded, checkpoint_id=folder, no_dist=True)
    return loaded["weight"].tolist()


def fake_cuda_tensor():
    """It comes last, as PyTorch then counts a CUDA device."""
    with FakeTensorMode():
        return str((torch.ones(2, device="cuda", requires_grad=True) * 2).device)


CASES = [
    environment,
    traced_backward,
    backward_in_a_forked_child,
    multithreading,
    encoder,
    scripted_encoder,
    compiled_encoder,
    pickled_functions,
    optimizers,
    unpickled_adafactor,
    data_parallel,
    recomputed_dropout,
    bare_process_group,
    sharded_checkpoint,
    fake_cuda_tensor,
]

if __name__ == "__main__":
    for name in sys.argv[1:]:
        importlib.import_module(name)
    seen = {}
    for case in CASES:
        torch.manual_seed(0)
        seen[case.__name__] = case()
    print(json.dumps(seen))
