"""Finds the nodes in which a device's tensors leave a profile's run, and why."""

from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bittrue.conformance.compare import Comparison, compare_with, differing
from bittrue.conformance.dump import ReadDump
from bittrue.conformance.faults.search import faults_of_part, fitting_faults
from bittrue.conformance.layout import Layout, NamedTensor
from bittrue.conformance.memory_order import Evidence
from bittrue.conformance.region import region_of
from bittrue.conformance.replay import Replay, whole_run
from bittrue.conformance.verdict import Following, ModelVerdict, NodeFinding, TensorFinding
from bittrue.errors import Error, InvalidInput
from bittrue.registry import Choice
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.planning.inferred import present
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array

_FEWEST_GAINED = 2
# With only a CRC-32 to refute it, each guess costs a whole tensor.
_MAX_BLIND_SEARCHES = 2
# Of profiles that fit equally, LiteRT's default interpreter is the likeliest source of a dump.
_COMMONEST = "xnnpack"


def verify_dump(layout: Layout, dump: ReadDump, pool: WorkerPool) -> ModelVerdict:
    verdict = Inquiry(layout, dump.inputs, dump.results, pool).verdict()
    for node in verdict.nodes if dump.found_order else ():
        if node.status == "match" and any(dump.results[x.name].order for x in node.tensors):
            node.status = "permuted"
    return replace(verdict, constants=dump.constants, found_order=dump.found_order)


def as_device(other: Layout, inputs: Mapping[str, Array]) -> dict[str, Evidence]:
    """Another profile's run, to take a device's place."""
    traced = other.executor.trace(inputs)
    return {n: Evidence.of(x) for n, x in traced.items() if other.tensors[n].node is not None}


def compare_profiles(
    layout: Layout, other: Layout, inputs: Mapping[str, Array], pool: WorkerPool
) -> ModelVerdict:
    verdict = Inquiry(layout, inputs, as_device(other, inputs), pool).verdict()
    for node in verdict.nodes:
        node.fallback = node.fallback or other.fallback(node.index)
    return replace(verdict, follows=None)


class Inquiry:
    def __init__(
        self,
        layout: Layout,
        inputs: Mapping[str, Array],
        supplied: Mapping[str, Evidence],
        pool: WorkerPool,
        replay: Replay | None = None,
    ) -> None:
        """With `replay`, the device is held to that arithmetic in place of the layout's own."""
        self._layout, self._nodes, self._pool = layout, layout.graph.nodes, pool
        self._expected = whole_run(layout, inputs, pool, replay)
        self._replay = replay or Replay(layout, layout.executor.selection.choices, pool)
        self._under = partial(Inquiry, layout, inputs, supplied, pool)
        self._given: dict[int, list[tuple[NamedTensor, Evidence]]] = {}
        # The device's tensors that are known whole, and those of which only the start is.
        self._device: dict[int, Array] = {}
        self._glimpsed: set[int] = set()
        self._blind_searches = 0
        self._tried: dict[tuple[int, Hashable], bool] = {}
        # Our best knowledge of the device's tensors: those supplied, and what follows from them.
        self.believed = dict(self._expected)
        for name, tensor in layout.tensors.items():
            if name in supplied:
                self._take(tensor, supplied[name])

    def _take(self, tensor: NamedTensor, evidence: Evidence) -> None:
        index = tensor.view.tensor
        if tensor.node is not None:
            self._given.setdefault(tensor.node, []).append((tensor, evidence))
            if evidence.whole is not None:
                self._device.setdefault(index, tensor.stored(evidence.whole))
        elif wrong := compare_with(tensor.view.of(self._expected[index]), evidence, 0).mismatches:
            source = "model's constant" if index in self._layout.graph.constants else "input sent"
            raise InvalidInput(
                f"tensor {tensor.spec.name!r:.200} differs from the {source} in {wrong:,} elements "
                "and no node computes it: the device ran another input or another model"
            )

    def verdict(self) -> ModelVerdict:
        findings = self.locate(tries_faults=True)
        explaining, follows = self._explain(findings)
        return ModelVerdict(findings, explaining, follows)

    def locate(self, tries_faults: bool) -> list[NodeFinding]:
        believed, findings = self.believed, list[NodeFinding]()
        for index, node in enumerate(self._nodes):
            if any(believed[each] is not self._expected[each] for each in present(node.inputs)):
                self._replay.run(index, believed)
            finding = NodeFinding(index, node.op, fallback=self._layout.fallback(index))
            findings.append(finding)
            if index not in self._given:
                continue
            self._judge(findings)
            likely = None
            if tries_faults and finding.suspects:
                likely = self._find_cause(finding, self._replay, believed)
            self._learn(finding, likely)
        return findings

    def _judge(self, findings: Sequence[NodeFinding]) -> None:
        finding = findings[-1]
        stretch, sources = self._stretch(finding.index)
        tolerance = sum(map(self._replay.tolerance, stretch))
        drifts = list(self._compare(finding.index, self._expected, tolerance))
        owns = list(self._compare(finding.index, self.believed, tolerance))
        has_inputs = all(
            each in self._device or self._layout.is_internal(each)
            for node in stretch
            for each in self._computed_inputs(node)
        )
        is_own = any(each.mismatches for each in owns)
        is_downstream = any(findings[each].differs for each in (*sources, *stretch))
        finding.is_inexact = bool(is_own and tolerance) and not any(x.examples for x in owns)
        has_inputs &= not finding.is_inexact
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
            TensorFinding.of(tensor.spec.name, evidence, drift, own if has_inputs else None)
            for (tensor, evidence), drift, own in zip(
                self._given[finding.index], drifts, owns, strict=True
            )
        )

    def _find_cause(
        self, finding: NodeFinding, replay: Replay, values: Mapping[int, Array]
    ) -> Array | None:
        """`values` has the node's result under `replay`. Gives its result under a fitting fault."""
        node, step = self._nodes[finding.index], replay.step(finding.index)
        # An input whose first values are right is worth trying as a whole.
        has_inputs = finding.status == "faulty" or all(
            each in self._device or each in self._glimpsed
            for each in self._computed_inputs(finding.index)
        )
        if not (step and has_inputs) or finding.is_inexact:
            return None
        tensor, evidence = self._given[finding.index][0]
        inputs = [values[each] for each in present(node.inputs)]
        ours = [values[each] for each in node.outputs]
        shown = tensor.view.of(values[tensor.view.tensor])
        if evidence.whole is not None:
            wrong = differing(shown, evidence.whole, replay.tolerance(finding.index))
            finding.where = region_of(wrong, self._layout.channels_first)
            theirs = [self._device.get(each, values[each]) for each in node.outputs]
            finding.faults = fitting_faults(step, inputs, ours, theirs)
        elif len(ours) == 1 and self._blind_searches < _MAX_BLIND_SEARCHES:
            self._blind_searches += evidence.dumped.values is None
            known = np.zeros(shown.shape, bool)
            known.reshape(-1)[evidence.known[0]] = True
            part = tensor.stored(evidence.laid_over(shown)), tensor.in_stored_order(known)

            def has_crc32(result: Array) -> bool:
                return evidence.has_crc32_of(tensor.view.of(result))

            check = has_crc32 if evidence.dumped.crc32 else None
            finding.faults, likely = faults_of_part(step, inputs, ours[0], part, check)
            return likely
        return None

    def _learn(self, finding: NodeFinding, likely: Array | None) -> None:
        """A result with the device's CRC-32 is the device's. One with its first values may be."""
        for tensor, evidence in self._given[finding.index]:
            index = tensor.view.tensor
            if index not in self._device:
                candidates = (likely, self.believed[index], self._expected[index])
                for result in (each for each in candidates if each is not None):
                    if not compare_with(tensor.view.of(result), evidence, 0).mismatches:
                        self.believed[index] = result
                        if evidence.dumped.crc32:
                            self._device[index] = result
                        else:
                            self._glimpsed.add(index)
                        break
            if index in self._device:
                is_same = not differing(self._expected[index], self._device[index], 0).any()
                self.believed[index] = (self._expected if is_same else self._device)[index]

    def _compare(
        self, node: int, ours: Mapping[int, Array], tolerance: float
    ) -> Iterator[Comparison]:
        for tensor, evidence in self._given[node]:
            yield compare_with(tensor.view.of(ours[tensor.view.tensor]), evidence, tolerance)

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

    def _explain(self, findings: Sequence[NodeFinding]) -> tuple[list[str], Following | None]:
        """Gives each node with a cause its profiles. Returns those that explain every tensor, or
        else those that explain the most.

        A whole run gives every supplied tensor if each follows from the supplied ones before it.
        """
        own = self._layout.executor.selection.profile
        caused = [each for each in findings if each.suspects]
        others = [each.index for each in findings if each.tensors and not each.suspects]
        faulty = (each.index for each in caused if each.status == "faulty")
        self._tried |= {(each, self._replay.arithmetic(each)): False for each in faulty}
        explaining = [] if any(each.differs for each in findings) else [own]
        for profile in sorted(default_catalog().profiles.keys() - {own}):
            replay = Replay(self._layout, [Choice(profile)], self._pool)
            values = ChainMap(dict[int, Array](), self._expected)
            for finding in caused:
                if self._follows(finding.index, replay, values):
                    finding.explained_by.append(profile)
            if (
                all(profile in each.explained_by for each in caused)
                and _has_kernels(replay, range(len(self._nodes)))
                and all(self._follows(each, replay, values) for each in others)
            ):
                explaining.append(profile)
        return sorted(explaining), None if explaining else self._closest(caused, others)

    def _closest(self, caused: Sequence[NodeFinding], others: Sequence[int]) -> Following | None:
        counts = Counter(name for each in caused for name in each.explained_by)
        if not counts:
            return None
        choices, found = self._layout.executor.selection.choices, {}
        best = [name for name, count in counts.items() if count == max(counts.values())]
        for profile in sorted(best, key=lambda name: (name != _COMMONEST, name)):
            replay = Replay(self._layout, [Choice(profile), *choices], self._pool)
            values = ChainMap(dict[int, Array](), self._expected)
            left = [each.index for each in caused if profile not in each.explained_by]
            left += [each for each in others if not self._follows(each, replay, values)]
            found[profile] = sorted(left), replay
        fewest, replay = min(found.values(), key=lambda each: len(each[0]))
        # One node is explained by chance too often for that to say whose kernels a device has.
        if not fewest or len(caused) - len(fewest) < _FEWEST_GAINED:
            return None
        profiles = [name for name, (left, _) in found.items() if left == fewest]
        try:
            findings = self._under(replay).locate(tries_faults=True)
        except Error:
            # That runtime has no result for these values.
            return None
        exceptions = [each for each in findings if each.suspects]
        for node in exceptions:
            node.tensors = tuple(replace(x, drift=x.own or x.drift) for x in node.tensors)
        return Following(profiles, exceptions) if exceptions else None

    def _follows(self, last: int, replay: Replay, values: ChainMap[int, Array]) -> bool:
        """The first map of `values` keeps the profile's tensors that were not supplied."""
        stretch, _ = self._stretch(last)
        if not _has_kernels(replay, stretch):
            return False
        if stretch[1:] or any(x not in self._device for x in self._nodes[last].outputs):
            return self._gives(stretch, replay, values)
        # A node between supplied tensors need not run twice in the same arithmetic.
        key = last, replay.arithmetic(last)
        if key not in self._tried:
            self._tried[key] = self._gives(stretch, replay, values)
        return self._tried[key]

    def _gives(self, stretch: Sequence[int], replay: Replay, values: ChainMap[int, Array]) -> bool:
        last = stretch[-1]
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
