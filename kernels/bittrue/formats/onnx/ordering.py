"""Puts each node after those that it reads from.

ONNX asks that of a file, but its runtime does not, and the float16 converter appends its casts.
"""

import heapq
from collections import defaultdict

from bittrue.errors import InvalidModel
from bittrue.formats.onnx.source import Name, Source, SourceNode


def in_order(source: Source) -> list[SourceNode]:
    """Otherwise the nodes keep the file's order."""
    nodes, writers = source.nodes, _writers(source)
    readers: dict[int, list[int]] = defaultdict(list)
    waits = [0] * len(nodes)
    for position, node in enumerate(nodes):
        for name in node.inputs:
            if name not in writers:
                raise _fault(node, f"{name!r:.200} is read, but no node writes it")
            if (writer := writers[name]) is not None:
                readers[writer].append(position)
                waits[position] += 1
    ready, ordered = [position for position, count in enumerate(waits) if not count], []
    while ready:
        ordered.append(nodes[position := heapq.heappop(ready)])
        for reader in readers[position]:
            waits[reader] -= 1
            if not waits[reader]:
                heapq.heappush(ready, reader)
    if stuck := [node for node, count in zip(nodes, waits, strict=True) if count]:
        raise _fault(stuck[0], "its inputs come from a cycle of nodes")
    return ordered


def _writers(source: Source) -> dict[Name, int | None]:
    """The position of each tensor's node, or None if it is given. Each is written once."""
    writers: dict[Name, int | None] = dict.fromkeys(("", *source.constants))
    for port in source.inputs:
        if port.name in writers:
            raise InvalidModel(f"the name of input {port.name!r:.200} is empty or used twice")
        writers[port.name] = None
    for position, node in enumerate(source.nodes):
        if not any(node.outputs):
            raise InvalidModel(f"node {node.index} ({node.op}) has no output")
        for name in filter(None, node.outputs):
            if name in writers:
                raise _fault(node, f"{name!r:.200} already has a value")
            writers[name] = position
    return writers


def _fault(node: SourceNode, text: str) -> InvalidModel:
    return InvalidModel(f"node {node.index} ({node.op}): {text}")
