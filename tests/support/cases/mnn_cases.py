"""Small .mnn files. Each function of CASES fills an MnnFile, given a random generator."""

import struct
from itertools import product

import numpy as np

from support.models.vendor_files import NC4HW4, NCHW, NHWC, MnnFile, bit_fields

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def mnn_case(name, seed=0):
    file = MnnFile()
    CASES[name](file, np.random.default_rng(seed))
    return file


def image(f, rng, info=None, shape=(1, 6, 9, 11), layout=NC4HW4):
    return f.input(rng.normal(0, 1.5, shape), layout, info)


def common(channels, taps=3, **more):
    return {"outputCount": channels, "kernelX": taps, "kernelY": taps, **more}


def _as_bytes(bits):
    return np.packbits(bits).tobytes()


def _symbols(values):
    table = np.unique(values)
    indexes = bit_fields(np.searchsorted(table, values), max((len(table) - 1).bit_length(), 1))
    return bytes([len(table) % 256]) + table.astype(np.int8).tobytes() + _as_bytes(indexes)


def dense(values):
    header = struct.pack("<BHH", 2, len(values), values[0].size)
    return {"type": 1, "quantScale": 1, "buffer": list(header + _symbols(values))}


def sparse(values):
    places = np.flatnonzero(values)
    header = struct.pack("<BHHIB", 2, len(values), values[0].size, len(places), 6)
    steps = _as_bytes(bit_fields(np.diff(places, prepend=0), 6))
    return dense(values) | {
        "type": 2,
        "buffer": list(header + steps + _symbols(values.flat[places])),
    }


def int8_convolution(f, rng, source, depth, info, depthwise=False, **more):
    weights = rng.integers(-127, 128, (depth, 1 if depthwise else depth, 3, 3))
    alpha = rng.uniform(0.5, 1, depth) / 60 / np.sqrt(weights[0].size)
    return f.add(
        "ConvolutionDepthwise" if depthwise else "Convolution",
        source,
        info=info,
        common=common(depth, inputCount=depth, padMode=2, group=depth if depthwise else 1, **more),
        bias=rng.normal(0, 0.5, depth),
        quanParameter=dense(weights) | {"alpha": alpha},
        symmetricQuan={"nbits": 8},
    )


@case
def float32_convolutions(f, rng):
    x = image(f, rng)
    for more in (
        {"padMode": 2, "strideX": 2, "strideY": 2, "relu": True},
        {"padX": 2, "padY": 1, "dilateX": 2, "relu6": True},
        {"pads": [0, 1, 2, 1], "strideY": 2},
        {"padMode": 1},
    ):
        for op, group in (("Convolution", 1), ("Convolution", 2), ("ConvolutionDepthwise", 6)):
            weights = {"weight": rng.normal(size=6 * 9 * 6 // group), "bias": rng.normal(size=6)}
            f.add(op, x, common=common(6, group=group, **more), **weights)


@case
def coded_weights(f, rng):
    x, shape = image(f, rng), (4, 6, 3, 3)
    wide, narrow = rng.integers(-128, 128, shape), rng.integers(-4, 4, shape)
    scales, pairs = rng.uniform(0.01, 0.02, 4), rng.uniform([-1, 0.01], [0, 0.02], (8, 2))
    for quan in (
        dense(wide) | {"alpha": scales, "quantScale": 0.5},
        dense(narrow) | {"alpha": pairs[:4], "readType": 4, "aMin": -4},
        dense(wide) | {"alpha": pairs, "readType": 8},
        sparse(narrow * (rng.random(shape) < 0.3)) | {"alpha": scales},
        {"type": 3, "buffer": list((wide / 100).astype("<f2").tobytes())},
        {"type": 4, "buffer": wide, "alpha": pairs[:4]},
        {"type": 4, "buffer": wide, "alpha": scales, "quantScale": 1},
    ):
        f.add("Convolution", x, common=common(4), bias=rng.normal(size=4), quanParameter=quan)


@case
def deconvolutions(f, rng):
    x = image(f, rng)
    for more in (
        {"padMode": 2, "relu": True},
        {"padX": 1, "padY": 1, "outPads": [1, 0]},
        {"pads": [0, 1, 2, 0], "dilateX": 2, "relu6": True},
    ):
        for op, group, channels in (("Deconvolution", 1, 5), ("DeconvolutionDepthwise", 6, 6)):
            given = common(channels, group=group, strideX=2, strideY=2, **more)
            weights = rng.normal(size=6 * 9 * channels // group)
            f.add(op, x, common=given, weight=weights, bias=rng.normal(size=channels))


def _poolings(f, x):
    for kind, more in product(
        (0, 1),
        (
            {"isGlobal": True},
            {"padType": 2},
            {"padType": 1},
            {"padX": 1, "padY": 1},
            {"padX": 1, "padY": 1, "countType": 2, "ceilModel": False},
            {"kernelX": 2, "kernelY": 2},
            {"pads": [1, 1, 1, 1], "countType": 1},
            {"pads": [0, 1, 1, 0]},
        ),
    ):
        window = {"kernelX": 3, "kernelY": 3, "strideX": 2, "strideY": 2}
        f.add("Pooling", x, type=kind, **window | more)


def _interps(f, x, rng):
    for kind in (1, 2, 4):
        for more in (
            {},
            {"alignCorners": True},
            {"halfPixelCenters": True},
            {"ctm": 3},
            {"ctm": 5},
        ):
            f.add("Interp", x, resizeType=kind, outputHeight=14, outputWidth=7, **more)
        f.add("Interp", x, resizeType=kind, heightScale=2, widthScale=1.5)
        f.add("Interp", x, f.constant([1, 1, 1.7, 2.0]), resizeType=kind, ctm=2)
        f.add("Interp", x, f.constant([1, 6, 5, 20]), resizeType=kind, ctm=1)
    f.add("Resize", x, heightScale=2, widthScale=3)


@case
def float32_pooling_and_resizing(f, rng):
    x = image(f, rng)
    _poolings(f, x)
    _interps(f, x, rng)


@case
def float32_elementwise(f, rng):
    x, y = image(f, rng), image(f, rng)
    positive = f.input(rng.uniform(0.1, 1.4, (1, 6, 9, 11)))
    for number in (0, 1, 2, 3, 4, 7, 9, 10, 14, 17, 22, 23, 25, 26, 28, 29, 30, 31, 32, 33, 34):
        f.add("UnaryOp", x, opType=number)
    for number in (5, 6, 8, 11, 15, 16):
        f.add("UnaryOp", positive, opType=number)
    for number in (0, 1, 2, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 20, 22):
        f.add("BinaryOp", positive, y, opType=number)
    f.add("BinaryOp", x, f.constant(rng.normal(size=(6, 1, 1))), opType=2, activationType=1)
    for kind in range(4):
        f.add("Eltwise", x, y, positive, type=kind)
    for op, more in (
        ("Sigmoid", {}),
        ("TanH", {}),
        ("ELU", {"alpha": 0.7}),
        ("ReLU", {}),
        ("ReLU", {"slope": 0.1}),
        ("ReLU6", {"minValue": -1, "maxValue": 2}),
        ("PReLU", {"slopeCount": 6, "slope": rng.normal(size=6)}),
        ("Scale", {"channels": 6, "scaleData": rng.normal(size=6), "biasData": rng.normal(size=6)}),
        ("Cast", {"dstT": 3}),
    ):
        f.add(op, x, **more)


@case
def reductions_and_products(f, rng):
    x = f.add("ConvertTensor", image(f, rng), dest=NCHW)
    for operation in (0, 3, 4, 5, 6):
        f.add(
            "Reduction",
            x,
            operation=operation,
            dim=[1, -1][: 1 + operation % 2],
            keepDims=operation > 3,
        )
    for axis in (1, 2, -1):
        f.add("Softmax", x, axis=axis)
        f.add("ArgMax", x, axis=axis, topK=1)
    f.add(
        "LayerNorm", x, axis=[-1], epsilon=1e-5, gamma=rng.normal(size=11), beta=rng.normal(size=11)
    )
    a, b = (image(f, rng, shape=(5, 7), layout=NCHW) for _ in range(2))
    f.add("MatMul", a, b, f.constant(rng.normal(size=5)), transposeB=True)
    f.add("MatMul", a, b, transposeA=True)
    f.add("BatchMatMul", x, x, transposeB=True)


@case
def moves(f, rng):
    packed = image(f, rng, shape=(1, 8, 4, 6))
    x, c = f.add("ConvertTensor", packed, dest=NCHW), f.constant
    turned = f.add("ConvertTensor", packed, dest=NHWC)
    f.add("Reshape", packed, dims=[0, -1, 2, 2], dimType=NHWC)
    f.add("Reshape", packed, dims=[0, -1, 2, 2], dimType=NCHW)
    f.add("Reshape", turned, f.add("Shape", x))
    f.add("Flatten", x, axis=2)
    f.add("Permute", packed, dims=[0, 3, 1, 2])
    f.add("Transpose", turned, c([0, 2, 1, 3]))
    f.add("Squeeze", f.add("Unsqueeze", x, dims=[0, -1]), dims=[1])
    f.add("ExpandDims", x, c(2))
    f.add("Concat", packed, packed, axis=1)
    f.add("Unpack", f.add("Pack", x, x, axis=2), axis=3, count=4)
    f.add("Slice", packed, axis=1, dims=[3, 4], count=3)
    f.add("Slice", turned, axis=3, dims=[2], sourceType=1, count=2)
    f.add("Slice", x, axis=-1, dims=[1, -1, 2], sourceType=3, count=3)
    f.add("SliceTf", x, c([0, 1, 2, 0]), c([1, 3, -1, 4]))
    f.add("StridedSlice", x, c([0, 1, 2]), c([1, 7, 3]), c([1, 2, 1]), shrink_axis=4, begin=2)
    f.add("StridedSlice", x, c([1, -1]), c([99, -99]), c([1, 3]), c([2, -1]), fromType=1)
    f.add("Crop", packed, image(f, rng, shape=(1, 8, 2, 3)), offset=[1, 2])
    for mode in range(3):
        f.add("Padding", turned, c([[0, 0], [1, 2], [2, 0], [0, 0]]), mode=mode)
    f.add("Tile", x, c([1, 1, 2, 3]))
    f.add("BroadcastTo", x, c([2, 1, 1, 1]))
    f.add("GatherV2", x, c([3, 0, 2]), c(2))
    f.add("SpaceToDepth", turned, blockSize=2)
    for mode in range(2):
        f.add("DepthToSpace", x, blockSize=2, mode=mode)


@case
def old_int8_form(f, rng):
    def scales(low, high):
        return {"tensorScale": rng.uniform(low, high, 6) * (np.arange(6) != 4)}

    x = f.add("FloatToInt8", image(f, rng), **scales(20, 40))
    for op, depth, relu in product(("ConvInt8", "DepthwiseConvInt8"), (6,), (False, True)):
        group = depth if "Depthwise" in op else 1
        given = {
            "weight": rng.integers(-127, 128, 6 * 9 * 6 // group),
            "bias": rng.integers(-9000, 9000, 6),
            "scale": rng.uniform(1, 2, 6) * np.sqrt(group) / 600,
        }
        limits = {} if relu else {"clampMin": -100, "clampMax": 90}
        window = common(6, inputCount=6, padMode=2, group=group, relu=relu)
        y = f.add(op, x, common=window, symmetricQuan=given | limits)
        f.add("Int8ToFloat", y, **scales(0.01, 0.1))


@case
def int8_convolutions(f, rng):
    x = image(f, rng, (0.03, -5, -127, 127))
    for depthwise, relu in product((False, True), repeat=2):
        info = (0.04, 11) if relu else (0.02, -3, -100, 120)
        y = int8_convolution(f, rng, x, 6, info, depthwise, relu=relu)
        int8_convolution(f, rng, y, 6, (0.05, 7), not depthwise, strideX=2)


@case
def int8_pooling_and_resizing(f, rng):
    x = int8_convolution(f, rng, image(f, rng, (0.03, 0)), 6, (0.04, -9))
    _poolings(f, x)
    _interps(f, x, rng)


@case
def int8_elementwise(f, rng):
    # An even area, since the runtime's ReLU is wrong on what is left after its vectors.
    sources = [image(f, rng, (0.03, 0), (1, 6, 8, 11)) for _ in range(2)]
    x, y = (
        int8_convolution(f, rng, s, 6, (0.04, z)) for s, z in zip(sources, (-9, 20), strict=True)
    )
    for number in (0, 1, 2, 14):
        f.add("BinaryOp", x, y, opType=number, info=(0.07, 5))
    f.add("BinaryOp", x, y, activationType=1, info=(0.07, -20, -127, 100))
    f.add("BinaryOp", x, f.constant(0.73, info=(0.01, 0)), opType=2, info=(0.03, 1))
    f.add("Eltwise", x, y, type=1, info=(0.07, 5))
    f.add("ReLU", x)
    f.add("ReLU", x, info=(0.03, 0))
    f.add("ReLU6", x)
    f.add("PReLU", x, slopeCount=6, slope=rng.normal(size=6), info=(0.05, 3))
    f.add(
        "Scale",
        x,
        channels=6,
        scaleData=rng.normal(size=6),
        biasData=rng.normal(size=6),
        info=(0.06, 3),
    )
    f.add("UnaryOp", x, opType=29, tableInt8=rng.integers(-127, 128, 255), info=(0.01, 2))


@case
def int8_moves(f, rng):
    """Copies keep int8 where the scales agree, and otherwise go through float32."""
    source = image(f, rng, (0.03, 0))
    x, y, z = (int8_convolution(f, rng, source, 6, (s, 4)) for s in (0.04, 0.04, 0.05))
    for other, info in ((y, (0.04, 4)), (z, (0.06, -2))):
        int8_convolution(f, rng, f.add("Concat", x, other, axis=1, info=info), 12, (0.05, 1))
    turned = f.add("Transpose", f.add("ConvertTensor", x, dest=NCHW), f.constant([0, 1, 3, 2]))
    padded = f.add("Padding", turned, f.constant([[0, 0], [0, 0], [1, 2], [2, 0]]))
    int8_convolution(f, rng, f.add("ConvertTensor", padded, dest=NC4HW4), 6, (0.05, 1))
    for part in f.add("Slice", z, axis=1, dims=[3], count=2):
        int8_convolution(f, rng, part, 3, (0.05, 1))


def eltwise_int8():
    """Only older releases have the operator."""
    f, rng = MnnFile(), np.random.default_rng(0)
    a, b = (
        f.add("FloatToInt8", image(f, rng, shape=(1, 4, 9, 11)), tensorScale=[30] * 4)
        for _ in range(2)
    )
    ranges = {"inputQuan0": (0.02, 0.04), "inputQuan1": (0.02, 0.04), "outputQuan": (20, 40)}
    scales = {name: {"tensorScale": [rng.uniform(*ends)] * 4} for name, ends in ranges.items()}
    f.add("Int8ToFloat", f.add("EltwiseInt8", a, b, **scales), tensorScale=[1] * 4)
    return f
