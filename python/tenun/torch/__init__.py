"""Importing this module adds the device "tenun" to PyTorch, and the module `torch.tenun`."""

from tenun.torch import _install

__all__: list[str] = []

_install.install()
