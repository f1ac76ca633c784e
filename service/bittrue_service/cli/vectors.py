"""`bittrue vectors`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import typer

from bittrue import InvalidInput
from bittrue_service.cli.case_files import body_keywords
from bittrue_service.cli.command import Report
from bittrue_service.cli.destination import check_free
from bittrue_service.cli.target import Profile, Server, option
from bittrue_service.cli.terminal import Screen, counted, progress, type_of
from bittrue_service.tensor_files.reading import parse_json
from bittrue_service.tensor_files.saving import write
from bittrue_service.wire import Json

Format: TypeAlias = Literal["json", "npz", "c", "tflite", "zip"]

_FORMATS = {".json": "json", ".npz": "npz", ".h": "c", ".tflite": "tflite", ".zip": "zip"}


def vectors(
    op: Annotated[str, typer.Argument(help="The operator")],
    server: Server,
    profile: Profile = None,
    count: Annotated[int, option("How many cases", "--count", "-n", min=1)] = 20,
    seed: Annotated[int, option("Another seed gives other cases", min=0)] = 0,
    datatype: Annotated[str | None, option("That of the first input, such as uint8")] = None,
    attribute: Annotated[
        list[str] | None, option("Fixes one, as padding=SAME or strides=2,2. Repeatable")
    ] = None,
    body: Annotated[Path | None, option("A JSON request whose fields every case keeps")] = None,
    output: Annotated[
        Path | None, option("Write to a .json, .npz, .h, .tflite or .zip file", "--output", "-o")
    ] = None,
    format: Annotated[Format | None, option("If the file's suffix does not say")] = None,
    case: Annotated[int | None, option("The case that a .tflite file holds", min=0)] = None,
    force: Annotated[bool, option("Overwrite the file", "--force")] = False,
) -> Report:
    """Make test cases for one operator, built to catch the usual faults."""
    kind = format or (output and _FORMATS.get(output.suffix.lower()))
    if bool(kind) != bool(output):
        raise InvalidInput(f"--output must name a {', '.join(_FORMATS)} file, or go with --format")
    if case is not None and kind != "tflite":
        raise InvalidInput("--case is for a .tflite file; the other formats hold every case")
    check_free(output, force)
    fixed = body_keywords(parse_json(body.read_bytes(), str(body)), str(body)) if body else {}
    fixed["attributes"] = (fixed.get("attributes") or {}) | dict(map(_attribute, attribute or ()))
    if datatype:
        first, *others = fixed.get("inputs") or [{}]
        fixed["inputs"] = [(first or {}) | {"datatype": datatype}, *others]
    fixed |= {"profile": profile, "count": count, "seed": seed}
    with server.connect() as client, progress("Making cases"):
        text = client.export_vectors(op, format="json", **fixed)
        if output and kind:
            is_made = kind == "json"
            write(
                output,
                text if is_made else client.export_vectors(op, format=kind, case=case, **fixed),
            )
    document = json.loads(text)
    if output:
        for each in document["cases"]:
            for tensor in filter(None, (*each["inputs"], *each["outputs"])):
                del tensor["data"]
        document["saved"] = str(output)
        document |= {"saved_case": case or 0} if kind == "tflite" else {}
    return Report(document, _draw)


def _attribute(setting: str) -> tuple[str, Any]:
    name, equals, text = setting.partition("=")
    if not equals:
        raise InvalidInput(f"--attribute is {setting!r:.80}; it must be like padding=SAME")
    for spelling in (text, f"[{text}]"):
        try:
            return name.strip(), json.loads(spelling)
        except (ValueError, RecursionError):
            continue
    return name.strip(), text.strip()


def _draw(result: Json, screen: Screen) -> None:
    cases = result["cases"]
    screen.table(
        (">Case", "First input", "+Purpose", "+Catches"),
        (
            (
                number,
                type_of(next(filter(None, x["inputs"]))),
                x["parameters"]["purpose"],
                ", ".join(x["parameters"]["catches"]),
            )
            for number, x in enumerate(cases)
        ),
    )
    profile = result["parameters"]["profile"]
    made = f"{counted(len(cases), 'case')} of {result['op']}, profile {profile}"
    if "saved" not in result:
        screen.say(f"{made}. Save them with --output, or print them with --json.")
    else:
        part = f"case {result['saved_case']} " if "saved_case" in result else ""
        screen.say(f"{made}; {part}saved to {result['saved']}")
