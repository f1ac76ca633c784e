"""The soak's repository, and its ordinary requests with their right answers."""

import io
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from tritonclient.grpc import service_pb2

from bittrue import Quantization, TensorSpec
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Graph, Node
from bittrue.tensor import Array
from bittrue_service.repository.layout import DEMO
from synthetic import dense_tflite

GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"
WORDS = ["[UNK]", "the", "cat", "dog", "sleeps", "barks"]
_CHANNELS = 96
_TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 1024)).astype(np.float32)


@dataclass(frozen=True)
class Request:
    """With no body it is a GET, and with a gRPC method as its path, a call of that."""

    path: str
    body: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)


def post(path: str, document: Any, *blobs: bytes) -> Request:
    text = json.dumps(document).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))} if blobs else {}
    return Request(path, b"".join((text, *blobs)), headers)


def binary(name: str, shape: tuple[int, ...], datatype: str = "INT8", width: int = 1) -> Any:
    size = {"binary_data_size": int(np.prod(shape)) * width}
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": size}


def over_grpc(model: str, name: str, shape: tuple[int, ...], content: bytes) -> Request:
    message = service_pb2.ModelInferRequest(model_name=model, raw_input_contents=[content])
    message.inputs.add(name=name, datatype="INT8", shape=shape)
    return Request(GRPC_INFER, message.SerializeToString())


def photo(model: str, image: Image.Image, kind: str = "PNG", **options: Any) -> Request:
    image.save(file := io.BytesIO(), kind, **options)
    headers = {"Content-Type": f"image/{kind.lower()}"}
    return Request(f"/v2/models/{model}/infer", file.getvalue(), headers)


def write_repository(root: Path) -> None:
    """`wide` takes any size and `text` any length. `spare` is there to be loaded and unloaded."""
    shutil.copytree(DEMO / "digits", root / "digits")
    (root / "wide.tflite").write_bytes(_widening_model())
    (root / "spare.tflite").write_bytes(dense_tflite([4096, 4096, 2048]))
    (root / "text").mkdir()
    (root / "text/model.onnx").write_bytes(_text_model())
    (root / "text/config.toml").write_text('pooling = "max"\nnormalize = false\n')
    words = {"type": "WordLevel", "vocab": {x: n for n, x in enumerate(WORDS)}}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}}
    (root / "text/tokenizer.json").write_text(
        json.dumps(tokenizer | {"model": words | {"unk_token": "[UNK]"}})
    )


def ordinary(seed: int) -> Iterator[tuple[str, Request, Array]]:
    """For ever: a kind, a request, and the values of its reply."""
    rng = np.random.default_rng(seed)
    digits = Interpreter(
        str(DEMO / "digits/model.tflite"),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
    )
    digits.allocate_tensors()
    while True:
        image = rng.integers(0, 17, (1, 8, 8, 1), np.int8)
        digits.set_tensor(digits.get_input_details()[0]["index"], image)
        digits.invoke()
        answer = digits.get_tensor(digits.get_output_details()[0]["index"])
        tensor = {"name": "image", "datatype": "INT8", "shape": image.shape, "data": image.tolist()}
        yield "JSON", post("/v2/models/digits/infer", {"inputs": [tensor]}), answer
        yield "gRPC", over_grpc("digits", "image", image.shape, image.tobytes()), answer

        image = rng.integers(-128, 128, (1, *rng.integers(1, 200, 2), 1), np.int8)
        document = {"inputs": [binary("x", image.shape)]}
        yield "new shape", post("/v2/models/wide/infer", document, image.tobytes()), image
        pixels = Image.fromarray((image[0, :, :, 0].astype(np.int16) + 128).astype(np.uint8))
        yield "photo", photo("wide", pixels), image

        ids = rng.integers(1, len(WORDS), rng.integers(1, 300))
        text = " ".join(WORDS[each] for each in ids)
        yield "text", post("/v1/embeddings", {"input": text}), _TABLE[ids].max(0)


def _widening_model() -> bytes:
    """It gives its input back, by way of three tensors of many channels."""

    def image(name: str, channels: int) -> TensorSpec:
        return TensorSpec("int8", unit, (1, 4, 4, channels), name, (1, -1, -1, channels))

    unit, first = Quantization(1.0), np.eye(1, _CHANNELS, dtype=np.int8)
    constants = {5: first.reshape(-1, 1, 1, 1), 6: first.reshape(1, 1, 1, -1)}
    tensors = [image("x", 1), *(image(name, _CHANNELS) for name in "abc"), image("y", 1)]
    tensors += [TensorSpec("int8", unit, x.shape, f"weights{n}") for n, x in constants.items()]
    nodes = [Node("Conv2D", (0, 5), (each,), {}) for each in (1, 2)]
    nodes += [Node("Maximum", (1, 2), (3,), {}), Node("Conv2D", (3, 6), (4,), {})]
    return write_tflite(Graph(tuple(tensors), constants, tuple(nodes), (0,), (4,)))


def _text_model() -> bytes:
    sizes: list[str | int] = ["batch", "length"]
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["vectors"])],
        "text",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, sizes)],
        [helper.make_tensor_value_info("vectors", TensorProto.FLOAT, [*sizes, _TABLE.shape[1]])],
        [numpy_helper.from_array(_TABLE, "table")],
    )
    return bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    )
