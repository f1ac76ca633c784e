"""What a model's outputs stand for: classes, boxes or a mask. The nodes that give them tell."""

import math
from collections.abc import Mapping, Sequence

from bittrue_service.wire import Json

_PASSING = (
    "Reshape",
    "Squeeze",
    "Identity",
    "Cast",
    "Bitcast",
    "Transpose",
    "Quantize",
    "Dequantize",
)
_SCORING = (
    "FullyConnected",
    "Conv2D",
    "ConvInt8",
    "MatMul",
    "BatchMatMul",
    "QLinear",
    "QGemm",
    "Logistic",
)
_DETECTOR_PARTS = ("boxes", "classes", "scores", "count")
_NO_CLASS = ("background", "dummy", "???")
_SMALLEST_MASK = 8


def meanings(
    graph: Json, labels: Sequence[str], by_output: Mapping[str, Sequence[str]] | None = None
) -> Json:
    """`results`, each with the labels that fit it, and a `warning` if they fit none."""

    def labels_of(output: str) -> Sequence[str]:
        return (by_output or {}).get(output, labels)

    outputs = _Outputs(graph)
    results = outputs.detections()
    taken = {name for each in results for name in each["outputs"].values()}
    for name in (each for each in graph["outputs"] if each not in taken):
        results += outputs.mask(name, labels_of(name)) or outputs.classes(name, labels_of(name))
    for each in results:
        own = max(map(labels_of, each["outputs"].values()), key=len)
        each["labels"] = fitting_labels(own, each["count"])
    warning, given = None, max(map(labels_of, graph["outputs"]), key=len, default=())
    if given and not any(each["labels"] for each in results):
        counts = " or ".join(sorted({f"{each['count']:,}" for each in results}))
        warning = f"{len(given):,} labels fit no output, and are not used" + (
            f": there are {counts} classes" if counts else ""
        )
    return {"results": results, "warning": warning}


def fitting_labels(labels: Sequence[str], classes: int) -> Sequence[str]:
    """Empty if they do not fit. Remarks may follow the last label, after a blank line."""
    # TensorFlow's lists start with a class that other frameworks' models lack.
    has_extra = bool(labels) and labels[0].lower().strip("_") in _NO_CLASS
    for names in (labels, labels[1:]) if has_extra else (labels,):
        if len(names) == classes or (len(names) > classes > 0 and not names[classes]):
            return names[:classes]
    return ()


class _Outputs:
    def __init__(self, graph: Json) -> None:
        self._graph = graph
        self._tensors = {each["name"]: each for each in graph["tensors"]}

    def detections(self) -> list[Json]:
        found: dict[int, dict[str, str]] = {}
        for name in self._graph["outputs"]:
            source, node = self._source(name)
            if node and node["op"] == "DetectionPostProcess" and self._is_float(name):
                part = _DETECTOR_PARTS[node["outputs"].index(source)]
                found.setdefault(node["index"], {})[part] = name
        return [
            _result("detections", self._graph["nodes"][index]["attributes"]["num_classes"], **parts)
            for index, parts in found.items()
            if len(parts) == len(_DETECTOR_PARTS)
        ]

    def mask(self, name: str, labels: Sequence[str]) -> list[Json]:
        """A class for each pixel, or each pixel's scores."""
        shape, (_, node) = self._shape(name), self._source(name)
        images = [x for x in map(self._shape, self._graph["inputs"]) if len(x) == 4]
        if not images or len(shape) < 3 or node is None:
            return []
        if node["op"] == "ArgMax" and sum(x >= _SMALLEST_MASK for x in shape) == 2:
            scores = self._shape(node["inputs"][0])
            count = math.prod(scores) // max(math.prod(shape), 1)
            return [_result("mask", count, mask=name) | {"axis": None}]
        for axis in (3, 1) if len(shape) == 4 else ():
            plane, count = _without(shape, axis), shape[axis]
            has_pixels = any(_without(x, axis) == plane and x[axis] <= 4 for x in images)
            # Three or four channels may be a picture, unless they are named or made to sum to 1.
            is_scores = node["op"] == "Softmax" or (count > 4 and node["op"].startswith("Resize"))
            is_named = bool(fitting_labels(labels, count)) and min(plane[1:]) >= _SMALLEST_MASK
            if count > 1 and (is_named or (has_pixels and is_scores)):
                return [_result("mask", count, mask=name) | {"axis": axis}]
        return []

    def classes(self, name: str, labels: Sequence[str]) -> list[Json]:
        shape, (_, node) = self._shape(name), self._source(name)
        count = math.prod(shape)
        if self._tensors[name]["datatype"] == "BOOL" or sum(x != 1 for x in shape) != 1:
            return []
        op = node["op"] if node else ""
        # An output of the input's size is a reconstruction or a filter, and pooling an embedding.
        sizes = {math.prod(self._shape(each)) for each in self._graph["inputs"]}
        is_scores = "Softmax" in op or (op.startswith(_SCORING) and count not in sizes)
        is_named = bool(fitting_labels(labels, count))
        return [_result("classes", count, scores=name)] if is_scores or is_named else []

    def _source(self, name: str) -> tuple[str, Json | None]:
        """The node that gives a tensor its values, before any conversion or added constant."""
        while (index := self._tensors[name]["node"]) is not None:
            node = self._graph["nodes"][index]
            fed = [x for x in node["inputs"] if x and self._tensors[x]["kind"] != "constant"]
            is_bias = node["op"] in ("Add", "QLinearAdd") and len(fed) == 1
            if not (fed and (is_bias or node["op"].startswith(_PASSING))):
                return name, node
            name = fed[0]
        return name, None

    def _shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._tensors[name]["shape"])

    def _is_float(self, name: str) -> bool:
        return bool(self._tensors[name]["datatype"].startswith("FP"))


def _result(kind: str, classes: int, /, **outputs: str) -> Json:
    return {"kind": kind, "count": classes, "outputs": outputs}


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]
