"""A list that a Loop appends to, and that is then joined, becomes one of the loop's results."""

from dataclasses import replace

from bittrue.formats.onnx.rewrites.wiring import Wiring
from bittrue.formats.onnx.source import Name, Source, SourceNode, Subgraph

# A Loop's attribute: by result, the ConcatFromSequence that its rows went to.
JOINS = "bittrue.joins"


def fold_appends(source: Source) -> None:
    if not any(node.op == "SequenceEmpty" for node in source.nodes):
        return
    wiring = Wiring(source)
    for loop in (node for node in source.nodes if node.op == "Loop"):
        joins: dict[Name, SourceNode] = {}
        body = loop.attributes.get("body")
        for number in reversed(range(len(body.inputs) - 2 if isinstance(body, Subgraph) else 0)):
            join = wiring.only_reader(loop.outputs[number])
            is_new = wiring.writer(loop.input(2 + number), "SequenceEmpty")
            if join and join.op == "ConcatFromSequence" and is_new and _as_rows(loop, number):
                joins[loop.outputs[-1]] = replace(join)
                join.op, join.attributes = "Identity", {}
        by_position = {loop.outputs.index(name): each for name, each in joins.items()}
        loop.attributes = {**loop.attributes, JOINS: by_position}


def _as_rows(loop: SourceNode, number: int) -> bool:
    """If the body only appends one tensor to that carried list, it gives the tensor instead."""
    body: Subgraph = loop.attributes["body"]
    before, after = list(body.inputs)[2 + number], body.outputs[1 + number]
    users = [node for node in body.nodes if before in node.inputs or after in node.inputs]
    if [(x.op, x.input(0), x.input(2), x.outputs) for x in users] != [
        ("SequenceInsert", before, "", [after])
    ]:
        return False
    row = users[0].turned_into("Identity", [users[0].input(1)])
    body = replace(
        body,
        nodes=[row if node is users[0] else node for node in body.nodes],
        inputs={name: rank for name, rank in body.inputs.items() if name != before},
        outputs=[*body.outputs[: 1 + number], *body.outputs[2 + number :], after],
    )
    loop.attributes = {**loop.attributes, "body": body}
    del loop.inputs[2 + number]
    loop.outputs += [""] * (len(body.outputs) - 1 - len(loop.outputs))
    loop.outputs.append(loop.outputs.pop(number))
    return True
