"""Keeps each pass of the event loop short, however many connections are busy."""

import asyncio
from collections import deque

_PER_PASS = 2


class FairStart:
    """Lets a few requests begin in each pass, in the order of their arrival.

    A health probe needs several passes to be accepted, read and answered. If one pass served
    every waiting connection, the probe would wait for all of them several times over.
    """

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._passed = 0

    async def enter(self) -> None:
        if self._passed < _PER_PASS:
            self._count_one()
            return
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        await turn

    def _count_one(self) -> None:
        if not self._passed:
            asyncio.get_running_loop().call_soon(self._next_pass)
        self._passed += 1

    def _next_pass(self) -> None:
        self._passed = 0
        while self._waiting and self._passed < _PER_PASS:
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
                self._count_one()
