"""DistributedDataParallel over Gloo, on this machine's loopback interface."""

import os
import socket
import subprocess
import sys

import pytest
import torch
import two_processes


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_processes_reach_the_weights_of_one_with_the_doubled_batch(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run([*torchrun, *address, two_processes.__file__, tmp_path], env=environment, check=True, timeout=900)
    alone = two_processes.train(two_processes.make_model(seed=0), slice(None))
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, [alone, alone])


@pytest.mark.skipif(sys.platform != "linux", reason="slows other threads by their priority")
def test_a_process_may_exit_before_the_groups_thread_has_let_go_of_its_work():
    script = """
import os, torch, torch.distributed as dist, tenun.torch

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
core = min(os.sched_getaffinity(0))
for thread in map(int, os.listdir("/proc/self/task")):
    os.sched_setaffinity(thread, {core})
    if thread != os.getpid():
        os.setpriority(os.PRIO_PROCESS, thread, 19)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).to("tenun"))
for _ in range(3):
    model(torch.ones(1, 2).to("tenun")).sum().backward()
"""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
