"""Saves and restores what nested dicts and lists hold on the host, whatever its meaning."""

from collections.abc import Iterable
from typing import Any

import torch

_IMMUTABLE = {bool, int, float, str, type(None)}


class Snapshot:
    """Everything is restored in place, so whoever shares a container or a tensor sees that too."""

    def __init__(self) -> None:
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._tensors: list[tuple[torch.Tensor, Any]] = []

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) in _IMMUTABLE:
                continue
            if isinstance(value, torch.Tensor):
                if value.is_cpu:
                    self._tensors.append((value, value.detach().clone() if value.dim() else value.item()))
            elif isinstance(value, tuple):
                self.add(value)
            elif isinstance(value, (dict, list)) and id(value) not in self._containers:
                self._containers[id(value)] = value, value.copy()
                if value:
                    self.add(value.values() if isinstance(value, dict) else value)

    @torch.no_grad()
    def restore(self) -> None:
        for container, saved in self._containers.values():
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
