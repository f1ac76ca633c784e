"""Every route, described once."""

import base64
import json
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeAlias, TypedDict, Unpack
from urllib.parse import quote

import httpx

from bittrue import InvalidInput, Tensor
from bittrue_service.client.call import Call, route
from bittrue_service.client.codec import Json, Operand, Outputs, decode, entry, tensor_of

Version: TypeAlias = int | str | None
Named: TypeAlias = Mapping[str, Operand]
Operands: TypeAlias = Sequence[Operand] | None
# Contents by name, or entries of the route's `files`, each with its bytes as `content`.
Files: TypeAlias = Mapping[str, bytes] | Sequence[Mapping[str, Any]]
Attributes: TypeAlias = Mapping[str, Any] | None

_SUCCEEDED = attrgetter("is_success")


class Options(TypedDict, total=False):
    """What every request with tensors takes. `parameters` holds any others of the protocol."""

    profile: str | None
    backend: str | None
    signature: str | None
    parameters: Mapping[str, Any]
    id: str | None


class Routes:
    _binary: bool

    @route
    def live(self) -> Call[bool]:
        """Whether the server answers."""
        return Call("/v2/health/live", read=_SUCCEEDED, probe=True)

    @route
    def ready(self, model: str | None = None, *, version: Version = None) -> Call[bool]:
        """Whether the server, or one model, takes requests."""
        path = "/v2/health" if model is None else _model(model, version)
        return Call(f"{path}/ready", read=_SUCCEEDED, probe=True)

    @route
    def metadata(
        self, model: str | None = None, *, version: Version = None, signature: str | None = None
    ) -> Call[Json]:
        """A model's inputs and outputs, or the server's name, version and extensions."""
        return Call(
            "/v2" if model is None else _model(model, version), query=_given(signature=signature)
        )

    @route
    def config(
        self, model: str, *, version: Version = None, signature: str | None = None
    ) -> Call[Json]:
        """The model as Triton's configuration."""
        return Call(f"{_model(model, version)}/config", query=_given(signature=signature))

    @route
    def statistics(self, model: str | None = None, *, version: Version = None) -> Call[Json]:
        """Counts and times of one model, or of all."""
        return Call(f"{'/v2/models' if model is None else _model(model, version)}/stats")

    @route
    def metrics(self) -> Call[str]:
        """In Prometheus's text format."""
        return Call("/metrics", read=attrgetter("text"))

    @route
    def openapi(self) -> Call[Json]:
        """The description of every route."""
        return Call("/openapi.json")

    @route
    def index(self, *, ready: bool = False) -> Call[list[Json]]:
        """Every model and version with its state, or only those that are `ready`."""
        return Call("/v2/repository/index", {"ready": ready})

    @route
    def load(
        self,
        model: str,
        *,
        config: Mapping[str, Any] | None = None,
        files: Mapping[str, bytes] | None = None,
    ) -> Call[None]:
        """Loads or reloads. `files` uploads, by names like `1/model.tflite` and `labels.txt`."""
        parameters = {
            f"file:{name}": base64.b64encode(content).decode()
            for name, content in (files or {}).items()
        }
        if config is not None or files:
            parameters["config"] = json.dumps(dict(config or {}))
        path = f"/v2/repository/models/{_segment(model)}/load"
        return Call(path, {"parameters": parameters}, lambda _: None)

    @route
    def unload(self, model: str) -> Call[None]:
        """Unloads a model from the replica that answers."""
        return Call(f"/v2/repository/models/{_segment(model)}/unload", {}, lambda _: None)

    @route
    def infer(
        self,
        model: str,
        inputs: Named,
        outputs: Sequence[str] | None = None,
        *,
        dequantize: bool = False,
        classification: int = 0,
        version: Version = None,
        **options: Unpack[Options],
    ) -> Call[Outputs]:
        """Runs a model. `dequantize` and `classification` apply to the `outputs` named."""
        wanted = _wanted(outputs, dequantize=dequantize, classification=classification)
        body = self._body(options, inputs=_named(inputs), outputs=wanted)
        return Call(f"{_model(model, version)}/infer", body, _outputs)

    @route
    def graph(
        self,
        model: str,
        *,
        profile: str | None = None,
        backend: str | None = None,
        signature: str | None = None,
        version: Version = None,
    ) -> Call[Json]:
        """The model's `nodes` and `tensors`."""
        query = _given(profile=profile, backend=backend, signature=signature)
        return Call(f"{_model(model, version)}/graph", query=query)

    @route
    def trace(
        self,
        model: str,
        inputs: Named,
        outputs: Sequence[str] | None = None,
        *,
        dequantize: bool = False,
        version: Version = None,
        **options: Unpack[Options],
    ) -> Call[Outputs]:
        """Every computed tensor, or those named. The times are in `.reply["nodes"]`."""
        wanted = _wanted(outputs, dequantize=dequantize)
        body = self._body(options, inputs=_named(inputs), outputs=wanted)
        return Call(f"{_model(model, version)}/trace", body, _outputs)

    @route
    def verify(
        self,
        model: str,
        inputs: Named,
        tensors: Named,
        *,
        version: Version = None,
        **options: Unpack[Options],
    ) -> Call[Json]:
        """Judges any of a device's `tensors`. A mismatch is an answer, not an error."""
        body = self._body(options, inputs=_named(inputs), outputs=_named(tensors))
        return Call(f"{_model(model, version)}/verify", body)

    @route
    def verify_files(
        self,
        model: str,
        files: Files,
        inputs: Named | None = None,
        *,
        layout: str | None = None,
        numbered_by: str | None = None,
        prefer_dumped_inputs: bool = False,
        version: Version = None,
        **options: Unpack[Options],
    ) -> Call[Json]:
        """As `verify`, for a dump in any form that `bittrue verify` reads."""
        body = self._body(options, inputs=_named(inputs or {}), files=_files(files), layout=layout)
        body |= _given(numbered_by=numbered_by, prefer_dumped_inputs=prefer_dumped_inputs)
        return Call(f"{_model(model, version)}/verify", body)

    @route
    def read_inputs(
        self, model: str, files: Files, *, version: Version = None, signature: str | None = None
    ) -> Call[Outputs]:
        """The model's inputs, from files of tensors in any form that `bittrue run` reads."""
        body = self._body({"signature": signature}, files=_files(files))
        return Call(f"{_model(model, version)}/read", body, _outputs)

    @route
    def compare(
        self,
        model: str,
        inputs: Named,
        against: str,
        *,
        version: Version = None,
        **options: Unpack[Options],
    ) -> Call[Json]:
        """As `verify`, with the profile `against` in the device's place."""
        body = self._body(options, inputs=_named(inputs), against=against)
        return Call(f"{_model(model, version)}/compare", body)

    @route
    def ops(self, op: str | None = None) -> Call[Json]:
        """One operator's description, or every operator and profile."""
        return Call("/v2/ops" if op is None else f"/v2/ops/{_segment(op)}")

    @route
    def run_op(
        self,
        op: str,
        inputs: Sequence[Operand],
        outputs: Operands = None,
        attributes: Attributes = None,
        **options: Unpack[Options],
    ) -> Call[tuple[Tensor, ...]]:
        """As `bittrue.run_op`."""
        body = self._body(options, **_operation(inputs, outputs, attributes))
        return Call(f"/v2/ops/{_segment(op)}/infer", body, lambda x: tuple(decode(x)[1]))

    @route
    def verify_op(
        self,
        op: str,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        attributes: Attributes = None,
        **options: Unpack[Options],
    ) -> Call[Json]:
        """Judges a kernel's results, which `outputs` holds."""
        body = self._body(options, **_operation(inputs, outputs, attributes))
        return Call(f"/v2/ops/{_segment(op)}/verify", body)

    @route
    def vectors(
        self,
        op: str,
        inputs: Operands = None,
        outputs: Operands = None,
        attributes: Attributes = None,
        *,
        count: int | None = None,
        seed: int | None = None,
        **options: Unpack[Options],
    ) -> Call[list[Json]]:
        """Cases that catch the usual faults. Each holds the keywords of a `verify_op`."""
        fields = _operation(inputs, outputs, attributes)
        body = _envelope(options, **fields, count=count, seed=seed)
        return Call(f"/v2/ops/{_segment(op)}/vectors", body, _cases)

    @route
    def export_vectors(
        self,
        op: str,
        inputs: Operands = None,
        outputs: Operands = None,
        attributes: Attributes = None,
        *,
        format: str,
        count: int | None = None,
        seed: int | None = None,
        case: int | None = None,
        **options: Unpack[Options],
    ) -> Call[bytes]:
        """Those cases as a file: `json`, `npz`, `c`, `zip`, or one `case` as `tflite`."""
        fields = _operation(inputs, outputs, attributes)
        body = _envelope(options, **fields, count=count, seed=seed, format=format, case=case)
        return Call(f"/v2/ops/{_segment(op)}/vectors", body, attrgetter("content"))

    def _body(self, options: Options, /, **fields: Any) -> Json:
        body = _envelope(options, **fields)
        body["parameters"].setdefault("binary_data_output", self._binary)
        return body


def _envelope(options: Options, /, **fields: Any) -> Json:
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    chosen = _given(**{key: options.get(key) for key in ("profile", "backend", "signature")})
    parameters = {**(options.get("parameters") or {}), **chosen}
    return _given(id=options.get("id"), parameters=parameters, **fields)


def _given(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _segment(name: object) -> str:
    if not (text := str(name)) or "/" in text:
        raise InvalidInput(f"{text!r:.200} is not a name: it must not be empty or hold a slash")
    # Dots alone would be taken for steps in the path.
    return quote(text, safe="", errors="replace") if text.strip(".") else "%2E" * len(text)


def _model(name: str, version: Version) -> str:
    path = f"/v2/models/{_segment(name)}"
    return path if version is None else f"{path}/versions/{_segment(version)}"


def _named(tensors: Named) -> list[Json | None]:
    if not isinstance(tensors, Mapping):
        raise InvalidInput("a model's tensors must be given by name, as in {'input': array}")
    return [entry(values, name) for name, values in tensors.items()]


def _files(files: Files) -> Sequence[Mapping[str, Any]]:
    if isinstance(files, Mapping):
        return [{"name": name, "content": content} for name, content in files.items()]
    return files


def _wanted(names: Sequence[str] | None, **parameters: int) -> list[Json] | None:
    asked = {key: value for key, value in parameters.items() if value}
    if names is None:
        if asked:
            raise InvalidInput(f"{min(asked)} needs `outputs`, the names that it applies to")
        return None
    return [
        {"name": x, "parameters": asked} for x in ([names] if isinstance(names, str) else names)
    ]


def _operation(inputs: Operands, outputs: Operands, attributes: Attributes) -> Json:
    sides = _given(inputs=inputs, outputs=outputs)
    for side, operands in sides.items():
        if not isinstance(operands, list | tuple):
            raise InvalidInput(f"an operator's {side} must be a list, by position")
    return {side: list(map(entry, sides[side])) for side in sides} | {"attributes": attributes}


def _outputs(response: httpx.Response) -> Outputs:
    return Outputs(*decode(response))


def _cases(response: httpx.Response) -> list[Json]:
    return [
        case | {side: [x and tensor_of(x) for x in case[side]] for side in ("inputs", "outputs")}
        for case in json.loads(response.content)["cases"]
    ]
