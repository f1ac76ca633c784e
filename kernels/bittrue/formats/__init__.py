"""Model files. Knowledge of a format stops here: every reader returns a Graph."""

from pathlib import Path

from bittrue.errors import InvalidModel
from bittrue.formats.tflite.dialects import DIALECTS
from bittrue.formats.tflite.reader import read_tflite
from bittrue.formats.tflite.schema import FILE_IDENTIFIER
from bittrue.graph import Graph


def read_model(content: bytes, folder: Path | None = None) -> tuple[Graph, str]:
    """Returns the graph and its format's default profile. The content decides, not the name.

    `folder` is where the file lies. Other files that it names are read only from inside it.
    """
    identifier = content[4:8]
    if dialect := DIALECTS.get(identifier):
        return read_tflite(content, dialect), dialect.default_profile
    # An ONNX file opens with two protobuf fields: a small IR version, then a higher field's tag.
    if len(content) > 8 and content[0] == 0x08 and 0 < content[1] < 0x40 and content[2] >= 0x10:
        # Imported here, since the `onnx` package costs time and memory.
        from bittrue.formats.onnx.reader import read_onnx

        return read_onnx(content, folder), "onnxruntime"
    if content.startswith(b"version https://git-lfs"):
        raise InvalidModel("this is a Git LFS pointer, not the model; run 'git lfs pull'")
    raise InvalidModel(
        f"not a .tflite file, nor an ONNX one: it has {len(content):,} bytes, "
        f"and bytes 4 to 7 are {identifier!r}, not {FILE_IDENTIFIER!r}"
    )


def platform_of(content: bytes) -> str:
    """The format of a model that can be read, as the Open Inference Protocol names one."""
    dialect = DIALECTS.get(content[4:8])
    return f"{dialect.name}_flatbuffer" if dialect else "onnx_onnxv1"
