"""Writes .mnn and .ms files. The real runtimes read them too, which checks the slots."""

import struct
from collections.abc import Mapping

import flatbuffers
import numpy as np
from flatbuffers.table import Table

from bittrue.formats.flatbuffer import TEXT, UNION
from bittrue.formats.mindspore import reader as ms_reader
from bittrue.formats.mindspore import schema as ms
from bittrue.formats.mnn import reader as mnn_reader
from bittrue.formats.mnn import schema as mnn

NCHW, NHWC, NC4HW4 = range(3)
# Each operator's place in the union OpParameter.
_MNN_TABLES = {
    2: "ArgMax ArgMin",
    4: "Concat Softmax Unpack",
    6: "BinaryOp",
    7: "Const",
    8: "Cast",
    9: "Convolution ConvolutionDepthwise ConvInt8 DepthwiseConvInt8 Deconvolution "
    "DeconvolutionDepthwise",
    10: "Crop",
    14: "Eltwise",
    15: "ExpandDims",
    17: "Flatten",
    21: "Input",
    22: "Interp",
    25: "MatMul",
    28: "Pack",
    29: "Permute",
    31: "Pooling",
    32: "PReLU",
    50: "Reduction",
    51: "ReLU",
    52: "ReLU6",
    55: "Reshape",
    56: "Resize",
    58: "Scale",
    61: "Slice",
    64: "Squeeze Unsqueeze",
    65: "StridedSlice",
    66: "ConvertTensor",
    70: "UnaryOp",
    73: "BatchMatMul",
    74: "FloatToInt8 Int8ToFloat",
    75: "DepthToSpace SpaceToDepth",
    76: "EltwiseInt8",
    81: "ELU",
    84: "Padding",
    88: "LayerNorm",
}
_MNN_TABLE_OF = {op: number for number, ops in _MNN_TABLES.items() for op in ops.split()}
_MS_TYPES = {"int8": 32, "int16": 33, "int32": 34, "uint8": 37, "float32": 43}
# What the runtimes need and our readers do not.
_MNN_NET = {**mnn.NET, "oplists": (3, [{**mnn.NET["oplists"][1][0], "name": (3, TEXT)}])}
_MS_SUBGRAPH = {
    "name": (0, TEXT),
    **{name: (slot, ["u4"]) for slot, name in enumerate(("in", "out", "nodes", "tensors"), 1)},
}
_MS_TENSOR = {**ms.META_GRAPH["allTensors"][1][0], "nodeType": (0, "i4"), "format": (3, "i4")}
_MS_NODE = {**ms.META_GRAPH["nodes"][1][0], "name": (0, TEXT), "quantType": (5, "i4")}
_MS_GRAPH = ms.META_GRAPH | {
    "version": (1, TEXT),
    "nodes": (6, [_MS_NODE]),
    "allTensors": (7, [_MS_TENSOR]),
    "subGraph": (8, [_MS_SUBGRAPH]),
}
_MS_CONVOLUTION = {
    "format": (0, "i4"),
    "kernel_size": (1, ["i8"]),
    "group": (7, "i8"),
    "in_channel": (8, "i8"),
    "out_channel": (9, "i8"),
}
_MS_MORE = {
    "Conv2DFusion": _MS_CONVOLUTION,
    "Conv2dTransposeFusion": _MS_CONVOLUTION
    | {"group": (8, "i8"), "in_channel": (9, "i8"), "out_channel": (10, "i8")},
    "QuantDTypeCast": {"src_t": (0, "i8")},
    "SpaceToDepth": {"format": (1, "i4")},
    "Split": {"output_num": (0, "i8")},
    "PReLUFusion": {"channel_shared": (0, "?")},
    "LayerNormFusion": {"elementwise_affine": (2, "?"), "begin_params_axis": (3, "i8")},
}
_MNN_MORE = {"PReLU": {"slopeCount": (0, "i4")}, "Scale": {"channels": (0, "i4")}}


def _offset(builder, kind, value):
    """A union's value is its fields and their values."""
    if kind == UNION:
        return _table(builder, *value)
    if kind == TEXT:
        return builder.CreateString(value)
    if isinstance(kind, Mapping):
        return _table(builder, kind, value)
    if not _is_offset(kind[0]):
        return builder.CreateNumpyVector(np.asarray(value).astype(kind[0]).reshape(-1))
    offsets = [_offset(builder, kind[0], each) for each in value]
    builder.StartVector(4, len(offsets), 4)
    for each in reversed(offsets):
        builder.PrependUOffsetTRelative(each)
    return builder.EndVector()


def _is_offset(kind):
    return not isinstance(kind, str) or kind in (TEXT, UNION)


def _table(builder, fields, values):
    kinds = {name: fields[name][1] for name in values}
    offsets = {
        k: _offset(builder, kind, values[k]) for k, kind in kinds.items() if _is_offset(kind)
    }
    builder.StartObject(1 + max((fields[name][0] for name in values), default=0))
    for name, kind in kinds.items():
        if name in offsets:
            builder.PrependUOffsetTRelative(offsets[name])
        else:
            flags = getattr(flatbuffers.number_types, f"{np.dtype(kind).name.title()}Flags")
            builder.Prepend(flags, np.asarray(values[name]).astype(kind).item())
        builder.Slot(fields[name][0])
    return builder.EndObject()


def _packed(fields, values, identifier=None):
    builder = flatbuffers.Builder()
    builder.Finish(_table(builder, fields, values), identifier)
    return bytes(builder.Output())


def _number_of(names, name):
    return next(number for number, each in names.items() if each == name)


def _leaves(nodes, inputs, outputs):
    """Each node whose results nothing reads, with all the nodes that it needs."""
    read = {index for node in nodes for index in node[inputs]}
    for last in (node for node in nodes if read.isdisjoint(node[outputs])):
        needed, kept = set(last[outputs]), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node[outputs]):
                needed.update(node[inputs])
                kept.append(node)
        yield last, kept[::-1]


class MnnFile:
    """Tensor N is named `tN`. With no outputs named, those that nothing reads are."""

    def __init__(self):
        self.root = {"oplists": [], "tensorName": [], "extraTensorDescribe": []}
        self.feeds = {}

    def add(self, op, *inputs, info=None, count=1, **parameters):
        """`info` is the outputs' scale and zero point, and optionally their limits."""
        names, known = self.root["tensorName"], mnn_reader.converters().get(op)
        outputs = list(range(len(names), len(names) + count))
        names += [f"t{each}" for each in outputs]
        table = {"type": _number_of(mnn.OP_NAMES, op), "name": names[outputs[0]]}
        if op in _MNN_TABLE_OF:
            fields = {**known.fields, **_MNN_MORE.get(op, {})}
            if "common" in fields:
                fields["common"] = 0, {**fields["common"][1], "inputCount": (11, "i4")}
            table |= {"main_type": _MNN_TABLE_OF[op], "main": (fields, parameters)}
        self.root["oplists"].append(table | {"inputIndexes": inputs, "outputIndexes": outputs})
        for index in outputs if info else ():
            stated = dict(zip(("scale", "zero", "min", "max"), info, strict=False))
            self.root["extraTensorDescribe"].append({"index": index, "quantInfo": stated})
        return outputs if count > 1 else outputs[0]

    def input(self, values, layout=NC4HW4, info=None):
        index = self.add("Input", dims=values.shape, dformat=layout, info=info)
        self.feeds[f"t{index}"] = values.astype(np.float32)
        return index

    def constant(self, values, layout=NCHW, info=None):
        values = np.asarray(values)
        data = (
            {"float32s": values} if values.dtype.kind == "f" else {"int32s": values, "dataType": 3}
        )
        return self.add("Const", dims=values.shape, dataFormat=layout, info=info, **data)

    def pieces(self):
        """A file for each result that nothing reads. It ends in NCHW, as converted models do: the
        runtime scrambles a packed int8 output."""
        for last, ops in _leaves(self.root["oplists"], "inputIndexes", "outputIndexes"):
            piece = MnnFile()
            piece.root = {key: list(each) for key, each in (self.root | {"oplists": ops}).items()}
            used = {f"t{index}" for op in ops for index in op["outputIndexes"]}
            piece.feeds = {name: x for name, x in self.feeds.items() if name in used}
            for index in last["outputIndexes"]:
                piece.add("ConvertTensor", index, dest=NCHW)
            yield f"{mnn.OP_NAMES[last['type']]} {last.get('main', ((), ''))[1]}"[:200], piece

    def __bytes__(self):
        return _packed(_MNN_NET, self.root)


class MsFile:
    """Tensor N is named `tN`. Every node's results are outputs."""

    def __init__(self):
        self.root = {"allTensors": [], "nodes": [], "inputIndex": [], "outputIndex": []}
        self.feeds = {}

    def tensor(self, dtype, dims=(), info=None, **more):
        """`info` is a scale and a zero point, or lists of them."""
        tensors = self.root["allTensors"]
        table = {
            "name": f"t{len(tensors)}",
            "dataType": _MS_TYPES[dtype],
            "dims": dims,
            "format": 1,
        }
        if info:
            pairs = zip(*np.broadcast_arrays(*map(np.atleast_1d, info)), strict=True)
            shared = {"inited": True, **more.pop("each", {})}
            table["quantParams"] = [
                {"scale": np.float32(scale), "zeroPoint": zero, **shared} for scale, zero in pairs
            ]
        tensors.append(table | {"nodeType": 0 if "data" in more else 1} | more)
        return len(tensors) - 1

    def input(self, values, info=None):
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        self.root["inputIndex"].append(index := self.tensor(values.dtype.name, values.shape, info))
        self.feeds[f"t{index}"] = values
        return index

    def constant(self, values, info=None, **more):
        values = np.asarray(values)
        values = values.astype(f"{values.dtype.kind}{min(values.itemsize, 4)}")
        more.setdefault("data", np.frombuffer(values.tobytes(), np.uint8))
        return self.tensor(values.dtype.name, values.shape, info, **more)

    def add(self, op, *inputs, info=None, dtype=None, count=1, quant_type=None, **parameters):
        dtype, known = dtype or ("int8" if info else "float32"), ms_reader.converters().get(op)
        outputs = [self.tensor(dtype, info=info) for _ in range(count)]
        fields = {**(known.fields if known else {}), **_MS_MORE.get(op, {})}
        node = {
            "name": f"n{outputs[0]}",
            "primitive": {"value_type": _number_of(ms.OP_NAMES, op), "value": (fields, parameters)},
            "quantType": quant_type or (5 if info else 0),
        }
        self.root["nodes"].append(node | {"inputIndex": inputs, "outputIndex": outputs})
        self.root["outputIndex"] += outputs
        return outputs if count > 1 else outputs[0]

    def pieces(self):
        """A file for each result that nothing reads. Some of the runtime's kernels overwrite an
        operand, so they cannot share one."""
        for last, nodes in _leaves(self.root["nodes"], "inputIndex", "outputIndex"):
            piece, read = MsFile(), {index for node in nodes for index in node["inputIndex"]}
            piece.root = self.root | {
                "nodes": nodes,
                "inputIndex": [index for index in self.root["inputIndex"] if index in read],
                "outputIndex": [index for node in nodes for index in node["outputIndex"]],
            }
            piece.feeds = {
                f"t{index}": self.feeds[f"t{index}"] for index in piece.root["inputIndex"]
            }
            primitive = last["primitive"]
            yield f"{ms.OP_NAMES[primitive['value_type']]} {primitive['value'][1]}", piece

    def __bytes__(self):
        root = self.root
        subgraph = {"name": "main", "in": root["inputIndex"], "out": root["outputIndex"]}
        subgraph |= {"nodes": range(len(root["nodes"])), "tensors": range(len(root["allTensors"]))}
        used = {i for node in root["nodes"] for i in (*node["inputIndex"], *node["outputIndex"])}
        blank = {"dataType": _MS_TYPES["float32"], "nodeType": 1}
        tensors = [x if n in used else blank for n, x in enumerate(root["allTensors"])]
        whole = root | {
            "allTensors": tensors,
            "subGraph": [subgraph],
            "version": "MindSpore Lite 2.0.0",
        }
        return _packed(_MS_GRAPH, whole, b"MSL2")


def with_every_tensor_an_output(content):
    """A copy of a .ms file, whose lists of outputs now point to one that is appended."""
    root = Table(content, Table(content, 0).Indirect(0))

    def tables(slot):
        start = root.Vector(root.Offset(4 + 2 * slot))
        count = root.VectorLen(root.Offset(4 + 2 * slot))
        return [Table(content, root.Indirect(start + 4 * n)) for n in range(count)]

    uint32 = flatbuffers.number_types.Uint32Flags
    computed = np.concatenate([x.GetVectorAsNumpy(uint32, x.Offset(12)) for x in tables(6)])
    changed = bytearray(content + bytes(-len(content) % 4))
    for table, slot in ((root, 4), (tables(8)[0], 2)):
        place = table.Pos + table.Offset(4 + 2 * slot)
        struct.pack_into("<I", changed, place, len(changed) - place)
    return bytes(changed) + struct.pack("<I", len(computed)) + computed.tobytes()


def altered(file, rng):
    """Changes one field of a file that is not yet packed, and says which."""

    def places(holder):
        if isinstance(holder, tuple) and holder and isinstance(holder[0], Mapping):
            yield from places(holder[1])
        elif isinstance(holder, dict) or (
            holder and isinstance(holder, list) and isinstance(holder[0], dict)
        ):
            for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
                inner = list(places(value)) if isinstance(value, dict | list | tuple) else []
                yield from inner or [(holder, key)] * (not isinstance(value, dict | str))

    holder, key = rng.choice(list(places(file.root)))
    if not isinstance(holder[key], int | float | np.generic) and not np.size(holder[key]):
        return key
    old = np.asarray(holder[key])
    if old.dtype.kind not in "biuf":
        return key
    edges = [0, 1, 2, 3, 5, -1, -2, 127, 255, 2**16, 2**31 - 1, -(2**31)]
    values = old.astype(np.float64 if old.dtype.kind == "f" else np.int64)
    values.flat[rng.randrange(values.size)] = rng.choice(
        edges + [np.nan, np.inf] * (old.dtype.kind == "f")
    )
    if old.ndim and rng.random() < 0.4:
        values = np.resize(old, rng.choice([0, 1, old.size - 1, old.size + 1]))
    holder[key] = values
    return key


def bit_fields(values, bits, order="big"):
    """The bits of unsigned numbers, as a list."""
    places = range(bits)[:: -1 if order == "big" else 1]
    return [int(value) >> place & 1 for value in np.ravel(values) for place in places]
