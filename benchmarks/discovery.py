"""Times the metadata services through whichever library `import nixl` gives in this interpreter.

It starts etcd from the PATH, and runs in a network namespace of its own, which needs root.
"""

import argparse
import contextlib
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

PROCESSES, AGENTS_EACH = 8, 16
CHANGES = 60
PATIENCE_S = 120


def new_agent(name: str, port: int = 0) -> Any:
    from nixl._api import nixl_agent, nixl_agent_config

    # NIXL's progress threads spin, and would take the cores from what is being timed.
    return nixl_agent(name, nixl_agent_config(False, port != 0, port))


@contextlib.contextmanager
def workers(body: Callable[..., None], *each_args: tuple[Any, ...]) -> Iterator[list[Connection]]:
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in each_args]
    children = [
        context.Process(target=body, args=(pipe[1], *args))
        for pipe, args in zip(pipes, each_args, strict=True)
    ]
    try:
        for child in children:
            child.start()
        yield [pipe[0] for pipe in pipes]
    finally:
        for child in children:
            child.kill()
            child.join()


def ask_all(channels: list[Connection], message: Any = None) -> list[Any]:
    for channel in channels:
        channel.send(message)
    end = time.monotonic() + PATIENCE_S
    if not all(channel.poll(max(end - time.monotonic(), 0)) for channel in channels):
        raise TimeoutError(f"no end in {PATIENCE_S} s")
    return [channel.recv() for channel in channels]


def publish_changes(channel: Connection, where: tuple[Any, ...]) -> None:
    agent, pool = new_agent("owner"), np.zeros((CHANGES, 4096), np.uint8)
    for number, block in enumerate(pool):
        channel.recv()
        region = agent.register_memory([(block.ctypes.data, block.nbytes, 0, "")], "DRAM")
        channel.send(block.ctypes.data)
        time.sleep(0.02)  # until the reader waits
        sent_at = time.monotonic()
        agent.send_partial_agent_metadata(region, True, [], *where, label=str(number))
        channel.recv()
        channel.send(sent_at)
    channel.recv()


def await_changes(channel: Connection, through_listener: bool) -> None:
    channel.recv()
    agent, times = new_agent("reader", 8888 if through_listener else 0), []
    for number in range(CHANGES):
        channel.send(None)
        wanted = agent.get_xfer_descs([(channel.recv(), 4096, 0)], "DRAM")
        if not through_listener:
            agent.fetch_remote_metadata("owner", label=str(number))
        while not agent.check_remote_metadata("owner", wanted):
            time.sleep(50e-6)
        times.append(time.monotonic())
    channel.send(times)


def change_latency(through_listener: bool) -> str:
    where = ("127.0.0.1", 8888) if through_listener else ()
    with workers(publish_changes, (where,)) as owner, workers(await_changes, (through_listener,)) as reader:
        ask_all(reader)
        sent = []
        for _ in range(CHANGES):
            (seen,) = ask_all(reader, ask_all(owner)[0])
            sent += ask_all(owner)
    times = sorted(end - start for start, end in zip(sent, seen, strict=True))
    return f"{statistics.median(times) * 1e3:.2f} ms, at worst {times[-1] * 1e3:.2f} ms"


def join_the_crowd(channel: Connection, process: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    everyone = range(PROCESSES * AGENTS_EACH)
    # In its row of a pool, an agent has its own number in its own column, and reads the others' into theirs.
    numbers = everyone[process * AGENTS_EACH :][:AGENTS_EACH]
    pool = np.zeros((AGENTS_EACH, len(everyone), 512), np.int64)
    agents = {number: new_agent(f"agent{number}") for number in numbers}
    for (number, agent), row in zip(agents.items(), pool, strict=True):
        row[number] = number
        agent.register_memory([(row.ctypes.data, row.nbytes, 0, "")], "DRAM")
    channel.recv()
    channel.send({number: row.ctypes.data for number, row in zip(numbers, pool, strict=True)})

    rows = channel.recv()
    pairs = [(ours, theirs) for ours in numbers for theirs in everyone if theirs != ours]
    for agent in agents.values():
        agent.send_local_metadata()
    for ours, theirs in pairs:
        agents[ours].fetch_remote_metadata(f"agent{theirs}")
    requests = []
    for ours, theirs in pairs:
        agent, name = agents[ours], f"agent{theirs}"
        while not agent.check_remote_metadata(name):
            time.sleep(0.001)
        here, there = (
            agent.get_xfer_descs([(rows[side] + theirs * 4096, 4096, 0)], "DRAM") for side in (ours, theirs)
        )
        requests.append((agent, agent.initialize_xfer("READ", here, there, name)))
        agent.transfer(requests[-1][1])

    def serve() -> None:  # NIXL moves bytes only while it is called
        for agent in agents.values():
            agent.get_new_notifs()
        time.sleep(0.001)

    for agent, request in requests:
        while agent.check_xfer_state(request) == "PROC":
            serve()
    channel.send(bool((pool == np.array(everyone)[:, None]).all()))
    while not channel.poll():
        serve()

    channel.recv()
    time.sleep(3)
    began = time.process_time()
    time.sleep(10)
    channel.send((time.process_time() - began) / 10)
    channel.recv()


def crowd() -> str:
    with workers(join_the_crowd, *((process,) for process in range(PROCESSES))) as channels:
        rows = {number: row for some in ask_all(channels) for number, row in some.items()}
        began = time.monotonic()
        if not all(ask_all(channels, rows)):
            raise RuntimeError("wrong bytes arrived")
        seconds = time.monotonic() - began
        return f"{seconds:.1f} s, then idle at {max(ask_all(channels)):.2%} of a core a process"


def time_many_regions(channel: Connection) -> None:
    channel.recv()
    owner, pool = new_agent("owner"), np.zeros((100_000, 4096), np.uint8)
    owner.register_memory([(block.ctypes.data, 2048, 0, "") for block in pool], "DRAM")
    times = []
    for number in range(5):
        reader = new_agent(f"reader{number}")
        began = time.monotonic()
        reader.add_remote_agent(owner.get_agent_metadata())
        times.append(time.monotonic() - began)
    channel.send(statistics.median(times))


def many_regions() -> str:
    with workers(time_many_regions, ()) as channels:
        return f"{ask_all(channels)[0] * 1e3:.1f} ms"


@contextlib.contextmanager
def etcd() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        server = subprocess.Popen(["etcd", "--data-dir", folder], stderr=subprocess.DEVNULL)
        os.environ["NIXL_ETCD_ENDPOINTS"] = "http://127.0.0.1:2379"
        time.sleep(3)
        try:
            yield
        finally:
            del os.environ["NIXL_ETCD_ENDPOINTS"]
            server.kill()
            server.wait()


def report(case: str, measure: Callable[[], str]) -> None:
    try:
        result = measure()
    except TimeoutError as error:
        result = str(error)
    print(f"{case:52}{result}", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if "DISCOVERY_INSIDE" not in os.environ:
        script = 'ip link set lo up && mount -t sysfs sysfs /sys && exec "$@"'
        command = ["unshare", "--net", "--mount", "sh", "-c", script, "sh", sys.executable, __file__]
        os.execvpe("unshare", command, os.environ | {"DISCOVERY_INSIDE": "1", "NIXL_LOG_LEVEL": "ERROR"})
    report("metadata of 100,000 regions, built and loaded", many_regions)
    report("a change through the listener", lambda: change_latency(True))
    with etcd():
        report("a change through etcd", lambda: change_latency(False))
        report(f"{PROCESSES * AGENTS_EACH} agents in {PROCESSES} processes, all to all through etcd", crowd)


if __name__ == "__main__":
    main()
