"""The `bittrue` command."""

import inspect
from typing import Annotated, Any

import typer
from pydantic import ValidationError

import bittrue
from bittrue_service.settings import Settings

_USAGE_ERROR = 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"bittrue {bittrue.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version")
    ] = False,
) -> None:
    """Bit-exact, fast inference for quantized neural networks."""


def _serve(**flags: Any) -> None:
    """Serve models and single operators over HTTP. Every flag is also a BITTRUE_* variable."""
    from bittrue_service.server import serve

    try:
        serve(Settings(**{name: value for name, value in flags.items() if value is not None}))
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        _fail(f"{_flag(name)} (BITTRUE_{name.upper()}) is {first['input']!r}: {first['msg']}")
    except bittrue.Error as error:
        _fail(str(error))


def _fail(message: str) -> None:
    typer.echo(f"bittrue: {message}", err=True)
    raise typer.Exit(_USAGE_ERROR)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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


vars(_serve)["__signature__"] = inspect.Signature(list(map(_parameter, Settings.model_fields)))
app.command("serve")(_serve)


def main() -> None:
    app(prog_name="bittrue")
