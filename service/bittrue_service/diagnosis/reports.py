"""Graphs and findings as JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from bittrue.conformance.compare import Comparison
from bittrue.conformance.divergence import ModelVerdict, NodeFinding
from bittrue.conformance.faults.catalog import Fault
from bittrue.conformance.layout import Layout
from bittrue.runtime.catalog import default_catalog
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.encode import json_number, spell

_EXAMPLES_PER_TENSOR = 3


def graph_report(layout: Layout) -> dict[str, Any]:
    graph, nodes = layout.graph, placed_nodes(layout)
    for entry, node in zip(nodes, graph.nodes, strict=True):
        step, operator = layout.inferred.steps.get(entry["index"]), default_catalog().operators
        parsed = None if node.subgraphs else operator[node.op].parse_attributes(node.attributes)
        entry["attributes"] = _plain(parsed.model_dump()) if parsed else {}
        entry["inputs"] = [None if each is None else layout.name(each) for each in node.inputs]
        entry["profile"] = step.key.profile if step else None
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


def verdict_report(verdict: ModelVerdict, summary: str) -> dict[str, Any]:
    first = verdict.first_divergence
    nodes = [
        {"index": node.index, **_explanation(node), "tensors": _tensors(node)}
        for node in verdict.nodes
    ]
    divergence = first and {
        "node": first.index,
        "tensor": next(each.name for each in first.tensors if each.drift.mismatches),
        **_explanation(first),
    }
    return {
        "match": first is None,
        "summary": summary,
        "explained_by": verdict.explained_by,
        "first_divergence": divergence,
        "nodes": nodes,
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
    }


def _tensors(node: NodeFinding) -> list[dict[str, Any]]:
    return [
        {
            "name": each.name,
            "elements": each.elements,
            **difference_report(each.drift, _EXAMPLES_PER_TENSOR),
            "own": each.own and difference_report(each.own, _EXAMPLES_PER_TENSOR),
        }
        for each in node.tensors
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return json_number(value) if isinstance(value, float) else value
