"""All that `import tenun.torch` replaces in other packages, where they offer no extension point.

A replacement passes on unchanged whatever neither involves the device nor asks for the best device that there is. It is
made when its module is imported, and is left out where the package's version has no such name.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from tenun.torch import (
    _autograd,
    _by_way_of_host,
    _defaults,
    _hugging_face,
    _libraries,
    _lightning,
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
    is_copied: bool = False  # Whether the package's other modules import it by name.


def _in_lightning(package: str, module: str, connector: str, list_devices: str) -> list[Patch]:
    module = f"{package}.{module}"
    return [
        # An accelerator can be registered, but "auto" and "gpu" look only at Lightning's own.
        Patch(module, f"{connector}._choose_auto_accelerator", _lightning.choose_accelerator),
        Patch(module, f"{connector}._choose_gpu_accelerator_backend", _lightning.choose_accelerator),
        # With a registered one, it would put the model on the CPU, and use CUDA's autocast and streams.
        Patch(module, f"{connector}._choose_strategy", _lightning.choose_strategy),
        Patch(module, f"{connector}._check_and_init_precision", _lightning.choose_precision),
        Patch(f"{package}.strategies.ddp", f"DDPStrategy.{list_devices}", _lightning.list_cuda_devices),
    ]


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
    # DLPack has a code for an added device, which PyTorch gives only while that device has no name.
    Patch("torch", "Tensor.__dlpack_device__", _by_way_of_host.name_dlpack_device),
    # It would rebuild a slice from an address within a storage, and the device's storages have no memory to point into.
    Patch("torch.utils.dlpack", "from_dlpack", _by_way_of_host.import_dlpack, is_copied=True),
    # The default back end makes no kernels for the device, and another default would hold for the CPU too.
    Patch("torch", "_TorchCompileInductorWrapper.__call__", _defaults.compile_on_device),
    # The layers take every added device for one with nested tensors, and their fast path knows only CUDA's autocast.
    Patch("torch.nn.modules.activation", "torch", _defaults.without_added_device),
    Patch("torch.nn.modules.transformer", "torch", _defaults.without_added_device),
    # It would move a model from the CPU to the device.
    Patch("torch.nn.parallel.data_parallel", "_get_available_device_type", _defaults.other_accelerator),
    # A group with no back end named would take the device's tensors alone.
    Patch("torch.distributed.distributed_c10d", "BackendConfig.__init__", _defaults.serve_other_devices),
    # Given a `device_id`, it looks for a back end of the device's own, but collectives go through the host's.
    Patch("torch.distributed.distributed_c10d", "_new_process_group_helper", _defaults.bind_no_device),
    # Fake tensors would take the device for a sign that CUDA works, and end the process on a machine without it.
    Patch("torch._subclasses.fake_tensor", "_is_privateuse1_backend_available", _defaults.needs_no_initializing),
    # The chunked `linear_cross_entropy` sums half types in half precision on unknown devices.
    Patch("torch.nn", "LinearCrossEntropyOptions._adjust", _defaults.sum_losses_as_on_host),
    # `Trainer` would choose the CPU while Accelerate, under it, chooses the device.
    Patch("transformers.training_args", "TrainingArguments._setup_devices.func", _hugging_face.follow_accelerate),
    # `bf16=True` is refused on a device that is not on a fixed list.
    Patch("transformers.training_args", "is_torch_bf16_gpu_available", _hugging_face.has_bfloat16),
    # A checkpoint has the generators of a fixed list of devices, so a resumed run would repeat its dropout masks.
    Patch("transformers.trainer", "Trainer._save_rng_state", _hugging_face.save_generator),
    Patch("transformers.trainer", "Trainer._load_rng_state", _hugging_face.load_generator),
    # `model.train()` looks for prebuilt kernels, and refuses a device whose name it does not know.
    Patch("transformers.integrations.hub_kernels", "_kernels_kernelize", _hugging_face.kernelize),
    # With a mask, it would repeat the keys and values for each head of a group.
    Patch("transformers.integrations.sdpa_attention", "use_gqa_in_sdpa", _hugging_face.takes_grouped_heads),
    # `load_file` knows a fixed list of devices, and PEFT loads every adapter onto the accelerator.
    Patch("safetensors", "safe_open", _hugging_face.open_weights, is_copied=True),
    # Diffusers settles on its devices when it is imported, which may be before Tenun is.
    Patch("diffusers.utils.torch_utils", "TorchDeviceBackend._detect_device_type", _hugging_face.detect_afresh),
    Patch("diffusers.pipelines.pipeline_utils", "SUPPORTED_DEVICE_MAP", _hugging_face.add_device_map),
    # Each of these looks for the best device in a fixed list, and would move a model from the device to the CPU.
    Patch("transformers.pipelines.base", "Pipeline.__init__", _hugging_face.place_pipeline),
    Patch("sentence_transformers.util", "get_device_name", _libraries.name_the_device, is_copied=True),
    Patch("stable_baselines3.common.utils", "get_device", _libraries.resolve_auto, is_copied=True),
    Patch("ultralytics.utils.torch_utils", "select_device", _libraries.select_for_ultralytics, is_copied=True),
]
for _package in _lightning.TRAINERS:
    PATCHES += _in_lightning(
        _package, "trainer.connectors.accelerator_connector", "_AcceleratorConnector", "determine_ddp_device_ids"
    )
for _package in _lightning.FABRICS:
    PATCHES += _in_lightning(_package, "connector", "_Connector", "_determine_ddp_device_ids")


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
    replacement = patch.replace(original)
    for holder in [owner, *(_importers(module, name, original) if patch.is_copied else [])]:
        setattr(holder, name, replacement)


def _importers(module: ModuleType, name: str, original: object) -> list[ModuleType]:
    package = module.__name__.partition(".")[0]
    siblings = [sibling for path, sibling in sys.modules.copy().items() if path.partition(".")[0] == package]
    return [sibling for sibling in siblings if getattr(sibling, "__dict__", {}).get(name) is original]
