"""`bittrue verify` and `bittrue compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from bittrue import InvalidInput
from bittrue_service.cli.case_files import SUFFIXES
from bittrue_service.cli.cases import verify_cases
from bittrue_service.cli.command import Report
from bittrue_service.cli.inputs import Files, Inputs, Reading, gather, input_lines
from bittrue_service.cli.target import (
    Choice,
    ModelName,
    Server,
    heading,
    opened,
    option,
)
from bittrue_service.cli.terminal import Screen, counted, number, progress, styled
from bittrue_service.tensor_files.files import on_disk
from bittrue_service.tensor_files.naming import Numbering
from bittrue_service.wire import Json

_STYLES = {
    "match": "green",
    "faulty": "bold red",
    "inherited": "yellow",
    "undetermined": "magenta",
    "permuted": "cyan",
}
_NAMES_SHOWN = 3


def verify(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL DUMPS | CASES",
            help="A model and a device's tensors (folders, files, a .zip or NAME=FILE), "
            "or files of operator cases that hold a kernel's results",
        ),
    ],
    choice: Choice,
    reading: Reading,
    server: Server,
    files: Annotated[
        list[str] | None,
        option("An input that the dumps lack, as for `run`. Repeatable", "--input", "-i"),
    ] = None,
    numbered_by: Annotated[Numbering | None, option("What a name like 12.bin counts")] = None,
    layout: Annotated[
        str | None, option("The order of the dumps: NHWC, NCHW, NHCWB16 or NC4HW4")
    ] = None,
    op: Annotated[str | None, option("The operator of cases that do not name theirs")] = None,
) -> Report:
    """Check a device's results, and find the first layer that is wrong. Exits 1 on a mismatch."""
    first, rest = Path(arguments[0]), arguments[1:]
    is_folder_of_cases = not rest and first.is_dir() and any(first.glob("*.json"))
    if op or first.suffix.lower() in SUFFIXES or is_folder_of_cases:
        with server.connect() as client:
            return verify_cases(client, list(map(Path, arguments)), op, choice)
    if not rest:
        raise InvalidInput("give a model and its dumps, or .json, .npz or .zip files of cases")
    with opened(arguments[0], server, choice) as model:
        dumps = [file for argument in rest for file in on_disk(argument)]
        is_given = files or reading.seed is not None
        inputs = gather(model, files, reading, needs_all=False) if is_given else Inputs()
        with progress("Verifying"):
            verdict = model.client.verify_files(
                model.name,
                [
                    {"name": _sendable(x.name), "content": x.read(), "tensor": x.tensor}
                    | {"folder": x.folder and _sendable(x.folder)}
                    for x in dumps
                ],
                inputs.arrays,
                layout=layout,
                numbered_by=numbered_by,
                prefer_dumped_inputs=not files,
                **model.options,
            )
    if files or not verdict["inputs"]:
        verdict["inputs"] = inputs.describe() + verdict["inputs"]
    return Report(verdict, _draw, verdict["match"])


def compare(
    model: ModelName,
    against: Annotated[str, option("The profile to compare with --profile", "--against", "-a")],
    choice: Choice,
    reading: Reading,
    server: Server,
    files: Files = None,
) -> Report:
    """Show where two profiles part, layer by layer. Exits 1 if they do."""
    with opened(model, server, choice) as target:
        inputs = gather(target, files, reading)
        with progress("Comparing"):
            verdict = target.client.compare(target.name, inputs.arrays, against, **target.options)
    return Report(verdict | {"inputs": inputs.describe()}, _draw, verdict["match"])


def _sendable(name: str) -> str:
    """A name on a disk need not be valid Unicode."""
    return name.encode(errors="replace").decode()


def _draw(verdict: Json, screen: Screen) -> None:
    against = f", against {verdict['against']}" if "against" in verdict else ""
    screen.say(heading(verdict) + against, *input_lines(verdict["inputs"]))
    follows = verdict["follows"] or {"profiles": verdict["explained_by"], "exceptions": []}
    exceptions = {each["index"]: each for each in follows["exceptions"]}
    rows = []
    for node in verdict["nodes"]:
        word, style = node["status"], _STYLES.get(node["status"], "")
        if node["index"] in exceptions:
            node = exceptions[node["index"]] | {"fallback": node["fallback"]}
            word, style = node["status"], _STYLES[node["status"]]
        elif word == "faulty" and (against or set(follows["profiles"]) & set(node["explained_by"])):
            # Another runtime's arithmetic is no fault.
            word, style = "differs", "cyan"
        lead = [node["index"], node["op"], styled(word, style)]
        cause = _cause(node, verdict.get("against"), follows["profiles"])
        rows += [[*lead, *_counts(x), x["name"], cause] for x in node["tensors"]]
    for x in verdict["constants"]:
        if x["mismatches"]:
            rows.append(
                [
                    "",
                    "constant",
                    styled("faulty", _STYLES["faulty"]),
                    *_counts(x)[:2],
                    "",
                    x["name"],
                    "",
                ]
            )
    headings = ">Node", "Operator", "Status", ">Differ", ">Max", ">Own", "~Tensor", "+Cause"
    screen.table(headings, rows)
    ignored = verdict.get("ignored", ())
    screen.table(("+Ignored", "+Reason"), ((x["file"], x["reason"]) for x in ignored))
    checked = f"Checked {verdict['checked']:,} of {counted(verdict['computed'], 'computed tensor')}"
    constants = verdict["constants"]
    if not against:
        screen.say(
            checked + (f", and {counted(len(constants), 'constant')}." if constants else ".")
        )
    screen.say(verdict["summary"], style="bold")


def _counts(tensor: Json) -> list[str]:
    if tensor["extent"] == "crc32" and not tensor["examples"]:
        return ["CRC-32", "", ""]
    first = "" if tensor["extent"] == "whole" else "first "
    own = f"{tensor['own']['mismatches']:,}" if tensor["own"] else "?"
    share = f"{tensor['mismatches']:,}/{first}{tensor['elements']:,}"
    return [share, number(tensor["max_abs_diff"]), own]


def _cause(node: Json, against: str | None, followed: Sequence[str]) -> str:
    profiles = [x for x in followed if x in node["explained_by"]] or node["explained_by"]
    parts = [
        "" if against or not profiles else f"as {_few(profiles)}",
        _few([each["name"] for each in node["faults"]]),
        node["where"],
        node["fallback"] and f"under the fallback {node['fallback']}",
    ]
    if against and node["status"] == "faulty" and not node["faults"]:
        parts[0] = "another formula"
    return "; ".join(filter(None, parts))


def _few(names: Sequence[str]) -> str:
    more = f" or {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
