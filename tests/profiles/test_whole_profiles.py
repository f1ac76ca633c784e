"""What TFLite Micro, LiteRT's optimized kernels and its default interpreter run, we run alike."""

from dataclasses import replace

import numpy as np
import pytest

import bittrue
from bittrue import Tensor, TensorSpec
from bittrue.formats.tflite.reader import read_tflite
from bittrue.formats.tflite.writer import write_tflite
from support.case import Case, assert_close, assert_informative, assert_same, indexes, spec, tensor
from support.cases import elementwise_cases
from support.cases.seeded import MAKERS
from support.cases.sweeps import EVERY_VALUE, Sweep
from support.models.random_graphs import RandomGraph
from support.oracles import litert
from support.public_models import TFLITE_MODELS, litert_bytes, model_bytes, random_input

PROFILES = ("tflite-micro", "litert-optimized", "xnnpack")
INT8, UINT8 = Sweep("int8"), Sweep("uint8")
# Its result is not defined: the runtime reads parameters that it never set, or a bias as int64.
_UNDEFINED_IN_MICRO = {("Greater", "int16"), ("TransposeConv", "int16-bias32")}
# Floats out of range, which TFLite Micro converts with a bare cast.
_UNDEFINED_IN_MICRO |= {("Cast", "float32")}
# TFLite Micro has forms of these that LiteRT lacks.
_OWN_FORMS = {("AddN", "int8"), ("Cumsum", "int8"), ("SquaredDifference", "int16")}
_CELLS = ("SVDF", "UnidirectionalSequenceLSTM")


def real(profile, content, feeds):
    """The outputs by name, or None if the runtime refuses the model."""
    try:
        if profile != "tflite-micro":
            resolver = litert.DEFAULT if profile == "xnnpack" else litert.OPTIMIZED
            return litert.run(content, feeds, resolver)
        # Imported here, since it skips the test without the package.
        from support.oracles import tflite_micro

        graph = read_tflite(content)
        names = [graph.tensors[index].name for index in graph.outputs]
        return dict(zip(names, tflite_micro.run(content, feeds.values(), len(names)), strict=True))
    except (RuntimeError, ValueError):
        return None


def check(profile, case, backend="reference"):
    """Whether the runtime runs the case."""
    is_own = case.op in _CELLS or (case.op, case.inputs[0].data.dtype.name) in _OWN_FORMS
    found = real(profile, case.model(profile if is_own else None), case.feeds)
    if found is None:
        return False
    actual, expected = case.run(profile, backend), case.results(found)
    if case.op == "DetectionPostProcess":
        rows = _detected_rows(case, int(expected[3][0]))
        actual, expected = (
            [*(x[:, rows] for x in each[:3]), each[3]] for each in (actual, expected)
        )
    if isinstance(expected, list) or expected.dtype.kind != "f" or case.op == "Dequantize":
        assert_same(actual, expected, case)
    else:
        assert_close(actual, expected, 1e-5, case)
    return True


def _detected_rows(case, count):
    """The runtimes leave the other rows as they find them."""
    if case.attributes["use_regular_nms"]:
        return np.arange(count)
    each = case.attributes["max_classes_per_detection"]
    return np.flatnonzero(np.arange(count * each) % each < case.attributes["num_classes"])


def _has_result(profile, op, dtype, case):
    if (profile, op, dtype) == ("xnnpack", "Rsqrt", "float32"):
        # The cases hold zeros, for which XNNPACK's Newton step gives NaN.
        return False
    if profile != "tflite-micro":
        return (op, dtype) not in {("SVDF", "int8"), ("UnidirectionalSequenceLSTM", "int16")}
    is_unscaled = dtype == "int16" and op in ("Add", "Mul") and not case.output.quantization
    several_classes = op == "DetectionPostProcess" and (
        not case.attributes["use_regular_nms"] and case.attributes["max_classes_per_detection"] > 1
    )
    return (op, dtype) not in _UNDEFINED_IN_MICRO and not is_unscaled and not several_classes


@pytest.mark.slow
@pytest.mark.parametrize("profile", PROFILES)
def test_every_seeded_case_that_the_runtime_runs(profile):
    ran, failures = set(), []
    for (op, dtype), make in MAKERS.items():
        for seed in range(4):
            case = make(seed)
            try:
                if _has_result(profile, op, dtype, case) and check(profile, case):
                    ran.add((op, dtype))
            except (AssertionError, bittrue.Error) as error:
                failures.append(f"{op} {dtype} {seed}: {error!s:.150}")
    assert not failures, "\n".join(failures)
    assert len(ran) > (130 if profile == "tflite-micro" else 250)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("UnidirectionalSequenceLSTM", "int8"),
        ("UnidirectionalSequenceLSTM", "int16"),
        ("SVDF", "int8"),
        ("FullyConnected", "int16"),
        ("Relu6", "int8"),
    ],
)
def test_tflite_micros_own_kernels(op, dtype):
    for seed in range(3):
        assert check("tflite-micro", MAKERS[op, dtype](seed), "auto" if seed == 0 else "reference")


@pytest.mark.parametrize("seed", range(4))
def test_forms_that_only_tflite_micro_has(seed):
    """Keras's LayerNormalization becomes a SquaredDifference, in int16 too."""
    rng, backend = np.random.default_rng(seed), "reference" if seed else "auto"
    terms = [INT8.tensor(rng.integers(-128, 128, 300), 0.25, 5 * seed) for _ in range(2 + seed)]
    total = Case("AddN", terms, INT8.spec(0.5 + 0.3 * seed, -3), varying=range(len(terms)))
    rows = INT8.tensor(rng.integers(-128, 128, (9, 20)), 0.25, -7)
    order = {"exclusive": seed > 1, "reverse": seed % 2 == 1}
    running = Case("Cumsum", [rows, indexes(seed % 2)], INT8.spec(1 + 0.3 * seed, 4), order)
    for case in (total, running, elementwise_cases.MAKERS["SquaredDifference"](seed, "int16")):
        assert check("tflite-micro", case, backend)
        assert_informative(case.run("tflite-micro"))


def test_a_hard_swish_whose_multiplier_is_a_tie_in_float32_alone():
    values = tensor(np.arange(-128, 128), 0.06862148642539978, 22)
    case = Case("HardSwish", [values], spec(0.06298039108514786, 11))
    assert check("tflite-micro", case)
    assert (case.run("tflite-micro") != case.run("litert")).any()


@pytest.mark.parametrize("profile", ["litert-optimized", "xnnpack"])
def test_a_product_of_one_factor_is_a_copy(profile):
    for factors in (1, 2, 3):
        values = INT8.tensor(EVERY_VALUE[:252].reshape(-1, factors), 0.02, 3)
        case = Case("ReduceProd", [values, indexes([1])], INT8.spec(0.07, -9))
        assert check(profile, case)
        assert (case.run(profile) != case.run("litert")).any() == (factors == 1)


@pytest.mark.parametrize("backend", ["reference", "auto"])
@pytest.mark.parametrize("profile", ["litert-optimized", "xnnpack"])
def test_vectors_and_remainders_round_apart(profile, backend):
    case = Case("Quantize", [INT8.tensor(np.full(17, -6))], UINT8.spec(4))
    assert check(profile, case, backend)
    assert case.run(profile).tolist() == [127] * 16 + [126]
    scales = 0.8169132471084595, 6.607577347494953e-07, 1.0093789100646973
    case = UINT8.pairs("Add", scales, (-3, -62, 8))
    assert check(profile, case, backend)
    assert (case.run(profile) != case.run("litert")).any()


@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_the_last_channels_round_as_the_reference_does(backend):
    profile = "litert-optimized"
    case = INT8.totals("DepthwiseConv2D", (1, 1, 4), bias=[0] * 11)
    assert check(profile, case, backend)
    assert case.run(profile)[128 - 6].ravel().tolist() == [3 - 1] * 8 + [3 - 2] * 3
    image = INT8.tensor(np.broadcast_to(EVERY_VALUE.reshape(-1, 1, 1, 1), (256, 1, 1, 19)))
    case = Case("Mean", [image, indexes([1, 2])], INT8.spec(4), {"keep_dims": True})
    assert check(profile, case, backend)
    assert case.run(profile)[128 - 6].ravel().tolist() == [-1] * 16 + [-2] * 3


@pytest.mark.parametrize("shapes", [((300, 333),) * 2, ((9, 99, 37), (37,)), ((999, 1), (999, 21))])
@pytest.mark.parametrize("dtype", ["int16", "int8", "uint8"])
def test_add_with_a_tiny_input_scale(dtype, shapes):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    inputs = [
        Tensor(rng.integers(limits.min, limits.max, shape, dtype), bittrue.Quantization(scale))
        for shape, scale in zip(shapes, (0.5, 3.1e-7), strict=True)
    ]
    assert check(
        "litert-optimized", Case("Add", inputs, TensorSpec(dtype, bittrue.Quantization(1)))
    )


@pytest.mark.parametrize(("strides", "groups"), [((1, 1), 1), ((1, 2), 1), ((1, 1), 2)])
def test_xnnpack_quantizes_each_pixel_of_a_plain_hybrid_1x1(strides, groups):
    rng = np.random.default_rng(0)
    image, bias = (Tensor(rng.normal(0, 1, x).astype(np.float32)) for x in ((2, 5, 7, 38), 22))
    weights = rng.integers(-127, 128, (22, 1, 1, 38 // groups))
    inputs = [image, tensor(weights, rng.uniform(0.01, 0.02, 22), axis=0), bias]
    case = Case("Conv2D", inputs, TensorSpec("float32"), {"strides": strides})
    assert check("xnnpack", case, "reference") and check("xnnpack", case, "auto")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "hybrid"])
def test_xnnpack_declines_a_transposed_filter_that_leaves_gaps(dtype):
    case = MAKERS["TransposeConv", dtype](123)
    assert case.attributes["padding"] == "SAME" and case.inputs[1].data.shape[2] == 2
    assert case.attributes["strides"][1] == 3 and check("xnnpack", case, "auto")


def test_an_output_shape_that_comes_at_run_time():
    case = MAKERS["TransposeConv", "int8"](0)
    content = case.but(varying=(0, 2)).model()
    feeds = {"input0": np.int32([7, 7, 7, 7]), **case.feeds}
    actual = bittrue.load(content, "tflite-micro", "reference").run(feeds)
    assert_same(actual["output"], real("tflite-micro", content, feeds)["output"])
    with pytest.raises(bittrue.InvalidInput, match=r"is \[7, 7, 7, 7\]; it must be"):
        bittrue.load(content, "litert", "reference").run(feeds)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("profile", PROFILES)
def test_random_graphs(profile, dtype):
    ran = 0
    for seed in range(12):
        graph = RandomGraph(seed, dtype, steps=6)
        content = graph.model()
        if expected := real(profile, content, graph.feeds):
            actual = bittrue.load(content, profile, "reference").run(graph.feeds)
            for name, values in expected.items():
                assert_same(actual[name], values, f"{name} of graph {seed}")
            ran += 1
    assert ran or (profile, dtype) == ("tflite-micro", "uint8")


@pytest.mark.parametrize("name", TFLITE_MODELS)
@pytest.mark.parametrize("profile", PROFILES)
def test_public_models(profile, name):
    content = model_bytes(name) if profile == "tflite-micro" else litert_bytes(name)
    graph = read_tflite(content)
    specs = [graph.tensors[index] for index in graph.inputs]
    feeds = {each.name: random_input(each, seed=1) for each in specs}
    # A softmax hides errors, so the last layers before it are outputs too.
    last = [index for node in graph.nodes[-4:] for index in node.outputs]
    if not graph.states:
        outputs = tuple(dict.fromkeys([*graph.outputs, *last]))
        content = write_tflite(replace(graph, outputs=outputs, output_aliases={}))
    expected = real(profile, content, feeds)
    if expected is None:
        assert profile == "tflite-micro"
        assert "uint8" in name or name.startswith(("movenet", "ssd"))
        return
    # Compiling every model under every profile would take minutes.
    backend = "auto" if name.endswith("lstm_int8") else "reference"
    actual = bittrue.load(content, profile, backend).run(feeds)
    for output, values in expected.items():
        assert_same(actual[output], values, output)


@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_the_remainder_moves_with_a_free_size(backend):
    graph = Case("Quantize", [INT8.tensor(np.zeros((1, 17)))], UINT8.spec(4)).graph()
    free = [TensorSpec(x.dtype, x.quantization, x.shape, x.name, (1, -1)) for x in graph.tensors]
    content = write_tflite(replace(graph, tensors=tuple(free)))
    model = bittrue.load(content, "litert-optimized", backend)
    for size in (17, 5, 35, 35, 48):
        feeds = {"input0": np.full((1, size), -6, np.int8)}
        assert_same(model.run(feeds)["output"], real("litert-optimized", content, feeds)["output"])


def test_enlarging_uint8_eight_times():
    """LiteRT has a kernel for just this."""
    image = UINT8.tensor(np.random.default_rng(0).integers(-128, 128, (1, 5, 4, 16)))
    case = Case(
        "ResizeBilinear", [image, indexes([40, 32])], UINT8.spec(), {"half_pixel_centers": True}
    )
    assert check("litert-optimized", case)


@pytest.mark.parametrize("shapes", [((37,), (37,)), ((5, 1), (5, 37)), ((5, 37), (37,))])
@pytest.mark.parametrize("sweep", [INT8, UINT8])
@pytest.mark.parametrize(("op", "scale"), [("Add", 300), ("Mul", 20)])
def test_results_beyond_16_bits_wrap_in_vectors(op, scale, sweep, shapes):
    rng = np.random.default_rng(0)
    inputs = [sweep.tensor(rng.integers(-128, 128, shape), scale) for shape in shapes]
    case = Case(op, inputs, sweep.spec(1, 9))
    assert check("litert-optimized", case, "auto" if shapes[0] == shapes[1] else "reference")
    assert (case.run("litert-optimized") != case.run("litert")).any()
