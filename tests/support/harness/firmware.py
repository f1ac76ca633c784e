"""A small network, and the forms in which firmware dumps its tensors. The command line and the
page are tested on the same table. Nothing here uses bittrue's readers or arithmetic."""

import io
import zipfile
import zlib
from functools import cache

import numpy as np

from bittrue import Quantization
from support.harness.diagnosing import Device
from support.models.graphs import GraphBuilder

NAMES = ("stem", "fc1", "mixed", "logits")
IMAGE = np.random.default_rng(1).integers(-128, 128, (1, 12, 14, 3), np.int8)


@cache
def network():
    """Its channels fill no block of 4 or 16, and its first padding is on one side only."""
    g, rng = GraphBuilder(), np.random.default_rng(0)
    x, scale = g.input("image", IMAGE.shape, quantization=Quantization(0.02, -9)), 0.02
    layers = [
        ("Conv2D", (6, 3, 3, 3), (1, 6, 7, 6), {"padding": "SAME", "strides": (2, 2)}),
        ("Conv2D", (18, 3, 3, 6), (1, 6, 7, 18), {"padding": "SAME"}),
        ("Conv2D", (5, 1, 1, 18), (1, 6, 7, 5), {}),
        ("FullyConnected", (10, 210), (1, 10), {}),
    ]
    for name, (op, kernel, shape, attributes) in zip(NAMES, layers, strict=True):
        weights = g.constant(rng.integers(-127, 128, kernel), quantization=Quantization(0.01))
        bias = rng.integers(-4000, 4000, kernel[0])
        bias = g.constant(bias, dtype="int32", quantization=Quantization(scale * 0.01))
        scale *= float(np.sqrt(np.prod(kernel[1:]))) * 0.9
        result = Quantization(scale, 7)
        x = g.node(op, [x, weights, bias], name, shape, attributes, quantization=result)
    return g.model(x)


@cache
def device():
    return Device(network(), {"image": IMAGE})


def tensors(planted=None):
    return {"image": IMAGE} | device().dump(planted)


def rows(values, spell, per_row=16, between=" "):
    words = [spell(each) for each in np.ravel(values).tolist()]
    return [between.join(words[n : n + per_row]) for n in range(0, len(words), per_row)]


def in_hex(value):
    return f"{value & 255:02x}"


def text(lines, end="\n", encoding="utf-8"):
    return (end.join(lines) + end).encode(encoding)


def _xxd(values):
    content = values.tobytes()
    for n in range(0, len(content), 16):
        row = content[n : n + 16]
        shown = "".join(chr(x) if 32 <= x < 127 else "." for x in row)
        yield f"{n:08x}: {row.hex(' ', -2):<39}  {shown}"


def _intel_hex(values):
    content = values.tobytes()
    for n in range(0, len(content), 16):
        row = content[n : n + 16]
        record = bytes([len(row), n >> 8, n & 255, 0]) + row
        yield f":{record.hex().upper()}{-sum(record) & 255:02X}"
    yield ":00000001FF"


def _c_array(name, values, kind="int8_t", spell=str):
    lines = [f"  {row},  // row" for row in rows(values, spell, 12, ", ")]
    return [f"/* {name} */", f"const {kind} g_{name}_data[{values.size}] = {{", *lines, "};"]


def _log(dump):
    lines = ["\x1b[0;32mI (31) boot: ESP-IDF v5.1 2nd stage\x1b[0m", "arena: 1024 bytes", ""]
    for n, (name, x) in enumerate(dump.items()):
        lines.append(f"[00:00:0{n}.120] {name} took 1234 us")
        lines.append(f"[00:00:0{n}.123] Tensor {name} {list(x.shape)} int8:")
        lines += [f"[00:00:0{n}.124] {row}" for row in rows(x, str)]
    return {"uart.log": text([*lines, "done"], "\r\n")}


def _hex_log(dump):
    lines = [y for name, x in dump.items() for y in (name, *rows(x, in_hex))]
    return {"putty.txt": text(["boot ok", *lines])}


def _partial_log(dump, line):
    lines = [f"image: {' '.join(rows(dump['image'], str))}"]
    return {"uart.txt": text([*lines, *(line(n, x) for n, x in dump.items() if n != "image")])}


def in_log(lines):
    return lambda dump: {"uart.log": text([y for each in dump.items() for y in lines(*each)])}


def at_offsets(offset, spell=in_hex, per_row=16, between=" "):
    return lambda x: [
        offset.format(n * per_row) + row for n, row in enumerate(rows(x, spell, per_row, between))
    ]


def by_index(name, x):
    return [name + "".join(f"[{n}]" for n in at) + f"={y}" for at, y in np.ndenumerate(x)]


def _crc(values):
    return zlib.crc32(values.tobytes())


def _nchw(x):
    return x.transpose(0, 3, 1, 2) if x.ndim == 4 else x


def _blocked(x, block, offset):
    """By the address formula, with junk in the padding."""
    x = x.reshape(1, 1, 1, -1) if x.ndim == 2 else x
    _, height, width, channels = x.shape
    blocks = -(-channels // block)
    memory = np.full(height * width * blocks * block, 85, np.int8)
    for (_, y, column, c), value in np.ndenumerate(x):
        memory[offset(y, column, c // block, height, width, blocks) * block + c % block] = value
    return memory


def _padded(x):
    table = x.reshape(-1, np.prod(x.shape[2:]) if x.ndim == 4 else x.size)
    return np.pad(table, [(0, 0), (0, -table.shape[1] % 32)], constant_values=-86)


def _zip(dump):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/run/._stem.bin", "?")
        for name, x in dump.items():
            archive.writestr(f"run/{name}.bin", x.tobytes())
    return {"run.zip": buffer.getvalue()}


def _each(suffix, content):
    return lambda dump: {name + suffix: content(name, x) for name, x in dump.items()}


def in_files(suffix, lines, *options):
    return _each(suffix, lambda _, x: text(lines(x), *options))


def _raw(arrange):
    return _each(".bin", lambda _, x: arrange(x).tobytes())


# Each gives files by name, for tensors by name.
FORMS = {
    "decimal": in_files(".txt", lambda x: rows(x, str, 1)),
    "powershell": in_files(".out", lambda x: rows(x, str), "\r\n", "utf-16"),
    "savetxt": in_files(".dat", lambda x: rows(x, lambda value: f"{value:.18e}", 1)),
    "commas": in_files(".csv", lambda x: rows(x, str, x.shape[-1], ",")),
    "semicolons": in_files(".csv", lambda x: rows(x, str, x.shape[-1], ";"), "\r\n", "utf-8-sig"),
    "indexed": in_files(
        ".csv", lambda x: ["index,value", *(f"{n},{y}" for n, y in enumerate(x.flat))]
    ),
    "offsets": in_files(".txt", at_offsets("{:4d}: ", str)),
    "indexes": in_log(by_index),
    "hex": in_files(".hex", lambda x: rows(x, in_hex)),
    "readmemh": in_files(".mem", lambda x: ["// memory", "@0000", *rows(x, in_hex, 1)]),
    "printf %x": in_files(".txt", lambda x: rows(x, lambda value: f"{value & 2**32 - 1:x}")),
    "xxd": in_files(".txt", _xxd),
    "xxd -p": in_files(".hex", lambda x: rows(x, in_hex, 30, "")),
    "intel hex": in_files(".hex", _intel_hex),
    "c arrays": lambda dump: {"dump.h": text([y for x in dump.items() for y in _c_array(*x)])},
    "xxd -i": _each(
        ".c", lambda name, x: text(_c_array(name, x, "unsigned char", lambda y: f"0x{in_hex(y)}"))
    ),
    "serial log": _log,
    "hex log": _hex_log,
    "first bytes": lambda dump: {
        f"{name}.bin": x.tobytes()[: None if name == "image" else 64] for name, x in dump.items()
    },
    "crc log": lambda dump: _partial_log(dump, lambda name, x: f"{name} crc32=0x{_crc(x):08X}"),
    "crc files": lambda dump: (
        {f"{name}.crc32": b"%08x\n" % _crc(x) for name, x in dump.items() if name != "image"}
        | {"image.bin": dump["image"].tobytes()}
    ),
    "first bytes and crc": lambda dump: _partial_log(
        dump, lambda name, x: f"{name}: {rows(x, in_hex, 8)[0]} crc {_crc(x):08x}"
    ),
    "NCHW": _raw(_nchw),
    "NHCWB16": _raw(lambda x: _blocked(x, 16, lambda y, c, b, _, w, n: (y * n + b) * w + c)),
    "NC4HW4": _raw(lambda x: _blocked(x, 4, lambda y, c, b, h, w, _: (b * h + y) * w + c)),
    "padded rows": _raw(_padded),
    "zip": _zip,
}
LAYOUTS = ("NCHW", "NHCWB16", "NC4HW4")
