"""The parts of MindSpore Lite's schema that several modules use."""

from bittrue.formats.flatbuffer import TEXT, UNION, Fields

IDENTIFIER = b"MSL2"
DTYPES = {
    30: "bool",
    32: "int8",
    33: "int16",
    34: "int32",
    35: "int64",
    37: "uint8",
    41: "float32",
    42: "float16",
    43: "float32",
}

_QUANT_PARAM: Fields = {
    "scale": (0, "f8", 1),
    "zeroPoint": (1, "i4"),
    "numBits": (5, "i4", 8),
    "inited": (6, "?"),
    "varCorr": (7, "f4", 1),
    "meanCorr": (8, "f4"),
    "multiplier": (11, "i4", 1),
}
_TENSOR: Fields = {
    "dataType": (1, "i4"),
    "dims": (2, ["i4"]),
    "data": (6, ["u1"]),
    "quantParams": (7, [_QUANT_PARAM]),
    "quantClusters": (8, ["f4"]),
    "name": (9, TEXT),
    "enableHuffmanCode": (10, "?"),
    "weightQuantCompressType": (11, "i4"),
    "externalData": (12, [UNION]),
}
_NODE: Fields = {
    "primitive": (2, {"value_type": (0, "u1"), "value": (1, UNION)}),
    "inputIndex": (3, ["u4"]),
    "outputIndex": (4, ["u4"]),
}
META_GRAPH: Fields = {
    "inputIndex": (3, ["u4"]),
    "outputIndex": (4, ["u4"]),
    "nodes": (6, [_NODE]),
    "allTensors": (7, [_TENSOR]),
    "obfuscate": (9, "?"),
}

_PRIMITIVES = (
    "Abs Activation ActivationGrad Adam AddFusion AdderFusion AddGrad AddN All ApplyMomentum "
    "ArgMaxFusion ArgMinFusion Assert Assign AssignAdd AudioSpectrogram AvgPoolFusion AvgPoolGrad "
    "BatchNorm BatchNormGrad BatchToSpace BatchToSpaceND BiasAdd BinaryCrossEntropy "
    "BinaryCrossEntropyGrad BiasAddGrad BroadcastTo Cast Ceil Clip Concat Attention "
    "Conv2DBackpropFilterFusion Conv2DBackpropInputFusion Conv2DFusion Conv2dTransposeFusion Cos "
    "ConstantOfShape Crop CustomExtractFeatures CustomNormalize CustomPredict DeConv2DGradFilter "
    "Depend DepthToSpace DetectionPostProcess DivFusion DivGrad Dropout DropoutGrad Elu Eltwise "
    "Equal EmbeddingLookupFusion ExpFusion ExpandDims FakeQuantWithMinMaxVars "
    "FakeQuantWithMinMaxVarsPerChannel FftReal FftImag Flatten FlattenGrad Floor FloorDiv FloorMod "
    "Fill FullConnection FusedBatchNorm Gather GatherNd Greater GreaterEqual HashtableLookup "
    "InstanceNorm LayerNormFusion LeakyRelu Less LessEqual Log LogGrad LogicalAnd LogicalNot "
    "LogicalOr LpNormalization LRN LshProjection LSTM L2NormalizeFusion MatMulFusion Maximum "
    "MaximumGrad MaxPoolFusion MaxPoolGrad SwitchLayer Mfcc Minimum MinimumGrad Mod MulFusion "
    "MulGrad Neg NegGrad NotEqual NonMaxSuppression OneHot OnesLike PadFusion PartialFusion "
    "PowerGrad PowFusion PriorBox PReLUFusion QuantDTypeCast Rank Range Reciprocal RealDiv "
    "ReduceFusion Reshape Resize ReverseSequence ReverseV2 Rfft ROIPooling Round Rsqrt ScaleFusion "
    "ScatterNd SGD Shape SigmoidCrossEntropyWithLogits SigmoidCrossEntropyWithLogitsGrad Sin "
    "SkipGram SliceFusion SmoothL1Loss SmoothL1LossGrad Softmax SoftmaxCrossEntropyWithLogits "
    "SpaceToBatch SpaceToBatchND SpaceToDepth SparseSoftmaxCrossEntropyWithLogits SparseToDense "
    "Split Sqrt Squeeze Square SquaredDifference Stack StridedSlice SubFusion SubGrad Switch "
    "TensorListFromTensor TensorListGetItem TensorListReserve TensorListSetItem TensorListStack "
    "TileFusion TopKFusion Transpose Unique UnsortedSegmentSum Unsqueeze Unstack LSTMGrad Where "
    "ZerosLike Select ScatterNdUpdate GRU NonZero InvertPermutation Size RandomStandardNormal "
    "CropAndResize Erf StridedSliceGrad IsFinite LinSpace UniformReal AbsGrad RsqrtGrad SqrtGrad "
    "LayerNormGrad ResizeGrad Splice LogSoftmax Call Custom CumSum SplitWithOverlap GenOP "
    "RaggedRange GLU TensorArray TensorArrayRead TensorArrayWrite Affine AllGather ReduceScatter "
    "DynamicQuant LSTMGradData LSTMGradWeight RandomNormal NLLLoss NLLLossGrad FormatTranspose "
    "GatherD GroupNormFusion Log1p TensorScatterAdd SparseFillEmptyRows SparseReshape "
    "SparseSegmentSum ScatterElements Triu Tril AdamWeightDecay FillV2"
)
OP_NAMES = dict(enumerate(_PRIMITIVES.split(), 1))
