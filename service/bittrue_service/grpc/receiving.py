"""Keeps messages within the memory limit. grpcio tells us of one only when it has all arrived."""

import asyncio
from collections import deque
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from tritonclient.grpc import service_pb2

from bittrue import InvalidInput
from bittrue.memory import claim
from bittrue_service.scheduling.admission import Ticket
from bittrue_service.scheduling.memory_budget import MemoryBudget

_LOOK_SECONDS, _TURN_SECONDS = 0.02, 0.5
_COPIES_IN_GRPCIO = 3
# Two bytes on the wire can be a whole message once parsed.
_PARSED_BYTES = 64
_RAW_COPIES = 2
_SMALL_BYTES, _MOST_ON_THE_LOOP = 2**14, 2**26
# For each message, the field of plain bytes that is nearly all of a large one.
_RAW_FIELDS = {
    service_pb2.ModelInferRequest: "raw_input_contents",
    service_pb2.RepositoryModelLoadRequest: "parameters",
}
_MOST_FIELDS = 2**13
_LENGTH_DELIMITED = 2


class Receiver:
    """Drops the messages that are on their way when memory runs out.

    A crowd of fast senders would outrun that, so their messages are also read only as many at a
    time as would fit if each were of the `longest` kind.
    """

    def __init__(self, memory: MemoryBudget, longest: int) -> None:
        self._memory, self._worst = memory, _COPIES_IN_GRPCIO * longest
        self._turns: dict[object, asyncio.TimerHandle] = {}
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._reading: set[asyncio.Timeout] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def read_in_turn(self, context: Any) -> Any:
        """A slow sender goes on without its turn, so that it holds nobody up."""
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self._grant_turns()
        try:
            await turn
            return await self.read(context)
        finally:
            self._end_turn(turn)

    def _grant_turns(self) -> None:
        while self._waiting and len(self._turns) < max(self._memory.free() // self._worst, 1):
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
                self._turns[turn] = turn.get_loop().call_later(_TURN_SECONDS, self._end_turn, turn)

    def _end_turn(self, turn: object) -> None:
        if timer := self._turns.pop(turn, None):
            timer.cancel()
            self._grant_turns()

    async def read(self, context: Any) -> Any:
        """Raises TimeoutError for a message that was dropped."""
        async with asyncio.timeout(None) as timeout:
            self._reading.add(timeout)
            self._look_soon()
            try:
                return await context.read()
            finally:
                self._reading.discard(timeout)

    def _look_soon(self) -> None:
        if self._reading and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)

    def _look(self) -> None:
        self._timer = None
        if self._reading and self._memory.is_exhausted():
            while self._reading:
                self._reading.pop().reschedule(0)
        self._look_soon()


def parse(kind: Any, content: bytes) -> Any:
    try:
        return kind.FromString(content)
    except DecodeError:
        raise InvalidInput(f"the message is not a valid {kind.DESCRIPTOR.name}") from None


async def parse_within(memory: MemoryBudget, ticket: Ticket, kind: Any, content: bytes) -> Any:
    if len(content) <= _SMALL_BYTES:
        return parse(kind, content)
    field = kind.DESCRIPTOR.fields_by_name.get(_RAW_FIELDS.get(kind, ""))
    raw = _bytes_in_field(content, field.number) if field else 0
    need = _RAW_COPIES * raw + _PARSED_BYTES * (len(content) - raw)
    if need <= _MOST_ON_THE_LOOP:
        if need > _SMALL_BYTES * _PARSED_BYTES:
            memory.require(need, need)
        return parse(kind, content)

    def job() -> Any:
        claim(need)
        return parse(kind, content)

    return await ticket.run(job)


def _bytes_in_field(content: bytes, number: int) -> int:
    """At least so many. A request's own fields are all length-delimited, so it stops at another."""
    found = at = 0
    for _ in range(_MOST_FIELDS):
        tag, at = _varint(content, at)
        size, at = _varint(content, at)
        if tag & 7 != _LENGTH_DELIMITED or (at := at + size) > len(content):
            break
        found += size * (tag >> 3 == number)
    return found


def _varint(content: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(content[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    return 0, len(content)
