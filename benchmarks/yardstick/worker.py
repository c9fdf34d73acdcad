"""One agent in one process, driven by yardstick.py. Uses NIXL's public Python API."""

import importlib.util
import mmap
import os
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

POOL = 1 << 30  # far larger than any cache, as a KV pool is
clock = time.perf_counter


def words(salt: int, offsets: Array) -> Array:
    """The 8-byte words that a pool filled with `salt` holds at these word offsets."""
    return offsets.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(salt)


def blocks(base: int, block: int, dev: int = 0) -> Array:
    count = POOL // block
    descs = np.empty((count, 3), np.uint64)
    descs[:, 0] = base + np.arange(count, dtype=np.uint64) * np.uint64(block)
    descs[:, 1], descs[:, 2] = block, dev
    return descs


def median_seconds(step: Callable[[], float], seconds: float) -> float:
    """Median of what step() returns, over `seconds` and at least five calls after two warm-ups."""
    step(), step()
    times: list[float] = []
    end = clock() + seconds
    while len(times) < 5 or clock() < end:
        times.append(step())
    return statistics.median(times)


class Worker:
    polling = False
    notif = b""  # what each block request carries
    notifs_sent = 0
    lists: Any = None

    def allocate(self, salt: int, shareable: bool = False) -> int:
        if shareable and importlib.util.find_spec("sluice"):
            self.memory = importlib.import_module("sluice").allocate(POOL)
        else:  # ordinary private pages, as malloc and torch.empty give
            self.memory = mmap.mmap(-1, POOL, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self.pool = np.frombuffer(self.memory, np.uint64)
        self.base = self.pool.ctypes.data
        for at in range(0, POOL // 8, 1 << 17):
            self.pool[at : at + (1 << 17)] = words(salt, np.arange(at, at + (1 << 17)))
        return self.base

    def start(self, name: str, config: dict[str, Any], backend: Any = None) -> tuple[bytes | None, float]:
        began = clock()
        from nixl._api import nixl_agent, nixl_agent_config

        self.agent = nixl_agent(name, nixl_agent_config(**config))
        if backend:
            self.agent.create_backend(*backend)
        self.agent.register_memory([(self.base, POOL, 0, "")], "DRAM")
        return None if backend else self.agent.get_agent_metadata(), clock() - began

    def poll_between_calls(self) -> None:
        self.polling = True

    def add_peer(self, name: str, metadata: bytes, base: int) -> None:
        self.agent.add_remote_agent(metadata)
        self.peer, self.far, self.notif = name, (base, 0, "DRAM"), b"request-done"

    def connect(self, name: str, metadata: bytes, base: int) -> float:
        began = clock()
        self.add_peer(name, metadata, base)
        self.run(self.request("READ", 8))
        return clock() - began

    def open_file(self, path: str, direct: bool) -> None:
        with open(path, "wb") as file:
            file.write(self.memory)
            os.fsync(file.fileno())
        self.fd = os.open(path, os.O_RDWR | (os.O_DIRECT if direct else 0))
        self.plain_fd = os.open(path, os.O_RDWR)
        os.unlink(path)
        self.agent.register_memory([(0, POOL, self.fd, "")], "FILE")
        self.peer, self.far = self.agent.name, (0, self.fd, "FILE")

    def request(self, op: str, size: int) -> Any:
        base, dev, kind = self.far
        local = self.agent.get_xfer_descs([(self.base, size, 0)], "DRAM")
        remote = self.agent.get_xfer_descs([(base, size, dev)], kind)
        return self.agent.initialize_xfer(op, local, remote, self.peer)

    def run(self, handle: Any) -> None:
        state = self.agent.transfer(handle)
        while state == "PROC":
            state = self.agent.check_xfer_state(handle)
        if state != "DONE":
            raise RuntimeError(f"transfer ended as {state}")

    def repost(self, op: str, size: int, seconds: float, pause: float = 0) -> float:
        handle = self.request(op, size)

        def step() -> float:
            if pause:
                time.sleep(pause)
            began = clock()
            self.run(handle)
            return clock() - began

        return median_seconds(step, seconds)

    def prepare(self, block: int, shuffled: bool = False) -> float:
        """Seconds to prepare both sides' lists and finish a first request from them."""
        base, dev, kind = self.far
        near, far = blocks(self.base, block), blocks(base, block, dev)
        if shuffled:
            order = np.random.default_rng(0).permutation(len(near))
            near, far = near[order], far[order]
        last = np.array([len(near) - 1], np.int32)
        self.lists = None
        began = clock()
        self.lists = (
            self.agent.prep_xfer_dlist("NIXL_INIT_AGENT", near, "DRAM"),
            self.agent.prep_xfer_dlist(self.peer, far, kind),
        )
        self.move("READ", last, last)
        return clock() - began

    def move(self, op: str, near: Any, far: Any) -> float:
        """One request as an inference engine makes it: build, post, poll, release."""
        began = clock()
        handle = self.agent.make_prepped_xfer(op, self.lists[0], near, self.lists[1], far, self.notif)
        self.notifs_sent += 1
        self.run(handle)
        self.agent.release_xfer_handle(handle)
        return clock() - began

    def scatter(self, op: str, block: int, count: int, seed: int, seconds: float) -> float:
        rng = np.random.default_rng(seed)

        def pick() -> Array:
            return rng.choice(POOL // block, count, replace=False).astype(np.int32)

        return median_seconds(lambda: self.move(op, pick(), pick()), seconds)

    def stamp(self, block: int, indices: Array, salt: int) -> None:
        per = block // 8
        data = words(salt, np.arange(len(indices) * per)).reshape(-1, per)
        self.pool[: POOL // block * per].reshape(-1, per)[indices] = data

    def holds(self, block: int, indices: Array, salt: int) -> bool:
        per = block // 8
        data = self.pool[: POOL // block * per].reshape(-1, per)[indices]
        return bool((data.ravel() == words(salt, np.arange(data.size))).all())

    def sum_outside(self, block: int, indices: Array) -> int:
        per = block // 8
        inside = self.pool[: POOL // block * per].reshape(-1, per)[indices]
        return (int(self.pool.sum()) - int(inside.sum())) % (1 << 64)

    def file_stamp(self, block: int, indices: Array, salt: int) -> None:
        data = words(salt, np.arange(len(indices) * block // 8)).reshape(len(indices), -1)
        for index, row in zip(indices.tolist(), data, strict=True):
            os.pwrite(self.plain_fd, row.tobytes(), index * block)

    def file_holds(self, block: int, indices: Array, salt: int) -> bool:
        data = b"".join(os.pread(self.plain_fd, block, i * block) for i in indices.tolist())
        return data == words(salt, np.arange(len(data) // 8)).tobytes()

    def count_sent(self) -> int:
        return self.notifs_sent

    def take_notifs(self, sender: str) -> int:
        return len(self.agent.update_notifs().pop(sender, []))

    def next_notif(self) -> Any:
        while not self.agent.update_notifs().get(self.peer):
            pass
        return self.agent.notifs[self.peer].pop(0)

    def echo(self) -> None:
        while (message := self.next_notif()) != b"stop":
            self.agent.send_notif(self.peer, message)

    def ping(self, seconds: float) -> float:
        def step() -> float:
            began = clock()
            self.agent.send_notif(self.peer, b"request-0123456789")
            if self.next_notif() != b"request-0123456789":
                raise RuntimeError("the notification came back changed")
            return clock() - began

        result = median_seconds(step, seconds)
        self.agent.send_notif(self.peer, b"stop")
        return result

    def idle_cpu(self, seconds: float) -> float:
        began = time.process_time()
        time.sleep(seconds)
        return (time.process_time() - began) / seconds


def serve() -> None:
    channel, worker = Connection(int(sys.argv[1])), Worker()
    channel.send("ready")
    while True:
        while worker.polling and not channel.poll():
            for _ in range(2000):
                worker.agent.update_notifs()
        try:
            method, args = channel.recv()
        except EOFError:
            return
        channel.send(getattr(worker, method)(*args))


if __name__ == "__main__":
    serve()
