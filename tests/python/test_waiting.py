"""wait_xfer, wait_notifs, transfer_async, event_fd and cancel_xfer."""

import asyncio
import os
import select
import signal
import threading

import pytest
from peers import POOL, pattern

from nixl._bindings import nixlCancelledError, nixlRemoteDisconnectError


def test_waits_time_out_and_then_succeed(near, far):
    far.freeze()
    request = near.request("WRITE", POOL)
    near.agent.transfer(request)
    assert [near.agent.wait_xfer(request, timeout) for timeout in (0, -1, 0.15)] == ["PROC"] * 3
    assert near.agent.wait_notifs(timeout=0.01) == {}
    with pytest.raises(ValueError):
        near.agent.wait_xfer(request, float("nan"))

    # Only a wait that drops the GIL lets this thread run.
    threading.Timer(0.05, far.thaw).start()
    assert near.agent.wait_xfer(request, float("inf")) == "DONE"
    threading.Timer(0.05, far.notify, (near.contact(), b"hello")).start()
    assert near.agent.wait_notifs() == {"far": [b"hello"]}


def test_ctrl_c_interrupts_a_wait(near, far):
    far.freeze()
    request = near.request("WRITE", POOL)
    near.agent.transfer(request)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    for wait in (lambda: near.agent.wait_xfer(request), near.agent.wait_notifs):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            wait()
    signal.signal(signal.SIGINT, before)
    far.thaw()
    assert near.agent.wait_xfer(request) == "DONE"


def test_the_event_descriptor_works_with_select(near, far):
    fd = near.agent.event_fd()
    assert select.select([fd], [], [], 0)[0] == []
    far.notify(near.contact(), b"hello")
    assert select.select([fd], [], [], 60)[0] == [fd]
    os.read(fd, 8)
    assert near.agent.get_new_notifs() == {"far": [b"hello"]}
    assert select.select([fd], [], [], 0)[0] == []


def test_many_transfers_are_awaited_together(near, far):
    size = POOL // 256

    async def main():
        far.freeze()
        asyncio.get_running_loop().call_later(0.05, far.thaw)  # the loop runs while they wait
        requests = [near.request("WRITE", size, at=at) for at in range(0, POOL, size)]
        return await asyncio.gather(*(near.agent.transfer_async(request, b"one") for request in requests))

    for _ in range(2):  # each in a loop of its own
        assert asyncio.run(main()) == ["DONE"] * 256
    assert len(far.receive(512)) == 512
    assert (far.contents() == near.pool).all()


def test_cancelling_the_task_cancels_the_request(near, far):
    far.freeze()
    request = near.request("WRITE", POOL, b"never")
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(near.agent.transfer_async(request), 0.05))
    far.thaw()
    with pytest.raises(nixlCancelledError):
        near.agent.wait_xfer(request)
    assert (far.contents() == pattern(2)).all()


def test_a_failure_reaches_the_task(near, far):
    async def main():
        far.freeze()
        asyncio.get_running_loop().call_later(0.05, far.process.kill)
        await near.agent.transfer_async(near.request("WRITE", POOL))

    with pytest.raises(nixlRemoteDisconnectError):
        asyncio.run(main())
