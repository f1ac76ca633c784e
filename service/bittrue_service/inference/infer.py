"""Schedules a request to a model, and counts it. Every transport calls `infer`."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from bittrue import Error
from bittrue_service.inference.batching import Member, run_batch, share_of_a_batch
from bittrue_service.inference.request import Inference, Request
from bittrue_service.observability.metrics import Metrics
from bittrue_service.observability.statistics import Execution
from bittrue_service.repository.served import NotCompiled, ServedModel
from bittrue_service.scheduling.admission import HAND_OFF_SECONDS, Ticket

Reply = TypeVar("Reply")


async def infer(
    model: ServedModel,
    request: Request[Reply],
    ticket: Ticket,
    metrics: Metrics,
    may_wait: bool = True,
) -> Reply:
    """Unless it `may_wait`, the model's queue delay does not apply."""
    delay = model.config.max_queue_delay_microseconds / 1e6 if may_wait else 0
    try:
        inference, reply = await once_compiled(
            ticket, lambda: _schedule(model, request, ticket, delay)
        )
    except Error:
        model.statistics.add_failure(time.perf_counter() - ticket.arrived)
        raise
    samples = inference.cost.samples
    count_success(model, samples, inference.seconds, inference.execution, ticket, metrics)
    return reply


def count_success(
    model: ServedModel,
    samples: int,
    seconds: dict[str, float],
    execution: Execution,
    ticket: Ticket,
    metrics: Metrics,
) -> None:
    """`seconds` has the three compute phases."""
    seconds["success"], seconds["queue"] = (
        time.perf_counter() - ticket.arrived,
        ticket.queue_seconds,
    )
    run_size = None if execution.is_counted else execution.samples
    metrics.count_inference(model.name, samples, seconds["queue"], run_size)
    model.statistics.add_success(samples, seconds, execution)


async def once_compiled(ticket: Ticket, attempt: Callable[[], Awaitable[Reply]]) -> Reply:
    """An attempt that needs new code leaves its worker, and is repeated when the code is there."""
    while True:
        try:
            return await attempt()
        except NotCompiled as missing:
            compilation = missing.compilation
        await ticket.wait_for(compilation, "while the model was being compiled")
        if error := compilation.exception():
            # A copy, since other requests raise it too.
            raise type(error)(str(error)) if isinstance(error, Error) else error


async def _schedule(
    model: ServedModel, request: Request[Reply], ticket: Ticket, delay: float
) -> tuple[Inference[Reply], Reply]:
    def check_and_run() -> tuple[Inference[Reply], Reply]:
        inference = Inference.of(model, request, on_the_loop=False)
        assert inference is not None
        return inference, inference.run(ticket.queue_seconds)

    if (inference := Inference.of(model, request, on_the_loop=True)) is None:
        return await ticket.run(check_and_run)
    seconds = inference.expected_seconds
    # Fast path. With free sizes, the plan may have left the cache since it was timed.
    if seconds < HAND_OFF_SECONDS and not model.has_free_size and not delay:
        return inference, inference.run(0)
    share = share_of_a_batch(inference, seconds)
    reply: Reply = await ticket.run_in_batch(
        Member(inference, ticket), run_batch, inference.kind, share, inference.patience, delay
    )
    return inference, reply
