"""What a default session of ONNX Runtime does to a graph, as far as that changes its results."""

from functools import partial

import numpy as np

from bittrue.formats.onnx.halves import has_half_kernel
from bittrue.formats.onnx.rewrites import (
    cleanup,
    functions,
    layout,
    pairs,
    products,
    qdq,
    weight_only,
)
from bittrue.formats.onnx.rewrites.wiring import DEQUANTIZE, Folded, Probe, rewrite
from bittrue.formats.onnx.source import Name, Source

_QUANTIZERS = (
    "QuantizeLinear",
    "DequantizeLinear",
    "QuantizeMatMul",
    "QAttention",
    "MatMulNBits",
    "PackedMatMul",
)


def optimize(source: Source, probe: Probe, folded: Folded) -> None:
    """The order is the runtime's."""
    with np.errstate(all="ignore"):
        cleanup.share_conversions(source)
        cleanup.bypass_copies(source)
        rewrite(source, cleanup.quotient)
        pairs.merge_double_pairs(source)
        if _is_quantized(source):
            rewrite(source, partial(products.matmul_add, probe))
        rewrite(source, functions.gelu)
        rewrite(source, partial(functions.layer_norm, probe))
        if any(node.op == DEQUANTIZE for node in source.nodes):
            pairs.normalize_pairs(source)
            qdq.fuse_groups(source)
            rewrite(source, partial(weight_only.quantized_ahead, folded))
            rewrite(source, weight_only.n_bits)
        rewrite(source, partial(functions.rms_norm, probe))
        # The runtime must know every size but the batch.
        if not any(-1 in (port.sizes or ())[1:] for port in source.inputs):
            rewrite(source, partial(functions.skip_layer_norm, probe))
        rewrite(source, weight_only.n_bits_bias)
        rewrite(source, functions.fast_gelu)
        rewrite(source, products.scaled_matmul)
        layout.mark_resizes(source)
    cleanup.restore_names(source)
    note_kernels(source, is_optimized=True)


def _is_quantized(source: Source) -> bool:
    return any(node.op.endswith(_QUANTIZERS) for node in source.nodes)


def note_kernels(source: Source, is_optimized: bool) -> None:
    """Tells each node what the runtime's choice of its kernel depends on."""
    is_quantized = _is_quantized(source)
    rewrite(source, weight_only.unfused)
    rewrite(source, weight_only.looked_up)
    constants: set[Name] = {"", *source.constants}
    halves = {
        name for node in filter(has_half_kernel, source.nodes) for name in node.inputs if name
    }
    halves.update(port.name for port in source.outputs)
    for node in source.nodes:
        node.is_in_quantized_graph, node.is_optimized = is_quantized, is_optimized
        node.feeds_only_float32 = halves.isdisjoint(node.outputs)
        node.has_packed_weights = node.input(1) in constants and (is_optimized or node.op != "Conv")
        # The runtime folds constants, but never through a DequantizeLinear.
        if is_optimized and node.op != DEQUANTIZE and constants.issuperset(node.inputs):
            constants.update(node.outputs)
