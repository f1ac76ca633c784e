"""Requests that carry a user's files: a device's dump, or a model's inputs."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bittrue import InvalidInput, TensorSpec
from bittrue.conformance.divergence import Inquiry, verify_dump
from bittrue.conformance.dump import read_dump
from bittrue.conformance.layout import Layout
from bittrue.conformance.memory_order import Dumped
from bittrue.conformance.summary import summarize_verdict
from bittrue.memory import claim
from bittrue.tensor import Array
from bittrue_service.diagnosis.bodies import ModelVerifyRequest, ReadRequest, UploadedFile
from bittrue_service.diagnosis.model_call import ModelCall, operands_reply
from bittrue_service.diagnosis.reports import graph_report, verdict_report
from bittrue_service.inference.conversions import quantize
from bittrue_service.repository.served import ServedModel
from bittrue_service.settings import Settings
from bittrue_service.tensor_files.dumps import Dumps, read_dumps
from bittrue_service.tensor_files.files import Budget, File, unpacked
from bittrue_service.tensor_files.fitting import as_dumped, as_input, check_batch, spec_of
from bittrue_service.tensor_files.inputs import assign_inputs
from bittrue_service.tensor_files.reading import Stored
from bittrue_service.wire import Json
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.encode import Encoded, Output, encode_json, encode_tensors
from bittrue_service.wire.request_schemas import InputBody

_FILES_IN_A_MESSAGE = 5


def verify_files(
    request: ModelVerifyRequest, model: ServedModel, binary: memoryview, settings: Settings
) -> Encoded:
    if request.outputs:
        raise InvalidInput("give the device's tensors either in outputs or in files")
    # If the model must be compiled first, the request starts again. So this comes before reading.
    selection = model.select(request.parameters.profile, request.parameters.backend)
    graph = graph_report(Layout(model.executor(selection, traced=True)))
    files, binary = _files(request.files or (), binary)
    budget = Budget(settings.max_reply_bytes, "--max-reply-bytes")
    dumps = read_dumps(graph, unpacked(files, budget), request.numbered_by, budget)
    _require_some(dumps)
    sent = [] if request.prefer_dumped_inputs and dumps.inputs else request.inputs
    given = {model.default.inputs.find(each.name).name for each in sent}
    if missing := [name for name in graph["inputs"] if name not in {*given, *dumps.inputs}]:
        raise InvalidInput(
            f"the dumps lack the model's input {missing[0]!r:.200}, and no verdict is possible "
            "without it. Add it to them, or give it beside them: on the command line, with --input "
            "or the --seed that `trace` or `run` made it from"
        )
    specs = {each["name"]: spec_of(each) for each in graph["tensors"]}
    read = {name: _dumped_input(model, x, specs[name]) for name, x in dumps.inputs.items()}
    added = {name: values for name, (values, _) in read.items() if name not in given}
    request = request.model_copy(update={"inputs": [*sent, *(_entry(*x) for x in added.items())]})
    blobs = [binary if sent else b"", *(each.tobytes() for each in added.values())]
    call = ModelCall(request, model, memoryview(b"".join(blobs)), settings)
    call.reader.finish()

    dumped: dict[str, Dumped] = {}
    for name, stored in dumps.inputs.items():
        if not read[name][1]:
            dumped[name] = as_dumped(stored, call.layout.tensors[name].spec)
        elif name not in given:
            dumped[name] = Dumped(stored.origin, call.inputs[name].reshape(-1))
    for name, stored in (dumps.results | dumps.constants).items():
        # Here a state's name stands for the tensor that holds it after the run.
        spec = call.layout.find(name).spec
        dumped[spec.name] = as_dumped(stored, spec)
    inputs = {name: call.inputs[name] for name in given}
    dump = read_dump(call.layout, inputs, dumped, request.layout, model.pool)
    if request.operands_of is not None:
        inquiry = Inquiry(call.layout, dump.inputs, dump.results, model.pool)
        return operands_reply(call, inquiry, request.operands_of)
    verdict = verify_dump(call.layout, dump, model.pool)
    described = [
        _described(name, dump.inputs[name], [dumps.inputs[name].origin], read[name][1])
        for name in added
    ]
    sources = {name: each.origin for name, each in (dumps.results | dumps.constants).items()}
    report = verdict_report(verdict, summarize_verdict(verdict, selection.profile), call.layout)
    return encode_json(
        call.header | report | {"inputs": described, "files": sources, "ignored": dumps.ignored}
    )


def read_inputs(
    request: ReadRequest, model: ServedModel, binary: memoryview, settings: Settings
) -> Encoded:
    """Several files are taken as a folder. Pictures are only assigned to their inputs."""
    files, rest = _files(request.files, binary)
    if rest:
        raise InvalidInput(
            f"the body has {len(rest):,} spare bytes that no file's size accounts for"
        )
    graph, budget = (
        graph_report(Layout(model.default)),
        Budget(settings.max_reply_bytes, "--max-reply-bytes"),
    )
    found = assign_inputs(graph, [files] if files else [], budget)
    outputs, described, pictures = [], [], []
    for name, sources in found.sources.items():
        spec = _port(model, name)
        pictures += [{"name": name, "file": x.name} for x in sources if isinstance(x, File)]
        stored = [each for each in sources if isinstance(each, Stored)]
        if not stored:
            continue
        parts, origins = [as_input(each, spec)[0] for each in stored], [x.origin for x in stored]
        check_batch(parts, origins, spec)
        if len({each.dtype for each in parts}) > 1:
            to_input = partial(
                quantize, spec=spec, selection=model.default.selection, pool=model.pool
            )
            parts = [each if each.dtype == spec.dtype else to_input(each) for each in parts]
        values = np.concatenate(parts) if parts[1:] else parts[0]
        budget.spend(values.nbytes, origins[0])
        outputs.append(Output(name, values, None, request.parameters.binary_data_output))
        described.append(_described(name, values, origins, ""))
    fields = {"inputs": described, "pictures": pictures, "ignored": found.ignored}
    return encode_tensors(fields, outputs, "")


def _files(entries: Sequence[UploadedFile], binary: memoryview) -> tuple[list[File], memoryview]:
    """The files' bytes end the body. Also gives what comes before them."""
    start = len(binary) - sum(each.size or 0 for each in entries)
    if start < 0:
        raise InvalidInput(f"the body is truncated: it lacks {-start:,} bytes of its files")
    # Each is copied, and may be decoded as text of four bytes a character.
    claim(6 * (len(binary) - start))
    files, rest = [], binary[:start]
    for each in entries:
        if (each.size is None) == (each.text is None):
            raise InvalidInput(f"file {each.name!r:.200} must have either a size or a text")
        content = binary[start : start + (each.size or 0)]
        start += len(content)
        if each.text is not None:
            content = memoryview(each.text.encode(errors="replace"))
        files.append(File(each.name, content.tobytes, each.folder, each.tensor))
    return files, rest


def _require_some(dumps: Dumps) -> None:
    if not dumps.results:
        reasons = [f"\n  {x['file']}: {x['reason']}" for x in dumps.ignored[:_FILES_IN_A_MESSAGE]]
        raise InvalidInput(
            "the dumps hold no tensor that the model computes. Name files after their tensors, "
            f"or as node3 or tensor12, or write NAME=FILE{''.join(reasons)}"
        )


def _port(model: ServedModel, name: str) -> TensorSpec:
    spec = model.default.inputs.find(name)
    return TensorSpec(spec.dtype, spec.quantization, spec.shape_signature, name)


def _dumped_input(model: ServedModel, stored: Stored, spec: TensorSpec) -> tuple[Array, str]:
    """Values of the right shape, which may still be in the wrong order, and their conversion."""
    port = _port(model, spec.name)
    is_float = isinstance(stored.values, np.ndarray) and stored.values.dtype.kind == "f"
    if -1 in (port.shape or ())[model.default.by_sample :] or (is_float and spec.dtype.kind != "f"):
        return as_input(stored, port)
    try:
        return as_input(stored, spec)
    except InvalidInput:
        # It may be padded or in another order. If not, `read_dump` refuses it.
        return np.zeros(spec.shape or (), spec.dtype), ""


def _entry(name: str, values: Array) -> InputBody:
    fields = {"name": name, "datatype": NAMES[values.dtype], "shape": list(values.shape)}
    return InputBody.model_validate(fields | {"parameters": {"binary_data_size": values.nbytes}})


def _described(name: str, values: Array, origins: Sequence[str], conversion: str) -> Json:
    fields = {"name": name, "datatype": NAMES[values.dtype], "shape": values.shape}
    return fields | {"from": origins, "conversion": conversion}
