"""Runs several requests of one kind as one batch. Each gets the reply that it would get alone."""

import itertools
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bittrue import Error
from bittrue.memory import claim
from bittrue.tensor import Array
from bittrue_service.inference.request import Inference
from bittrue_service.observability.statistics import Execution
from bittrue_service.scheduling.admission import Ticket

Result = TypeVar("Result")

# Every member waits for the whole batch, and beyond this a longer one saves next to nothing.
LONGEST_BATCH_SECONDS = 2e-3


class Member(NamedTuple):
    inference: Inference[Any]
    ticket: Ticket


def share_of_a_batch(inference: Inference[Any], expected_seconds: float) -> float:
    config = inference.model.config
    most = config.max_batch_size
    # With a delay, the operator has asked for full batches.
    if most and config.max_queue_delay_microseconds:
        return inference.cost.samples / most
    return max(
        expected_seconds / LONGEST_BATCH_SECONDS, inference.cost.samples / most if most else 0
    )


def run_batch(members: list[Member]) -> list[Any]:
    """Each member's reply, or its exception."""
    if len(members) == 1:
        ((inference, ticket),) = members
        return [inference.run(ticket.queue_seconds)]
    # Each goes from its inputs to its results to its reply, unless it has become an exception.
    stages: list[Any] = [_attempt(x.inference.decode, x.ticket.queue_seconds) for x in members]
    sound = [place for place, stage in enumerate(stages) if not isinstance(stage, Exception)]
    computed = _compute([members[n].inference for n in sound], [stages[n] for n in sound])
    for place, results in zip(sound, computed, strict=True):
        inference = members[place].inference
        failed = isinstance(results, Exception)
        stages[place] = results if failed else _attempt(inference.reply, results)
    return stages


def _compute(
    inferences: list[Inference[Any]], inputs: list[dict[str, Array]]
) -> list[dict[str, Array] | Exception]:
    if len(inferences) > 1:
        results = _attempt(_compute_jointly, inferences, inputs)
        if not isinstance(results, Exception):
            return list(results)
    # A bad value, such as a zero divisor, fails its whole run. Apart, it fails only its request.
    return [_attempt(x.compute, arrays) for x, arrays in zip(inferences, inputs, strict=True)]


def _compute_jointly(
    inferences: list[Inference[Any]], inputs: list[dict[str, Array]]
) -> list[dict[str, Array]]:
    started = time.perf_counter()
    claim(sum(values.nbytes for each in inputs for values in each.values()))
    joined = {name: np.concatenate([each[name] for each in inputs]) for name in inputs[0]}
    executor = inferences[0].executor
    results = executor.run(joined, states=bool(executor.states.specs))
    ends = list(itertools.accumulate(each.cost.samples for each in inferences))
    execution = Execution(ends[-1], time.perf_counter() - started)
    for inference in inferences:
        inference.ran_in(execution)
    return [
        {name: values[start:end] for name, values in results.items()}
        for start, end in itertools.pairwise([0, *ends])
    ]


def _attempt(step: Callable[..., Result], *arguments: Any) -> Result | Exception:
    try:
        return step(*arguments)
    except (CancelledError, MemoryError):
        raise
    except Error as error:
        # Without its traceback, which would keep every member's body until the next collection.
        return type(error)(str(error))
    except Exception as error:
        return error
