"""Decides from the tensors' quantInfo which operators run in int8, as the runtime does."""

from collections.abc import Sequence, Set

from bittrue.formats.mnn.operation import Converters, Op, QuantInfo, keeps_scale

# Besides copies, these pass a quantInfo on to a neighbouring tensor that has none.
_PASSING = ("ReLU", "ReLU6", "Pooling", "Interp", "Resize")
_SPREADING_ROUNDS = 3
# Merging copies must stay linear in the size of the graph.
_MAX_SOURCES = 256


def choose_int8(
    ops: Sequence[Op], converters: Converters, infos: dict[int, QuantInfo], outputs: Set[int]
) -> list[bool]:
    """For each operator, whether it runs in int8. It adds inherited entries to `infos`."""
    stored = set(outputs)
    stored.update(i for op in ops if converters[op.kind].copies is None for i in op.inputs)
    sources = _sources(ops, converters, stored)
    links = [
        (read, tensor)
        for op, read in zip(ops, sources, strict=True)
        for tensor in op.outputs
        if op.kind in _PASSING or (converters[op.kind].copies and tensor in stored)
    ]
    for _ in range(_SPREADING_ROUNDS):
        for read, tensor in links:
            if len(read) == 1 and read[0] in infos:
                infos.setdefault(tensor, infos[read[0]])
        for read, tensor in reversed(links):
            for source in read if tensor in infos else ():
                infos.setdefault(source, infos[tensor])

    choices, wanted = [], dict[int, bool]()
    for op, read in zip(reversed(ops), reversed(sources), strict=True):
        converter, given = converters[op.kind], [infos[i] for i in read if i in infos]
        written = [i for i in op.outputs if converter.copies is None or i in stored]
        if not written:
            # A copy that is merged into the next one has that one's precision.
            is_int8 = any(wanted.get(i) for i in op.outputs)
        elif written[0] not in infos or not read or len(given) < len(read):
            is_int8 = False
        elif converter.copies:
            output = infos[written[0]]
            is_int8 = bool(output.scale) and keeps_scale(op, given, output)
        else:
            is_int8 = converter.has_int8_kernel(op, given, infos[written[0]])
        wanted |= dict.fromkeys(op.inputs, is_int8)
        choices.append(is_int8)
    return choices[::-1]


def data_inputs(op: Op, converters: Converters) -> list[int]:
    """Leaves out the operands that only give shapes and axes."""
    return op.inputs[converters[op.kind].copies or slice(1 if op.kind in _PASSING else None)]


def _sources(ops: Sequence[Op], converters: Converters, stored: Set[int]) -> list[list[int]]:
    """What each operator reads, once chains of copies are merged into one."""
    merged: dict[int, list[int]] = {}
    sources = []
    for op in ops:
        read = (source for i in data_inputs(op, converters) for source in merged.get(i, [i]))
        sources.append(list(dict.fromkeys(read)))
        if converters[op.kind].copies and len(sources[-1]) <= _MAX_SOURCES:
            merged |= {tensor: sources[-1] for tensor in op.outputs if tensor not in stored}
    return sources
