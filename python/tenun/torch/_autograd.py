"""Begins each backward pass on the thread that asks for it: src/frontend/torch/autograd_threads.h says why."""

import functools
from typing import Any

import torch

from tenun.torch import _dynamo

# Autograd keeps streams for one accelerator, which is an added device if there is one, and asserts that it has them.
_STREAM_ASSERTION = "opt_ready_stream && opt_parent_stream"
_OTHER_ACCELERATOR = (
    "PyTorch cannot run a backward pass on cuda, mps or xpu once tenun.torch is imported: its autograd serves one "
    'accelerator in a process, and that is now tenun. Move the model to "tenun", start the script with `tenun run`, or '
    "leave out the import."
)

_C: Any = torch._C


class _Engine(_C._ImperativeEngine):  # type: ignore[misc]
    def run_backward(self, *arguments: object, **options: object) -> Any:
        _start_threads()
        was_multithreaded = _C._is_multithreading_enabled()
        try:
            _C._set_multithreading_enabled(False)
            return super().run_backward(*arguments, **options)
        except RuntimeError as error:
            if _STREAM_ASSERTION in str(error):
                raise RuntimeError(_OTHER_ACCELERATOR) from error
            raise
        finally:
            _C._set_multithreading_enabled(was_multithreaded)


@functools.cache
def _start_threads() -> None:
    """Not at the import, since asking CUDA for its devices would keep forked children from using them."""
    with _C._DisableTorchDispatch(), _C.DisableTorchFunction():  # Or a tracer would record the call.
        torch.ops.tenun.start_autograd_threads()


def engine(_: object) -> _Engine:
    """All instances drive the same engine."""
    for function in (_Engine.run_backward, _start_threads.__wrapped__):
        _dynamo.pass_over(function, with_callees=False)
    return _Engine()
