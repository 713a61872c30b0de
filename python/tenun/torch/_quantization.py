"""Weights of 8 or 4 bits.

A quantized layer keeps its own class, and its forward pass unless that is `nn.Linear`'s. Its `weight` becomes a
property that records how to unpack the codes, so the device fuses that into whichever kernel reads it.
"""

import copy
import functools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, cast

import torch
from torch import nn

_LAYERS = (nn.Linear, nn.Embedding)
_READ_ONLY = "a quantized weight cannot be changed in place. Use load_state_dict."


def quantize(model: nn.Module, bits: int = 8) -> nn.Module:
    """Rounds the weights of all linear layers and embeddings to 8 or 4 bits, in place, and returns the model.

    Each block of 32 weights gets a scale. Tied weights stay tied. The weights are frozen, but pass gradients on.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"quantize takes a torch.nn.Module, not a {type(model).__name__}")
    if bits not in (4, 8):
        raise ValueError(f"quantize takes bits=8 or bits=4, not {bits!r}")
    layers_by_weight: dict[int, list[nn.Module]] = {}
    # A weight stays as it is if it also has another use, or if its own layer rewrites it.
    kept = set()
    for name, module in model.named_modules():
        if isinstance(module, _Quantized) and module.packed_weight.bits != bits:
            raise ValueError(f"the layer {name!r} is already quantized to {module.packed_weight.bits} bits")
        for role, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            if not isinstance(module, _LAYERS) or role != "weight" or getattr(module, "max_norm", None) is not None:
                kept.add(id(weight))
            elif weight.is_meta or nn.parameter.is_lazy(weight) or not weight.is_floating_point():
                raise ValueError(f"the layer {name!r} has no weight of floats to quantize yet")
            else:
                layers_by_weight.setdefault(id(weight), []).append(module)
    for layers in (layers for key, layers in layers_by_weight.items() if key not in kept):
        packed = PackedWeight(layers[0].get_parameter("weight"), int(bits))
        for layer in layers:
            del layer.weight
            layer.packed_weight = packed
            layer.__class__ = _quantized_class(cast(Any, type(layer)))
    return model


class PackedWeight(nn.Module):
    """The codes and scales of one weight, which all layers that are tied to it share."""

    words: torch.Tensor
    form: tuple[int, int, int, torch.dtype]  # The bits, the outputs, the inputs and the type of the unpacked weight.

    def __init__(self, weight: torch.Tensor, bits: int) -> None:
        super().__init__()
        # `torch.compile` checks each attribute that a call reads, and one of plain values is the quickest.
        self.form = (bits, weight.size(0), weight.size(1), weight.dtype)
        self.register_buffer("words", weight.new_empty(0), persistent=False)
        self.assign(weight)

    @property
    def bits(self) -> int:
        return self.form[0]

    @property
    def shape(self) -> tuple[int, int]:
        return self.form[1:3]

    def assign(self, weight: torch.Tensor) -> None:
        self.words = torch.ops.tenun.quantize(weight.detach().to("tenun"), self.bits).to(self.words.device)
        # Until the work has run, it holds on to the floats.
        torch.accelerator.synchronize()

    def follow(self, like: torch.Tensor) -> None:
        """Takes on the tensor's type and device, and waits for `assign`."""
        self.form = (self.bits, *self.shape, like.dtype)
        self.words = like.new_empty(0)

    def unpack(self) -> torch.Tensor:
        """On the device, which refuses writes to it."""
        words = cast(torch.Tensor, self._buffers["words"])
        return cast(torch.Tensor, torch.ops.tenun.dequantize.default(words, *self.form))

    def export(self) -> torch.Tensor:
        """Wherever the model is."""
        if self.words.device.type == "tenun":
            return self.unpack()
        with torch.inference_mode():  # So that a write is refused here too.
            return copy.deepcopy(self).to("tenun").unpack().to(self.words.device)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        self.form = (self.bits, *self.shape, fn(self.words.new_empty(0, dtype=self.form[-1])).dtype)
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        return f"bits={self.bits}"


class _Unpacked(torch.Tensor):
    """A copy of a weight, to which new data would be lost."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def _refuse(self, _: object) -> NoReturn:
        raise RuntimeError(_READ_ONLY)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()

    data = property(torch.Tensor.detach, _refuse)


# The tensor that a weight last put into a state dict, where the layers that are tied to it put the same one.
_saved: weakref.WeakKeyDictionary[PackedWeight, weakref.ref[torch.Tensor]] = weakref.WeakKeyDictionary()


class _Quantized(nn.Module):
    """Comes before a layer's own class. Its state dict has the weight as floats, as the layer's own does."""

    packed_weight: PackedWeight

    @property
    def weight(self) -> torch.Tensor:
        weight = self.packed_weight.unpack()
        if not torch.compiler.is_compiling():
            weight.__class__ = _Unpacked
        return weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise RuntimeError(_READ_ONLY)
        super().__setattr__(name, value)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        earlier = _saved.get(self.packed_weight, lambda: None)()
        is_tied = earlier is not None and any(earlier is value for value in destination.values())
        destination[f"{prefix}weight"] = weight = earlier if is_tied else self.packed_weight.export()
        _saved[self.packed_weight] = weakref.ref(weight)  # type: ignore[arg-type]
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # This comes first, since it runs the hooks that may rename keys.
        super()._load_from_state_dict(state, prefix, *rest)
        metadata, _, missing, unexpected, errors = rest
        key, packed = f"{prefix}weight", self.packed_weight
        if key in unexpected:
            unexpected.remove(key)
        if key not in state:
            missing.append(key)
        elif state[key].shape != (shape := packed.shape):
            errors.append(f"size mismatch for {key}: the checkpoint has {tuple(state[key].shape)}, the model {shape}")
        else:
            if metadata.get("assign_to_params_buffers"):
                packed.follow(state[key])
            packed.assign(state[key])

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _new_layer, (type(self).__bases__[1],), self.__getstate__()  # type: ignore[no-untyped-call]


def _linear(self: Any, input: torch.Tensor) -> Any:
    packed = self.packed_weight
    return torch.ops.tenun.quantized_linear.default(input, self.bias, packed._buffers["words"], *packed.form)


@functools.cache
def _quantized_class(layer: Any) -> type[nn.Module]:
    members = {"forward": _linear} if layer.forward is nn.Linear.forward else {}
    return type(f"Quantized{layer.__name__}", (_Quantized, layer), members)


def _new_layer(layer: Any) -> nn.Module:
    return object.__new__(_quantized_class(layer))


def _refuse_device(words: torch.Tensor, *form: object) -> NoReturn:
    raise RuntimeError(f'a quantized layer cannot compute on {words.device}. Call model.to("tenun") first.')


def _fake_weight(words: torch.Tensor, bits: int, outputs: int, inputs: int, dtype: torch.dtype) -> torch.Tensor:
    return words.new_empty((outputs, inputs), dtype=dtype)


torch.library.register_fake("tenun::dequantize", _fake_weight)
torch.library.register_kernel("tenun::dequantize", ["cpu", "cuda", "mps"], _refuse_device)
