"""Agents with a pool of memory, here and in other processes."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import sluice
from nixl._api import nixl_agent, nixl_agent_config

POOL = 8 << 20


def pattern(seed, size=POOL):
    return np.random.PCG64(seed).random_raw(size // 8).view(np.uint8)


def eventually(condition, seconds=30):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "it never came true"
        time.sleep(0.002)


class Node:
    def __init__(self, name, seed, allocated=False, listen_port=None):
        config = nixl_agent_config(True, listen_port is not None, listen_port or 0, capture_telemetry=True)
        self.agent = nixl_agent(name, config)
        self.pool = np.frombuffer(sluice.allocate(POOL), np.uint8) if allocated else np.empty(POOL, np.uint8)
        self.pool[:] = pattern(seed)
        self.base = self.pool.ctypes.data
        self.registered = self.agent.register_memory([(self.base, POOL, 0, "")], "DRAM")

    def contact(self):
        return self.agent.get_agent_metadata(), self.base

    def connect(self, contact):
        metadata, self.peer_base = contact
        self.peer = self.agent.add_remote_agent(metadata)
        self.run(self.request("READ", 0))
        self.run(self.request("READ", 1, at=POOL - 1))

    def request(self, op, size, message=b"", at=0):
        local = self.agent.get_xfer_descs([(self.base + at, size, 0)], "DRAM")
        remote = self.agent.get_xfer_descs([(self.peer_base + at, size, 0)], "DRAM")
        return self.agent.initialize_xfer(op, local, remote, self.peer, message)

    def run(self, request):
        state = self.agent.transfer(request)
        while state == "PROC":
            state = self.agent.check_xfer_state(request)
        assert state == "DONE"

    def contents(self):
        return self.pool

    def receive(self, count):
        messages = []
        while len(messages) < count:
            messages += self.agent.wait_notifs()["near"]
        return messages

    def ask(self, method, *args):
        return getattr(self.agent, method)(*args)

    def reads_from(self, name, base, seed):
        self.peer, self.peer_base = name, base
        self.pool[:4096] = 0
        self.run(self.request("READ", 4096))
        return (self.pool[:4096] == pattern(seed, 4096)).all()

    def notify(self, contact, message):
        self.agent.send_notif(self.agent.add_remote_agent(contact[0]), message)


class Keeper:
    """An agent with one storage back end and a pool of memory."""

    def __init__(self, backend, params=None, size=POOL):
        self.agent = nixl_agent("keeper", nixl_agent_config(backends=[]))
        self.agent.create_backend(backend, params or {})
        self.backend, self.kind = backend, {"POSIX": "FILE", "OBJ": "OBJ"}[backend]
        self.pool = np.frombuffer(sluice.allocate(size), np.uint8)
        self.pool[:POOL] = pattern(1, min(size, POOL))
        self.agent.register_memory([(self.pool.ctypes.data, size, 0, "")], "DRAM")
        self.devices = itertools.count(1_000_000)

    def register(self, target):
        """Of a file descriptor, a path-mode text or a key, gives the device id."""
        device, text = (target, "") if isinstance(target, int) else (next(self.devices), target)
        self.agent.register_memory([(0, 0, device, text)], self.kind)
        return device

    def request(self, op, *blocks):
        """Each block is a device id, an offset there, a length and an offset in the pool."""
        base = self.pool.ctypes.data
        local = self.agent.get_xfer_descs([(base + here, size, 0) for _, _, size, here in blocks], "DRAM")
        remote = self.agent.get_xfer_descs([(there, size, dev) for dev, there, size, _ in blocks], self.kind)
        return self.agent.initialize_xfer(op, local, remote, "keeper")

    def post(self, op, target, size, there=0, here=0):
        request = self.request(op, (self.register(target), there, size, here))
        assert self.agent.transfer(request) == "PROC"
        return request

    def wait(self, request):
        assert self.agent.wait_xfer(request, 60) == "DONE"
        return request

    def move(self, *args, **kwargs):
        return self.wait(self.post(*args, **kwargs))

    def query(self, *names):
        return self.agent.query_memory([(0, 0, 0, name) for name in names], self.backend, self.kind)


def _serve(channel, cls, args, kwargs):
    node = cls(*args, **kwargs)
    while call := channel.recv():
        channel.send(getattr(node, call[0])(*call[1]))


class Remote:
    """A Node, or a `cls`, in another process. Its methods are called like the node's own."""

    def __init__(self, *args, cls=Node, **kwargs):
        context = multiprocessing.get_context("spawn")
        self.channel, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, cls, args, kwargs))
        self.process.start()
        theirs.close()

    def __getattr__(self, method):
        def call(*args):
            self.channel.send((method, args))
            return self.channel.recv()

        return call

    def freeze(self):
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def thaw(self):
        os.kill(self.process.pid, signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()


def run_python(source, *args, prefix=(), **env):
    """Runs a program that may import this module, and gives its output once it has ended cleanly."""
    done = subprocess.run(
        [*prefix, sys.executable, "-c", textwrap.dedent(source), *args],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
