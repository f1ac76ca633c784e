"""MNN's .mnn files: generated ones against the real runtime, and cases worked by hand."""

import numpy as np
import pytest

import bittrue
from bittrue import InvalidModel, LimitExceeded, Unsupported
from bittrue.formats import read_model
from support.case import assert_close, assert_informative, assert_same
from support.cases.mnn_cases import CASES, common, dense, eltwise_int8, mnn_case
from support.models.vendor_files import NHWC, MnnFile
from support.oracles import vendors


def assert_equals_the_runtime(pieces, runtime, tolerance, backend="reference"):
    answers = vendors.run(runtime, [(bytes(piece), piece.feeds) for _, piece in pieces])
    for (label, piece), theirs in zip(pieces, answers, strict=True):
        model = bittrue.load(bytes(piece), backend=backend, threads=1)
        ours = model.trace(piece.feeds)
        for spec in model.outputs:
            assert_close(ours[spec.name], theirs[spec.name], tolerance, label)
        for name in ours.keys() & {key.removeprefix("kernel:") for key in theirs if ":" in key}:
            assert_informative(ours[name])
            assert_same(ours[name], theirs[f"kernel:{name}"], label)


@pytest.mark.parametrize("name", CASES)
def test_equals_the_runtime(name):
    tolerance = 0 if "int8" in name else 1e-4 if name == "float32_elementwise" else 1e-5
    assert_equals_the_runtime(list(mnn_case(name).pieces()), vendors.MNN, tolerance)


def test_eltwise_int8_equals_the_last_runtime_that_has_it():
    assert_equals_the_runtime(list(eltwise_int8().pieces()), vendors.OLD_MNN, 0, "native")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if "int8" in name])
def test_int8_files_run_on_native_kernels(name):
    file = mnn_case(name)
    native, reference = (
        bittrue.load(bytes(file), backend=x).run(file.feeds) for x in ("native", "reference")
    )
    assert_same(list(native.values()), list(reference.values()))


def old_form(**changes):
    """Doubles its input's quantized values. Int8ToFloat's scale is a half."""
    f = MnnFile()
    x = f.add("FloatToInt8", f.input(np.float32([[[[-40, -0.25, 0.75, 40]]]])), tensorScale=[2])
    given = {"weight": [4], "bias": [0], "scale": [0.5]} | changes
    f.add(
        "Int8ToFloat",
        f.add("ConvInt8", x, common=common(1, 1), symmetricQuan=given),
        tensorScale=[0.5],
    )
    return f


def test_the_old_form_clamps_at_minus_128_and_the_npu_at_minus_127(backend):
    f = old_form()
    for profile, lowest in ((None, -64), ("Dequantize=mnn-npu,mnn", -63.5)):
        model = bittrue.load(bytes(f), profile, backend)
        assert model.run(f.feeds)["t3"].ravel().tolist() == [lowest, -1, 2, 63.5]
    assert model.trace(f.feeds)["t1"].ravel().tolist() == [-80, -1, 2, 80]


def test_ports_and_traces_have_the_files_names_and_shapes():
    f, image = MnnFile(), np.arange(24).reshape(1, 2, 3, 4)
    x = f.add("Convolution", f.input(image), common=common(5, 1), weight=np.ones(10))
    f.add("ConvertTensor", x, dest=NHWC)
    model = bittrue.load(bytes(f), backend="reference")
    assert model.profile == "mnn"
    assert [(x.name, x.shape) for x in (*model.inputs, *model.outputs)] == [
        ("t0", (1, 2, 3, 4)),
        ("t2", (1, 3, 4, 5)),
    ]
    traced = model.trace(f.feeds)
    assert list(traced) == ["t1", "t2"]
    assert_same(traced["t1"], np.float32(image.sum(1, keepdims=True).repeat(5, 1)))
    assert model.run({"t0": np.zeros((3, 2, 3, 4), np.float32)})["t2"].shape == (3, 3, 4, 5)


def test_quant_info_decides_what_runs_in_int8():
    f, info = MnnFile(), (0.5, 0)
    x = f.input(np.float32([[[[0.3, 1.1]]]]), info=info)
    f.add("BinaryOp", x, x, info=info)
    f.add("Eltwise", x, x, type=1, info=info)
    f.add("BinaryOp", x, x)
    outputs = bittrue.load(bytes(f), backend="reference").run(f.feeds)
    assert_same(np.concatenate(list(outputs.values())).ravel(), [1, 2, 0.6, 2.2, 0.6, 2.2])


def test_unknown_operators_are_listed_by_mnns_names():
    f = MnnFile()
    f.add("GridSample", f.add("LSTM", f.add("LSTM", f.input(np.zeros(1)))))
    with pytest.raises(Unsupported, match=r"LSTM: .* \(node 1 and 1 more\) \| GridSample: "):
        bittrue.load(bytes(f))


def convolution(**given):
    f = MnnFile()
    f.add("Convolution", f.input(np.zeros((1, 2, 1, 1))), common=common(2, 1), **given)
    return f


def applied(op, **given):
    f = MnnFile()
    f.add(op, f.input(np.zeros((1, 2, 3, 3))), **given)
    return f


def with_input(dims):
    f = MnnFile()
    f.add("ReLU", f.add("Input", dims=dims))
    return f


CODED = dense(np.array([[1, 2], [3, 1]])) | {"alpha": [1, 1]}
HUGE = [2, 255, 255, 255, 255, 0, 0, 0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("file", "error", "message"),
    [
        (convolution(), InvalidModel, r"node 1 \(Convolution\): it has no weights"),
        (convolution(weight=[1, 2, 3]), InvalidModel, "3 weights"),
        (
            convolution(quanParameter=CODED | {"buffer": CODED["buffer"][:-1]}),
            InvalidModel,
            "end too soon",
        ),
        (
            convolution(quanParameter=CODED | {"buffer": [*CODED["buffer"][:-1], 255]}),
            InvalidModel,
            "value 3 of 3",
        ),
        (convolution(quanParameter=CODED | {"alpha": [1] * 3}), InvalidModel, "3 scales for 4"),
        (
            convolution(quanParameter=CODED | {"type": 2, "buffer": HUGE}),
            LimitExceeded,
            "times the file's size",
        ),
        (convolution(external=[0, 16, 8]), Unsupported, "another file"),
        (old_form(winogradAttr=[1]), Unsupported, "Winograd"),
        (applied("UnaryOp", opType=27), Unsupported, r"\(UnaryOp\): the operation ERFINV"),
        (applied("ReLU", info=(np.nan, 0)), InvalidModel, "'t1' has scale nan"),
        (applied("Interp", resizeType=1, heightScale=1e8, widthScale=1), LimitExceeded, "limit"),
        (with_input([1, 3, -1, -1]), Unsupported, "only its first size may be free"),
    ],
)
def test_refusals(file, error, message):
    with pytest.raises(error, match=message):
        bittrue.load(bytes(file))


def test_truncation_at_every_length():
    content = bytes(old_form())
    # The last bytes are padding, or an operator's name.
    for length in range(len(content) - 16):
        with pytest.raises(InvalidModel):
            read_model(content[:length])
