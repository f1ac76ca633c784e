"""What the commands share: groups of options, `--json`, and exit codes."""

import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import IntEnum
from typing import Annotated, Any, NoReturn, TypeAlias

import typer

from bittrue import Error
from bittrue_service.cli.terminal import Screen, warn
from bittrue_service.errors import Forbidden, Unavailable
from bittrue_service.wire import Json

_AsJson: TypeAlias = Annotated[bool, typer.Option("--json", help="Print one JSON document")]


class ExitCode(IntEnum):
    FINE = 0
    MISMATCH = 1
    BAD_INPUT = 2
    NO_SERVER = 3
    INTERNAL = 4
    # What a shell reports for a program that SIGPIPE ended.
    CLOSED_PIPE = 141


@dataclass(frozen=True)
class Report:
    """A command's finding, and how to draw it for a person."""

    document: Json
    draw: Callable[[Json, Screen], None]
    matches: bool = True


def fail(message: str, code: ExitCode) -> NoReturn:
    warn(message)
    raise typer.Exit(code)


def as_command(action: Callable[..., Report]) -> Callable[..., None]:
    """A parameter whose type is a dataclass stands for all its fields, each an option."""
    own = inspect.signature(action).parameters
    groups: dict[str, Any] = {n: x.annotation for n, x in own.items() if is_dataclass(x.annotation)}

    def command(as_json: bool, **given: Any) -> None:
        try:
            for name, group in groups.items():
                given[name] = group(**{x.name: given.pop(x.name) for x in fields(group)})
            report = action(**given)
            _print(report, as_json)
        except BrokenPipeError:
            # Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(ExitCode.CLOSED_PIPE) from None
        except OSError as error:
            place = f"{str(error.filename)!r:.300}: " if error.filename else ""
            fail(f"{place}{error.strerror or error}", ExitCode.BAD_INPUT)
        except MemoryError:
            fail("that needs more memory than this machine has", ExitCode.BAD_INPUT)
        except Error as error:
            fail(str(error), _exit_code_of(error))
        except Exception:
            # Python's own code for a crash is 1, which here means a mismatch.
            fail(f"internal error\n{traceback.format_exc()}", ExitCode.INTERNAL)
        raise typer.Exit(ExitCode.FINE if report.matches else ExitCode.MISMATCH)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        each.replace(kind=keyword)
        for name, parameter in own.items()
        for each in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]
    parameters.append(inspect.Parameter("as_json", keyword, default=False, annotation=_AsJson))
    command.__name__, command.__doc__ = action.__name__, action.__doc__
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command


def _print(report: Report, as_json: bool) -> None:
    if as_json:
        print(json.dumps(report.document, allow_nan=False))
    else:
        report.draw(report.document, Screen())
    sys.stdout.flush()


def _exit_code_of(error: Error) -> ExitCode:
    if isinstance(error, Forbidden | Unavailable):
        return ExitCode.NO_SERVER
    return ExitCode.INTERNAL if type(error) is Error else ExitCode.BAD_INPUT
