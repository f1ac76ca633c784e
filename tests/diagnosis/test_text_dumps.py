"""What firmware prints around a tensor's numbers, and dumps that leave a doubt."""

import zlib

import numpy as np
import pytest

from support.harness import firmware
from support.harness.diagnosing import answer
from support.harness.firmware import at_offsets, by_index, in_files, in_hex, in_log, rows, text
from support.harness.server import assert_refused, serving, with_binary
from support.models.graphs import GraphBuilder, echo_model, write_repository

BOOT = [
    "ets Jun  8 2016 00:22:57",
    "rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)",
    "load:0x3fff0030,len:7176",
    "I (56) boot:  0 nvs              WiFi data        01 02 00009000 00006000",
    "I (240) heap_init: At 3FFAE6E0 len 00001920 (6 KiB): DRAM",
    "stack[2] = 512",
    "stack[7] = 96",
]


def sequence_model():
    """Doubles its input, pads it with one step, and doubles it again."""
    g = GraphBuilder()
    x = g.input("x", (1, 9, 5))
    twice = g.node("Add", [x, x], "twice", (1, 9, 5))
    padded = g.node("Pad", [twice, g.indexes([[0, 0], [1, 0], [0, 0]])], "padded", (1, 10, 5))
    return g.model(g.node("Add", [padded, padded], "y", (1, 10, 5)))


def curve_model():
    g, floats = GraphBuilder(), {"dtype": "float32", "quantization": None}
    return g.model(g.node("Exp", [g.input("x", (1, 4), **floats)], "y", (1, 4), **floats))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    files = {"net/model.tflite": firmware.network(), "echo/model.tflite": echo_model("int16")}
    files |= {"sequence/model.tflite": sequence_model(), "curve/model.tflite": curve_model()}
    files |= {x.replace("model.tflite", "config.toml"): 'backend = "reference"' for x in files}
    with serving(write_repository(tmp_path_factory.mktemp("net"), files)) as client:
        yield client


def verify(client, files, model="net", **fields):
    files = {"image.bin": firmware.IMAGE.tobytes()} | files
    entries = [{"name": name, "size": len(content)} for name, content in files.items()]
    body = with_binary({"files": entries, **fields}, *files.values())
    return client.post(f"/v2/models/{model}/verify", **body)


def od(offset, spell):
    return lambda x: [*at_offsets(offset + " ", spell)(x), offset.format(x.size)]


def under(*heading, lines=lambda x: rows(x, str), prefix=""):
    def tensor(name, x):
        return [prefix + line for line in (*(each.format(name) for each in heading), *lines(x))]

    return in_log(tensor)


def pandas(x):
    header = ",".join(map(str, ["", *range(x.shape[-1])]))
    return [header, *(f"{n},{row}" for n, row in enumerate(rows(x, str, x.shape[-1], ",")))]


OFFSETS = "{:04x}: ", "{:03x}: ", "c000{:04x}: ", "2000{:04X} = ", "{:04x} | ", "0x2000{:04x}  "
FORMS = {
    **{each: in_files(".txt", at_offsets(each)) for each in OFFSETS},
    **{x: in_files(".csv", at_offsets(x, str, 1)) for x in ("{},", "{}\t", "{}: ", "[{}] = ")},
    "from 1": in_files(".csv", lambda x: [f"{n};{y}" for n, y in enumerate(x.flat, 1)]),
    "pandas": in_files(".csv", pandas),
    "od -t d1": in_files(".txt", od("{:07o}", "{:4d}".format)),
    "od -A x": in_files(".txt", od("{:06x}", in_hex)),
    "%4d": in_files(".txt", lambda x: rows(x, "{:4d}".format, 16, "")),
    "output[i]": in_files(".txt", at_offsets("output[{}] = ", str, 1)),
    "[i] under a name": under("{}:", lines=at_offsets("[{}] ", str)),
    "out[i] under a name": under("Tensor {}:", lines=at_offsets("  out[{}] = ", str, 1)),
    "row i": under("{}", lines=lambda x: list(map("row {}: {}".format, range(99), rows(x, str)))),
    "x[i] v": in_log(lambda name, x: at_offsets(name + "[{}] ", str, 1)(x)),
    "x[i, j]": in_log(lambda name, x: [f"{name}{list(n)} = {y}" for n, y in np.ndenumerate(x)]),
    "loops in another order": in_log(
        lambda name, x: np.reshape(by_index(name, x), x.shape).ravel("F").tolist()
    ),
    "properties": under("Layer: {}", "-----", "shape: [1, 6]", "zero_point: 7", "data:"),
    "boot": under(*BOOT, "{}:"),
    "rtt": under("{}:", prefix="00> "),
    "level": under("{}:", prefix="INFO - "),
    "esp-idf": in_log(lambda name, x: [f"I (99) {name}: {row}" for row in rows(x, in_hex)]),
    "gdb": under("(gdb) p/d {}", lines=lambda x: ["$1 = {" + rows(x, str, 999, ", ")[0] + "}"]),
    "repr": in_log(lambda name, x: [f"{name} = {x!r}"]),
    "crc32": lambda dump: {
        "all.crc32": text([f"{zlib.crc32(x):08x}\t{name}.bin" for name, x in dump.items()])
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_a_correct_device_matches_in_every_value(client, form):
    verdict = answer(verify(client, FORMS[form](firmware.tensors())))
    assert verdict["match"] and verdict["checked"] == 4 and "first" not in verdict["summary"]


@pytest.mark.parametrize(
    "lines",
    [
        at_offsets("{:04x}: "),
        at_offsets("{}: ", str),
        at_offsets("stem[{}] = ", str, 1),
        od("{:07o}", str),
        lambda x: [f"{line}  |.|" for line in at_offsets("{:08x}  ")(x)],
        lambda x: by_index("stem", x),
    ],
)
def test_a_lost_line_is_no_fault_of_the_device(client, lines):
    printed = lines(firmware.tensors()["stem"])
    del printed[3]
    reply = verify(client, {"stem.txt": text(printed)})
    assert_refused(reply, 400, "line 4 of stem.txt", "does not follow")


def test_some_values_must_be_the_first(client):
    stem = firmware.tensors()["stem"]
    for lines in (by_index("stem", stem[:, :2]), [f"stem: {rows(stem, str)[0]} ..."]):
        verdict = answer(verify(client, {"a.log": text(lines)}))
        assert verdict["match"] and "Only the first values" in verdict["summary"]
    one_channel = text(by_index("stem", stem[:, :1, :, :1]))
    assert_refused(verify(client, {"a.log": one_channel}), 400, "nor its first values")
    assert_refused(verify(client, {"a.log": b"stem[5] = 3"}), 400, "does not follow")


def test_a_first_column_that_counts_by_chance_is_kept(client):
    table = "0,5\n1,7\n2,9\n3,1\n4,4\n"
    (tensor,) = answer(verify(client, {"logits.csv": table.encode()}))["nodes"][3]["tensors"]
    assert (tensor["extent"], tensor["elements"]) == ("whole", 10)
    body = {"files": [{"name": "x.csv", "text": table}]}
    (output,) = answer(client.post("/v2/models/echo/read", json=body))["outputs"]
    assert output["data"] == [0, 5, 1, 7, 2, 9, 3, 1, 4, 4]


def test_hexadecimal_with_no_letter_is_not_taken_for_decimal(client):
    x = np.full(45, 0x11, np.int8)
    alone = {"x.bin": x.tobytes(), "twice.txt": text(rows(2 * x, in_hex))}
    assert answer(verify(client, alone, "sequence"))["match"]
    assert answer(verify(client, alone | {"twice.txt": b"34 " * 45}, "sequence"))["match"]
    # Too few values to tell by closeness, so the other tensors decide.
    log = {"a.log": text(["x:", *rows(x, in_hex), "twice: 22 23", "padded: 00 00"])}
    (tensor,) = answer(verify(client, log, "sequence"))["nodes"][0]["tensors"]
    assert (tensor["mismatches"], tensor["max_abs_diff"]) == (1, 1)


def test_sequences_may_keep_their_order_under_a_layout(client):
    x = np.random.default_rng(0).integers(-30, 30, (1, 9, 5), np.int8)
    padded = np.pad(2 * x, [(0, 0), (1, 0), (0, 0)])
    dump = {"x": x, "twice": 2 * x, "padded": padded, "y": 2 * padded}
    for axes in ((0, 1, 2), (0, 2, 1)):
        files = {f"{name}.bin": each.transpose(axes).tobytes() for name, each in dump.items()}
        assert answer(verify(client, files, "sequence", layout="NCHW"))["match"]


def test_a_checksum_cannot_fault_floats_that_have_a_tolerance(client):
    x = np.float32([0.1, 0.2, 0.3, 0.4])
    y = np.nextafter(np.exp(np.float64(x)).astype(np.float32), np.float32(9))
    assert answer(verify(client, {"x.bin": x.tobytes(), "y.bin": y.tobytes()}, "curve"))["match"]
    files = {"x.bin": x.tobytes(), "y.crc": b"%08x" % zlib.crc32(y)}
    verdict = answer(verify(client, files, "curve"))
    assert verdict["nodes"][0]["status"] == "undetermined"
    assert "may be no fault" in verdict["summary"]
