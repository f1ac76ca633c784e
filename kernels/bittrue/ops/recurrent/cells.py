"""Recurrent operators. A state is an input, and its new value a further output, if one is given."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from bittrue.arithmetic.recurrent.cell import GATES, gates_of
from bittrue.call import Call
from bittrue.errors import InvalidInput
from bittrue.ops.attributes import AnyCase, Attributes, Integer, Multipliers, Positive, Real
from bittrue.ops.examples import FLOAT32, MATRIX, Example, codes, int8, plain
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.recurrent.steps import KERNELS, is_state, sequence_sizes, work_of_steps
from bittrue.tensor import Shape, Tensor

_VALUES = ("int8", "int16", "float32")
WEIGHTS = ("int8", "uint8", "float32")
_MEMORY = ("int16", "float32")
_BIASES = ("int32", "int64", "float32")
_PEEPHOLE_GATES = ("input", "forget", "output")

CellActivation = Annotated[Literal["NONE", "RELU", "RELU1", "RELU6", "TANH"], AnyCase]
TimeMajor = Annotated[bool, Field(description="[time, batch, ...], not [batch, time, ...]")]


class CellAttributes(Attributes):
    activation: CellActivation = "TANH"
    asymmetric_quantize_inputs: bool = Field(False, description="For float32 with int8 weights")


class SequenceAttributes(CellAttributes):
    time_major: TimeMajor = False


class SvdfAttributes(Multipliers, CellAttributes):
    activation: CellActivation = "RELU"
    rank: Positive = Field(1, description="How many filters are added for each output")


class LstmAttributes(CellAttributes):
    cell_clip: Real = Field(0.0, ge=0, description="0 is none")
    projection_clip: Real = Field(0.0, ge=0, description="0 is none")
    hidden_scale: Annotated[Real, Field(ge=1e-30)] | None = Field(
        None, description="int8: of the result before any projection; by default the output's"
    )
    hidden_zero_point: Integer = Field(0, ge=-128, le=127, description="Goes with hidden_scale")
    gate_scales: tuple[Annotated[Real, Field(ge=0)], ...] | None = Field(
        None,
        min_length=len(GATES),
        max_length=len(GATES),
        description="int8: of the input, forget, cell and output gates before layer normalization",
    )


class SequenceLstmAttributes(Multipliers, LstmAttributes):
    time_major: TimeMajor = False


def _matrix_shape(call: Call, role: str) -> Shape:
    (matrix,) = (each for each in call.inputs if each.role == role)
    matrix.require_rank(2, "rows, columns")
    if not matrix.size:
        raise matrix.invalid(f"has shape {list(matrix.shape)}; it must not be empty")
    return matrix.shape


def _aux_features(call: Call) -> int:
    aux = call.find("aux_input")
    return aux.shape[-1] if aux and aux.shape else 0


def _results(call: Call, width: int, operands: dict[str, tuple[Shape, str]]) -> list[Shape]:
    """Checks each operand's shape and datatype, which is given for an integer cell."""
    is_integer, weights = call.input.dtype.kind == "i", call.inputs[1].dtype.name
    operands["aux_input"] = (*call.input.shape[:-1], _aux_features(call)), "int8"
    for operand in call.inputs[1:]:
        shape, dtype = operands[operand.role]
        if not is_integer:
            is_weighing = operand.role.endswith("weights") and "norm" not in operand.role
            dtype = weights if is_weighing else "float32"
        if (operand.dtype.name, operand.shape) != (dtype, shape):
            raise operand.invalid(
                f"is {operand.dtype}{list(operand.shape)}; here it must be {dtype}{list(shape)}"
            )
    states = [each for each in call.inputs if is_state(each)]
    for state, output in zip(states, call.outputs[1:], strict=False):
        if output.dtype != state.dtype or output.quantization not in (None, state.quantization):
            raise output.invalid(f"must have the datatype and quantization of {state.label}")
    return [(*call.input.shape[:-1], width), *(each.shape for each in states)][: len(call.outputs)]


def lstm_shapes(call: Call) -> list[Shape]:
    _, batch, features = sequence_sizes(call)
    cells, width = _matrix_shape(call, "recurrent_to_output_weights")
    _check_lstm_parts(call)
    if width != cells and not call.find("projection_weights"):
        raise InvalidInput(f"{cells} cells need projection_weights to give {width} outputs")
    operands: dict[str, tuple[Shape, str]] = {
        "projection_weights": ((width, cells), "int8"),
        "projection_bias": ((width,), "int32"),
        "output_state": ((batch, width), call.input.dtype.name),
        "cell_state": ((batch, cells), "int16"),
    }
    for gate in GATES:
        operands[f"aux_to_{gate}_weights"] = (cells, _aux_features(call)), "int8"
        operands[f"input_to_{gate}_weights"] = (cells, features), "int8"
        operands[f"recurrent_to_{gate}_weights"] = (cells, width), "int8"
        operands[f"cell_to_{gate}_weights"] = (cells,), "int16"
        operands[f"{gate}_gate_bias"] = (
            (cells,),
            "int64" if call.input.dtype == np.int16 else "int32",
        )
        operands[f"{gate}_layer_norm_weights"] = (cells,), "int16"
    return _results(call, width, operands)


def _check_lstm_parts(call: Call) -> None:
    gates, given = gates_of(call), {each.role for each in call.inputs}
    for pattern in (
        "recurrent_to_{}_weights",
        "aux_to_{}_weights",
        "{}_gate_bias",
        "cell_to_{}_weights",
        "{}_layer_norm_weights",
    ):
        legal = _PEEPHOLE_GATES if pattern.startswith("cell") else GATES
        present = [pattern.format(gate) for gate in legal if pattern.format(gate) in given]
        wanted = [pattern.format(gate) for gate in legal if gate in gates]
        if present and present != wanted:
            raise InvalidInput(f"got {', '.join(present)}; these gates take {', '.join(wanted)}")
    if "projection_bias" in given and "projection_weights" not in given:
        raise InvalidInput("got projection_bias without projection_weights")


def rnn_shapes(call: Call) -> list[Shape]:
    _, batch, features = sequence_sizes(call)
    units = _matrix_shape(call, "weights")[0]
    operands: dict[str, tuple[Shape, str]] = {
        "weights": ((units, features), "int8"),
        "aux_weights": ((units, _aux_features(call)), "int8"),
        "recurrent_weights": ((units, units), "int8"),
        "bias": ((units,), "int32"),
        "state": ((batch, units), "int8"),
    }
    return _results(call, units, operands)


def _svdf_shapes(call: Call) -> list[Shape]:
    _, batch, features = sequence_sizes(call)
    (filters, memory), rank = _matrix_shape(call, "time_weights"), call.attributes.rank
    if filters % rank:
        raise InvalidInput(f"the rank is {rank}; it must divide the {filters} filters")
    memory_type = "int8" if call.inputs[-1].dtype == np.int8 else "int16"
    operands: dict[str, tuple[Shape, str]] = {
        "feature_weights": ((filters, features), "int8"),
        "time_weights": ((filters, memory), memory_type),
        "bias": ((filters // rank,), "int32"),
        "state": ((batch, filters * memory), memory_type),
    }
    return _results(call, filters // rank, operands)


def per_gate(pattern: str, datatypes: tuple[str, ...]) -> list[Slot]:
    return [Slot(pattern.format(gate), datatypes, optional=gate == "input") for gate in GATES]


def _operator(
    name: str,
    inputs: list[Slot],
    output_shape: Callable[[Call], list[Shape]],
    attributes: type[Attributes],
) -> Operator:
    states = (slot for slot in inputs if slot.name.endswith("state"))
    return Operator(
        name,
        (Slot("input", _VALUES), *inputs),
        Slot("output", _VALUES, like_input=True),
        output_shape,
        KERNELS,
        attributes,
        keyed_inputs=2,
        work=work_of_steps,
        more_outputs=tuple(replace(s, name=f"new_{s.name}", optional=True) for s in states),
    )


LSTM = _operator(
    "LSTM",
    [
        *per_gate("input_to_{}_weights", WEIGHTS),
        *per_gate("recurrent_to_{}_weights", WEIGHTS),
        *(Slot(f"cell_to_{g}_weights", (*WEIGHTS, "int16"), True) for g in _PEEPHOLE_GATES),
        *per_gate("{}_gate_bias", _BIASES),
        Slot("projection_weights", WEIGHTS, optional=True),
        Slot("projection_bias", _BIASES, optional=True),
        Slot("output_state", _VALUES),
        Slot("cell_state", _MEMORY),
        *(Slot(f"{gate}_layer_norm_weights", _MEMORY, optional=True) for gate in GATES),
    ],
    output_shape=lstm_shapes,
    attributes=LstmAttributes,
)
RNN = _operator(
    "RNN",
    [
        Slot("weights", WEIGHTS),
        Slot("recurrent_weights", WEIGHTS),
        Slot("bias", _BIASES),
        Slot("state", _VALUES),
    ],
    output_shape=rnn_shapes,
    attributes=CellAttributes,
)

OPERATORS = (
    LSTM,
    replace(LSTM, name="UnidirectionalSequenceLSTM", attributes=SequenceLstmAttributes),
    RNN,
    replace(RNN, name="UnidirectionalSequenceRNN", attributes=SequenceAttributes),
    _operator(
        "SVDF",
        [
            Slot("feature_weights", WEIGHTS),
            Slot("time_weights", (*WEIGHTS, "int16")),
            Slot("bias", _BIASES, optional=True),
            Slot("state", (*_MEMORY, "int8")),
        ],
        output_shape=_svdf_shapes,
        attributes=SvdfAttributes,
    ),
)


def _lstm_example(source: Tensor) -> Example:
    weights, recurrent = codes([[40, -20]], 1 / 64), codes([[30]], 1 / 64)
    gates = [*[weights] * 4, *[recurrent] * 4, *[None] * 3, *[plain([5])] * 4]
    states = [codes([[0]], 1 / 128), codes([[0]], 2**-11, "int16")]
    return Example([source, *gates, None, None, *states], int8(1 / 128))


def _rnn_example(source: ArrayLike) -> Example:
    operands: tuple[ArrayLike, ...] = (source, [[0.5, -0.25]], [[0.5]], [0.125], [[0.0]])
    return Example([plain(each, "float32") for each in operands], FLOAT32)


EXAMPLES = {
    "LSTM": _lstm_example(codes([[3, 1]])),
    "UnidirectionalSequenceLSTM": _lstm_example(codes([[[3, 1], [-2, 4]]])),
    "RNN": _rnn_example([[3, 1]]),
    "UnidirectionalSequenceRNN": _rnn_example([[[3, 1], [-2, 4]]]),
    "SVDF": Example(
        [
            MATRIX,
            codes([[1, 2, 3]]),
            codes([[1, 2]], dtype="int16"),
            None,
            codes([[4, 8], [0, 0]], 0.25, "int16"),
        ],
        int8(),
    ),
}
