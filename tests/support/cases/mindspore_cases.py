"""Small .ms files. Each function of CASES fills an MsFile, given a random generator."""

from itertools import product

import numpy as np

from support.models.vendor_files import MsFile, bit_fields

CASES = {}
INDEXING, SPARSE, FSE, BITPACKING = range(1, 5)
QUANT_WEIGHT = 4


def case(function):
    CASES[function.__name__] = function
    return function


def mindspore_case(name, seed=0):
    file = MsFile()
    CASES[name](file, np.random.default_rng(seed))
    return file


def image(f, rng, info=None, shape=(1, 9, 11, 6)):
    """It leaves out 127, which the table of the runtime's Sigmoid lacks."""
    return f.input(
        rng.integers(-128, 127, shape, np.int8) if info else rng.normal(0, 1.5, shape), info
    )


def window(depth, channels, group=1, **more):
    sizes = {"kernel_size": [3, 3], "stride": [1, 1], "dilation": [1, 1], "pad_list": [0] * 4}
    return (
        {"format": 1, "in_channel": depth, "out_channel": channels, "group": group} | sizes | more
    )


def _poolings(f, x, info=None):
    for op, more in product(
        ("AvgPoolFusion", "MaxPoolFusion"),
        (
            {"is_global": True, "pad_mode": 2},
            {"pad_mode": 1},
            {"pad_mode": 2},
            {"pad": [1, 1, 1, 1]},
            {"kernel_size": [2, 2], "round_mode": 1},
        ),
    ):
        f.add(op, x, info=info, **{"kernel_size": [3, 3], "strides": [2, 2], "pad": [0] * 4} | more)


def entropy_coded(symbols, frequencies, centroids):
    """A tANS encoder, written as a search of the states. The frequencies add up to 64."""
    owners, place = [0] * 64, 0
    for symbol in np.repeat(range(len(frequencies)), frequencies):
        owners[place], place = symbol, (place + 43) % 64
    states_of = [[n for n in range(64) if owners[n] == s] for s in range(len(frequencies))]
    state, fields = 0, []
    for symbol in symbols:
        bits = next(n for n in range(7) if (state + 64) >> n < 2 * frequencies[symbol])
        fields.append((state % 2**bits, bits))
        state = states_of[symbol][((state + 64) >> bits) - frequencies[symbol]]
    text = "".join(f"{value:0{bits}b}" for value, bits in (*fields, (state, 6)) if bits)
    held = len(text) % 64
    text += "0" * (64 - held)
    chunks = np.array([int(text[n : n + 64], 2) for n in range(0, len(text), 64)], "<u8")
    header = np.array([len(frequencies), 6, len(chunks), 0], "<u2")
    parts = header, np.array(frequencies, "<u4"), np.array(centroids, "<f4"), chunks
    return list(b"".join(each.tobytes() for each in parts) + bytes([held]))


def weight_codings(f, rng, shape):
    """For each coding: a constant, and the float32 values that it stands for."""
    scales, zeros = (
        rng.uniform(0.01, 0.02, shape[0]).astype(np.float32),
        rng.integers(-3, 3, shape[0]),
    )
    column = (-1, *[1] * (len(shape) - 1))

    def coded(values, bits, coding=0, data=None):
        more = {} if data is None else {"data": data, "weightQuantCompressType": coding}
        each = {"numBits": bits, "varCorr": 1.25, "meanCorr": 0.125}
        constant = f.constant(
            values.astype(np.int8 if bits <= 8 else np.int16), (scales, zeros), each=each, **more
        )
        return constant, (values - zeros.reshape(column)) * scales.reshape(column) * 1.25 + 0.125

    codings = {"plain": coded(rng.integers(-128, 128, shape), 8)}
    for bits in (3, 4, 11):
        values = rng.integers(0, 2**bits, shape)
        packed = np.packbits(bit_fields(values, bits, "little"), bitorder="little")
        codings[f"{bits} bits"] = coded(values - 2 ** (bits - 1), bits, BITPACKING, packed)
    table, picks = np.array([-90, -7, 5, 33, 101]), rng.integers(0, 5, shape)
    listed = bit_fields([5, *table + 128], 8)
    codings["indexing"] = coded(
        table[picks], 8, INDEXING, np.packbits(listed + bit_fields(picks, 3))
    )
    is_kept = rng.random(shape) < 0.4
    gaps = np.diff(np.flatnonzero(is_kept), prepend=-1) - 1
    bits = bit_fields(6, 8) + bit_fields(len(gaps), 32) + listed
    bits += bit_fields(picks[is_kept], 3) + bit_fields(gaps, 6)
    values = np.where(is_kept, table[picks], zeros.reshape(column))
    codings["sparse"] = coded(values, 8, SPARSE, np.packbits(bits))
    centroids, picks = np.array([-0.5, 0, 0.25, 1.5]), rng.integers(0, 4, shape)
    data = entropy_coded(picks.flat, [9, 40, 14, 1], centroids)
    codings["entropy"] = (
        f.constant(centroids[picks], data=data, weightQuantCompressType=FSE),
        centroids[picks],
    )
    return codings


@case
def coded_weights(f, rng):
    """The wheel fails to load a convolution with such weights, but not a Gather."""
    rows = f.input(np.int32([1, 0, 1, 1, 0]))
    for weights, _ in weight_codings(f, rng, (2, 72)).values():
        f.add("Gather", weights, rows, f.constant([0]), quant_type=QUANT_WEIGHT)


@case
def float32_products(f, rng):
    def normal(*shape):
        return f.constant(rng.normal(size=shape))

    x = image(f, rng)
    for more in (
        {"pad_mode": 1, "stride": [2, 2], "activation_type": 1},
        {"pad_list": [0, 1, 2, 1], "stride": [1, 2], "activation_type": 3},
        {"pad_mode": 2, "dilation": [2, 1]},
    ):
        for group in (1, 2, 6):
            f.add(
                "Conv2DFusion",
                x,
                normal(6, 3, 3, 6 // group),
                normal(6),
                **window(6, 6, group, **more),
            )
        for group, channels in ((1, 5), (6, 6)):
            given = window(
                6, channels, group, output_paddings=[0, 0], **more | {"dilation": [1, 1]}
            )
            f.add(
                "Conv2dTransposeFusion",
                x,
                normal(6, 3, 3, channels // group),
                normal(channels),
                **given,
            )
    f.add("FullConnection", x, normal(5, 66), normal(5), has_bias=True, activation_type=1)
    f.add("FullConnection", x, normal(5, 66), use_axis=True, axis=2)
    f.add("MatMulFusion", x, normal(5, 6), normal(5), transpose_b=True)
    f.add("MatMulFusion", x, x, transpose_a=True, activation_type=3)


@case
def float32_elementwise(f, rng):
    x, positive = image(f, rng), f.input(rng.uniform(0.1, 1.4, (1, 9, 11, 6)))
    row, gains = f.constant(rng.normal(size=6)), f.constant(rng.uniform(1, 2, 6))
    for op in ["Abs", "Neg", "Ceil", "Floor", "Sin", "Cos", "Square", "Erf"]:
        f.add(op, x)
    for op in ["Log", "Sqrt", "Rsqrt", "Reciprocal"]:
        f.add(op, positive)
    for op in ["Maximum", "Minimum", "FloorDiv", "FloorMod", "SquaredDifference", "RealDiv"]:
        f.add(op, x, positive)
    for op in ["AddFusion", "SubFusion", "MulFusion", "DivFusion"]:
        f.add(op, x, row, activation_type=3)
    for number in (1, 2, 3, 4, 5, 9, 10, 12, 13, 16, 18, 19):
        f.add("Activation", x, activation_type=number, alpha=0.3, min_val=-1, max_val=2)
    for mode in range(3):
        f.add("Eltwise", x, positive, mode=mode)
    f.add("BiasAdd", x, row)
    f.add("PReLUFusion", x, row)
    f.add("ScaleFusion", x, gains, row, axis=-1, activation_type=1)
    f.add(
        "FusedBatchNorm",
        x,
        row,
        gains,
        f.constant(rng.normal(size=6)),
        f.constant(rng.uniform(1, 2, 6)),
    )
    f.add("ExpFusion", x)
    f.add("PowFusion", positive, f.constant([1.5]), scale=2, shift=1)
    f.add("Cast", x, f.constant([34]), dtype="int32")


@case
def float32_reductions(f, rng):
    x = image(f, rng)
    _poolings(f, x)
    for method, mode in product(range(2), range(3)):
        f.add("Resize", x, f.constant([14, 7]), method=method, coordinate_transform_mode=mode)
    for mode in range(7):
        f.add("ReduceFusion", x, f.constant([1, -1]), mode=mode, keep_dims=mode % 2, coeff=1)
    f.add("Softmax", x, axis=[1])
    f.add("LogSoftmax", x, axis=-1)
    row = f.constant(rng.normal(size=6))
    f.add(
        "LayerNormFusion",
        x,
        row,
        row,
        begin_norm_axis=3,
        begin_params_axis=3,
        elementwise_affine=True,
    )
    f.add("ArgMaxFusion", x, axis=3, top_k=1, keep_dims=True, dtype="int32")


@case
def moves(f, rng):
    x, c = image(f, rng, shape=(1, 4, 6, 8)), f.constant
    f.add("Reshape", f.add("Transpose", x, c([0, 3, 1, 2])), c([0, -1, 2]))
    f.add("Flatten", x)
    f.add("Squeeze", f.add("Unsqueeze", x, axes=[0]), axes=[1])
    f.add("ExpandDims", x, c([2]))
    f.add("Concat", x, x, axis=-1)
    f.add("Unstack", f.add("Stack", x, x, axis=2), axis=1, count=4)
    f.add("Split", x, axis=3, size_splits=[3, 1, 4], output_num=3, count=3)
    f.add("SliceFusion", x, c([0, 1, 2, 0]), c([1, 3, -1, 4]), axes=[0, 1, 2, 3])
    f.add("StridedSlice", x, c([0, 1, 2, 0]), c([1, 4, 3, 8]), c([1, 2, 1, 3]), shrink_axis_mask=4)
    f.add("Crop", x, image(f, rng, shape=(1, 2, 3, 8)), axis=1, offsets=[1, 2, 0])
    for mode in range(3):
        f.add(
            "PadFusion", x, c([[0, 0], [1, 2], [2, 0], [0, 0]]), padding_mode=mode, constant_value=2
        )
    f.add("Gather", x, c([3, 0, 2]), c([2]))
    f.add("TileFusion", x, c([1, 1, 2, 3]))
    f.add("SpaceToDepth", x, block_size=2, format=1)


@case
def int8_network(f, rng):
    """A residual block with Sub and Tanh in it, between float32 ports."""

    def convolution(source, source_scale, group, info, **more):
        scales = rng.uniform(0.5, 1, 6) * np.sqrt(group) / 500
        weights = f.constant(rng.integers(-127, 128, (6, 3, 3, 6 // group), np.int8), (scales, 0))
        bias = f.constant(
            rng.integers(-999, 999, 6), (scales * source_scale, 0), each={"numBits": 32}
        )
        return f.add(
            "Conv2DFusion",
            source,
            weights,
            bias,
            info=info,
            **window(6, 6, group, pad_mode=1, **more),
        )

    x = f.add("QuantDTypeCast", image(f, rng), src_t=43, dst_t=32, info=(0.03, -4))
    y = convolution(convolution(x, 0.03, 1, (0.02, -100), activation_type=1), 0.02, 6, (0.025, 9))
    difference = f.add("SubFusion", x, y, info=(0.05, 3))
    curve = f.add("Activation", difference, activation_type=10, info=(1 / 128, 0))
    gated = f.add("MulFusion", curve, x, info=(0.03, -60))
    joined = f.add("AddFusion", gated, y, activation_type=1, info=(0.04, -110))
    rows = f.add("Reshape", joined, f.constant([9, 66]), info=(0.04, -110))
    weights = f.constant(rng.integers(-127, 128, (10, 66), np.int8), (0.002, 0))
    logits = f.add("FullConnection", rows, weights, info=(0.06, 5))
    shares = f.add("Softmax", logits, axis=[-1], info=(1 / 256, -128))
    f.add("QuantDTypeCast", shares, src_t=32, dst_t=43)


@case
def int8_sums(f, rng):
    """Runs shorter than a vector, of whole vectors, and with a rest."""
    for a, b in (
        ((15,), (15,)),
        ((64, 64), (64, 64)),
        ((7, 41), (7, 41)),
        ((9, 40), (40,)),
        ((99,), (1,)),
    ):
        for scales in (rng.uniform(0.01, 0.1, 3), (0.25, 0.5, 1)):
            infos = [(scale, rng.integers(-20, 20)) for scale in scales]
            f.add(
                "AddFusion", image(f, rng, infos[0], a), image(f, rng, infos[1], b), info=infos[2]
            )


@case
def int8_functions(f, rng):
    info = (0.05, -7)
    x, c = image(f, rng, info, (1, 9, 11, 27)), f.constant
    _poolings(f, x, info)
    _poolings(f, x, (0.08, 4))
    for number, output in (
        (1, (0.03, -90)),
        (1, (0.11, 7)),
        (3, (0.04, -90)),
        (2, (1 / 256, -128)),
    ):
        f.add("Activation", x, activation_type=number, info=output)
    for scale in (0.02, 0.1, 0.2, 0.4):
        f.add("Softmax", image(f, rng, (scale, 3), (40, 4)), axis=[-1], info=(1 / 256, -128))
    f.add("Concat", x, x, axis=3, info=info)
    f.add("Transpose", x, c([0, 3, 1, 2]), info=info)
    f.add("PadFusion", x, c([[0, 0], [1, 2], [2, 0], [0, 0]]), info=info)
    f.add("Split", x, axis=3, size_splits=[3, 24], output_num=2, count=2, info=info)
    f.add("SliceFusion", x, c([0, 1, 2, 0]), c([1, 3, -1, 4]), axes=[0, 1, 2, 3], info=info)
    f.add("StridedSlice", x, c([0, 1, 2, 0]), c([1, 4, 3, 8]), c([1, 2, 1, 3]), info=info)
