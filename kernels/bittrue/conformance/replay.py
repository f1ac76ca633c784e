"""Runs a model's nodes one at a time, on any inputs and in any profile's arithmetic."""

from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from dataclasses import replace

from bittrue.backend import Step
from bittrue.conformance.layout import Layout
from bittrue.errors import InvalidInput
from bittrue.memory import empty
from bittrue.ops.products.weighted_sum import WeightedSum
from bittrue.registry import Choice
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.planning.inferred import naming_node, present
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.reference_backend import REFERENCE, ReferenceStage
from bittrue.runtime.sections.executor import executor_for
from bittrue.runtime.thread_pool import WorkerPool, check_stop
from bittrue.tensor import Array, TensorSpec


def run_step(step: Step, inputs: Sequence[Array], pool: WorkerPool) -> list[Array]:
    outputs = [empty(each.shape, each.dtype) for each in step.call.outputs]
    ReferenceStage(step).sized().compute(inputs, outputs, pool)
    return outputs


class Replay:
    """It uses reference kernels, so nothing is compiled. Tensors go by their index."""

    def __init__(self, layout: Layout, choices: Sequence[Choice], pool: WorkerPool) -> None:
        self._layout, self._pool = layout, pool
        self._selection = Selection(tuple(choices))
        self._steps: dict[int, Step] = {}

    def step(self, node: int) -> Step | None:
        """Raises if the profile lacks the kernel. None: the node is folded, or runs subgraphs."""
        known = self._layout.inferred.steps.get(node)
        if known is None or self._layout.graph.nodes[node].subgraphs:
            return None
        if node not in self._steps:
            check_stop()
            registry, datatypes = default_catalog().registry, known.operator.datatypes(known.call)
            key, kernel = registry.prepare(known.call, datatypes, self._selection.choices)
            self._steps[node] = replace(known, key=key, kernel=kernel, backends=(REFERENCE,))
        return self._steps[node]

    def arithmetic(self, node: int) -> Hashable:
        """Replays that agree in this give the node one result. Most profiles have such twins."""
        if (step := self.step(node)) is None:
            return self
        if isinstance(step.kernel, WeightedSum):
            return step.kernel.arithmetic, self.tolerance(node)
        prepare, rule = default_catalog().registry[step.key]
        return prepare, id(rule)

    def tolerance(self, node: int) -> float:
        step = self.step(node)
        return default_catalog().tolerance(step.key) if step else 0.0

    def run(self, index: int, values: MutableMapping[int, Array]) -> None:
        """Reads the node's inputs from `values`, and puts its outputs there."""
        check_stop()
        node, inferred = self._layout.graph.nodes[index], self._layout.inferred
        if node.decides_sizes and not node.subgraphs:
            results = [values[each] for each in present(node.inputs)]
        elif index not in inferred.steps:
            results = [inferred.constants[each] for each in node.outputs]
        elif step := self.step(index):
            with naming_node(index, node):
                results = run_step(step, [values[i] for i in present(node.inputs)], self._pool)
        else:
            results = self._run_control(index, values)
        values.update(zip(node.outputs, results, strict=True))

    def _run_control(self, index: int, values: Mapping[int, Array]) -> list[Array]:
        """Subgraphs need a plan, so the node becomes a model of its own."""
        graph, inferred = self._layout.graph, self._layout.inferred
        node, tensors = graph.nodes[index], list(graph.tensors)
        operands = dict.fromkeys(present(node.inputs))
        # Sizes inside it may follow from any small operand's values.
        fed = tuple(x for x in operands if x not in inferred.constants and not node.decides_sizes)
        for each in fed:
            spec = tensors[each]
            tensors[each] = TensorSpec(spec.dtype, spec.quantization, values[each].shape, spec.name)
        alone = replace(
            graph,
            tensors=tuple(tensors),
            constants={each: values[each] for each in operands if each not in fed},
            nodes=(node,),
            inputs=fed,
            outputs=node.outputs,
            input_aliases={},
            output_aliases={},
            states=(),
            initializer=None,
        )
        executor = executor_for(alone, self._selection, self._pool)
        results = executor.run({tensors[each].name: values[each] for each in fed})
        arrays = [results[tensors[each].name] for each in node.outputs]
        if [x.shape for x in arrays] != [inferred.shapes[each] for each in node.outputs]:
            raise InvalidInput(
                f"node {index} ({node.op}) gives other sizes on the supplied tensors than on the "
                "expected ones; verify the tensors before it on their own"
            )
        return arrays


def whole_run(
    layout: Layout, inputs: Mapping[str, Array], pool: WorkerPool, replay: Replay | None = None
) -> dict[int, Array]:
    """Every tensor, with the inputs, states and constants. By default, the executor's own."""
    executor, graph = layout.executor, layout.graph
    values = dict(layout.inferred.constants)
    values |= {index: inputs[graph.tensors[index].name] for index in graph.inputs}
    values |= {index: each[0, ...] for index, each in executor.states.bind(inputs, 1).items()}
    for name, array in () if replay else executor.trace(inputs).items():
        tensor = layout.tensors[name]
        if tensor.view.tensor not in values:
            values[tensor.view.tensor] = tensor.stored(array)
    # A trace leaves out our internal tensors.
    replay = replay or Replay(layout, executor.selection.choices, pool)
    for index, node in enumerate(graph.nodes):
        if any(each not in values for each in node.outputs):
            replay.run(index, values)
    return values
