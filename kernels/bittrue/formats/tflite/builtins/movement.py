"""Slicing, packing, gathering, padding and shape operators."""

import tflite

from bittrue.formats.tflite.schema import Builtin, Option, names_of


def _options(*attributes: str) -> tuple[Option, ...]:
    """Attributes that are named after their fields."""
    return tuple(Option(name, (name.title().replace("_", ""),)) for name in attributes)


BUILTINS = (
    Builtin("BITCAST", "Bitcast"),
    Builtin("BROADCAST_TO", "BroadcastTo"),
    Builtin("EMBEDDING_LOOKUP", "EmbeddingLookup"),
    Builtin("EXPAND_DIMS", "ExpandDims"),
    Builtin("GATHER", "Gather", "GatherOptions", _options("axis", "batch_dims")),
    Builtin("GATHER_ND", "GatherNd"),
    Builtin(
        "MIRROR_PAD",
        "MirrorPad",
        "MirrorPadOptions",
        (Option("mode", ("Mode",), names_of(tflite.MirrorPadMode)),),
    ),
    Builtin("ONE_HOT", "OneHot", "OneHotOptions", _options("axis")),
    Builtin("PACK", "Pack", "PackOptions", _options("axis", "values_count")),
    Builtin("PADV2", "PadV2"),
    Builtin(
        "REVERSE_SEQUENCE",
        "ReverseSequence",
        "ReverseSequenceOptions",
        _options("seq_dim", "batch_dim"),
    ),
    Builtin("REVERSE_V2", "ReverseV2"),
    Builtin("SCATTER_ND", "ScatterNd"),
    Builtin(
        "SPARSE_TO_DENSE", "SparseToDense", "SparseToDenseOptions", _options("validate_indices")
    ),
    Builtin("SPLIT", "Split", "SplitOptions", _options("num_splits")),
    Builtin("SPLIT_V", "SplitV", "SplitVOptions", _options("num_splits")),
    Builtin(
        "SQUEEZE",
        "Squeeze",
        "SqueezeOptions",
        (Option("squeeze_dims", ("SqueezeDims",), is_vector=True),),
    ),
    Builtin("TILE", "Tile"),
    Builtin("UNPACK", "Unpack", "UnpackOptions", _options("axis", "num")),
)
