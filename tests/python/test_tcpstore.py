"""What is particular to PyTorch's TCPStore."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from peers import Node, eventually
from servers import TcpStore

from nixl import _bindings as raw

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_limits_of_time_and_size_are_named(monkeypatch, capfd):
    with TcpStore(libuv=True) as store:
        monkeypatch.setenv("NIXL_TCPSTORE_ENDPOINT", f" localhost : {store.start().port} ")
        monkeypatch.setenv("NIXL_TCPSTORE_TIMEOUT_MS", "200")
        node = Node("node", 1)
        node.agent.fetch_remote_metadata("nobody")
        eventually(lambda: "NIXL_TCPSTORE_TIMEOUT_MS" in capfd.readouterr().err)

        def register(count, size):
            starts = node.base + np.arange(count)
            node.agent.register_memory(np.stack([starts, starts * 0 + size, starts * 0], axis=1), "DRAM")

        register(262_000, 1)  # just within
        node.agent.send_local_metadata()
        eventually(lambda: store.has("nixl/agents/metadata/node/NULL_AGENT"))
        register(1000, 2)
        with pytest.raises(raw.nixlInvalidParamError, match="a TCPStore takes 8388608"):
            node.agent.send_local_metadata()


def test_the_example_runs_under_torchrun(loopback_only):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "3", "--standalone"]
    command = [*torchrun, "--local-addr", "127.0.0.1", EXAMPLES / "find_peers.py"]
    done = subprocess.run([*loopback_only, *command], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("through the TCPStore") == 3
