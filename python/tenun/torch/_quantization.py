"""Weights of 8 or 4 bits.

A quantized layer keeps its own class and forward pass. Its `weight` becomes a property that records how to unpack the
codes, so the device fuses that into whichever kernel reads it.
"""

import copy
import functools
import weakref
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
    scales: torch.Tensor
    like: torch.Tensor  # It has no elements, and follows the model's changes of type.

    def __init__(self, weight: torch.Tensor, bits: int) -> None:
        super().__init__()
        self.bits = bits
        self.outputs, self.inputs = weight.shape
        for name in ("words", "scales", "like"):
            self.register_buffer(name, weight.new_empty(0), persistent=False)
        self.assign(weight)

    def assign(self, weight: torch.Tensor) -> None:
        parts = torch.ops.tenun.quantize(weight.detach().to("tenun"), self.bits)
        self.words, self.scales = (part.to(self.like.device) for part in parts)
        # Until the work has run, it holds on to the floats.
        torch.accelerator.synchronize()

    def unpack(self) -> torch.Tensor:
        """On the device, which refuses writes to it."""
        buffers: dict[str, Any] = self._buffers
        words, like = buffers["words"], buffers["like"]
        if like.device.type != "tenun":
            raise RuntimeError(f'a quantized layer cannot compute on {like.device}. Call model.to("tenun") first.')
        form = self.bits, self.outputs, self.inputs, like.dtype
        return cast(torch.Tensor, torch.ops.tenun.dequantize.default(words, buffers["scales"], *form))

    def export(self) -> torch.Tensor:
        """Wherever the model is."""
        if self.like.device.type == "tenun":
            return self.unpack()
        with torch.inference_mode():  # So that a write is refused here too.
            return copy.deepcopy(self).to("tenun").unpack().to(self.like.device)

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
        elif state[key].shape != (shape := (packed.outputs, packed.inputs)):
            errors.append(f"size mismatch for {key}: the checkpoint has {tuple(state[key].shape)}, the model {shape}")
        else:
            if metadata.get("assign_to_params_buffers"):
                packed.like = state[key].new_empty(0)
            packed.assign(state[key])

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _new_layer, (type(self).__bases__[1],), self.__getstate__()  # type: ignore[no-untyped-call]


@functools.cache
def _quantized_class(layer: Any) -> type[nn.Module]:
    return type(f"Quantized{layer.__name__}", (_Quantized, layer), {})


def _new_layer(layer: Any) -> nn.Module:
    return object.__new__(_quantized_class(layer))


def _fake_weight(
    words: torch.Tensor, scales: torch.Tensor, bits: int, outputs: int, inputs: int, dtype: torch.dtype
) -> torch.Tensor:
    return words.new_empty((outputs, inputs), dtype=dtype)


torch.library.register_fake("tenun::dequantize", _fake_weight)
