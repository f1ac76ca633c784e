"""`bittrue serve`, whose flags are the fields of `Settings`."""

import inspect
from typing import Any

import typer
from pydantic import ValidationError

import bittrue
from bittrue_service.cli.command import ExitCode, fail
from bittrue_service.settings import Settings


def serve(**flags: Any) -> None:
    """Serve models and single operators over HTTP and gRPC.

    Every flag is also a BITTRUE_* variable.
    """
    from bittrue_service.server import main

    given = {name: value for name, value in flags.items() if value is not None}
    try:
        main.serve(Settings(**given))
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        flag = f"--{name.replace('_', '-')} (BITTRUE_{name.upper()})"
        fail(f"{flag} is {first['input']!r}: {first['msg']}", ExitCode.BAD_INPUT)
    except bittrue.Error as error:
        fail(str(error), ExitCode.BAD_INPUT)


def _parameter(name: str) -> inspect.Parameter:
    """Flags are taken as text, so that `Settings` alone says what is valid and what is default."""
    field = Settings.model_fields[name]
    kind: Any = bool | None if field.annotation is bool else str | None
    shown = False if field.default is None else str(field.default)
    if name == "models":
        flag = typer.Argument(None, help=field.description, show_default=False)
    else:
        flag = typer.Option(None, help=field.description, show_default=shown, metavar="VALUE")
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=flag, annotation=kind)


vars(serve)["__signature__"] = inspect.Signature(list(map(_parameter, Settings.model_fields)))
