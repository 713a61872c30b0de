"""The operators behind `SyncBatchNorm`, for which PyTorch has neither CPU kernels nor decompositions."""

import torch
from torch import Tensor

_library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _others(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


def _spread(by_channel: Tensor, x: Tensor) -> Tensor:
    return by_channel.view(-1, *[1] * (x.ndim - 2))


def _stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _others(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats_with_counts(
    x: Tensor,
    means: Tensor,
    inverses: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = _wide(counts)
    total = counts.sum()
    shares = (counts / total)[:, None]
    mean = (means * shares).sum(0)
    variance = ((inverses**-2 - eps + (means - mean).square()) * shares).sum(0)
    for running, present in ((running_mean, mean), (running_variance, variance * total / (total - 1))):
        if running is not None:
            running.copy_(running * (1 - momentum) + present * momentum)
    return mean, (variance + eps).rsqrt()


def _elemt(x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, inverse: Tensor, eps: float) -> Tensor:
    y = (x - _spread(mean, x)) * _spread(inverse if weight is None else inverse * weight, x)
    return (y if bias is None else y + _spread(bias, x)).to(x.dtype)


def _backward_reduce(
    gradient: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    level = _wide(gradient).sum(_others(x))
    slope = (gradient * (x - _spread(mean, x))).sum(_others(x))
    dtype = (mean if weight is None else weight).dtype
    return level, slope, (slope * inverse).to(dtype), level.to(dtype, copy=True)


def _backward_elemt(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor | None,
    level: Tensor,
    slope: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    fitted = _spread(level / total, x) + (x - _spread(mean, x)) * _spread(slope * inverse.square() / total, x)
    return ((gradient - fitted) * _spread(inverse if weight is None else inverse * weight, x)).to(x.dtype)


def register() -> None:
    for kernel in (_stats, _gather_stats_with_counts, _elemt, _backward_reduce, _backward_elemt):
        _library.impl(f"batch_norm{kernel.__name__}", kernel, "PrivateUse1")  # type: ignore[no-untyped-call]
