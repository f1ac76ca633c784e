"""A grpcio server on the event loop that also serves HTTP."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health_pb2
from tritonclient.grpc import service_pb2

from bittrue import Error, InvalidInput, LimitExceeded
from bittrue_service.errors import status_of
from bittrue_service.grpc.calls import HEALTH, INFERENCE, METHODS, STREAMED, Call, Method, health_of
from bittrue_service.grpc.receiving import Receiver, parse, parse_within
from bittrue_service.management.access import (
    CLIENT_LEFT,
    WRONG_KEY,
    Access,
    report_fault,
    request_id_of,
)
from bittrue_service.scheduling.memory_budget import out_of_memory
from bittrue_service.service import Service

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    501: grpc.StatusCode.UNIMPLEMENTED,
    503: grpc.StatusCode.UNAVAILABLE,
}
# An error travels percent-encoded in a trailer, and clients refuse trailers of over 8 KiB.
_LONGEST_MESSAGE_BYTES = 2000
_TICK_SECONDS = 0.1
# When a drain begins: how long calls may still arrive, and how long their replies are held.
_SETTLE_SECONDS, _HOLD_SECONDS = 0.1, 0.3


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.text = message.encode(errors="replace")[:_LONGEST_MESSAGE_BYTES].decode(
            errors="ignore"
        )


class GrpcServer:
    """Made on the running event loop, and after any fork."""

    def __init__(self, service: Service, address: str) -> None:
        self._service, self._access = service, Access(service)
        self._stopping, self._held_until = asyncio.Event(), 0.0
        longest = min(service.settings.max_body_bytes + 2**24, 2**31 - 1)
        self._receiver = Receiver(service.memory, longest)
        options = {
            # grpcio refuses a longer message itself. Up to here, our refusal names the flag.
            "grpc.max_receive_message_length": longest,
            "grpc.max_send_message_length": -1,
            "grpc.so_reuseport": 1,
        }
        self._server = grpc.aio.server(options=list(options.items()))
        streams = {
            INFERENCE: {"ModelStreamInfer": grpc.stream_stream_rpc_method_handler(self._stream)},
            HEALTH: {"Watch": grpc.stream_stream_rpc_method_handler(self._watch)},
        }
        for name, methods in METHODS.items():
            # On the wire, a unary call is a stream of one. Taken so, its message can be dropped.
            handlers = streams[name] | {
                route: grpc.stream_unary_rpc_method_handler(partial(self._unary, name, route))
                for route in methods
            }
            self._server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(name, handlers)]
            )
        self._server.add_insecure_port(address)

    async def start(self) -> None:
        await self._server.start()

    async def stop(self, grace: float) -> None:
        """Takes no new calls, and finishes those that have begun."""
        if not self._stopping.is_set():
            self._stopping.set()
            # grpcio cancels calls that it has received but not yet handed to us. A client that
            # waits for a reply sends no new call, and hears of the stop before it has the reply.
            self._held_until = time.monotonic() + _HOLD_SECONDS
            await asyncio.sleep(_SETTLE_SECONDS)
        await self._server.stop(grace)

    async def _unary(self, name: str, route: str, _requests: Any, context: Any) -> bytes:
        headers, method = dict(context.invocation_metadata()), METHODS[name][route]
        content = await self._only(context, method.is_probe)
        try:
            reply = await self._answer(method, name, route, content, headers)
        except _Refusal as refusal:
            # An abort's traceback would keep the message until the next collection.
            context.set_code(_CODES[refusal.status])
            context.set_details(refusal.text)
            return b""
        if self._held_until:
            await asyncio.sleep(self._held_until - time.monotonic())
        return bytes(reply.SerializeToString())

    async def _stream(self, _requests: Any, context: Any) -> AsyncIterator[bytes]:
        """Answers in order. As in Triton, a request that fails does not end the stream."""
        headers, route = dict(context.invocation_metadata()), "ModelStreamInfer"
        while (content := await self._next(context)) is not grpc.aio.EOF:
            reply = service_pb2.ModelStreamInferResponse()
            try:
                answer = await self._answer(STREAMED, INFERENCE, route, content, headers)
                reply.infer_response.CopyFrom(answer)
                # Triton's clients may wait for this mark.
                reply.infer_response.parameters["triton_final_response"].bool_param = True
            except _Refusal as refusal:
                if refusal.status == 401:
                    await context.abort(_CODES[401], refusal.text)
                reply.error_message = refusal.text
            yield reply.SerializeToString()

    async def _next(self, context: Any) -> Any:
        """A stream that is idle must not hold up a drain."""
        reading = asyncio.ensure_future(self._receiver.read(context))
        stopping = asyncio.ensure_future(self._stopping.wait())
        try:
            await asyncio.wait((reading, stopping), return_when=asyncio.FIRST_COMPLETED)
            if not reading.done():
                await context.abort(_CODES[503], "the server is shutting down")
            return reading.result()
        except TimeoutError:
            await context.abort(_CODES[503], str(out_of_memory()))
        finally:
            reading.cancel()
            stopping.cancel()

    async def _only(self, context: Any, is_probe: bool) -> Any:
        read = self._receiver.read if is_probe else self._receiver.read_in_turn
        try:
            content = await read(context)
        except TimeoutError:
            await context.abort(_CODES[503], str(out_of_memory()))
        if content is grpc.aio.EOF:
            await context.abort(_CODES[400], "the call has no message")
        return content

    async def _watch(self, _requests: Any, context: Any) -> AsyncIterator[bytes]:
        content = await self._only(context, is_probe=True)
        try:
            name, sent = parse(health_pb2.HealthCheckRequest, content).service, None
        except InvalidInput as error:
            await context.abort(_CODES[400], str(error))
        while True:
            # Readiness changes in other processes too, so it is polled.
            if (status := health_of(self._service, name)) != sent:
                yield health_pb2.HealthCheckResponse(status=(sent := status)).SerializeToString()
            elif self._stopping.is_set():
                return
            else:
                await asyncio.sleep(_TICK_SECONDS)

    async def _answer(
        self, method: Method, name: str, route: str, content: bytes, headers: dict[str, str]
    ) -> Any:
        service, started, status = self._service, time.perf_counter(), CLIENT_LEFT
        state: dict[str, Any] = {"headers": headers, "request_id": request_id_of(headers)}
        try:
            if not method.is_probe and not self._access.admits(headers):
                status, state["error"] = 401, WRONG_KEY
            else:
                with service.scheduler.admit(_never) as ticket:
                    if (size := len(content)) > (limit := service.settings.max_body_bytes):
                        raise LimitExceeded(
                            f"the message has {size:,} bytes; the limit is {limit:,} "
                            "(--max-body-bytes)"
                        )
                    if not method.is_probe:
                        ticket.hold(size)
                    message = await parse_within(service.memory, ticket, method.request, content)
                    reply = await method.answer(Call(service, message, size, ticket, state))
                status = 200
                return reply
        except Error as error:
            status, state["error"] = status_of(error), str(error)
        except MemoryError:
            status, state["error"] = 503, str(out_of_memory())
        except Exception:
            status, state["error"] = 500, report_fault(state["request_id"])
        finally:
            seconds = time.perf_counter() - started
            self._access.record(route, "gRPC", f"/{name}/{route}", status, seconds, state)
        raise _Refusal(status, state["error"])


async def _never() -> None:
    """When a client leaves, grpcio cancels its call's task, so nothing needs to watch for that."""
    await asyncio.Event().wait()
