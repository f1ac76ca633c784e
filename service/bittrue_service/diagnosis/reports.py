"""Graphs and findings as JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from bittrue.call import Operand
from bittrue.conformance.compare import Comparison
from bittrue.conformance.faults.catalog import Fault
from bittrue.conformance.integer_parameters import integer_parameters
from bittrue.conformance.layout import Layout
from bittrue.conformance.verdict import ModelVerdict, NodeFinding, TensorFinding
from bittrue.runtime.catalog import default_catalog
from bittrue.tensor import Array
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.encode import json_data, json_number, spell

_EXAMPLES_PER_TENSOR = 3


def graph_report(layout: Layout) -> dict[str, Any]:
    graph, nodes = layout.graph, placed_nodes(layout)
    for entry, node in zip(nodes, graph.nodes, strict=True):
        step, operator = layout.inferred.steps.get(entry["index"]), default_catalog().operators
        parsed = None if node.subgraphs else operator[node.op].parse_attributes(node.attributes)
        entry["attributes"] = _plain(parsed.model_dump()) if parsed else {}
        entry["inputs"] = [None if each is None else layout.name(each) for each in node.inputs]
        entry["profile"] = step.key.profile if step else None
        entry["integer_parameters"] = integer_parameters(step) if step else None
        entry["work"] = step.operator.work(step.call) if step else 0
    tensors = [
        {"name": name, "datatype": NAMES[each.spec.dtype], "shape": each.spec.shape}
        | spell(each.spec.quantization)
        | {"kind": each.kind, "node": each.node}
        | ({"index": each.view.tensor} if graph.views is None else {})
        for name, each in layout.tensors.items()
    ]
    executor = layout.executor
    return {
        "inputs": list(executor.inputs.specs),
        "outputs": list(executor.outputs.specs),
        "states": list(executor.states.specs),
        "other_inputs": executor.inputs.signature_with,
        "nodes": nodes,
        "tensors": tensors,
    }


def placed_nodes(layout: Layout) -> list[dict[str, Any]]:
    backends, steps = layout.executor.node_backends, layout.inferred.steps
    return [
        {
            "index": index,
            "op": node.op,
            "outputs": layout.names(node.outputs),
            "backend": backends.get(index, "reference") if index in steps else "folded",
        }
        for index, node in enumerate(layout.graph.nodes)
    ]


def verdict_report(verdict: ModelVerdict, summary: str, layout: Layout) -> dict[str, Any]:
    first, follows = verdict.first_divergence, verdict.follows
    divergence = first and {
        "node": first.index,
        "tensor": next(each.name for each in first.tensors if each.drift.mismatches),
        **_explanation(first),
    }
    return {
        "match": verdict.matches,
        "summary": summary,
        "explained_by": verdict.explained_by,
        "first_divergence": divergence,
        "nodes": list(map(_judged, verdict.nodes)),
        "checked": sum(len(node.tensors) for node in verdict.nodes),
        "computed": len(layout.computed),
        "follows": follows
        and {"profiles": follows.profiles, "exceptions": list(map(_judged, follows.exceptions))},
        "constants": _tensors(verdict.constants),
        "found_layout": verdict.found_order,
    }


def operator_request(layout: Layout, index: int, values: Mapping[int, Array]) -> dict[str, Any]:
    """One node with its operands, as the body of an operator's `verify`."""
    node, step = layout.graph.nodes[index], layout.inferred.steps[index]

    def entry(operand: Operand, tensor: int) -> dict[str, Any]:
        fields = {"datatype": NAMES[operand.dtype], "shape": values[tensor].shape}
        return fields | spell(operand.quantization) | {"data": json_data(values[tensor])}

    operands = iter(step.call.inputs)
    attributes = step.call.attributes.model_dump(exclude_defaults=True)
    return {
        "attributes": _plain(attributes),
        "inputs": [None if each is None else entry(next(operands), each) for each in node.inputs],
        "outputs": list(map(entry, step.call.outputs, node.outputs)),
    }


def difference_report(
    comparison: Comparison, most_examples: int | None = None, names_outputs: bool = False
) -> dict[str, Any]:
    examples = [
        {"index": x.index, "expected": json_number(x.expected), "actual": json_number(x.actual)}
        | ({"output": x.output} if names_outputs else {})
        for x in comparison.examples[:most_examples]
    ]
    gap = json_number(comparison.max_abs_diff)
    return {"mismatches": comparison.mismatches, "max_abs_diff": gap, "examples": examples}


def faults_report(faults: Iterable[Fault]) -> list[dict[str, str]]:
    return [asdict(each) for each in faults]


def _explanation(node: NodeFinding) -> dict[str, Any]:
    return {
        "op": node.op,
        "status": node.status,
        "suspects": node.suspects,
        "explained_by": node.explained_by,
        "faults": faults_report(node.faults),
        "where": node.where,
        "fallback": node.fallback,
    }


def _judged(node: NodeFinding) -> dict[str, Any]:
    return {"index": node.index, **_explanation(node), "tensors": _tensors(node.tensors)}


def _tensors(tensors: Iterable[TensorFinding]) -> list[dict[str, Any]]:
    return [
        {
            "name": each.name,
            "elements": each.elements,
            "extent": each.extent,
            **difference_report(each.drift, _EXAMPLES_PER_TENSOR),
            "own": each.own and difference_report(each.own, _EXAMPLES_PER_TENSOR),
        }
        for each in tensors
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return json_number(value) if isinstance(value, float) else value
