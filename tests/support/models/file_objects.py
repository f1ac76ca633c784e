"""A .tflite file as LiteRT's own schema objects, to make files that our writer never would."""

import flatbuffers
from ai_edge_litert.schema_py_generated import ModelT


def unpacked(content):
    return ModelT.InitFromPackedBuf(bytearray(content), 0)


def packed(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), identifier)
    return bytes(builder.Output())
