"""Signatures, and the label files that are packed in a .tflite file."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import bittrue
from bittrue.formats.tflite.labels import read_labels
from support.harness.server import serving
from support.models.file_objects import packed, unpacked
from support.models.graphs import pair_model, signed_model, weighing_model, write_repository
from support.public_models import model_bytes, shared


def test_a_signature_runs_as_in_litert():
    content, x = signed_model(), np.int8([1, -5, 100, 7])
    model = bittrue.load(content, signature="twice")
    theirs = unpacked(content)
    del theirs.subgraphs[2], theirs.signatureDefs[2]
    expected = Interpreter(model_content=packed(theirs)).get_signature_runner("twice")(twice=x)
    assert model.run({"twice": x})["twice_out:0"].tolist() == expected["result"].tolist()
    assert model.signatures == ("serving_default", "twice", "broken")
    assert bittrue.load(content).run({"features": [[1, 2]]})["y"] == 11


def test_errors_name_the_signatures():
    content = signed_model()
    for name in ("twice", "twice_in:0"):
        with pytest.raises(bittrue.InvalidInput, match="belongs to the signature 'twice'"):
            bittrue.load(content).run({name: [1]})
    with pytest.raises(bittrue.InvalidInput, match="has 'serving_default', 'twice', 'broken'"):
        bittrue.load(content, signature="thrice")
    with pytest.raises(bittrue.InvalidInput, match="unknown signature 'a'; the model has none"):
        bittrue.load(pair_model(), signature="a")
    with pytest.raises(bittrue.Unsupported, match=r"Softmax.* are 'serving_default', 'twice'"):
        bittrue.load(content, signature="broken")


def test_a_wrong_subgraph_spoils_only_its_signature():
    model = unpacked(signed_model())
    model.signatureDefs[1].subgraphIndex = 9
    bittrue.load(packed(model))
    with pytest.raises(bittrue.InvalidModel, match="subgraph 9"):
        bittrue.load(packed(model), signature="twice")


def with_files(content, files, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO(content)
    with zipfile.ZipFile(stream, "a", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return stream.getvalue()


def with_metadata(content, *outputs):
    """Each output has a list of (file name, AssociatedFileType)."""
    b = flatbuffers.Builder()

    def listing(slot, offsets):
        b.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            b.PrependUOffsetTRelative(offset)
        return holding(slot, b.EndVector())

    def holding(slot, offset, kind=0):
        b.StartObject(7)
        b.PrependUOffsetTRelativeSlot(slot, offset, 0)
        b.PrependInt8Slot(2, kind, 0)
        return b.EndObject()

    tensors = [listing(6, [holding(0, b.CreateString(n), k) for n, k in x]) for x in outputs]
    b.Finish(listing(3, [listing(3, tensors)]))
    model = unpacked(content)
    model.metadata = [schema.MetadataT("TFLITE_METADATA", len(model.buffers))]
    model.buffers.append(schema.BufferT(list(b.Output())))
    return packed(model)


def test_the_server_takes_packed_labels(tmp_path):
    inside = with_files(weighing_model(), {"vocab.txt": "no", "label_map.txt": "packed"})
    described = with_metadata(pair_model(), [("labels.txt", 5)], [("en", 2), ("fr", 2)])
    files = {
        "inside.tflite": inside,
        "beside/model.tflite": inside,
        "beside/labels.txt": "beside",
        "damaged.tflite": inside.replace(b"PK\x03\x04", b"PK\x03\x05"),
        "pair.tflite": with_files(described, {"labels.txt": "no", "en": "a\nb", "fr": "c\nd"}),
    }
    with serving(write_repository(tmp_path, files)) as client:

        def labels(name, output):
            return client.service.repository.entry(name, None).require().labels_of(output)

        found = [labels(name, "y") for name in ("inside", "beside", "damaged")]
        assert found == [("packed",), ("beside",), ()]
        assert (labels("pair", "total"), labels("pair", "gap")) == ((), ("a", "b"))


def test_packed_labels_are_bounded():
    with pytest.raises(bittrue.LimitExceeded, match="packed labels"):
        read_labels(with_files(weighing_model(), {"labels.txt": bytes(2**24 + 1)}))
    with pytest.raises(bittrue.InvalidModel, match="neither stored nor deflated"):
        read_labels(with_files(weighing_model(), {"labels.txt": "a"}, zipfile.ZIP_BZIP2))


def test_labels_that_the_real_tools_packed():
    ((text, output),) = read_labels(model_bytes("mobilenet_v2_224_uint8"))
    assert (text.split()[:2], output) == ([b"background", b"tench,"], 0)


def test_the_reported_case_of_packed_labels():
    folder = shared("cases/packed-labels")
    with serving(folder) as client:
        body = (folder / "request.json").read_bytes()
        reply = client.post("/v2/models/packed-labels/infer", content=body).json()
    assert reply["outputs"][0]["data"] == ["11:1:dog", "6:0:cat"]
