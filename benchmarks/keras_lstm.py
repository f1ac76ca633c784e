"""Dense layers and LSTM cells with random weights, as Keras and `Optimize.DEFAULT` write them.

Keras 3 gives a While loop for each LSTM, and Keras 2 one UnidirectionalSequenceLSTM.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bittrue import Quantization, TensorSpec
from bittrue.formats.tflite.subgraph import Subgraph
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Node
from bittrue.tensor import Array, Shape

# The converter leaves smaller weights as float32.
_LEAST_QUANTIZED = 1024
_HYBRID: dict[str, Any] = {"asymmetric_quantize_inputs": True}


class _Network:
    """A size of -1 is free."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.tensors: list[TensorSpec] = []
        self.constants: dict[int, Array] = {}
        self.nodes: list[Node] = []

    def shape(self, tensor: int) -> Shape:
        return self.tensors[tensor].shape_signature or ()

    def tensor(
        self, shape: Shape, dtype: Any = "float32", codes: Quantization | None = None
    ) -> int:
        stored, name = [abs(size) for size in shape], f"t{len(self.tensors)}"
        self.tensors.append(TensorSpec(dtype, codes, stored, name, shape))
        return len(self.tensors) - 1

    def constant(
        self, values: ArrayLike, dtype: str = "int32", codes: Quantization | None = None
    ) -> int:
        array = np.asarray(values, dtype)
        self.constants[index := self.tensor(array.shape, dtype, codes)] = array
        return index

    def node(
        self, op: str, inputs: list[Any], shape: Shape, dtype: str = "float32", **attributes: Any
    ) -> int:
        self.nodes.append(Node(op, tuple(inputs), (self.tensor(shape, dtype),), attributes))
        return len(self.tensors) - 1

    def like(self, op: str, *inputs: int) -> int:
        return self.node(op, [*inputs], self.shape(inputs[0]), self.tensors[inputs[0]].dtype.name)

    def graph(self, inputs: list[int], outputs: list[int], variables: Any = ()) -> Subgraph:
        parts = (
            tuple(self.tensors),
            self.constants,
            tuple(self.nodes),
            tuple(inputs),
            tuple(outputs),
        )
        return Subgraph(*parts, variables=frozenset(variables))

    def weights(self, rows: int, columns: int, by_row: bool = True) -> int:
        """Keras draws them from a uniform distribution, so they fill the range of int8."""
        values = self.rng.uniform(-1, 1, (rows, columns)) * math.sqrt(3 / columns)
        if by_row and values.size < _LEAST_QUANTIZED:
            return self.constant(values, "float32")
        scales = np.abs(values).max(1 if by_row else None, keepdims=True) / 127
        codes = Quantization(scales.ravel(), axis=0) if by_row else Quantization(scales.item())
        return self.constant((values / scales).round(), "int8", codes)

    def bias(self, size: int) -> int:
        return self.constant(self.rng.normal(0, 0.1, size), "float32")

    def dense(self, x: int, units: int, activation: str = "NONE", has_bias: bool = True) -> int:
        *leading, features = self.shape(x)
        inputs = [x, self.weights(units, features), self.bias(units) if has_bias else None]
        options: dict[str, Any] = {
            "activation": activation,
            "keep_num_dims": len(leading) > 1,
            **_HYBRID,
        }
        return self.node("FullyConnected", inputs, (*leading, units), **options)

    def joined(self, first: int, rest: list[int]) -> int:
        """A scalar, and constants after it."""
        vector = self.node("Reshape", [first, self.constant([1])], (1,), "int32")
        return self.node("Concatenation", [vector, self.constant(rest)], (3,), "int32")

    def looped_lstm(self, x: int, cells: int, length: int) -> int:
        """The sequence is time-major. `length` is a scalar that holds its number of steps."""
        zero, state = self.constant(0), self.constant(np.zeros((1, cells)), "float32")
        blank = [self.joined(length, [1, cells]), self.constant(0, "float32")]
        rows = self.node("Fill", blank, (self.shape(x)[0], 1, cells))
        operands = [zero, rows, state, state, length, x]
        condition, body = _Network(self.rng), _Network(self.rng)
        inner, _, results = (
            [net.tensor(self.shape(i), self.tensors[i].dtype) for i in operands]
            for net in (condition, body, self)
        )
        goes_on = condition.node("Less", [inner[0], inner[4]], (), "bool")
        parts = condition.graph(inner, [goes_on]), body.graph(inner, body.lstm_step(*inner))
        self.nodes.append(Node("While", tuple(operands), tuple(results), subgraphs=parts))
        return results[1]

    def lstm_step(
        self, time: int, rows: int, state: int, cell: int, length: int, x: int
    ) -> list[int]:
        cells, later = self.shape(cell)[1], self.like("Add", time, self.constant(1))
        sources = self.node("Gather", [x, time], self.shape(x)[1:]), state
        sums = self.like("Add", *(self.dense(each, 4 * cells, has_bias=False) for each in sources))
        operands = self.constant(1), self.like("Add", sums, self.bias(4 * cells))
        gates = [self.tensor((1, cells)) for _ in range(4)]
        self.nodes.append(Node("Split", operands, tuple(gates)))
        admit, forget, candidate, output = map(
            self.like, ("Logistic", "Logistic", "Tanh", "Logistic"), gates
        )
        cell = self.like("Add", self.like("Mul", forget, cell), self.like("Mul", admit, candidate))
        state = self.like("Mul", output, self.like("Tanh", cell))
        before = [rows, self.constant([0, 0, 0]), self.joined(time, [-1, -1])]
        after = [rows, self.joined(later, [0, 0]), self.constant([-1, -1, -1])]
        pieces = [
            self.node("Slice", before, (-1, 1, cells)),
            self.node("Reshape", [state, self.constant([1, 1, cells])], (1, 1, cells)),
            self.node("Slice", after, (-1, 1, cells)),
        ]
        return [later, self.node("Concatenation", pieces, self.shape(rows)), state, cell, length, x]

    def fused_lstm(self, x: int, cells: int, variables: list[int]) -> int:
        sides = self.shape(x)[2], cells
        weights = [self.weights(cells, size, by_row=False) for size in sides for _ in range(4)]
        variables += [self.tensor((1, cells)) for _ in range(2)]
        biases = [self.bias(cells) for _ in range(4)]
        inputs = [x, *weights, *[None] * 3, *biases, None, None, *variables[-2:], *[None] * 4]
        shape = (*self.shape(x)[:2], cells)
        return self.node("UnidirectionalSequenceLSTM", inputs, shape, cell_clip=10, **_HYBRID)


def keras_lstm(
    is_fused: bool = False, steps: int = 32, cells: tuple[int, ...] = (128, 64)
) -> bytes:
    """The content of a .tflite file, from `[1, steps, 40]` to 12 classes. -1 steps are any."""
    net, variables = _Network(np.random.default_rng(3)), list[int]()
    x = net.dense(net.tensor((1, steps, 40)), 64, "RELU")
    if not is_fused:
        x = net.node("Reshape", [x, net.constant([steps, 1, 64])], (steps, 1, 64))
    length = net.constant(steps)
    if steps < 0:
        length = net.node(
            "Gather", [net.node("Shape", [0], (3,), "int32"), net.constant(1)], (), "int32"
        )
    for size in cells:
        x = net.fused_lstm(x, size, variables) if is_fused else net.looped_lstm(x, size, length)
    begin = [0, -1, 0] if is_fused else [-1, 0, 0]
    time, others = 1 << is_fused, 7 - (1 << is_fused)
    bounds = [net.constant(each) for each in (begin, [0, 0, 0], [1, 1, 1])]
    masks: dict[str, Any] = {"begin_mask": others, "end_mask": others, "shrink_axis_mask": time}
    x = net.node("StridedSlice", [x, *bounds], (1, cells[-1]), **masks)
    x = net.like("Softmax", net.dense(net.dense(x, 64, "RELU"), 12))
    return write_tflite(net.graph([0], [x], variables))
