#!/usr/bin/env python3
"""Times the planning of a graph beside one with ten times the operations, once their kernels are compiled."""

import statistics
import time
from collections.abc import Callable

import torch

import tenun.torch

Link = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
KINDS: dict[str, Link] = {
    "one chain": lambda x, weight: x * 0.5 + weight,
    "layers": lambda x, weight: (x @ weight).tanh(),
    "residual norms": lambda x, weight: x + (x * weight).softmax(1),
}


def seconds_to_plan(link: Link, links: int) -> float:
    """A graph's first run, less its second."""
    times = []
    weight = torch.randn(16, 16).to("tenun")
    for _ in range(2):
        x = weight
        for _ in range(links):
            x = link(x, weight)
        plans, start = tenun.stats()["plans_built"], time.perf_counter()
        torch.tenun.synchronize()
        times.append(time.perf_counter() - start)
        assert tenun.stats()["plans_built"] - plans == 2 - len(times)
    return times[0] - times[1]


if __name__ == "__main__":
    for kind, link in KINDS.items():
        turns = [(seconds_to_plan(link, 100 + turn), seconds_to_plan(link, 1000 + 10 * turn)) for turn in range(9)]
        small, large = map(statistics.median, zip(*turns, strict=True))
        print(f"{kind:16} {small * 1e3:8.1f} ms {large * 1e3:8.1f} ms   ratio {large / small:.1f}")
