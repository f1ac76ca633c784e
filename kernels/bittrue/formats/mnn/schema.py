"""The parts of MNN's schema that several modules use. A converter declares its own parameters."""

from bittrue.formats.flatbuffer import TEXT, UNION, Fields

NCHW, NHWC, NC4HW4 = 0, 1, 2
DT_FLOAT, DT_INT8, DT_HALF = 1, 6, 19
# The runtime holds 64-bit numbers and booleans in 32 bits.
DTYPES = {1: "float32", 2: "float32", 3: "int32", 4: "uint8", 6: "int8", 9: "int32", 10: "int32"}

_QUANT_INFO: Fields = {
    "scale": (0, "f4"),
    "zero": (1, "f4"),
    "min": (2, "f4", -128),
    "max": (3, "f4", 127),
    "type": (4, "i4"),
}
_OP: Fields = {
    "inputIndexes": (0, ["i4"]),
    "main_type": (1, "u1"),
    "main": (2, UNION),
    "outputIndexes": (4, ["i4"]),
    "type": (5, "i4"),
    "defaultDimentionFormat": (6, "i1", NHWC),
}
NET: Fields = {
    "extraTensorDescribe": (1, [{"index": (1, "i4"), "quantInfo": (4, _QUANT_INFO)}]),
    "oplists": (3, [_OP]),
    "outputName": (4, [TEXT]),
    "tensorName": (7, [TEXT]),
}
QUANTIZED_FLOAT: Fields = {
    "weight": (0, ["i1"]),
    "bias": (1, ["i4"]),
    "scale": (2, ["f4"]),
    "tensorScale": (3, ["f4"]),
    "nbits": (5, "i4", 8),
    "zeroPoint": (6, "i1"),
    "outputZeroPoint": (7, "i1"),
    "clampMin": (8, "i1", -128),
    "clampMax": (9, "i1", 127),
    "winogradAttr": (10, ["i4"]),
    "outputDataType": (11, "i4", DT_INT8),
    "floatzeros": (12, ["f4"]),
}

# Each run of names counts up from its key.
_OP_TYPES = {
    0: (
        "AbsVal QuantizedAdd ArgMax AsString InstanceNorm BatchToSpaceND Copy BinaryOp Bnll Cast "
        "Concat Const Convolution ConvolutionDepthwise Crop CropAndResize ImageProcess "
        "Deconvolution DeconvolutionDepthwise Dequantize DetectionOutput Dropout Eltwise ELU "
        "Unique Exp ExpandDims Fill Flatten Im2Col Gather GatherV2 Im2Seq InnerProduct Input "
        "Interp Log LRN LSTM MatMul MoE NonMaxSuppression NonMaxSuppressionV2 Normalize Pack "
        "Padding Permute Pooling Power PReLU PriorBox Proposal QuantizedAvgPool QuantizedBiasAdd "
        "QuantizedConcat QuantizedDepthwiseConv2D QuantizedLogistic RasterAndInterpolate "
        "QuantizedMaxPool Texture RasterDiff QuantizedReshape QuantizedSoftmax QuantizeMaxMin "
        "QuantizeV2 Range Rank ReduceJoin Reduction ReLU ReLU6 RequantizationRange Requantize "
        "Reshape Resize RNN ROIPooling Scale Selu Seq2Out Shape Sigmoid Size Slice SliceTf "
        "Softmax SpaceToBatchND SpatialProduct Col2Im Segment Squeeze StridedSlice CastLike "
        "StringSplit StringToNumber TanH TfQuantizedConv2D Threshold Tile TopKV2 Transpose "
        "UnaryOp Unpack Where Moments RNNSequenceGRU BatchMatMul Unsqueeze CosineSimilarity "
        "DepthToSpace SpaceToDepth ReverseSequence Pooling3D Convolution3D MatrixBandPart "
        "GatherND DetectionPostProcess UnravelIndex ScatterNd OneHot BroadcastTo Dilation2D "
        "Interp3D"
    ),
    128: (
        "Raster ConvertTensor ArgMin LinSpace RandomUniform TensorArray TensorArraySize "
        "TensorArrayRead TensorArrayWrite TensorArrayGather TensorArrayScatter TensorArraySplit "
        "TensorArrayConcat LSTMBlockCell Reverse ROIAlign RandomNormal TensorArrayInsert "
        "TensorArrayErase EyeLike CumSum Det CumProd ScatterElements GatherElements Svd Histogram "
        "DynamicQuant Stft"
    ),
    256: (
        "Plugin Select ZerosLike Broastcast SetDiff1D ReluGrad Identity PoolGrad SoftmaxGrad "
        "Conv2DBackPropFilter TrainableParam BatchNorm ConvTranspose3D ZeroGrad"
    ),
    299: "Attention FmhaV2 Fmhca SeqLen2Spatial SplitGeLU GroupNorm LinearAttention RoPE",
    512: "Extra ConvInt8 Int8ToFloat DepthwiseConvInt8 PoolInt8 FloatToInt8 EltwiseInt8",
    600: "While If",
    603: "LayerNorm GridSample",
}
OP_NAMES = {
    first + offset: name
    for first, names in _OP_TYPES.items()
    for offset, name in enumerate(names.split())
}
