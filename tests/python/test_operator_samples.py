"""A few samples from PyTorch's operator database, of operators that no other test names. All run natively."""

import random

import pytest
import torch
from device_checks import assert_matches_cpu
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

NAMES = """
    addbmm angle bincount cdist cummax cummin histc index_fill index_reduce.mean index_reduce.prod logcumsumexp put
    scatter_reduce.amax scatter_reduce.mean scatter_reduce.prod take nn.functional.adaptive_max_pool2d
    nn.functional.embedding nn.functional.embedding_bag nn.functional.interpolate.trilinear
    nn.functional.max_unpool2d.grad nn.functional.pdist
"""
OPERATORS = {op.full_name: op for op in op_db}


def tensors_in(arguments):
    return [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]


def assert_sample_matches_cpu(op, arguments):
    def call(*tensors):
        moved = iter(tensors)
        first, args, kwargs = tree_map_only(torch.Tensor, lambda _: next(moved), arguments)
        return op(first, *args, **kwargs)

    assert_matches_cpu(call, *tensors_in(arguments))


@pytest.mark.parametrize("name", NAMES.split())
def test_samples_agree_with_the_cpu(name):
    op = OPERATORS[name]
    dtype = torch.float64 if op.supports_dtype(torch.float64, "cpu") else torch.int64
    torch.manual_seed(0)
    samples = [
        sample
        for sample in op.sample_inputs("cpu", dtype, requires_grad=op.supports_autograd)
        if all(x.numel() > 0 for x in tensors_in((sample.input, sample.args)))
        and not sample.kwargs.keys() & {"scale_grad_by_freq", "sparse"}
    ]
    for sample in random.Random(0).sample(samples, min(len(samples), 3)):
        assert_sample_matches_cpu(op, (sample.input, sample.args, sample.kwargs))
