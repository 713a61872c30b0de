"""Runs three steps of each workload that is named, for `tenun check`."""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F

import tenun.torch  # noqa: F401

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from workloads import WORKLOADS, build


def run(name: str) -> None:
    model, batches = build(name)
    model.to("tenun")
    make_optimizer = WORKLOADS[name].optimizer
    optimizer = make_optimizer and make_optimizer(list(model.parameters()))
    for batch in [*batches, batches[0]]:
        with torch.set_grad_enabled(optimizer is not None):
            result = model(batch.to("tenun"))
        if optimizer:
            result = F.cross_entropy(result, torch.randint(result.shape[1], result.shape[:1]).to("tenun"))
            optimizer.zero_grad()
            result.backward()
            optimizer.step()
        assert result.cpu().isfinite().all()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run(name)
