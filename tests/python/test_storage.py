"""Views, writes, copies, printing and saving: all that treats a tensor as memory."""

import copy
import io
import pickle

import pytest
import torch
from device_checks import assert_matches_cpu, sample
from torch import nn
from torch.autograd import forward_ad

import tenun

TYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.uint32, torch.bfloat16, torch.float64]
RAW_TYPES = [torch.complex64, torch.float8_e4m3fn]


@pytest.mark.parametrize("dtype", [*TYPES, *RAW_TYPES, torch.int8, torch.uint64, torch.float16, torch.float32])
def test_an_item_has_its_value_and_its_kind(dtype):
    for byte in [0, 1] if dtype == torch.bool else [0, 1, 0x80, 0xC1, 0xFF]:
        host = torch.full((dtype.itemsize,), byte, dtype=torch.uint8)
        expected = repr(host.view(dtype).item())
        assert repr(host.view(dtype).to("tenun").item()) == expected
        assert repr(host.to("tenun").view(dtype).item()) == expected


def test_an_expanded_element_has_no_item():
    with pytest.raises(RuntimeError, match="2 elements cannot be converted"):
        torch.ones(1, device="tenun").expand(2).item()


def test_a_download_is_a_tensor_of_its_own_that_autograd_follows():
    leaf = torch.ones(3, device="tenun", requires_grad=True)
    host = leaf.detach().cpu().add_(1).resize_(1000)
    assert host[:3].tolist() == [2, 2, 2] and leaf.tolist() == [1, 1, 1]
    (leaf.cpu() * host[:3]).sum().backward()
    assert leaf.grad.tolist() == [2, 2, 2]
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(leaf.detach(), leaf.grad)
        assert forward_ad.unpack_dual(dual.cpu()).tangent.tolist() == [2, 2, 2]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_detached_tensor_shares_elements_and_version_but_no_gradient(mode):
    def observe(device):
        source = torch.ones(4, device=device, requires_grad=True).exp()[1:]
        with mode(), forward_ad.dual_level():
            detached = forward_ad.make_dual(source, torch.ones_like(source)).detach().zero_()
            assert forward_ad.unpack_dual(detached).tangent is None
        return source.tolist(), source._version, detached.requires_grad, detached._is_view(), detached.is_inference()

    assert observe("tenun") == observe("cpu")


def test_views_stay_linked_across_reads():
    def compute(base):
        flat, column, diagonal, earlier = base.view(-1), base[:, 2], base.diagonal(), base + 1
        totals = [flat[3].item()]
        flat[7] = 5
        column.add_(2)
        totals.append(base[1, 2].item())
        base.mul_(3)
        diagonal.zero_()
        return earlier, totals, flat, column, diagonal

    assert_matches_cpu(compute, sample(4, 6))


def test_a_copy_does_not_see_later_writes():
    def compute(x):
        before = [x.clone(), x.t().contiguous(), copy.deepcopy(x), x.double()]
        x.copy_(x.t() + 1)
        before[0][0] = 7
        return before

    assert_matches_cpu(compute, sample(4, 4))


def test_fills_may_overlap_themselves():
    assert_matches_cpu(lambda x: [x[0].unfold(0, 3, 2).fill_(4), x[1:].expand(3, 6).zero_()], sample(2, 6))


@pytest.mark.parametrize("dtype", TYPES + RAW_TYPES)
def test_every_type_crosses_the_border_with_any_strides(dtype):
    host = sample(4, 5, 6).abs().to(dtype)
    device = host.permute(2, 0, 1).to("tenun")
    assert device.stride() == (1, 30, 6)
    device[1:, 2] = host[0, :, :5]
    expected = host.permute(2, 0, 1).clone()
    expected[1:, 2] = host[0, :, :5]
    assert device[::2].cpu().tolist() == expected[::2].tolist()


def test_a_small_view_of_a_large_storage():
    host = sample(300, 300)
    assert host.to("tenun")[200:202, ::7].cpu().equal(host[200:202, ::7])


def test_lazy_conjugates_and_negations():
    def compute(z):
        z.conj()[0] = 1 + 2j
        return z.conj().clone(), z.conj().imag * 2, z.conj() * z, torch.view_as_real(z).sum()

    assert_matches_cpu(compute, torch.complex(sample(3), sample(3, seed=1)))


def test_a_storage_read_as_another_type():
    def compute(x):
        x.view(torch.int32)[0] += 1
        x.view(torch.uint8)[4:8] = 0
        return x * 2, x.view(torch.int64) >> 3, x.view(torch.int16).clone()

    assert_matches_cpu(compute, sample(4))


def test_resizing_keeps_the_elements():
    def compute(x):
        view = x[1:]
        x.resize_(3, 2)[2] = 9
        return view, torch.empty(0, device=x.device).set_(x.untyped_storage(), 1, (2,), (3,))

    assert_matches_cpu(compute, sample(4))


def test_what_was_never_written_is_zero():
    x = torch.empty(2, 3, device="tenun")
    assert x.tolist() == [[0, 0, 0], [0, 0, 0]]
    x[1, 1:] = 4
    assert x.tolist() == [[0, 0, 0], [0, 4, 4]]


def test_an_upload_does_not_see_later_writes_to_its_source():
    staging = torch.zeros(3)
    uploads = [staging.add_(1).to("tenun", non_blocking=True) for _ in range(2)]
    assert torch.stack(uploads).tolist() == [[1, 1, 1], [2, 2, 2]]


def test_too_large_a_tensor_raises_where_it_is_made():
    with pytest.raises(torch.OutOfMemoryError, match="tried to allocate"):
        torch.ones(2**25, 2**25, device="tenun")


def test_printing_runs_nothing(monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "error")
    x = torch.tensor([[1.5, -2.0], [float("nan"), 4.0]]).to("tenun").requires_grad_()
    before = tenun.stats()
    assert repr(x[0]) == "tensor([ 1.5000, -2.0000], device='tenun:0', grad_fn=<SelectBackward0>)"
    assert f"{x[1, 1]:.1f}" == "4.0"
    assert tenun.stats() == before


@pytest.mark.parametrize("location", [None, "tenun", "cpu"])
def test_save_and_load(location):
    base, flags = sample(4, 5).to("tenun") * 2, sample(3, dtype=torch.bool).to("tenun")
    file = io.BytesIO()
    torch.save([base, base.t()[1:], flags], file)
    whole, view, loaded_flags = torch.load(io.BytesIO(file.getvalue()), map_location=location)
    assert whole.device.type == (location or "tenun")
    view.neg_()
    base.t()[1:].neg_()
    assert whole.tolist() == base.tolist()
    assert (~loaded_flags).tolist() == (~flags).tolist()


def test_pickling():
    restored = pickle.loads(pickle.dumps(sample(3).to("tenun")))
    assert restored.device.type == "tenun"
    assert restored.cpu().equal(sample(3))


def test_tied_weights_survive_the_move_and_the_way_back():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    model[1].weight = model[0].weight
    for device in ("tenun", "cpu"):
        assert [weight.device.type for weight in model.to(device).parameters()] == [device]


def test_a_write_through_a_bool_view_leaves_the_other_bytes():
    def write(u):
        u[2:3].view(torch.bool).fill_(True)

    assert_matches_cpu(write, torch.tensor([7, 9, 0, 200], dtype=torch.uint8))


def test_layers_of_a_stacked_weight_are_packed_no_more_often_than_separate_ones():
    # Sums of small integers are exact in any order.
    x, stacked = sample(32, 256).sign(), sample(3, 256, 256, seed=1).sign()

    def steady_launches(weights):
        for _ in range(3):
            before, y = tenun.stats()["kernels_launched"], x.to("tenun")
            for weight in weights:
                y = y @ weight.t()
            assert y.cpu().equal(x @ stacked[0].t() @ stacked[1].t() @ stacked[2].t())
        return tenun.stats()["kernels_launched"] - before

    assert steady_launches(stacked.to("tenun")) == steady_launches([weight.to("tenun") for weight in stacked])


def test_batches_of_a_rearranged_dataset_share_a_plan():
    images = sample(40, 3, 3, 2)
    data = images.to("tenun").permute(0, 3, 1, 2).contiguous()
    torch.tenun.synchronize()
    plans = tenun.stats()["plans_built"]
    for first in range(0, 40, 4):
        assert (data[first : first + 4] * 2).cpu().equal(images.permute(0, 3, 1, 2)[first : first + 4] * 2)
    assert tenun.stats()["plans_built"] == plans + 1


def test_adding_to_a_row_does_not_copy_the_others():
    table = torch.ones(1000, 4).to("tenun")
    launches = tenun.stats()["kernels_launched"]
    for row in (3, 998, 3):
        table[row] += 2
        torch.tenun.synchronize()
    assert tenun.stats()["kernels_launched"] == launches + 3
    assert table.cpu()[[2, 3, 998], 0].tolist() == [1, 5, 3]


def test_work_that_does_not_fit_leaves_other_tensors_readable():
    small = torch.ones(1 << 15, device="tenun") * 2
    # Together they pass any machine's memory, though none of them does, and none is ever written.
    huge = [small[:, None] + small[None, :] + number for number in range(1 << 10)]
    with pytest.raises(torch.OutOfMemoryError):
        torch.accelerator.synchronize()
    assert small.sum().item() == 1 << 16
    del huge
    assert (small + 1).sum().item() == 3 << 15


@pytest.mark.parametrize("dtype", [*TYPES, torch.complex64])
def test_reads_large_values_in_any_layout_and_views_with_wide_gaps(dtype):
    host = (sample(70, 90, 110).abs() * 3).to(dtype)
    turned = host.permute(2, 0, 1).contiguous()
    on_device = host.to("tenun").permute(2, 0, 1).contiguous()
    for view in (lambda x: x[3::50, ::40, 7], lambda x: x[:, 5].T, lambda x: x, lambda x: x[::30, None, :2]):
        read, expected = view(on_device).cpu(), view(turned).clone()
        assert read.stride() == expected.stride()
        assert read.contiguous().view(torch.uint8).equal(expected.contiguous().view(torch.uint8))


@pytest.mark.parametrize("length", [1, 15, 16, 37, 300])
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.bfloat16, torch.float32, torch.float64])
def test_reads_rows_backwards(length, dtype):
    def compute(x):
        return x.flip(1), nn.functional.pad(x, (3, 20)).flip(0, 1), nn.functional.pad(x.flip(1), (5, 2))

    assert_matches_cpu(compute, (sample(3, length).abs() * 2).to(dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.int32, torch.float64])
@pytest.mark.parametrize("shape", [(5, 7), (2, 3, 4, 5)])
def test_a_small_result_that_lies_in_another_order_is_read_in_its_own(shape, dtype):
    x = torch.arange(torch.Size(shape).numel()).view(shape).to(dtype)
    assert (x.to("tenun").transpose(0, -1).contiguous() + 1).cpu().equal(x.transpose(0, -1) + 1)


def test_a_large_upload_with_gaps_is_a_copy():
    host = torch.arange(1 << 18).view(512, 512)
    expected, uploaded = host[:, ::2].t().clone(), host[:, ::2].t().to("tenun")
    host.zero_()
    assert uploaded.add_(1).cpu().equal(expected + 1)
    assert not host.any()
