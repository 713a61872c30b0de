"""Saves and restores what nested dicts and lists hold on the host, whatever its meaning."""

from typing import Any

import torch

from tenun import _core


class Snapshot:
    """Everything is restored in place, so whoever shares a container or a tensor sees that too."""

    def __init__(self) -> None:
        self._containers: list[tuple[Any, Any]] = []
        self._tensors: list[tuple[torch.Tensor, Any]] = []

    def add(self, values: tuple[Any, ...]) -> None:
        containers, tensors = _core.copy_containers(values, torch.Tensor)
        self._containers += containers
        self._tensors += [
            (each, each.detach().clone() if each.dim() else each.item()) for each in tensors if each.is_cpu
        ]

    @torch.no_grad()
    def restore(self) -> None:
        """What was added twice ends as it was the first time."""
        for container, saved in reversed(self._containers):
            container.clear()
            if isinstance(container, dict):
                container.update(saved)
            else:
                container.extend(saved)
        for tensor, saved in reversed(self._tensors):
            if isinstance(saved, torch.Tensor):
                tensor.copy_(saved)
            else:
                tensor.fill_(saved)
