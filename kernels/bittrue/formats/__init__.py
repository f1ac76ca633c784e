"""Model files. Knowledge of a format stops here: every reader returns a Graph."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bittrue.errors import InvalidModel
from bittrue.formats.mindspore.reader import is_mindspore, read_mindspore
from bittrue.formats.mnn.reader import is_mnn, read_mnn
from bittrue.formats.tflite.armnn_graph import with_armnn_variant
from bittrue.formats.tflite.dialects import CIRCLE, TFLITE, Tflite
from bittrue.formats.tflite.reader import read_tflite
from bittrue.graph import Graph


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    # Its name in the Open Inference Protocol's metadata.
    platform: str
    default_profile: str
    # Recognizes a file by its content.
    matches: Callable[[bytes], bool]
    # Takes the content and the file's folder. Files that it names are read only from inside that.
    read: Callable[[bytes, Path | None], Graph]


def _flatbuffer(dialect: Tflite, default_profile: str) -> Format:
    return Format(
        dialect.name,
        (f".{dialect.name}",),
        f"{dialect.name}_flatbuffer",
        default_profile,
        lambda content: content[4:8] == dialect.identifier,
        lambda content, _folder: with_armnn_variant(read_tflite(content, dialect)),
    )


def _is_onnx(content: bytes) -> bool:
    """It opens with two protobuf fields: a small IR version, then a higher field's tag."""
    return len(content) > 8 and content[0] == 0x08 and 0 < content[1] < 0x40 and content[2] >= 0x10


def _read_onnx(content: bytes, folder: Path | None) -> Graph:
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
        lambda content, _folder: read_mindspore(content),
    ),
    Format("ONNX", (".onnx",), "onnx_onnxv1", "onnxruntime", _is_onnx, _read_onnx),
    Format("MNN", (".mnn",), "mnn_flatbuffer", "mnn", is_mnn, lambda content, _: read_mnn(content)),
)
SUFFIXES = tuple(suffix for each in FORMATS for suffix in each.suffixes)


def read_model(content: bytes, folder: Path | None = None) -> tuple[Graph, Format]:
    """The content decides the format, not the file's name."""
    for each in FORMATS:
        if each.matches(content):
            return each.read(content, folder), each
    if content.startswith(b"version https://git-lfs"):
        raise InvalidModel("this is a Git LFS pointer, not the model; run 'git lfs pull'")
    raise InvalidModel(
        f"not a {' or '.join(SUFFIXES)} file: it has {len(content):,} bytes, "
        f"and begins with {content[:8]!r}"
    )
