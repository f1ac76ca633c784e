"""The verify route on uploaded files: orders, plumbing faults, regions and followed profiles."""

import io
import zipfile
import zlib

import numpy as np
import pytest

from bittrue.conformance.region import region_of
from support import public_models
from support.harness import firmware
from support.harness.diagnosing import Device, answer, fault_names, post, with_status
from support.harness.firmware import FORMS, IMAGE, LAYOUTS, NAMES, tensors
from support.harness.server import assert_refused, serving, with_binary
from support.models.file_objects import packed, unpacked
from support.models.graphs import echo_model, write_repository
from support.oracles import litert
from support.oracles.faulty_device import PLUMBING

RESNET = "mlperf_resnet8_int8"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    models = {"net": firmware.network()} | {x: echo_model(x) for x in ("int16", "float32")}
    files = {f"{name}/model.tflite": content for name, content in models.items()}
    files |= {f"{name}/config.toml": 'backend = "reference"' for name in models}
    with serving(
        write_repository(tmp_path_factory.mktemp("net"), files), max_reply_bytes=2**20
    ) as x:
        yield x


def upload(client, files, route="net/verify", **fields):
    entries = [{"name": name, "size": len(content)} for name, content in files.items()]
    body = with_binary({"files": entries, **fields}, *files.values())
    return client.post(f"/v2/models/{route}", **body)


def judged(client, dump, **fields):
    results = {name: dump[name] for name in NAMES}
    return answer(post(client, "net/verify", {"image": IMAGE}, results, **fields))


def test_the_network_is_litert_and_not_saturated():
    real = litert.trace(firmware.network(), {"image": IMAGE})
    for name in NAMES:
        np.testing.assert_array_equal(tensors()[name], real[name])
        assert len(np.unique(real[name])) > 8 and (np.abs(real[name] + 0.5) < 127).mean() > 0.9


@pytest.mark.parametrize("form", FORMS)
def test_every_form_matches(client, form):
    verdict = answer(
        upload(client, FORMS[form](tensors()), layout=form if form in LAYOUTS else None)
    )
    assert verdict["match"] and verdict["checked"] == 4


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_order_that_is_not_stated_is_found(client, layout):
    verdict = answer(upload(client, FORMS[layout](tensors())))
    assert not verdict["match"] and verdict["found_layout"] == layout
    assert with_status(verdict, "permuted")[:3] == [0, 1, 2] and not verdict["first_divergence"]
    verdict = answer(upload(client, FORMS[layout](tensors({1: "missing_bias"}))))
    assert verdict["found_layout"] == layout and with_status(verdict, "faulty") == [1]


def test_an_input_that_stays_in_its_order_and_a_lone_permuted_tensor(client):
    files = FORMS["NCHW"](tensors()) | {"image.bin": IMAGE.tobytes()}
    assert answer(upload(client, files, layout="nchw"))["match"]
    plain = {f"{name}.bin": x.tobytes() for name, x in tensors().items()}
    verdict = answer(upload(client, plain | {"mixed.bin": files["mixed.bin"]}))
    assert with_status(verdict, "permuted") == [2]


PAIRS = (
    *("missing_bias+truncate_down", "missing_bias+missing_input_offset"),
    *("padding_on_wrong_side+truncate_toward_zero", "unwritten_channels+truncate_down"),
    "negated_input_offset+padding_on_wrong_side",
)


@pytest.mark.parametrize("fault", [*(x for x in PLUMBING if x != "multiplier_16_bits"), *PAIRS])
def test_a_plumbing_fault_or_a_pair_is_named(client, fault):
    verdict = judged(client, tensors({0: fault}))
    assert with_status(verdict, "faulty") == [0]
    assert [set(x.split("+")) for x in fault_names(verdict["nodes"][0])] == [set(fault.split("+"))]
    assert all(each in verdict["summary"] for each in fault.split("+"))


def test_noise_fits_no_fault_and_its_place_is_said(client):
    wrong = tensors()["fc1"].copy()
    wrong[..., 3] ^= 2
    verdict = judged(client, tensors({1: wrong}))
    assert verdict["nodes"][1]["faults"] == [] and "all in channel 3" in verdict["summary"]


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (np.s_[:, -1], "in the last row"),
        (np.s_[:, :, 0], "in the first column"),
        (np.s_[..., 13:], "in the last 3 channels"),
        (np.s_[:, 2, :, 5], "in channel 5 and in row 2"),
        (np.s_[:, [0, -1, 3, 4], [3, 4, 0, -1]], "on the border"),
        (np.s_[:, 3, 4, 5], None),
        (np.s_[...], None),
    ],
)
def test_regions(part, words):
    wrong = np.zeros((1, 8, 8, 16), bool)
    wrong[part] = True
    if words == "on the border":
        wrong[:, 0] = wrong[:, :, -1] = True
    assert region_of(wrong, False) == region_of(wrong.transpose(0, 3, 1, 2), True) == words


def test_a_fallback_is_mentioned(client):
    verdict = judged(client, tensors({1: "missing_bias"}), parameters={"profile": "neurun,litert"})
    assert verdict["first_divergence"]["fallback"] == "litert"
    assert "Node 1 ran under the fallback litert" in verdict["summary"]
    chosen = judged(client, tensors(), parameters={"profile": "Conv2D=litert,tflite-micro"})
    assert [each["fallback"] for each in chosen["nodes"]] == [None] * 4


def test_a_layers_operands_are_a_request_for_its_operator(client):
    dump = tensors({0: "truncate_down", 1: "missing_bias"})
    reply = answer(upload(client, FORMS["NCHW"](dump), layout="NCHW", operands_of=1))
    assert reply["request"]["inputs"][0]["data"] == dump["stem"].ravel().tolist()
    verdict = answer(client.post(f"/v2/ops/{reply['op']}/verify", json=reply["request"]))
    assert fault_names(verdict) == ["missing_bias"]
    assert_refused(upload(client, FORMS["zip"](dump), operands_of=9), 400, "operands_of is 9")


@pytest.mark.parametrize(
    ("model", "name", "text", "expected"),
    [
        ("int16", "x.hex", "0102 ffff 8000", [258, -1, -32768]),
        ("int16", "x.hex", "02 01 ff ff", [258, -1]),
        ("int16", "x.txt", "0xffffff80, 0x7f", [-128, 127]),
        ("int16", "x.txt", "10 11 12", [10, 11, 12]),
        ("int16", "x.mem", "0010 0011", [16, 17]),
        ("int16", "x.txt", "0x20000000 <buf>:\t0x0001\t0x0002\n", [1, 2]),
        ("int16", "x.txt", "00000000  01 00 41 00   |..A.|\n00000004\n", [1, 65]),
        ("int16", "x.h", "uint8_t x[] = {1, 255};", [-255]),
        ("int16", "x.log", "x[0] = 5\nx[1] = -6\n", [5, -6]),
        ("int16", "x.log", "x len=3\n1 2 3\n", [1, 2, 3]),
        ("int16", "x.txt", "[[1 2]\n [3 4]]", [1, 2, 3, 4]),
        ("float32", "x.csv", "0,5;-1,25\n3;1e1\n", [0.5, -1.25, 3, 10]),
        ("float32", "x.c", "float x[3] = {0.5f, -1.f, 2e1F};", [0.5, -1, 20]),
        ("float32", "x.hex", "3f800000 c0000000", [1, -2]),
        ("float32", "x.txt", "1.5 -inf", [1.5, "-Infinity"]),
    ],
)
def test_numbers_in_text(client, model, name, text, expected):
    body = {"files": [{"name": name, "text": text}]}
    (output,) = answer(client.post(f"/v2/models/{model}/read", json=body))["outputs"]
    assert output["data"] == expected


def test_refusals(client):
    right = FORMS["decimal"](tensors())
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("stem.npy", bytes(2**21))
    for name in ("a.zip", "a.npz"):
        assert_refused(
            upload(client, {name: bomb.getvalue()}), 413, "unpack to over", "--max-reply-bytes"
        )
    assert_refused(upload(client, {"stem.txt": b"1 " * 2**15}), 413, "numbers in one tensor")
    for files, fragment in [
        ({"stem.txt": right["stem.txt"]}, "lack the model's input 'image'"),
        (right | {"image.txt": b"1 2 3"}, "an input must be whole"),
        (right | {"logits.txt": b"1 " * 11}, "has 11 values"),
        (right | {"logits.txt": b"200 1"}, "holds 200 at index 0"),
        (right | {"logits.txt": b""}, "is empty"),
        (right | {"logits.crc": b"1234abcd"}, "does not have the CRC-32"),
        (right | {"logits.hex": b":0100000001FF\n"}, "checksum"),
        (right | {"logits.txt": b"1,2,oops,4\n5,6\n"}, "text among its numbers"),
        ({"a.log": b"logits:\n1 2 3 4\nwifi up\n5 6 7 8 9 10\n"}, "interrupts the numbers"),
        ({"a.log": b"logits:\n1 2 3\nwdt\n4 5 6\nheap: 12\n7 8 9 10\n"}, "interrupts the numbers"),
        ({"a.log": b"logits: 1 2 3 4 5 6 7 8 9 10 (412 us)\n"}, "text among its numbers"),
        ({"a.log": b"logits:\n~1 2 3 4 5 6 7 8 9 10\n"}, "text among its numbers"),
        (right | {"a.log": b"logits crc=-1234567\n"}, "does not have the CRC-32"),
        (right | {"a.log": b"logits: 1 2 3 4 5 6 7 8 ... crc=1\n"}, "does not have the CRC-32"),
        (right | {"a.log": b"CRC32(logits) = 0x1234abcd\n"}, "does not have the CRC-32"),
        ({"a.zip": b"PK"}, "cannot read a.zip"),
    ]:
        assert_refused(upload(client, files), 400, fragment)
    short = {"files": [{"name": "a.bin", "size": 5}]}
    assert_refused(client.post("/v2/models/net/verify", json=short), 400, "truncated")


@pytest.fixture(scope="module")
def resnet():
    with serving(public_models.shared(f"models/{RESNET}")) as client:
        (spec,) = client.service.repository.entry(RESNET, None).served.default.inputs.specs.values()
        yield client, {spec.name: public_models.recorded_input(spec, 1)}


def test_plumbing_faults_in_every_layer_of_a_public_model(resnet):
    client, inputs = resnet
    rig, named = Device(public_models.model_bytes(RESNET), inputs), set()
    for index, node in enumerate(rig.graph.nodes):
        faults = PLUMBING if node.op in ("Conv2D", "FullyConnected") else ()
        for fault, output in rig.changes(index, faults).items():
            verdict = answer(post(client, f"{RESNET}/verify", inputs, rig.dump({index: output})))
            assert fault in fault_names(verdict["nodes"][index]), (fault, index)
            named.add(fault)
    assert named == set(PLUMBING)


def test_litert_default_interpreter_with_one_broken_layer(resnet):
    client, inputs = resnet
    model = unpacked(public_models.model_bytes(RESNET))
    graph = model.subgraphs[0]
    graph.outputs, model.signatureDefs = [int(each.outputs[0]) for each in graph.operators], None
    bias = model.buffers[graph.tensors[graph.operators[5].inputs[2]].buffer]
    bias.data = np.zeros(len(bias.data), np.uint8)
    dump = litert.run(packed(model), inputs, litert.DEFAULT)
    verdict = answer(post(client, f"{RESNET}/verify", inputs, dump))
    (exception,) = verdict["follows"]["exceptions"]
    assert "xnnpack" in verdict["follows"]["profiles"] and len(with_status(verdict, "faulty")) > 4
    assert (exception["index"], fault_names(exception)) == (5, ["missing_bias"])
    assert "except at node 5." in verdict["summary"]
    files = {f"node{n}.crc32": b"%08x" % zlib.crc32(x) for n, x in enumerate(dump.values())}
    files |= {f"{name}.bin": x.tobytes() for name, x in inputs.items()}
    (exception,) = answer(upload(client, files, f"{RESNET}/verify"))["follows"]["exceptions"]
    assert (exception["index"], fault_names(exception)) == (5, ["missing_bias"])
