"""What a command works on: a server, and one model of it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

from bittrue import InvalidInput
from bittrue.runtime.thread_pool import MAX_THREADS
from bittrue_service.cli.terminal import progress
from bittrue_service.tensor_files.fitting import spec_of
from bittrue_service.tensor_files.naming import Names
from bittrue_service.wire import Json

if TYPE_CHECKING:
    from bittrue_service.client import Client


def option(help: str, *names: str, panel: str | None = None, **details: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **details)


ModelName: TypeAlias = Annotated[
    str, typer.Argument(help="A model's file or folder; with --url, its name on the server")
]
Profile: TypeAlias = Annotated[
    str | None, option("Whose arithmetic; may be a comma-separated list", "--profile", "-p")
]


@dataclass(frozen=True)
class Server:
    url: Annotated[str | None, option("Use this server, not a local file", panel="Server")] = None
    api_key: Annotated[
        str | None, option("The server's key", panel="Server", envvar="BITTRUE_API_KEY")
    ] = None
    timeout: Annotated[
        float, option("Seconds to wait for its answer", panel="Server", min=0.001, max=1e7)
    ] = 300
    threads: Annotated[
        int | None,
        option("Threads, without --url", panel="Server", min=1, max=MAX_THREADS),
    ] = None

    def __post_init__(self) -> None:
        if self.url is not None and self.threads:
            raise InvalidInput("--threads does not go with --url: the server has its own")
        if not self.timeout > 0:
            raise InvalidInput(f"--timeout is {self.timeout}; it must be a number of seconds")

    def connect(self, models: Path | None = None) -> AbstractContextManager["Client"]:
        if self.url is not None:
            from bittrue_service.client import Client

            return Client(self.url, api_key=self.api_key, timeout=self.timeout)
        from bittrue_service.cli.local import local_client

        return local_client(models, self.threads)


@dataclass(frozen=True)
class Choice:
    profile: Profile = None
    backend: Annotated[str | None, option("auto, native or reference")] = None
    model_version: Annotated[int | None, option("By default the highest", min=0)] = None
    signature: Annotated[str | None, option("An entry point of a .tflite model")] = None


class Model:
    """A model behind a client. `options` go with every request for it."""

    def __init__(self, client: "Client", name: str, choice: Choice) -> None:
        self.client, self.name, self.version = client, name, choice.model_version
        if name == "stats" and self.version is None:
            # Without a version, the route of all statistics hides this model's metadata.
            serving = [int(x["version"]) for x in client.index(ready=True) if x["name"] == name]
            self.version = max(serving, default=1)
        self.options: Json = {
            "version": self.version,
            "profile": choice.profile,
            "backend": choice.backend,
            "signature": choice.signature,
        }
        self._signature = choice.signature
        self.metadata = client.metadata(name, version=self.version, signature=choice.signature)
        self.inputs, self.outputs, self.states = (
            {each["name"]: spec_of(each) for each in self.metadata.get(side, ())}
            for side in ("inputs", "outputs", "states")
        )

    @cached_property
    def graph(self) -> Json:
        return self.client.graph(self.name, **self.options)

    @cached_property
    def names(self) -> Names:
        return Names(self.graph)

    @cached_property
    def tensors(self) -> dict[str, Json]:
        return {each["name"]: each for each in self.graph["tensors"]}

    @cached_property
    def config(self) -> Json:
        return self.client.config(self.name, version=self.version, signature=self._signature)

    @property
    def profile(self) -> str:
        return str(self.options["profile"] or self.config["parameters"]["profile"]["string_value"])


@contextmanager
def opened(name: str, server: Server, choice: Choice) -> Iterator[Model]:
    path = None if server.url is not None else Path(name)
    if path is None and "/" in name:
        raise InvalidInput(f"with --url, give the model's name on the server, not {name!r:.200}")
    with server.connect(path) as client:
        if path:
            name = _load(client, path, choice)
        yield Model(client, name, choice)


def _load(client: "Client", path: Path, choice: Choice) -> str:
    names = sorted({entry["name"] for entry in client.index()})
    if len(names) != 1:
        held = f"{len(names)} models; name one of them" if names else "no model"
        raise InvalidInput(f"the folder {str(path)!r} holds {held}")
    # Loaded as it will be used, it compiles once, and needs no kernel of the default profile.
    chosen = {"profile": choice.profile, "backend": choice.backend}
    config: Json = {"parameters": {key: {"string_value": x} for key, x in chosen.items() if x}}
    if choice.signature:
        config["signature"] = choice.signature
    with progress(f"Loading {names[0]}"):
        client.load(names[0], config=config)
    return str(names[0])


def heading(reply: Json) -> str:
    used = reply["parameters"]
    return f"{reply['model_name']}: profile {used['profile']}, backend {used['backend']}"
