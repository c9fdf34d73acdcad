"""Waiting for requests in an event loop, without polling and without a thread."""

import asyncio
import itertools

from . import _bindings

_tokens = itertools.count()


class _Waiters:
    """The requests of one agent that one loop awaits. They share a descriptor."""

    def __init__(self, agent: _bindings.nixlAgent, loop: asyncio.AbstractEventLoop) -> None:
        self.watcher = agent._watcher()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.watcher.fileno(), self._wake)

    def _wake(self) -> None:
        for token in self.watcher.take_ended():
            if (future := self.futures.get(token)) and not future.done():
                future.set_result(None)


_waiters: dict[tuple[_bindings.nixlAgent, asyncio.AbstractEventLoop], _Waiters] = {}


async def until_ended(agent: _bindings.nixlAgent, request: int) -> None:
    loop = asyncio.get_running_loop()
    if (agent, loop) not in _waiters:
        _waiters[agent, loop] = _Waiters(agent, loop)
    waiters, token = _waiters[agent, loop], next(_tokens)
    waiters.futures[token] = loop.create_future()
    try:
        waiters.watcher.add(request, token)
        await waiters.futures[token]
    finally:
        del waiters.futures[token]
        if not waiters.futures:
            loop.remove_reader(waiters.watcher.fileno())
            del _waiters[agent, loop]
