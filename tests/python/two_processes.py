"""For torchrun: trains on this process's share of each batch, tries the collectives, and saves the weights."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import tenun.torch  # noqa: F401


def make_model(seed):
    torch.manual_seed(seed)
    layers = [nn.Conv1d(2, 4, 3), nn.GroupNorm(2, 4), nn.SyncBatchNorm(4), nn.ReLU(), nn.Flatten(), nn.Linear(12, 3)]
    return nn.Sequential(*layers).to("tenun")


def train(model, share):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    data = torch.Generator().manual_seed(5)
    for _ in range(4):
        inputs, labels = torch.randn(8, 2, 5, generator=data), torch.randint(3, (8,), generator=data)
        optimizer.zero_grad()
        F.cross_entropy(model(inputs[share].to("tenun")), labels[share].to("tenun")).backward()
        optimizer.step()
    return [weight.detach() for weight in model.state_dict().values()]


def try_collectives(rank):
    table = torch.zeros(2, 3, device="tenun") + rank + 1
    dist.all_reduce(table[:, 1])
    assert table.tolist() == [[rank + 1, 3, rank + 1]] * 2
    parts = [torch.empty(3, device="tenun") for _ in range(2)]
    dist.all_gather(parts, table[0])
    assert torch.stack(parts).tolist() == [[1, 3, 1], [2, 3, 2]]
    for request in [dist.irecv(parts[0], 1 - rank), dist.isend(table[0] * 2, 1 - rank)]:
        request.wait()
    assert parts[0].tolist() == [4 - 2 * rank, 6, 4 - 2 * rank]
    ranks = [None, None]
    dist.all_gather_object(ranks, rank)
    assert ranks == [0, 1]
    dist.barrier()


if __name__ == "__main__":
    dist.init_process_group()  # With no name, the accelerator's own back end.
    rank = dist.get_rank()
    try_collectives(rank)
    gloo = dist.new_group(backend="gloo")
    options = [
        {"process_group": gloo},
        {"device_ids": [0], "find_unused_parameters": True, "gradient_as_bucket_view": True},
    ]
    runs = [train(DistributedDataParallel(make_model(rank), **option), slice(rank, None, 2)) for option in options]
    torch.save(runs, f"{sys.argv[1]}/{rank}.pt")
    dist.destroy_process_group()
