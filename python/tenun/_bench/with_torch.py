"""The built-in networks, on Tenun or on one of PyTorch's own devices."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tenun._bench import networks
from tenun._bench.job import Array, Job, Prepared, Step


class _Network(NamedTuple):
    model: Callable[[], nn.Module]
    shape: tuple[int, ...]  # Of an example: an image, or a row of bytes.


_NETWORKS = {
    "mobilenet": _Network(lambda: networks.mobilenet(1000), (3, 224, 224)),
    "resnet50": _Network(lambda: networks.resnet([3, 4, 6, 3], True, 1000), (3, 224, 224)),
    "vgg16": _Network(lambda: networks.vgg16(224, 1000, 4096), (3, 224, 224)),
    "lstm": _Network(lambda: networks.Recurrent(256, 256), (50,)),
    "transformer": _Network(lambda: networks.Transformer(256, 256, 4, 4, 256, True), (128,)),
}


def peers() -> list[str]:
    found = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return [f"torch-{device}" for device, is_there in found.items() if is_there]


def device_of(peer: str) -> str:
    torch.backends.cudnn.allow_tf32 = False  # Or float32 would not mean float32.
    return peer.removeprefix("torch-")


def prepare(job: Job) -> Prepared:
    expected = make_step(job, "torch-cpu")() if job.is_compared_with_torch else None
    return Prepared({"input": (job.batch_size, *_NETWORKS[job.network].shape)}, peers(), expected)


def make_step(job: Job, peer: str | None) -> Step:
    if peer is None:
        importlib.import_module("tenun.torch")
    device = device_of(peer) if peer else "tenun"
    torch.manual_seed(0)
    make_model, shape = _NETWORKS[job.network]
    model = make_model().train(job.train)
    if len(shape) == 1:
        batch, labels = torch.randint(256, (job.batch_size, *shape)), torch.randint(256, (job.batch_size * shape[0],))
    else:
        batch, labels = torch.randn(job.batch_size, *shape), torch.randint(1000, (job.batch_size,))
        if peer:  # PyTorch's faster format. Tenun chooses its own.
            batch = batch.contiguous(memory_format=torch.channels_last)
            model.to(memory_format=torch.channels_last)
    model.to(device)

    def forward() -> Tensor:
        with torch.autocast(device, torch.float16, enabled=job.half):
            scores: Tensor = model(batch.to(device))
        return scores.float()

    def infer() -> list[Array]:
        with torch.no_grad():
            return [forward().cpu().numpy()]

    if not job.train:
        return infer
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def train() -> list[Array]:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(), labels.to(device))
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return [loss.detach().cpu().numpy()]

    return train
