"""Slicing, packing, gathering, padding and shape operators."""

import tflite

from bittrue.formats.tflite.schema import Builtin, Option, named_options, names_of

_BLOCK = named_options("block_size")
_MASKS = named_options(
    "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"
)
_SIZE_TYPES = {tflite.TensorType.INT32: "INT32", tflite.TensorType.INT64: "INT64"}

BUILTINS = (
    Builtin("BATCH_TO_SPACE_ND", "BatchToSpaceNd"),
    Builtin("BITCAST", "Bitcast"),
    Builtin("BROADCAST_ARGS", "BroadcastArgs"),
    Builtin("BROADCAST_TO", "BroadcastTo", version=2),
    Builtin("DEPTH_TO_SPACE", "DepthToSpace", "DepthToSpaceOptions", _BLOCK),
    Builtin("DYNAMIC_UPDATE_SLICE", "DynamicUpdateSlice"),
    Builtin("EMBEDDING_LOOKUP", "EmbeddingLookup"),
    Builtin("EXPAND_DIMS", "ExpandDims"),
    Builtin("FILL", "Fill"),
    Builtin("GATHER", "Gather", "GatherOptions", named_options("axis", "batch_dims")),
    Builtin("GATHER_ND", "GatherNd"),
    Builtin("MATRIX_DIAG", "MatrixDiag"),
    Builtin("MATRIX_SET_DIAG", "MatrixSetDiag"),
    Builtin(
        "MIRROR_PAD",
        "MirrorPad",
        "MirrorPadOptions",
        (Option("mode", ("Mode",), names_of(tflite.MirrorPadMode)),),
    ),
    Builtin("ONE_HOT", "OneHot", "OneHotOptions", named_options("axis")),
    Builtin("PACK", "Pack", "PackOptions", named_options("axis", "values_count")),
    Builtin("PADV2", "PadV2"),
    Builtin("RANGE", "Range"),
    Builtin("RANK", "Rank"),
    Builtin(
        "REVERSE_SEQUENCE",
        "ReverseSequence",
        "ReverseSequenceOptions",
        named_options("seq_dim", "batch_dim"),
    ),
    Builtin("REVERSE_V2", "ReverseV2"),
    Builtin("SCATTER_ND", "ScatterNd"),
    Builtin("SHAPE", "Shape", "ShapeOptions", (Option("out_type", ("OutType",), _SIZE_TYPES),)),
    Builtin("SLICE", "Slice"),
    Builtin("SPACE_TO_BATCH_ND", "SpaceToBatchNd"),
    Builtin("SPACE_TO_DEPTH", "SpaceToDepth", "SpaceToDepthOptions", _BLOCK),
    Builtin(
        "SPARSE_TO_DENSE",
        "SparseToDense",
        "SparseToDenseOptions",
        named_options("validate_indices"),
    ),
    Builtin("SPLIT", "Split", "SplitOptions", named_options("num_splits")),
    Builtin("SPLIT_V", "SplitV", "SplitVOptions", named_options("num_splits")),
    Builtin(
        "SQUEEZE",
        "Squeeze",
        "SqueezeOptions",
        (Option("squeeze_dims", ("SqueezeDims",), is_vector=True),),
    ),
    Builtin(
        "STRIDED_SLICE", "StridedSlice", "StridedSliceOptions", _MASKS + named_options("offset")
    ),
    Builtin("TILE", "Tile"),
    Builtin("UNPACK", "Unpack", "UnpackOptions", named_options("axis", "num")),
    Builtin("ZEROS_LIKE", "ZerosLike"),
)
