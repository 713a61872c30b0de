"""All that `import tenun.torch` replaces in other packages, where they offer no extension point.

A replacement passes on unchanged whatever does not involve the device. It is made when its module is imported, and is
left out where the package's version has no such name.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from tenun.torch import (
    _autograd,
    _by_way_of_host,
    _defaults,
    _hugging_face,
    _on_import,
    _optimizers,
    _profiler,
    _steps,
    _threads,
)


class Patch(NamedTuple):
    module: str
    name: str  # With dots, for a member of a class.
    replace: Callable[[Any], Any]  # From the original to its replacement.


PATCHES = [
    # A backward pass stays on its thread, which is faster and leaves forked children able to run one.
    Patch("torch.autograd.variable", "Variable._execution_engine", _autograd.engine),
    # PyTorch tells nobody of a new count.
    Patch("torch", "set_num_threads", _threads.set_num_threads),
    # A step that fails is undone, and PyTorch's hooks are not told of one that raises.
    Patch("torch.optim.optimizer", "Optimizer.profile_hook_step", _steps.make_atomic),
    Patch("torch.amp.grad_scaler", "GradScaler.scale", _steps.starting_afresh),
    Patch("torch.amp.grad_scaler", "GradScaler.step", _steps.leaving_no_scale),
    # With any accelerator present, it warns of `capturable` on the CPU too, and fails in an unpickled Adafactor.
    Patch("torch.optim.optimizer", "Optimizer._accelerator_graph_capture_health_check", _defaults.captures_no_graphs),
    # It labels itself even for no profiler, which takes 5% of a small model's step.
    Patch("torch.optim.optimizer", "Optimizer.zero_grad", _steps.without_label),
    # One call records a whole step, where the `foreach` form takes a dozen for each weight.
    Patch("torch.optim.adam", "_multi_tensor_adam", _optimizers.adam),
    Patch("torch.optim.sgd", "_multi_tensor_sgd", _optimizers.sgd),
    # PyTorch asks each weight for the name of its device, which is slow for an added one.
    Patch("torch.optim.adam", "_default_to_fused_or_foreach", _optimizers.choose_form),
    Patch("torch.optim.sgd", "_default_to_fused_or_foreach", _optimizers.choose_form),
    # The `foreach` form of `AveragedModel` refuses integer buffers, such as batch norm's counter.
    Patch("torch.optim.swa_utils", "_get_foreach_kernels_supported_devices", _defaults.other_kinds),
    # All the device's time would be charged to whichever call waits for it.
    Patch("torch.autograd.profiler", "profile._start_trace", _profiler.start_with_kernels),
    Patch("torch.autograd.profiler", "profile._stop_collection", _profiler.stop_after_kernels),
    Patch("torch.autograd.profiler", "profile.__exit__", _profiler.stop_after_kernels),
    # Formatting a tensor takes dozens of operators, for which kernels are not worth compiling.
    Patch("torch._tensor_str", "_tensor_str", _by_way_of_host.format_elements),
    # It would reach for the device's memory.
    Patch("torch.storage", "UntypedStorage._byteswap", _by_way_of_host.swap_bytes),
    # PyTorch takes an accelerator's memory for shared already, and processes would each train a copy unawares.
    Patch("torch.storage", "UntypedStorage.share_memory_", _by_way_of_host.refuse_sharing),
    # The layers take every added device for one with nested tensors, and their fast path knows only CUDA's autocast.
    Patch("torch.nn.modules.activation", "torch", _defaults.without_added_device),
    Patch("torch.nn.modules.transformer", "torch", _defaults.without_added_device),
    # It would move a model from the CPU to the device.
    Patch("torch.nn.parallel.data_parallel", "_get_available_device_type", _defaults.other_accelerator),
    # A group with no back end named would take the device's tensors alone.
    Patch("torch.distributed.distributed_c10d", "BackendConfig.__init__", _defaults.serve_other_devices),
    # Fake tensors would take the device for a sign that CUDA works, and end the process on a machine without it.
    Patch("torch._subclasses.fake_tensor", "_is_privateuse1_backend_available", _defaults.needs_no_initializing),
    # The chunked `linear_cross_entropy` sums half types in half precision on unknown devices.
    Patch("torch.nn", "LinearCrossEntropyOptions._adjust", _defaults.sum_losses_as_on_host),
    # `Trainer` would choose the CPU while Accelerate, under it, chooses the device.
    Patch("transformers.training_args", "TrainingArguments._setup_devices.func", _hugging_face.follow_accelerate),
    # `model.train()` looks for prebuilt kernels, and refuses a device whose name it does not know.
    Patch("transformers.integrations.hub_kernels", "_kernels_kernelize", _hugging_face.kernelize),
    # With a mask, it would repeat the keys and values for each head of a group.
    Patch("transformers.integrations.sdpa_attention", "use_gqa_in_sdpa", _hugging_face.takes_grouped_heads),
    # `load_file` knows a fixed list of devices, and PEFT loads every adapter onto the accelerator.
    Patch("safetensors.torch", "safe_open", _hugging_face.open_weights),
]


def apply() -> None:
    for patch in PATCHES:
        _on_import.call(patch.module, functools.partial(_apply, patch))


def _apply(patch: Patch, module: ModuleType) -> None:
    *path, name = patch.name.split(".")
    try:
        owner = functools.reduce(getattr, path, module)
        original = getattr(owner, name)
    except AttributeError:
        return
    setattr(owner, name, patch.replace(original))
