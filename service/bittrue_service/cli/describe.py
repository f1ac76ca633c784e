"""`bittrue inspect`."""

from collections import Counter
from typing import Annotated

from bittrue_service.cli.command import Report
from bittrue_service.cli.target import Choice, ModelName, Server, heading, opened, option
from bittrue_service.cli.terminal import Screen, counted, quantization_of, type_of
from bittrue_service.diagnosis.slow_nodes import on_reference_kernels
from bittrue_service.wire import Json


def inspect(
    model: ModelName,
    choice: Choice,
    server: Server,
    tensors: Annotated[bool, option("List every tensor too, with its index", "--tensors")] = False,
) -> Report:
    """Show a model's inputs, outputs and layers."""
    with opened(model, server, choice) as target:
        ports = {side: target.metadata.get(side, []) for side in ("inputs", "outputs", "states")}
        document = target.graph | ports | {"platform": target.metadata["platform"]}
        document["signatures"] = [each["name"] for each in target.metadata.get("signatures", ())]
    return Report(document, _draw_with_tensors if tensors else _draw)


def _draw(graph: Json, screen: Screen) -> None:
    nodes, tensors = graph["nodes"], {each["name"]: each for each in graph["tensors"]}
    screen.say(heading(graph))
    screen.table(
        ("Port", "Type", "Quantization", "~Name"),
        (
            (side[:-1], type_of(x), quantization_of(x), x["name"])
            for side in ("inputs", "outputs", "states")
            for x in graph[side]
        ),
    )
    # One profile for all is in the heading already.
    is_mixed = "," in graph["parameters"]["profile"]

    def row(node: Json) -> list[object]:
        first = tensors[node["outputs"][0]] if node["outputs"] else None
        how = [node["backend"], (is_mixed and node["profile"]) or "", f"{node['work']:,}"]
        result = type_of(first) if first else ""
        return [node["index"], node["op"], result, *how, ", ".join(node["outputs"])]

    headings = ">Node", "Operator", "Result", "Backend", "Profile", ">Work", "~Name"
    screen.table(headings, map(row, nodes))
    kinds = ", ".join(f"{n} {op}" for op, n in Counter(x["op"] for x in nodes).most_common())
    screen.say(f"{counted(len(nodes), 'node')}: {kinds}")
    if slow := on_reference_kernels((x["index"], x["op"], x["backend"]) for x in nodes):
        screen.say(f"On reference kernels, which are slower: {slow}")
    if graph["signatures"]:
        screen.say(f"Other signatures, for --signature: {', '.join(graph['signatures'])}")


def _draw_with_tensors(graph: Json, screen: Screen) -> None:
    _draw(graph, screen)
    screen.table(
        (">Tensor", "Kind", "Type", "Quantization", "~Name"),
        (
            (x.get("index", ""), x["kind"], type_of(x), quantization_of(x), x["name"])
            for x in graph["tensors"]
        ),
    )
