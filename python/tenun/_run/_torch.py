"""Importing this module has the device stand in for `cuda` and `mps`.

PyTorch's own code is told the truth throughout, or it would reach for cuDNN and the like.
"""

import functools
import importlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree

from tenun._run import _device_name, _modules, _own_name, _tensors
from tenun.torch import _libraries


def _run_compiled_code_as_it_is() -> None:
    """The device compiles whole steps anyway, and Dynamo would stumble over what stands in for PyTorch's functions."""
    compile_: Callable[..., Any] = torch.compile

    @functools.wraps(compile_)
    def compile_nothing(model: object = None, **_: object) -> Any:
        torch.compiler.set_stance("force_eager")
        return compile_(model, backend="eager")

    torch.compile = compile_nothing


def _run_data_parallel_on_one_device() -> None:
    def forward(self: Any, *arguments: object, **options: object) -> Any:
        arguments, options = _pytree.tree_map_only(torch.Tensor, torch.Tensor.cuda, (arguments, options))
        return self.module(*arguments, **options)

    torch.nn.DataParallel.forward = forward  # type: ignore[method-assign]
    # Here it is to find the device, and move its module there as it would to a GPU.
    vars(sys.modules[torch.nn.DataParallel.__module__]).update(
        _get_available_device_type=torch._utils._get_available_device_type
    )


def _give_each_rank_the_one_device() -> None:
    initialize: Callable[..., None] = torch.nn.parallel.DistributedDataParallel.__init__

    @functools.wraps(initialize)
    def on_first_device(
        self: Any,
        module: object,
        device_ids: Any = None,
        output_device: object = None,
        *arguments: object,
        **options: object,
    ) -> None:
        initialize(self, module, [0] if device_ids else None, None, *arguments, **options)

    torch.nn.parallel.DistributedDataParallel.__init__ = on_first_device  # type: ignore[method-assign]


def _use_gloo_for_nccl() -> None:
    def with_gloo(function: Callable[..., Any]) -> Callable[..., Any]:
        def translate(x: object) -> object:
            return "gloo" if isinstance(x, str) and re.fullmatch(r"(.*:)?nccl(,.*)?", x, re.IGNORECASE) else x

        @functools.wraps(function)
        def call(*arguments: object, **options: object) -> Any:
            options.pop("device_id", None)  # Only NCCL has a use for it.
            return function(*map(translate, arguments), **{name: translate(x) for name, x in options.items()})

        return call

    if torch.distributed.is_available():
        for name in ("init_process_group", "new_group"):
            setattr(torch.distributed, name, with_gloo(getattr(torch.distributed, name)))


_own_name.watch(importlib.import_module("tenun.torch"))
_tensors.redirect()
_device_name.show()
_modules.replace()
_run_data_parallel_on_one_device()
_give_each_rank_the_one_device()
_use_gloo_for_nccl()
_libraries.finds_cuda = True
# Transformers would fetch prebuilt CUDA kernels for a model that the script places on `cuda`.
os.environ.setdefault("USE_HUB_KERNELS", "NO")
_run_compiled_code_as_it_is()
