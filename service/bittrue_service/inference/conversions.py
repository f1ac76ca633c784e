"""What a request may ask for at a model's edges. The arithmetic is the runtime's own operators."""

import math
from collections.abc import Sequence

import numpy as np

from bittrue import InvalidInput, LimitExceeded, Tensor, TensorSpec
from bittrue.api.run_op import prepare_op, run_prepared
from bittrue.limits import MODEL_LIMITS
from bittrue.memory import claim
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.tensor import Array
from bittrue_service.diagnosis.meaning import fitting_labels

_MAX_CLASSES = 2**18


def quantize(
    values: Array, spec: TensorSpec, selection: Selection | None, pool: WorkerPool
) -> Array:
    """With no selection, by the neutral profile."""
    if np.isnan(values.max(initial=0)):
        index = np.isnan(values).argmax()
        raise InvalidInput(
            f"input {spec.name!r:.200} has NaN at index {index}, which cannot be quantized"
        )
    output = TensorSpec(spec.dtype, spec.quantization, name=spec.name)
    return _convert("Quantize", Tensor(values, name=spec.name), output, selection, pool).data


def dequantize(tensor: Tensor, selection: Selection, pool: WorkerPool) -> Tensor:
    if tensor.data.dtype == np.float32:
        return tensor
    return _convert("Dequantize", tensor, TensorSpec("float32"), selection, pool)


def _convert(
    op: str, tensor: Tensor, output: TensorSpec, selection: Selection | None, pool: WorkerPool
) -> Tensor:
    profile = selection.profile if selection else None
    step = prepare_op(op, [tensor], [output], None, profile, "reference", MODEL_LIMITS)
    return run_prepared(step, pool)[0][0]


def classify(tensor: Tensor, count: int, labels: Sequence[str], batched: bool) -> Tensor:
    """Each sample's largest elements as `value:index:label`, the lower index first on a tie."""
    values = tensor.data
    leading = values.shape[:1] if batched else ()
    rows = values.reshape(math.prod(leading), math.prod(values.shape[len(leading) :]))
    count, labels = min(count, rows.shape[1]), fitting_labels(labels, rows.shape[1]) or labels
    if len(rows) * count > _MAX_CLASSES:
        raise LimitExceeded(
            f"that is {len(rows) * count:,} classes; the limit is {_MAX_CLASSES:,}, "
            "which no flag raises"
        )
    claim(2 * rows.nbytes + 16 * rows.size + 256 * len(rows) * count)
    # Both reverse the order without overflow, and NaN sorts last.
    order = np.argsort(-rows if rows.dtype.kind == "f" else ~rows, kind="stable")[:, :count]
    texts = np.empty(order.shape, object)
    for row, rank in np.ndindex(order.shape):
        index = int(order[row, rank])
        label = f":{labels[index]}" if index < len(labels) and labels[index] else ""
        value = rows[row, index]
        texts[row, rank] = f"{int(value) if rows.dtype.kind == 'b' else value!s}:{index}{label}"
    return Tensor(texts.reshape(*leading, count))
