"""DistributedDataParallel over Gloo, on this machine's loopback interface."""

import os
import socket
import subprocess
import sys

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
