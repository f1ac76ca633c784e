"""Label files in the zip archive that TFLite's metadata tools append to a model."""

import zipfile
import zlib
from typing import Any, NamedTuple

import tflite

from bittrue.errors import InvalidModel, LimitExceeded
from bittrue.formats.flatbuffer import TEXT, Access, checked_offsets, item
from bittrue.formats.tflite.tensors import stored_bytes
from bittrue.spill import ContentFile

_MAX_BYTES = 2**24
# From metadata_schema.fbs: ModelMetadata, SubGraphMetadata, TensorMetadata and AssociatedFile.
_FILE = {"name": (0, TEXT), "type": (2, "i1")}
_METADATA = {"subgraphs": (3, [{"outputs": (3, [{"files": (6, [_FILE])}])}])}
_AXIS_LABELS, _VALUE_LABELS = 2, 3
# How zipfile fails on a damaged or encrypted archive.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error),
    *(OSError, EOFError, ValueError, OverflowError, RuntimeError),
)


class PackedLabels(NamedTuple):
    content: bytes
    # The position of the output whose last axis they name. None: they name the model's classes.
    output: int | None


def read_labels(content: bytes) -> list[PackedLabels]:
    """Those that the metadata assigns to outputs, or else the only text file named as labels."""
    if not zipfile.is_zipfile(ContentFile(content)):
        return []
    try:
        with zipfile.ZipFile(ContentFile(content)) as archive:
            names = set(archive.namelist())
            chosen = [each for each in _assigned(content) if each[0] in names] or _guessed(names)
            if sum(archive.getinfo(name).file_size for name, _ in chosen) > _MAX_BYTES:
                raise LimitExceeded(f"the packed labels have over {_MAX_BYTES:,} bytes")
            return [PackedLabels(_member(archive, name), output) for name, output in chosen]
    except _DAMAGE as error:
        raise InvalidModel(f"the packed files cannot be read: {error!s:.200}") from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    # zipfile bounds the output of no other method.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidModel(f"the packed file {name!r:.200} is neither stored nor deflated")
    with archive.open(info) as file:
        return file.read(info.file_size)


def _guessed(names: set[str]) -> list[tuple[str, int | None]]:
    likely = [name for name in names if "label" in name.lower() and name.lower().endswith(".txt")]
    likely = ["labels.txt"] if "labels.txt" in names else likely
    return [(likely[0], None)] if len(likely) == 1 else []


def _assigned(content: bytes) -> list[tuple[str, int | None]]:
    """An output's first label file has the model's default locale. Later ones are translations."""
    assigned = []
    for position, output in enumerate(_described_outputs(content)):
        files = [each for each in output.files if each.type in (_AXIS_LABELS, _VALUE_LABELS)]
        assigned += [(x.name, position if x.type == _AXIS_LABELS else None) for x in files[:1]]
    return assigned


def _described_outputs(content: bytes) -> list[Any]:
    access = Access(content)
    with checked_offsets(content):
        model = tflite.Model.GetRootAs(content)
        for entry in access.tables(model, "Metadata"):
            if entry.Name() == b"TFLITE_METADATA":
                owner = "the metadata"
                buffer = item(access.tables(model, "Buffers"), entry.Buffer(), "buffer", owner)
                metadata = Access(stored_bytes(access, buffer, owner).tobytes()).root(_METADATA)
                return [each for first in metadata.subgraphs[:1] for each in first.outputs]
    return []
