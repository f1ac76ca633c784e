"""`bittrue verify` and `bittrue compare`."""

from pathlib import Path
from typing import Annotated

import typer

from bittrue import InvalidInput, TensorSpec
from bittrue.tensor import Array
from bittrue_service.cli.case_files import SUFFIXES
from bittrue_service.cli.cases import verify_cases
from bittrue_service.cli.command import Report
from bittrue_service.cli.inputs import Files, Reading, gather, input_lines
from bittrue_service.cli.target import (
    Choice,
    Model,
    ModelName,
    Server,
    heading,
    opened,
    option,
)
from bittrue_service.cli.terminal import Screen, counted, number, progress, styled
from bittrue_service.tensor_files.dumps import NOT_COMPUTED, Dumps, read_dumps
from bittrue_service.tensor_files.fitting import fits, fitted, raw_float32, spec_of
from bittrue_service.tensor_files.naming import Numbering
from bittrue_service.wire import Json

_STYLES = {"match": "green", "faulty": "bold red", "inherited": "yellow", "undetermined": "magenta"}
_FILES_IN_A_MESSAGE = 5


def verify(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL DUMPS | CASES",
            help="A model and a device's tensors (folders, files or NAME=FILE), "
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
        with progress("Reading"):
            dumps = read_dumps(model.graph, rest, numbered_by)
        _require_some(dumps)
        if not (dumps.inputs or files or reading.seed is not None or not model.inputs):
            raise InvalidInput(
                "the dumps lack the model's input; give it with --input, "
                "or the --seed that `trace` or `run` made it from"
            )
        inputs = gather(model, files, reading, dumps.inputs)
        if files:
            _require_same_inputs(model, dumps, inputs.arrays)
        tensors = _device_tensors(model, dumps, inputs.arrays)
        with progress("Verifying"):
            verdict = model.client.verify(model.name, inputs.arrays, tensors, **model.options)
    sources = {name: stored.origin for name, stored in dumps.results.items()}
    document = verdict | {"inputs": inputs.describe(), "files": sources, "ignored": dumps.ignored}
    return Report(document, _draw, verdict["match"])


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


def _require_some(dumps: Dumps) -> None:
    if not dumps.results:
        reasons = [f"\n  {x['file']}: {x['reason']}" for x in dumps.ignored[:_FILES_IN_A_MESSAGE]]
        raise InvalidInput(
            "the dumps hold no tensor that the model computes. Name files as `trace --output` "
            f"does, or write NAME=FILE{''.join(reasons)}"
        )


def _require_same_inputs(model: Model, dumps: Dumps, inputs: dict[str, Array]) -> None:
    """Or the first layer would be blamed for an image that the device resized its own way."""
    for name, stored in dumps.inputs.items():
        ours, spec = inputs[name], (model.inputs | model.states)[name]
        if not fits(stored, spec) or raw_float32(stored, spec):
            continue
        # Float values are not yet what the device's first layer saw, and so no evidence.
        theirs = fitted(stored, spec, takes_float32=True)
        if theirs.dtype == ours.dtype and theirs.tobytes() != ours.tobytes():
            raise InvalidInput(
                f"{stored.origin} and --input are both {name!r:.200}, and they differ; "
                "leave out the one that the device did not run"
            )


def _device_tensors(model: Model, dumps: Dumps, inputs: dict[str, Array]) -> dict[str, Array]:
    specs = {name: spec_of(model.tensors[name]) for name in dumps.results}
    if any(list(values.shape) != model.tensors[name]["shape"] for name, values in inputs.items()):
        # The graph has the shapes that the file was saved with. A trace has this input's.
        traced = model.client.trace(model.name, inputs, list(specs), **model.options)
        specs = {name: TensorSpec(x.dtype, None, x.shape, name) for name, x in traced.items()}
    return {name: fitted(stored, specs[name]) for name, stored in dumps.results.items()}


def _draw(verdict: Json, screen: Screen) -> None:
    against = f", against {verdict['against']}" if "against" in verdict else ""
    screen.say(heading(verdict) + against, *input_lines(verdict["inputs"]))
    rows = []
    for node in verdict["nodes"]:
        # Between two profiles, neither is at fault.
        word = "differs" if against and node["status"] == "faulty" else node["status"]
        lead = [node["index"], node["op"], styled(word, _STYLES.get(node["status"], ""))]
        for x in node["tensors"]:
            counts = [f"{x['mismatches']:,}/{x['elements']:,}", number(x["max_abs_diff"])]
            own = f"{x['own']['mismatches']:,}" if x["own"] else "?"
            rows.append([*lead, *counts, own, x["name"]])
    screen.table((">Node", "Operator", "Status", ">Differ", ">Max", ">Own", "~Tensor"), rows)
    causes: dict[str, list[str]] = {}
    for node in verdict["nodes"]:
        profiles = [f"profile {name}" for name in node["explained_by"]]
        for cause in (*profiles, *(f"fault {x['name']}" for x in node["faults"])):
            causes.setdefault(cause, []).append(str(node["index"]))
    widest_first = sorted(causes.items(), key=lambda each: -len(each[1]))
    screen.table(("Explained by", "+Nodes"), ((cause, ", ".join(x)) for cause, x in widest_first))
    ignored = verdict.get("ignored", ())
    strays = [(x["file"], x["reason"]) for x in ignored if x["reason"] != NOT_COMPUTED]
    # A dump of everything has more weights than results.
    if weights := len(ignored) - len(strays):
        strays.append((counted(weights, "more file" if strays else "file"), NOT_COMPUTED))
    screen.table(("+Ignored", "+Reason"), strays)
    screen.say(verdict["summary"], style="bold")
