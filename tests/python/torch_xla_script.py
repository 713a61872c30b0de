"""Segmentation in torch_xla's style: half-precision activations, smoothed labels, and `unique` in each step."""

import collections
import dataclasses
import importlib.util
import sys

import torch_xla  # isort: skip
import torch
import torch.nn.functional as F
import torch_xla.core.xla_model as xm
import torch_xla.distributed.parallel_loader as pl
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
images = F.interpolate(torch.randn(16, 3, 4, 4), size=16)
device = xm.xla_device()
loader = pl.MpDeviceLoader(DataLoader(TensorDataset(images, images.argmax(1)), batch_size=8), device)
layers = [nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.ConvTranspose2d(16, 3, 2, 2)]
model = nn.Sequential(*layers).to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.03)

losses = []
for _ in range(12):
    for batch, labels in loader:
        assert batch.device == device and torch.unique(labels).tolist() == [0, 1, 2]
        with torch.autocast("xla", dtype=torch.bfloat16):
            scores = model(batch)
            loss = F.cross_entropy(scores, labels, label_smoothing=0.1)
        assert scores.dtype == torch.bfloat16
        optimizer.zero_grad()
        loss.backward()
        xm.optimizer_step(optimizer)
        xm.mark_step()
        losses.append(loss.item())
torch_xla.sync(wait=True)
assert len(losses) == 12 * len(loader) and losses[-1] < 0.5 * losses[0], losses

xm.save({"model": model.state_dict(), "steps": len(losses)}, sys.argv[1])
saved = torch.load(sys.argv[1])["model"]["0.weight"]
assert saved.device.type == "cpu" and torch.equal(saved, model[0].weight.cpu())

Pair = dataclasses.make_dataclass("Pair", ["left", "right"])
(pair,) = pl.MpDeviceLoader([Pair(images, collections.UserDict(ids=images))], device)
assert pair.left.is_xla and pair.right["ids"].is_xla and not images.is_xla

order = []
with torch_xla.compile():
    xm.add_step_closure(order.append, ["closure"])
    order.append("step")
assert order == ["step", "closure"]

as_a_package = compile("find_spec('torch_xla')", torch.__file__, "eval")
assert eval(as_a_package, vars(importlib.util)) is None and importlib.util.find_spec("torch_xla")
xm.master_print(f"{losses[0]:.2f} to {losses[-1]:.2f}")
