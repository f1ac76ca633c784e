"""One request for test vectors, from its body to its reply."""

import re
from collections.abc import Callable

import orjson

from bittrue import InvalidInput, LimitExceeded
from bittrue.api.selection import parse_backend
from bittrue.conformance.vectors.draft import Outline, Part
from bittrue.conformance.vectors.generate import make_cases
from bittrue.conformance.vectors.model_file import as_tflite
from bittrue.memory import claim
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.thread_pool import WorkerPool
from bittrue_service.diagnosis.bodies import OpenOperand, VectorsRequest
from bittrue_service.inference.validation import check_timeout, refuse_sequences
from bittrue_service.settings import Settings
from bittrue_service.vector_files.archives import as_npz, as_zip
from bittrue_service.vector_files.c_header import as_c_header
from bittrue_service.vector_files.document import Vectors, as_document
from bittrue_service.wire.body import Body
from bittrue_service.wire.decode import (
    TensorReader,
    dtype_of,
    quantization_of,
    refuse_shared_memory,
)
from bittrue_service.wire.encode import Encoded, reserve_reply
from bittrue_service.wire.json_envelope import parse_document
from bittrue_service.wire.request_schemas import ResultBody, validate

# For each format: the file's suffix, its media type and its writer.
_FILES: dict[str, tuple[str, str, Callable[[Vectors], bytes]]] = {
    "npz": (".npz", "application/octet-stream", as_npz),
    "c": (".h", "text/x-c", as_c_header),
    "tflite": (".tflite", "application/octet-stream", lambda x: as_tflite(x.op, x.cases[-1])),
    "zip": (".zip", "application/zip", as_zip),
}
MEDIA_TYPES = tuple(media_type for _, media_type, _ in _FILES.values())
_PIECE_BYTES = 2**18


def make_vectors(
    op: str, body: Body, settings: Settings, pool: WorkerPool, queue_seconds: float
) -> Encoded:
    request = validate(VectorsRequest, parse_document(body.json, settings.max_json_depth))
    refuse_sequences(request.parameters)
    check_timeout(request.parameters, queue_seconds)
    parse_backend(request.parameters.backend or "reference")
    is_one = request.format == "tflite"
    if request.case and not is_one:
        raise InvalidInput(f"case is {request.case}, but only the format tflite holds a single one")
    outline = _outline(request, TensorReader(body.binary, settings.op_limits))
    count = request.case + 1 if is_one else request.count
    cases = make_cases(op, outline, count, request.seed, pool, settings.op_limits)
    vectors = Vectors(default_catalog().find_operator(op)[0].name, request.seed, tuple(cases))
    tensors = [each for case in cases[-1 if is_one else 0 :] for each in case.tensors]
    is_binary = request.format in ("npz", "tflite")
    sizes = ((each.data.size, each.data.dtype, is_binary) for each in tensors)
    reserve_reply(sizes, settings.max_reply_bytes, copies=4)
    # Every case repeats the names and the scales that the body fixed.
    if (text := _described_bytes(vectors)) > settings.max_reply_bytes:
        raise LimitExceeded(
            f"names and scales could take {text:,} bytes; "
            f"the limit is {settings.max_reply_bytes:,} (--max-reply-bytes)"
        )
    claim(2 * text)
    if request.format == "json":
        echoed = {} if request.id is None else {"id": request.id}
        return _reply(orjson.dumps(echoed | as_document(vectors)), {}, "application/json")
    suffix, media_type, write = _FILES[request.format]
    stem = (
        f"{re.sub(r'[^A-Za-z0-9]', '_', vectors.op)}-{request.seed}" + f"-{request.case}" * is_one
    )
    headers = {"Content-Disposition": f'attachment; filename="{stem}{suffix}"'}
    return _reply(write(vectors), headers, media_type)


def _described_bytes(vectors: Vectors) -> int:
    """At worst: a character is escaped in 16 bytes, and a scale with its zero point takes 48."""
    return sum(
        16 * len(each.name) + 48 * len(each.quantization.scales if each.quantization else ())
        for case in vectors.cases
        for each in case.tensors
    )


def _reply(content: bytes, headers: dict[str, str], media_type: str) -> Encoded:
    starts = range(0, len(content), _PIECE_BYTES)
    return Encoded([content[each : each + _PIECE_BYTES] for each in starts], media_type, headers)


def _outline(request: VectorsRequest, reader: TensorReader) -> Outline:
    inputs = [
        _part(f"input {n}", x, reader) if x else None for n, x in enumerate(request.inputs or ())
    ]
    outputs = []
    for position, given in enumerate(request.outputs or ()):
        # A body made for `verify` works here too, but the results are ours to give.
        is_binary = given.parameters.binary_data_size is not None
        kept = given if is_binary else given.model_copy(update={"data": None})
        outputs.append(_part(f"output {position}", kept, reader))
        outputs[-1].data = None
    reader.finish()
    return Outline(inputs, outputs, request.attributes, request.parameters.profile or None)


def _part(label: str, given: OpenOperand, reader: TensorReader) -> Part:
    refuse_shared_memory(label, given.parameters)
    tensor, part = ResultBody.model_construct(**dict(given)), Part(given.name)
    part.offer(dtype=given.datatype and dtype_of(label, tensor), shape=given.shape)
    part.offer_quantization(quantization_of(label, tensor))
    if given.data is not None or given.parameters.binary_data_size is not None:
        if part.dtype is None or part.shape is None:
            raise InvalidInput(f"{label} has data, so it needs a datatype and a shape too")
        part.data = reader.read(label, tensor, part.shape)
    return part
