"""What libraries ask of any accelerator: DLPack, and the functions that `torch.cuda` has."""

import numpy as np
import pytest
import torch
from device_checks import sample

VIEWS = {"whole": lambda x: x, "row": lambda x: x[1], "column": lambda x: x[:, 0], "corner": lambda x: x.t()[1:]}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_dlpack_shares_a_tensor_with_pytorch_and_copies_it_for_others(view):
    on_host = sample(2, 3)
    x = on_host.to("tenun")
    copy = torch.from_dlpack(view(x), copy=True)
    torch.from_dlpack(view(x)).add_(1)
    assert torch.equal(copy.cpu(), view(on_host))
    view(on_host).add_(1)
    assert torch.equal(x.cpu(), on_host)
    assert torch.equal(torch.from_dlpack(view(x), device="cpu"), view(on_host))
    np.testing.assert_array_equal(np.from_dlpack(view(x), device="cpu"), view(on_host))


def test_dlpack_brings_an_array_to_the_device():
    x = torch.from_dlpack(np.arange(6).reshape(2, 3).T, device="tenun")
    assert (x.device.type, x.tolist()) == ("tenun", [[0, 3], [1, 4], [2, 5]])


def test_dlpack_refuses_what_it_refuses_on_a_gpu():
    x = torch.ones(2, device="tenun")
    with pytest.raises(ValueError, match="without copying"):
        torch.from_dlpack(x, device="cpu", copy=False)
    with pytest.raises((BufferError, RuntimeError), match="Unsupported device"):
        np.from_dlpack(x)
    with pytest.raises(BufferError, match="require gradient"):
        torch.from_dlpack(x.requires_grad_())


def test_the_devices_module_describes_it():
    module = torch.get_device_module()
    free, total = module.mem_get_info(0)
    held = torch.ones(1 << 16).tenun()
    assert held.is_tenun and module.mem_get_info()[0] <= free - held.nbytes
    assert module.get_device_properties(0).total_memory == total
    assert module.get_device_name(0).startswith("Tenun on ")
    assert module.is_bf16_supported()
    assert module.default_stream() == module.current_stream()


def test_the_states_of_all_generators_are_restored():
    states = torch.tenun.get_rng_state_all()
    first = torch.rand(3, device="tenun")
    torch.tenun.set_rng_state_all(states)
    assert torch.equal(torch.rand(3, device="tenun"), first)
