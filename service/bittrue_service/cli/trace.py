"""`bittrue trace`."""

from typing import Annotated

from bittrue import InvalidInput
from bittrue_service.cli.command import Report
from bittrue_service.cli.destination import Destination
from bittrue_service.cli.inputs import Files, Reading, gather, input_lines
from bittrue_service.cli.run import summary
from bittrue_service.cli.target import Choice, Model, ModelName, Server, heading, opened, option
from bittrue_service.cli.terminal import Screen, counted, number, progress, type_of
from bittrue_service.tensor_files.naming import is_bare_number
from bittrue_service.wire import Json


def trace(
    model: ModelName,
    choice: Choice,
    reading: Reading,
    destination: Destination,
    server: Server,
    files: Files = None,
    tensor: Annotated[
        list[str] | None, option("Only this tensor: its name, or tensor12 or node3. Repeatable")
    ] = None,
) -> Report:
    """Show every layer's result and time. --output saves the tensors as `verify` reads them."""
    with opened(model, server, choice) as target:
        inputs = gather(target, files, reading)
        wanted = list(dict.fromkeys(_named(target, key) for key in tensor)) if tensor else None
        with progress("Tracing"):
            # The first trace pays for compiling and for cold caches.
            target.client.trace(target.name, inputs.arrays, [], **target.options)
            traced = target.client.trace(target.name, inputs.arrays, wanted, **target.options)
            destination.save(target, inputs.arrays, traced)
    outputs = [x | summary(x["name"], traced[x["name"]]) for x in traced.reply["outputs"]]
    document = traced.reply | {"inputs": inputs.describe(), "outputs": outputs}
    return Report(document | {"saved": destination.output and str(destination.output)}, _draw)


def _named(model: Model, key: str) -> str:
    meant = model.names.candidates(key)
    if len(meant) != 1:
        found = f"matches {counted(len(meant), 'tensor')}"
        hint = (
            f"write tensor{key} or node{key}" if is_bare_number(key) else "see `inspect --tensors`"
        )
        raise InvalidInput(f"--tensor {key!r:.200} {found}; {hint}")
    return meant[0]


def _draw(result: Json, screen: Screen) -> None:
    screen.say(heading(result), *input_lines(result["inputs"]))
    tensors = {each["name"]: each for each in result["outputs"]}
    total, rows = sum(node["seconds"] for node in result["nodes"]), []
    for node in result["nodes"]:
        share = f"{node['seconds'] / total:.0%}" if total else ""
        lead = [node["index"], node["op"], f"{node['seconds'] * 1e3:.3f}", share]
        for x in (tensors[name] for name in node["outputs"] if name in tensors):
            rows.append([*lead, type_of(x), number(x["min"]), number(x["max"]), x["name"]])
            lead = [""] * len(lead)
    screen.table((">Node", "Operator", ">ms", ">Share", "Type", ">Min", ">Max", "~Tensor"), rows)
    saved = f", saved to {result['saved']}" if result["saved"] else ""
    screen.say(f"{counted(len(tensors), 'tensor')}{saved}. All nodes took {total * 1e3:.3f} ms.")
