"""ONNX's own node tests, for every operator that the importer claims."""

import re
import warnings
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

import bittrue
from bittrue.formats.onnx.conversion import converters
from support.oracles import onnxruntime as oracle
from support.oracles.onnxruntime import onnx

# ONNX's cases feed these at run time. They decide a rank, so here they become initializers.
CONSTANT_FROM = {
    **dict.fromkeys(("Squeeze", "Unsqueeze", "Dropout"), 1),
    **dict.fromkeys(("Slice", "Pad"), 3),
    "DFT": 2,
    **{op: 1 for op in converters() if op.startswith("Reduce")},
}

# A case with any other datatype may be refused: narrower types, strings, sequences and
# so on cannot be read, and float64 and uint64 are only moved and cast.
DATATYPES = {
    "bool",
    "float16",
    "float32",
    "int64",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32)),
}
# These must be refused as unsupported.
REFUSED = {
    "pool_[123]d_dilations": "pooling windows have no gaps",
    "maxpool_with_argmax": "MaxPool has no output of indexes",
    "batchnorm_.*training_mode": "inference only",
    "training_dropout": "inference only",
    "gathernd_.*(batch_dim1|selected_kv)": "GatherND has no batch axes",
    "pow_types_int.._float32": "an integer base takes an integer exponent",
    "einsum_.*(diagonal|trace)": "Einsum takes no diagonals",
    "resize_.*antialias": "Resize has no antialiasing filter",
    "roialign_mode_max": "RoiAlign only averages",
    "scan_sum$": "Scan had another form in opset 8",
    "scatter.*_mean": "a scatter takes no mean",
    "resize_tf_crop": "Resize does not crop",
    "resize_.*not_(larger|smaller)": "Resize has no policy for the aspect ratio",
}
# These run, and give another result than ONNX's reference evaluator.
DIFFERENT = {
    "logsoftmax_small_log_probability_float32": "the sum is rounded before its logarithm",
}

# No result of these is the right one.
RANDOM = re.compile("Random|Bernoulli")
CLAIMED = sorted(op for op in converters() if onnx.defs.has(op) and not RANDOM.match(op))


@cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        single = [each for each in collect_testcases(None) if len(each.model.graph.node) == 1]
    return [each for each in single if not RANDOM.match(each.model.graph.node[0].op_type)]


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def run_case(case):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    (node,), (inputs, outputs) = model.graph.node, case.data_sets[0]
    # A case names the opset in which its operator last changed.
    model.opset_import[0].version = max(model.opset_import[0].version, 7)
    feeds = dict(zip((each.name for each in model.graph.input), inputs, strict=True))
    for name in filter(None, node.input[CONSTANT_FROM.get(node.op_type, len(node.input)) :]):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(as_array(feeds.pop(name)), name)
        )
    loaded = bittrue.load(model.SerializeToString(), backend="reference", threads=1)
    results = loaded.run({name: as_array(each) for name, each in feeds.items()})
    # Where a transform is zero, the runtime and bittrue leave the noise of their float32 sums.
    atol = 1e-6 * np.abs(outputs[0]).max() if node.op_type in ("DFT", "STFT") else case.atol
    for actual, expected in zip(results.values(), map(as_array, outputs), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, case.rtol, atol, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def has_covered_datatypes(case):
    graph = case.model.graph
    numbers = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}
    return numbers <= {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(x)) for x in DATATYPES}


def listed(table, case):
    return any(re.search(pattern, case.name) for pattern in table)


@pytest.mark.parametrize("op", CLAIMED)
@pytest.mark.slow
def test_node_cases(op):
    wrong, passed = [], 0
    for case in (each for each in cases() if each.model.graph.node[0].op_type == op):
        try:
            run_case(case)
            outcome, detail = "passes", ""
            passed += 1
        except bittrue.Unsupported as refusal:
            outcome, detail = "refused", str(refusal)
        except (AssertionError, bittrue.Error) as failure:
            outcome, detail = "differs", str(failure)
        if outcome == "refused" and not has_covered_datatypes(case):
            continue
        wanted = "refused" if listed(REFUSED, case) else "passes"
        if outcome != ("differs" if listed(DIFFERENT, case) else wanted):
            wrong.append(f"{case.name} {outcome}: {' '.join(detail.split())[:170]}")
    assert not wrong, "\n".join(wrong)
    # Sequences are neither inputs nor outputs here, so no one node can show them.
    assert passed or "Sequence" in op


@pytest.mark.slow
def test_every_case_passes_or_is_refused():
    """Prints the share that docs/onnx.md gives."""
    passed = 0
    for case in (each for each in cases() if not listed(DIFFERENT, each)):
        with suppress(bittrue.Unsupported):
            run_case(case)
            passed += 1
    print(f"{passed} of {len(cases())} cases pass")
    assert passed >= 930


@pytest.mark.slow
def test_a_case_that_differs_gives_the_runtimes_result():
    for case in (each for each in cases() if listed(DIFFERENT, each)):
        feeds = {case.model.graph.input[0].name: case.data_sets[0][0][0]}
        actual = bittrue.load(case.model.SerializeToString(), backend="reference").run(feeds)
        for name, expected in oracle.run(case.model, feeds).items():
            np.testing.assert_allclose(actual[name], expected, case.rtol, case.atol)


def test_every_exception_names_a_case():
    for pattern in (*REFUSED, *DIFFERENT):
        assert any(listed([pattern], case) for case in cases()), pattern
