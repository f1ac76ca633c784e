"""A request as data, so that one description serves a blocking and an async client."""

import json
import re
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    TypeVar,
    cast,
    overload,
)

import httpx

from bittrue import Error, InvalidInput, InvalidModel
from bittrue_service.client.codec import Json
from bittrue_service.errors import STATUSES, Forbidden, Unavailable

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

_KINDS: dict[int, type[Error]] = {
    **{status: kind for kind, status in STATUSES.items()},
    400: InvalidInput,
    401: Forbidden,
    # A proxy's ways of saying what a 503 says.
    **dict.fromkeys((408, 429, 502, 504), Unavailable),
}
# A damaged model shares its status with a wrong request.
_MODELS_FAULT = re.compile(r"model .*? (is not ready|failed to load): ")


def _json(response: httpx.Response) -> Any:
    return json.loads(response.content)


@dataclass(frozen=True)
class Call(Generic[Result]):
    """With a `body` it is a POST. A `probe` reads a 503 as an answer."""

    path: str
    body: Json | None = None
    read: Callable[[httpx.Response], Result] = _json
    query: Mapping[str, str] = field(default_factory=dict)
    probe: bool = False

    def answer(self, response: httpx.Response) -> Result:
        if not response.is_success and not (self.probe and response.status_code == 503):
            raise _refusal(response)
        try:
            return self.read(response)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Unavailable(
                f"the reply to {self.path} is not a bittrue server's: {response.content[:80]!r}"
            ) from error


def _refusal(response: httpx.Response) -> Error:
    status = response.status_code
    try:
        message = str(_json(response)["error"])
    except (ValueError, LookupError, TypeError):
        message = f"{status} {response.reason_phrase} for {response.url.path}"
        message += f": {response.text.strip()!r:.200}" if response.content else ""
    if status == 400 and _MODELS_FAULT.match(message):
        return InvalidModel(message)
    return _KINDS.get(status, Error)(message)


if TYPE_CHECKING:

    class _Blocking(Protocol):
        def __enter__(self) -> Any: ...

    class _Async(Protocol):
        async def __aenter__(self) -> Any: ...

    class Route(Generic[Arguments, Result]):
        """A method that gives a result on one client, and a coroutine on the other."""

        @overload
        def __get__(self, client: _Blocking, owner: type) -> Callable[Arguments, Result]: ...

        @overload
        def __get__(
            self, client: _Async, owner: type
        ) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...

        def __get__(self, client: Any, owner: type) -> Any: ...


def route(
    describe: Callable[Concatenate[Any, Arguments], Call[Result]],
) -> "Route[Arguments, Result]":
    """Turns a method that describes a call into one that makes it."""

    @wraps(describe)
    def perform(client: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        return client._perform(describe(client, *args, **kwargs))

    return cast("Route[Arguments, Result]", perform)
