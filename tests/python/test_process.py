"""The interpreter's threads, its exit and its forks."""

import gc
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from peers import POOL, pattern, run_python

from nixl._api import nixl_agent

CONNECT = """
import sys
from peers import *
near = Node("near", seed=1)
near.connect((bytes.fromhex(sys.argv[1]), int(sys.argv[2])))
"""


def run_against(far, source):
    metadata, base = far.contact()
    return run_python(CONNECT + source, metadata.hex(), str(base))


def test_long_calls_let_other_threads_run(near):
    descs = np.tile(np.array([near.base, 8, 0], np.uint64), (2_000_000, 1))
    regions = near.agent.get_reg_descs(descs[:500_000], "DRAM")
    turns, running = [0], True

    def count():
        while running:
            turns[0] += 1
            time.sleep(0)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the other thread runs only when this one lets go
    counter = threading.Thread(target=count)
    counter.start()
    try:
        for call in (
            lambda: near.agent.prep_xfer_dlist("", descs, "DRAM"),
            lambda: near.agent.register_memory(regions),
        ):
            before = turns[0]
            assert any(call() and turns[0] > before for _ in range(50))
    finally:
        running = False
        counter.join()
        sys.setswitchinterval(interval)


def test_threads_share_an_agent(near, far):
    metadata, size = far.contact()[0], POOL // 4

    def work(at):
        for _ in range(30):
            near.agent.add_remote_agent(metadata)
            near.run(near.request("READ", size, b"read", at))

    threads = [threading.Thread(target=work, args=(at,)) for at in range(0, POOL, size)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (near.pool == pattern(2)).all()
    assert len(far.receive(120)) == 120


def test_handles_outlive_their_agent():
    agent, memory = nixl_agent("agent"), memoryview(bytearray(8))
    descs = agent.register_memory(memory).trim()
    handles = {agent.prep_xfer_dlist("", descs), agent.initialize_xfer("READ", descs, descs, "agent")}
    del agent
    gc.collect()
    for handle in handles:
        handle.release()
        assert "released=True" in repr(handle)


@pytest.mark.parametrize(
    "ending",
    [
        # The interpreter frees the pool, which is mapped on its own, while the agent lives on.
        """
import ctypes
requests = [near.request(op, POOL) for op in ("READ", "WRITE") * 500]
ctypes.pythonapi.Py_IncRef(ctypes.py_object(requests))
for request in requests: near.agent.transfer(request)
""",
        """
import contextlib, threading, time
def forever(step):
    with contextlib.suppress(Exception):
        while True: step()
for step in (lambda: near.run(near.request("READ", POOL)), near.agent.wait_notifs, near.agent.get_new_notifs):
    threading.Thread(target=forever, args=(step,), daemon=True).start()
time.sleep(0.05)
""",
    ],
    ids=["requests in flight", "daemon threads in calls"],
)
def test_exit_is_clean(far, ending):
    for _ in range(3):
        assert run_against(far, ending + "print('leaving')") == "leaving\n"


def test_an_atexit_function_from_before_the_import_can_still_notify(far):
    metadata, base = far.contact()
    source = "import atexit; atexit.register(lambda: near.agent.send_notif('far', bytes(1 << 20)))"
    run_python(source + CONNECT, metadata.hex(), str(base))
    assert far.receive(1) == [bytes(1 << 20)]


def test_a_forked_child_makes_its_own_agent_and_exits_cleanly(far):
    source = """
import os, warnings, nixl
warnings.simplefilter("ignore")
request = near.request("READ", POOL)
if os.fork() == 0:
    try:
        near.agent.transfer(request)
    except nixl.nixlNotAllowedError as error:
        print(error)
    child = Node("child", seed=3)
    child.connect((near_metadata, near.base))
    child.run(child.request("READ", POOL - 1))
    sys.exit(0 if (child.pool == pattern(1))[:-1].all() else 1)
assert os.wait()[1] == 0
near.run(request)
assert (near.pool == pattern(2)).all()
"""
    output = run_against(far, "near_metadata = near.contact()[0]" + source)
    assert "belongs to the process that forked this one" in output


def test_the_programs_own_faults_still_reach_its_handler():
    source = "import ctypes, nixl; agent = nixl.nixl_agent('agent'); ctypes.string_at(8)"
    for flags, report in (([], ""), (["-X", "faulthandler"], "Fatal Python error: Segmentation fault")):
        done = subprocess.run(
            [sys.executable, *flags, "-c", source], capture_output=True, text=True, timeout=60
        )
        assert (done.returncode, done.stderr.partition("\n")[0]) == (-signal.SIGSEGV, report)


def test_many_agents_start_together_on_one_range_of_ports(loopback_only):
    source = """
        import multiprocessing, nixl
        barrier = multiprocessing.Barrier(8, timeout=60)
        def start():
            barrier.wait()
            agents = [nixl.nixl_agent(name) for name in "ab"]
            barrier.wait()
        children = [multiprocessing.get_context("fork").Process(target=start) for _ in range(8)]
        for child in children:
            child.start()
        print([child.join() or child.exitcode for child in children])
    """
    assert run_python(source, prefix=loopback_only, SLUICE_TCP_PORTS="5600-5631") == f"{[0] * 8}\n"
