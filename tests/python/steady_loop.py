"""A training loop that prints, as JSON, what it has compiled and how much memory it holds as it goes."""

import json
import resource
import sys

import torch
import torch.nn.functional as F
from torch import nn

import tenun.torch


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(kind, steps):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()]
    model = nn.Sequential(*layers, nn.Linear(8 * 15 * 15, 10)).to("tenun")
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=steps)
    total = torch.zeros((), device="tenun")
    compiled, memory = [], []
    table = torch.randn(steps + 256, 256).to("tenun")
    for step in range(steps):
        images, labels = torch.randn(16, 3, 32, 32).to("tenun"), torch.randint(10, (16,)).to("tenun")
        if kind == "train":
            total += (images.view(-1, 256)[:16] @ table[step : step + 256]).sum()
        with torch.set_grad_enabled(kind != "score"):
            loss = F.cross_entropy(model(images), labels)
        if kind != "score":
            optimizer.zero_grad()
            loss.backward()
        if kind in ("read", "train"):
            optimizer.step()
            schedule.step()
        total += loss.item() if kind == "read" else loss.detach()
        compiled.append(tenun.stats()["kernels_compiled"])
        memory.append(peak_bytes())
    print(json.dumps({"compiled": compiled, "memory": memory, "total": total.item()}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
