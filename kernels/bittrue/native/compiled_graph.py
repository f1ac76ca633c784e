"""A graph's native nodes as compiled kernels, made anew or taken from the disk cache."""

import hashlib
import json
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from bittrue.errors import Error, Unsupported, prefixed
from bittrue.native import disk_cache
from bittrue.native.fusion import fuse
from bittrue.native.jit import MachineCode, target_name
from bittrue.native.kernel import generate
from bittrue.native.loops import Body
from bittrue.native.routine import Routine, Source, compiled, shared_constants
from bittrue.native.unit import Unit
from bittrue.sizes.dim import active
from bittrue.sizes.evaluation import json_reader, json_writer
from bittrue.spill import release


@dataclass(frozen=True)
class Entry:
    """A routine that stands for some nodes, and the tensors that are its operands."""

    routine: Routine
    nodes: Sequence[int]
    inputs: Sequence[int]
    outputs: Sequence[int]
    # Its output has the very bytes of its input.
    is_copy: bool


@dataclass(frozen=True)
class CompiledGraph:
    code: MachineCode
    entries: Sequence[Entry]
    # By node: why its kernel refused the operands.
    refusals: Mapping[int, str]


def compile_graph(
    units: Sequence[Unit], needed: Set[int] | None, persistent: bool
) -> CompiledGraph:
    """Fusion may drop any tensor but the `needed` ones. None needs them all."""
    by_node = {unit.nodes[0]: unit for unit in units}
    digests = {
        node: _digest(unit) if persistent else b"%d" % node for node, unit in by_node.items()
    }
    key = _key(units, digests, needed) if persistent else None
    if key and (sections := disk_cache.read(key)) is not None:
        return _from_sections(sections)
    entries: list[Entry] = []
    refusals: dict[int, str] = {}
    generated: dict[Hashable, Source] = {}

    def source_of(unit: Unit) -> Source:
        if (twin := _twin_key(unit, by_node, digests)) not in generated:
            with prefixed("" if unit.members else unit.label):
                generated[twin] = generate(unit.write, unit.isa, unit.reference, unit.call)
            release(*(x.data for node in unit.nodes for x in by_node[node].call.inputs))
        return generated[twin]

    def sources(units: Sequence[Unit]) -> Iterator[Source]:
        # Units that stand for the same nodes are right only together.
        for _, group in groupby(units, lambda unit: unit.nodes):
            together = list(group)
            last = together[-1]
            try:
                made = list(map(source_of, together))
            except Error as error:
                if last.members:
                    yield from sources(last.members)
                elif isinstance(error, Unsupported):
                    refusals[last.nodes[0]] = str(error).removeprefix(last.label)
                else:
                    raise
                continue
            for unit, source in zip(together, made, strict=True):
                inputs = [unit.inputs[position] for position in source.routine.inputs]
                entries.append(
                    Entry(source.routine, unit.nodes, inputs, unit.outputs, unit.is_copy)
                )
                yield source

    code = compiled(sources(units if needed is None else fuse(units, needed)), units[0].isa)
    graph = CompiledGraph(code, entries, refusals)
    if key:
        disk_cache.write(key, _to_sections(graph))
    return graph


def _key(units: Sequence[Unit], digests: Mapping[int, bytes], needed: Set[int] | None) -> str:
    """Covers all that the kernels' generators can see."""
    wiring = [(unit.nodes, unit.inputs, unit.outputs) for unit in units]
    setting = target_name(units[0].isa), needed and sorted(needed), active.get(), wiring
    return hashlib.sha256(repr(setting).encode() + b"".join(digests.values())).hexdigest()


def _digest(unit: Unit) -> bytes:
    """Of one node, wherever it stands in the graph."""
    call = unit.call
    digest = hashlib.sha256(repr((unit.profile, call.op, call.attributes)).encode())
    if isinstance(body := unit.reference, Body):
        digest.update(repr(body.wiring).encode() + b"".join(map(_digest, body.units)))
    for x in (*call.inputs, *call.outputs):
        given, has_data = x.quantization, x.data is not None
        scales = np.array([*given.scales, *given.zero_points] if given else [], np.float64)
        form = x.dtype.str, x.shape, x.role, x.is_inner, has_data, given and given.axis
        sizes = x.symbolic is not None and x.symbolic.tolist()
        digest.update(repr((form, scales.size, sizes)).encode() + scales.tobytes())
        if has_data:
            digest.update(np.ascontiguousarray(x.constant).reshape(-1).view(np.uint8).data)
            release(x.data)
    return digest.digest()


def _twin_key(unit: Unit, units: Mapping[int, Unit], digests: Mapping[int, bytes]) -> Hashable:
    """Equal for units that get the same code and constants, as in a transformer's layers."""
    numbers: dict[int, int] = {}
    tensors = (i for node in unit.nodes for i in (*units[node].inputs, *units[node].outputs))
    wiring = [numbers.setdefault(each, len(numbers)) for each in (*tensors, *unit.inputs)]
    return *(digests[node] for node in unit.nodes + unit.relies_on), *wiring


def _to_sections(graph: CompiledGraph) -> list[bytes | memoryview]:
    described = [
        {**vars(each), "routine": {**vars(each.routine), "constants": None}}
        for each in graph.entries
    ]
    constants = (each.routine.constants.data for each in graph.entries)
    return [
        json.dumps([described, list(graph.refusals.items())], default=json_writer()).encode(),
        *constants,
        *graph.code.object_files,
    ]


def _from_sections(sections: Sequence[memoryview]) -> CompiledGraph:
    described, refusals = json.loads(bytes(sections[0]), object_hook=json_reader())
    constants, object_files = sections[1 : 1 + len(described)], sections[1 + len(described) :]
    entries = []
    for fields, content in zip(described, constants, strict=True):
        routine = Routine(**{**fields["routine"], "constants": shared_constants(content)})
        entries.append(Entry(**{**fields, "routine": routine}))
    return CompiledGraph(MachineCode(*map(bytes, object_files)), entries, dict(refusals))
