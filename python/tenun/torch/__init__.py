"""Importing this module adds the device "tenun" to PyTorch, and the module `torch.tenun`."""

from tenun.torch import _install

_install.install()

from tenun.torch._quantization import quantize  # noqa: E402  It needs the operators that were just installed.

__all__ = ["quantize"]
