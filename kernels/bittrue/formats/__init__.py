"""Model files. Knowledge of a format stops here: every reader returns a Graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bittrue.errors import InvalidModel
from bittrue.formats.mindspore.reader import is_mindspore, read_mindspore
from bittrue.formats.mnn.reader import is_mnn, read_mnn
from bittrue.formats.signature import Signature, find_signature
from bittrue.formats.tflite.armnn_graph import with_armnn_variant
from bittrue.formats.tflite.dialects import CIRCLE, TFLITE, Tflite
from bittrue.formats.tflite.labels import PackedLabels, read_labels
from bittrue.formats.tflite.reader import read_tflite
from bittrue.formats.tflite.signatures import read_signatures
from bittrue.graph import Graph
from bittrue.spill import release


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    # Its name in the Open Inference Protocol's metadata.
    platform: str
    default_profile: str
    # Recognizes a file by its content.
    matches: Callable[[bytes], bool]
    # Takes the content, the file's folder and one of its signatures, or None for the default.
    # Files that it names are read only from inside that folder.
    read: Callable[[bytes, Path | None, Signature | None], Graph]
    signatures: Callable[[bytes], Sequence[Signature]] = lambda _content: ()
    labels: Callable[[bytes], Sequence[PackedLabels]] = lambda _content: ()


def _flatbuffer(dialect: Tflite, default_profile: str) -> Format:
    return Format(
        dialect.name,
        (f".{dialect.name}",),
        f"{dialect.name}_flatbuffer",
        default_profile,
        lambda content: content[4:8] == dialect.identifier,
        lambda content, _, signature: with_armnn_variant(read_tflite(content, dialect, signature)),
        read_signatures,
        read_labels,
    )


def _is_onnx(content: bytes) -> bool:
    """It opens with two protobuf fields: a small IR version, then a higher field's tag."""
    return len(content) > 8 and content[0] == 0x08 and 0 < content[1] < 0x40 and content[2] >= 0x10


def _read_onnx(content: bytes, folder: Path | None, _signature: Signature | None) -> Graph:
    # Imported here, since the `onnx` package costs time and memory.
    from bittrue.formats.onnx.reader import read_onnx

    return read_onnx(content, folder)


# The first that matches reads the file, so those with a file identifier come first.
FORMATS = (
    _flatbuffer(TFLITE, "litert"),
    _flatbuffer(CIRCLE, "one,litert"),
    Format(
        "MindSpore Lite",
        (".ms",),
        "mindspore_flatbuffer",
        "mindspore",
        is_mindspore,
        lambda content, *_: read_mindspore(content),
    ),
    Format("ONNX", (".onnx",), "onnx_onnxv1", "onnxruntime", _is_onnx, _read_onnx),
    Format(
        "MNN", (".mnn",), "mnn_flatbuffer", "mnn", is_mnn, lambda content, *_: read_mnn(content)
    ),
)
SUFFIXES = tuple(suffix for each in FORMATS for suffix in each.suffixes)
_GIT_LFS = b"version https://git-lfs"


def read_model(
    content: bytes, folder: Path | None = None, signature: str | None = None
) -> tuple[Graph, Format]:
    """The content decides the format, not the file's name."""
    for each in FORMATS:
        if each.matches(content):
            chosen = None
            if signature is not None:
                chosen = find_signature(each.signatures(content), signature)
            graph = each.read(content, folder, chosen)
            release(content, *graph.constants.values())
            return graph, each
    if content[: len(_GIT_LFS)] == _GIT_LFS:
        raise InvalidModel("this is a Git LFS pointer, not the model; run 'git lfs pull'")
    raise InvalidModel(
        f"not a {' or '.join(SUFFIXES)} file: it has {len(content):,} bytes, "
        f"and begins with {bytes(content[:8])!r}"
    )
