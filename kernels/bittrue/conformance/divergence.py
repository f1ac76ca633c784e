"""Finds the nodes in which a device's tensors leave a profile's run, and why."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bittrue.conformance.compare import Comparison, compare, differing
from bittrue.conformance.faults.catalog import Fault
from bittrue.conformance.faults.search import fitting_faults
from bittrue.conformance.layout import Layout, NamedTensor
from bittrue.conformance.replay import Replay, whole_run
from bittrue.errors import Error, InvalidInput
from bittrue.registry import Choice
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.planning.inferred import present
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array

Status = Literal["match", "faulty", "inherited", "undetermined", "unchecked"]


@dataclass(frozen=True)
class TensorFinding:
    name: str
    elements: int
    # Against the profile's whole run, and against the node alone on the device's inputs.
    drift: Comparison
    own: Comparison | None


@dataclass
class NodeFinding:
    index: int
    op: str
    status: Status = "unchecked"
    tensors: tuple[TensorFinding, ...] = ()
    # The nodes among which a cause lies. Empty if the supplied tensors before it account for it.
    suspects: tuple[int, ...] = ()
    explained_by: list[str] = field(default_factory=list)
    faults: tuple[Fault, ...] = ()

    @property
    def differs(self) -> bool:
        return self.status not in ("match", "unchecked")


@dataclass(frozen=True)
class ModelVerdict:
    nodes: Sequence[NodeFinding]
    explained_by: Sequence[str] = ()

    @property
    def first_divergence(self) -> NodeFinding | None:
        return next((each for each in self.nodes if each.differs), None)


def verify_model(
    layout: Layout, inputs: Mapping[str, Array], supplied: Mapping[str, Array], pool: WorkerPool
) -> ModelVerdict:
    """`supplied` goes by the layout's names, and has its datatypes and shapes."""
    inquiry = _Inquiry(layout, inputs, supplied, pool)
    nodes = inquiry.locate(tries_faults=True)
    return ModelVerdict(nodes, inquiry.explain(nodes))


def compare_profiles(
    layout: Layout, other: Layout, inputs: Mapping[str, Array], pool: WorkerPool
) -> ModelVerdict:
    """The other executor's run takes a device's place."""
    traced = other.executor.trace(inputs)
    supplied = {name: x for name, x in traced.items() if layout.tensors[name].node is not None}
    return ModelVerdict(_Inquiry(layout, inputs, supplied, pool).locate(tries_faults=False))


class _Inquiry:
    def __init__(
        self,
        layout: Layout,
        inputs: Mapping[str, Array],
        supplied: Mapping[str, Array],
        pool: WorkerPool,
    ) -> None:
        self._layout, self._nodes, self._pool = layout, layout.graph.nodes, pool
        self._expected = whole_run(layout, inputs, pool)
        self._replay = Replay(layout, layout.executor.selection.choices, pool)
        self._given: dict[int, list[tuple[NamedTensor, Array]]] = {}
        self._device: dict[int, Array] = {}
        for name, tensor in layout.tensors.items():
            if name in supplied:
                self._take(tensor, supplied[name])

    def _take(self, tensor: NamedTensor, values: Array) -> None:
        index = tensor.view.tensor
        if tensor.node is not None:
            self._given.setdefault(tensor.node, []).append((tensor, values))
            self._device.setdefault(index, tensor.stored(values))
        elif wrong := int(differing(tensor.view.of(self._expected[index]), values, 0).sum()):
            source = "model's constant" if index in self._layout.graph.constants else "input sent"
            raise InvalidInput(
                f"tensor {tensor.spec.name!r:.200} differs from the {source} in {wrong:,} elements "
                "and no node computes it: the device ran another input or another model"
            )

    def locate(self, tries_faults: bool) -> list[NodeFinding]:
        # Our best knowledge of the device's tensors: those supplied, and what follows from them.
        believed = dict(self._expected)
        findings: list[NodeFinding] = []
        for index, node in enumerate(self._nodes):
            if any(believed[each] is not self._expected[each] for each in present(node.inputs)):
                self._replay.run(index, believed)
            findings.append(NodeFinding(index, node.op))
            if index not in self._given:
                continue
            self._judge(findings, believed)
            ours = [believed[each] for each in node.outputs]
            for each in self._device.keys() & node.outputs:
                is_same = not differing(self._expected[each], self._device[each], 0).any()
                believed[each] = (self._expected if is_same else self._device)[each]
            step = self._replay.step(index)
            if tries_faults and step and findings[-1].status == "faulty":
                inputs = [believed[each] for each in present(node.inputs)]
                theirs = [believed[each] for each in node.outputs]
                findings[-1].faults = fitting_faults(step, inputs, ours, theirs)
        return findings

    def _judge(self, findings: Sequence[NodeFinding], believed: Mapping[int, Array]) -> None:
        finding = findings[-1]
        stretch, sources = self._stretch(finding.index)
        tolerance = sum(map(self._replay.tolerance, stretch))
        drifts = list(self._compare(finding.index, self._expected, tolerance))
        owns = list(self._compare(finding.index, believed, tolerance))
        has_inputs = all(
            each in self._device or self._layout.is_internal(each)
            for node in stretch
            for each in self._computed_inputs(node)
        )
        is_own = any(each.mismatches for each in owns)
        is_downstream = any(findings[each].differs for each in sources)
        # A float may drift within each node's tolerance, and so beyond that of any one.
        if not any(each.mismatches for each in drifts) or not (is_own or is_downstream):
            finding.status = "match"
        elif has_inputs:
            finding.status = "faulty" if is_own else "inherited"
        else:
            finding.status = "undetermined"
        if finding.differs and is_own:
            finding.suspects = (finding.index,) if has_inputs else tuple(stretch)
        finding.tensors = tuple(
            TensorFinding(tensor.spec.name, values.size, drift, own if has_inputs else None)
            for (tensor, values), drift, own in zip(
                self._given[finding.index], drifts, owns, strict=True
            )
        )

    def _compare(
        self, node: int, ours: Mapping[int, Array], tolerance: float
    ) -> Iterator[Comparison]:
        for tensor, values in self._given[node]:
            yield compare([tensor.view.of(ours[tensor.view.tensor])], [values], tolerance)

    def _computed_inputs(self, node: int) -> list[int]:
        inferred, producers = self._layout.inferred, self._layout.producers
        inputs = present(self._nodes[node].inputs) if node in inferred.steps else []
        return [each for each in inputs if each in producers and each not in inferred.constants]

    def _stretch(self, last: int) -> tuple[list[int], set[int]]:
        """The nodes from the nearest supplied tensors up to `last`, and those tensors' nodes."""
        stretch, sources, pending = {last}, set(), [last]
        while pending:
            for tensor in self._computed_inputs(pending.pop()):
                producer = self._layout.producers[tensor]
                if tensor in self._device:
                    sources.add(producer)
                elif producer not in stretch:
                    stretch.add(producer)
                    pending.append(producer)
        return sorted(stretch), sources

    def explain(self, findings: Sequence[NodeFinding]) -> list[str]:
        """Gives each node with a cause its profiles, and returns those that explain every tensor.

        A whole run gives every supplied tensor if each follows from the supplied ones before it.
        """
        own = self._layout.executor.selection.profile
        caused = [each for each in findings if each.suspects]
        others = [each.index for each in findings if each.tensors and not each.suspects]
        explaining = [] if any(each.differs for each in findings) else [own]
        for profile in default_catalog().profiles.keys() - {own}:
            replay = Replay(self._layout, [Choice(profile)], self._pool)
            values = ChainMap(dict[int, Array](), self._expected)
            for finding in caused:
                if self._follows(finding.index, replay, values):
                    finding.explained_by = sorted([*finding.explained_by, profile])
            if (
                all(profile in each.explained_by for each in caused)
                and _has_kernels(replay, range(len(self._nodes)))
                and all(self._follows(each, replay, values) for each in others)
            ):
                explaining.append(profile)
        return sorted(explaining)

    def _follows(self, last: int, replay: Replay, values: ChainMap[int, Array]) -> bool:
        """The first map of `values` keeps the profile's tensors that were not supplied."""
        stretch, _ = self._stretch(last)
        if not _has_kernels(replay, stretch):
            return False
        for node in stretch:
            outputs = self._nodes[node].outputs
            if node != last and all(x in values.maps[0] or x in self._device for x in outputs):
                continue
            results = ChainMap(dict[int, Array](), self._device, values)
            try:
                replay.run(node, results)
            except Error:
                # The runtime has no result for these values, so it cannot have given the device's.
                return False
            values.update((x, results[x]) for x in outputs if x not in self._device)
        tolerance = sum(map(replay.tolerance, stretch))
        return not any(each.mismatches for each in self._compare(last, results, tolerance))


def _has_kernels(replay: Replay, nodes: Sequence[int]) -> bool:
    try:
        for node in nodes:
            replay.step(node)
    except Error:
        return False
    return True
