"""ONNX's node tests again, with every size of their first input left free."""

import copy

import pytest

import bittrue
from onnx_import.test_node_cases import CLAIMED, cases, listed, run_case

# These are refused at load, for want of a fixed size.
EXCEPTIONS = {
    "constantofshape": "the input's length is a rank",
    "_conv_with": "the weights are inputs, so nothing says how many channels the image has",
    "convtranspose_(output|kernel)_shape": "the crops follow from the input's size",
    "_blocked|rotary_embedding": "a block, or half of a head, needs a fixed size",
    "_crd_mode": "the order of the channels follows from their count",
    "negative_pad_wrap": "it crops the batch, which is taken for 1 at load",
    "reshape_(.*_dims|one_dim|allowzero)": "no equal sizes have that product",
}


def with_free_sizes(case):
    case = copy.copy(case)
    case.model = copy.deepcopy(case.model)
    for each in case.model.graph.input[:1]:
        sizes = each.type.tensor_type.shape.dim
        # Attention's heads are fixed, in number and size.
        is_attention = case.model.graph.node[0].op_type == "Attention"
        for axis in (0, len(sizes) - 2) if is_attention else range(len(sizes)):
            sizes[axis].dim_param = f"size{axis}"
    return case


@pytest.mark.slow
@pytest.mark.parametrize("op", CLAIMED)
def test_what_passes_with_fixed_sizes_passes_with_free_ones(op, monkeypatch, caplog):
    load, wrong = bittrue.load, []
    own = [each for each in cases() if each.model.graph.node[0].op_type == op]
    # Attention has many cases, and each compiles many kernels.
    for case in own[:: 7 if op == "Attention" else 1]:
        try:
            run_case(case)
        except (AssertionError, bittrue.Error):
            continue
        with monkeypatch.context() as patched:
            patched.setattr(bittrue, "load", lambda content, **_: load(content, threads=1))
            try:
                run_case(with_free_sizes(case))
            except bittrue.Error as error:
                wrong += [] if listed(EXCEPTIONS, case) else [f"{case.name}: {error!r:.170}"]
    # Some cases are empty, or broadcast a size of 1, and those shapes may leave the compiled code.
    wrong += [each for each in caplog.messages if not each.startswith("inputs of shapes")]
    assert not wrong, "\n".join(wrong)
