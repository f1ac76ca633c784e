"""The parent of a replica's processes. It deals out connections and relays calls, and serves none.

The replica lives and dies as one, as a single process does. A replacement could not be sure to
load the same models as its siblings, and whatever restarts a server restarts this one too.
"""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from bittrue import LimitExceeded
from bittrue_service.processes.link import Link
from bittrue_service.processes.shared_state import SharedState

SIGNALS = (signal.SIGINT, signal.SIGTERM)

_RETRY_SECONDS = 0.01
_log = logging.getLogger("bittrue")


@dataclass(frozen=True)
class Ends:
    """One side's ends of two pairs of sockets. `connections` closes when no more will come."""

    calls: socket.socket
    connections: socket.socket

    def close(self) -> None:
        self.calls.close()
        self.connections.close()


def supervise(
    listener: socket.socket,
    place: SharedState,
    drain_delay: float,
    serve: Callable[[SharedState, Ends], None],
) -> bool:
    """Forks the processes, which each call `serve` with SIGNALS blocked. True is a clean exit."""
    children: dict[int, Ends] = {}
    # What has been imported stays shared between the processes, unless a collection touches it.
    gc.freeze()
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        for index in range(place.processes):
            ours, theirs = map(Ends, socket.socketpair(), socket.socketpair())
            if not (pid := os.fork()):
                listener.close()
                for inherited in (ours, *children.values()):
                    inherited.close()
                _be_child(serve, place.of_process(index), theirs)
            theirs.close()
            children[pid] = ours
    except OSError as error:
        for ends in children.values():
            ends.close()
        raise LimitExceeded(f"cannot start {place.processes} processes: {error.strerror}") from None
    return asyncio.run(_Supervisor(listener, place, drain_delay, children).run())


def _be_child(
    serve: Callable[[SharedState, Ends], None], place: SharedState, ends: Ends
) -> NoReturn:
    try:
        serve(place, ends)
    except BaseException:
        _log.exception("internal error")
        os._exit(1)
    os._exit(0)


class _Supervisor:
    def __init__(
        self,
        listener: socket.socket,
        place: SharedState,
        drain_delay: float,
        children: dict[int, Ends],
    ) -> None:
        self._listener, self._place, self._drain_delay = listener, place, drain_delay
        self._children = children
        self._links = {pid: Link(ends.calls, self._relay) for pid, ends in children.items()}
        self._changing, self._closing = asyncio.Lock(), asyncio.Event()
        self._is_forced = False

    async def run(self) -> bool:
        for link in self._links.values():
            await link.open()
        for number in SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        exits = asyncio.gather(*map(self._watch, list(self._children)))
        sockets = [ends.connections for ends in self._children.values()]
        dealing = asyncio.create_task(_deal(self._listener, sockets))
        await self._closing.wait()
        dealing.cancel()
        await asyncio.wait([dealing])
        for each in (self._listener, *sockets):
            each.close()
        return all(await exits)

    def _on_signal(self, number: int) -> None:
        if not self._place.draining:
            self._place.begin_drain()
            delay = self._drain_delay if number == signal.SIGTERM else 0
            asyncio.get_running_loop().call_later(delay, self._closing.set)
        elif number == signal.SIGINT:
            self._is_forced = True
            for pid in self._children:
                os.kill(pid, signal.SIGKILL)

    async def _watch(self, pid: int) -> bool:
        await self._links[pid].closed
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            await asyncio.sleep(_RETRY_SECONDS)
        del self._children[pid]
        status = os.waitstatus_to_exitcode(ended[1])
        is_clean = self._is_forced or (status == 0 and self._closing.is_set())
        if not is_clean:
            fields = {"pid": pid, "status": status}
            _log.error("a process died, so the server is shutting down", extra={"fields": fields})
        self._place.begin_drain()
        self._closing.set()
        return is_clean

    async def _relay(self, action: bytes, changes: bool) -> list[Any]:
        """Every process makes the changes in one order, so that all end up alike."""
        async with AsyncExitStack() as stack:
            if changes:
                await stack.enter_async_context(self._changing)
            calls = [link.call(action) for link in self._links.values() if not link.closed.done()]
            results = await asyncio.gather(*calls, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results


async def _deal(listener: socket.socket, sockets: list[socket.socket]) -> None:
    """In turn. Left to the kernel, a few lasting connections often all land in one process."""
    turns = deque(sockets)
    for each in (listener, *sockets):
        each.setblocking(False)
    while True:
        try:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
        except OSError:
            # The client has already left, or there are no descriptors for now.
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        with connection:
            while not _hand_over(connection, turns):
                await asyncio.sleep(_RETRY_SECONDS)
        # An accept that need not wait lets nothing else run.
        await asyncio.sleep(0)


def _hand_over(connection: socket.socket, turns: deque[socket.socket]) -> bool:
    """Passes over a process that has fallen hundreds of connections behind."""
    for _ in range(len(turns)):
        turns.rotate(-1)
        with suppress(OSError):
            socket.send_fds(turns[-1], [b"c"], [connection.fileno()])
            return True
    return False
