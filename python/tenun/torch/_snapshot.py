"""Saves and restores what nested dicts and lists hold on the host, whatever its meaning."""

from typing import Any

import torch

from tenun import _core


class Snapshot:
    """Everything is restored in place, so whoever shares a container or a tensor sees that too."""

    def __init__(self) -> None:
        self._containers: list[tuple[Any, Any]] = []
        self._tensors: list[tuple[torch.Tensor, Any]] = []
        self._sparse: list[tuple[torch.Tensor, torch.Tensor]] = []

    def add(self, values: tuple[Any, ...]) -> None:
        containers, tensors = _core.copy_containers(values, torch.Tensor)
        self._containers += containers
        for each in tensors:
            if each.is_cpu:
                self._tensors.append((each, each.detach().clone() if each.dim() else each.item()))
            elif each.layout != torch.strided:
                # The recorder undoes writes to its parts, but a write may also give it other parts.
                self._sparse.append((each, each.detach()))

    @torch.no_grad()
    def restore(self) -> None:
        """What was added twice ends as it was the first time."""
        for container, saved in reversed(self._containers):
            container.clear()
            if isinstance(container, dict):
                container.update(saved)
            else:
                container.extend(saved)
        for tensor, earlier in reversed(self._sparse):
            tensor.data = earlier
        for tensor, saved in reversed(self._tensors):
            if isinstance(saved, torch.Tensor):
                tensor.copy_(saved)
            else:
                tensor.fill_(saved)
