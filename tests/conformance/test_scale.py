"""Jobs that are long, large or many. bench/planning.py shows how the time grows."""

import gc
import re
import threading
from pathlib import Path

import pytest
import torch

import tenun.torch  # noqa: F401

CHAINS = {
    "elementwise": lambda x: x + 1,
    "views": lambda x: x.t().add(1).t(),
    "reductions": lambda x: x.amax(0, keepdim=True).expand(4, 4) + 1,
}


@pytest.mark.parametrize("link", CHAINS.values(), ids=CHAINS)
def test_a_chain_of_100_000_operations_needs_little_stack(link):
    results = []

    def run():
        x = torch.zeros(4, 4, device="tenun")
        for _ in range(100_000):
            x = link(x)
        results.append(x.cpu())

    usual = threading.stack_size(512 << 10)  # That of a thread on macOS.
    thread = threading.Thread(target=run)
    thread.start()
    threading.stack_size(usual)
    thread.join()
    assert torch.equal(results[0], torch.full((4, 4), 100_000.0))


def test_a_tensor_of_more_than_2_to_the_31_elements():
    rows, columns = 2**16 + 3, 2**15 + 5
    row, column = (torch.arange(rows) % 7).byte(), (torch.arange(columns) % 11).byte()
    x = row.to("tenun")[:, None] + column.to("tenun")
    torch.tenun.synchronize()
    assert torch.equal(x[-1].cpu(), row[-1] + column)
    assert torch.equal(x[:, -2].cpu(), row + column[-2])
    assert x.sum().item() == row.sum().item() * columns + column.sum().item() * rows
    place = 2**31 + 12345
    x.view(-1)[torch.tensor([place], device="tenun")] = 99
    assert x.argmax().item() == place
    assert x.cpu().view(-1)[place].item() == 99


def test_10_000_shapes_leave_memory_bounded():
    def resident_megabytes():
        gc.collect()
        return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    marks = []
    for shape in range(10_000):
        rows, columns = 2 + shape % 100, 2 + shape // 100
        x = torch.ones(rows, columns, device="tenun")
        assert (x @ x.t()).relu().sum().item() == rows * rows * columns
        if shape in (2_999, 9_999):
            marks.append(resident_megabytes())
    assert marks[1] - marks[0] < 20
