"""Indexing, rearranging and creating tensors."""

import pytest
import torch
import torch.nn.functional as F
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample

READS = {
    "one_array": lambda x, i: x[i],
    "neighbours": lambda x, i: x[:, i, i[:, None]],
    "apart": lambda x, i: x[i, :, -i],
    "list": lambda x, i: x[-1, [2, -4]],
    "cpu_index": lambda x, i: x[torch.tensor([1, 1]), torch.tensor(2)],
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(2, i.expand(2, 3, 4)),
    "embedding": lambda x, i: F.embedding(i.view(2, 2), x[0], padding_idx=1),
    "scatter": lambda x, i: x.scatter(1, i[:3].view(1, 3, 1), x[:1, :3, :1] * 2).scatter(2, i.view(1, 1, 4), 7),
    "scatter_add": lambda x, i: x.scatter_add(1, i.view(1, 4, 1).expand(3, 4, 5), x),
    "index_add": lambda x, i: x.index_add(1, i, x, alpha=-2),
    "index_copy": lambda x, i: x.index_copy(0, i[:3], x * 2),
    "index_put": lambda x, i: x.index_put((i, i), x[0, 0], accumulate=True),
    "cat": lambda x, i: torch.cat([x, x[:, :0], x.new_zeros(0), x[:, 1:3].float()], -2),
    "stack": lambda x, i: torch.stack([x, -x], 1),
    "flip": lambda x, i: x.flip(0, -1),
    "roll": lambda x, i: [x.roll(7), x.roll((1, -6), (0, 2))],
    "pad": lambda x, i: [F.pad(x, (2, -1, 0, 1)), F.pad(x, (1, 1), value=1.5)],
    "triangles": lambda x, i: [x.tril(), x.triu(2)],
    "repeat": lambda x, i: x.repeat(2, 1, 2, 1),
}
INDICES = torch.tensor([2, 0, 1, 0])


@pytest.mark.parametrize("name", READS)
def test_values_and_gradients(name):
    assert_matches_cpu(READS[name], sample(3, 4, 5).double().requires_grad_(), INDICES)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.float16])
def test_assignment(dtype):
    def assign(x, indices, mask):
        x[indices[:2], :, -1] = x[0, :, 0].clone()
        x[:, mask] = 1
        x.index_put_((mask[1:, :4],), x.new_ones(()))
        x.transpose(0, 2)[indices] = 0

    assert_matches_cpu(assign, sample(3, 4, 5, dtype=dtype), INDICES, sample(4, 5, dtype=torch.bool))


def test_a_mask_selects(recwarn):
    assert_matches_cpu(lambda x: x[x > 0], sample(3, 4))


def test_factories():
    def create(x):
        on = {"device": x.device}
        ranges = [torch.arange(5, **on), torch.arange(9, -3, -4, **on), torch.arange(0.5, 2, 0.1, **on)]
        lines = [torch.linspace(-1, 3, count, **on) for count in (0, 1, 2, 7)]
        fills = [torch.zeros(2, 3, **on), x.new_ones(2, dtype=torch.bool), torch.full((2,), 2**60 + 1, **on)]
        return ranges, lines, fills, torch.eye(3, **on), torch.eye(2, 4, **on), torch.tensor([[1, 2]], **on)

    assert_matches_cpu(create, sample(1))


OUT_OF_RANGE = {
    "embedding": lambda x, i: F.embedding(i, x),
    "index": lambda x, i: x[i],
    "gather": lambda x, i: x[:, 0].gather(0, i),
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
@pytest.mark.parametrize("bad", [5, -6, 2**32 + 1])
def test_an_uploaded_index_is_checked_at_the_call(name, bad):
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for size 5"):
        OUT_OF_RANGE[name](sample(5, 3).to("tenun"), torch.tensor([1, bad]).to("tenun"))


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_a_computed_index_is_checked_when_its_result_is_read(name):
    table, indices = sample(5, 3).to("tenun"), torch.tensor([1, 4]).to("tenun") + 1
    total = OUT_OF_RANGE[name](table, indices).sum()
    with pytest.raises(IndexError, match=name.removesuffix("_put")):
        total.item()
    assert indices.tolist() == [2, 5]
    assert table.cpu().equal(sample(5, 3))


REFUSED = {
    "float_index": lambda x, i: x[x],
    "unequal_indices": lambda x, i: x[i, i[:3]],
    "values_of_another_shape": lambda x, i: x.index_put_((i,), x),
    "values_of_another_type": lambda x, i: x.index_put_((i,), x[0].double()),
    "gather_rank": lambda x, i: x.gather(0, i),
    "scatter_too_few_values": lambda x, i: x.scatter_(0, i[None], x[:, :2].clone()),
    "cat_shapes": lambda x, i: torch.cat([x, x.t()]),
    "arange_direction": lambda x, i: torch.arange(0, 5, -1, device=x.device),
    "overflowing_full": lambda x, i: x.new_full((2,), 300, dtype=torch.uint8),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_what_the_cpu_refuses(name):
    assert_refused_like_cpu(REFUSED[name], sample(3, 4), INDICES)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, 2])
@pytest.mark.parametrize(("total", "offsets"), [(0, [0, 0]), (9, [0, 0, 3, 3, 9]), (700, [0, 1, 300, 700])])
def test_bags_may_be_empty_or_long(mode, padding, total, offsets):
    def bags(table, indices, starts):
        options = {"mode": mode, "padding_idx": padding}
        return [
            torch.nn.functional.embedding_bag(indices, table, starts, include_last_offset=has_end, **options)
            for has_end in (False, True)
        ]

    table = sample(6, 19, dtype=torch.float64).requires_grad_()
    assert_matches_cpu(bags, table, torch.arange(total) ** 2 % 6, torch.tensor(offsets))
