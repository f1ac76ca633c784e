"""A model's inputs, from files or from a seed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
import typer

from bittrue import InvalidInput, LimitExceeded, TensorSpec
from bittrue.tensor import Array
from bittrue_service.cli.target import Model, option
from bittrue_service.cli.terminal import counted, progress, type_of
from bittrue_service.tensor_files import images
from bittrue_service.tensor_files.files import Budget, File, on_disk
from bittrue_service.tensor_files.fitting import (
    as_input,
    check_batch,
    fitted,
    is_quantized,
    matches,
    spec_of,
)
from bittrue_service.tensor_files.inputs import assign_inputs, input_named
from bittrue_service.tensor_files.reading import Stored
from bittrue_service.wire import Json
from bittrue_service.wire.datatypes import NAMES

_MAX_ELEMENTS = 2**31

Files: TypeAlias = Annotated[
    list[str] | None,
    typer.Argument(
        help="FILE or NAME=FILE: .npy, .npz, .bin, .json, text, an image or a folder. "
        "Random if left out",
        metavar="INPUT",
        show_default=False,
    ),
]


@dataclass(frozen=True)
class Reading:
    seed: Annotated[
        int | None, option("Of the random input; 0 if left out", panel="Input", min=0)
    ] = None
    shape: Annotated[
        list[str] | None, option("Sets free sizes, as 1,128 or NAME=1,128", panel="Input")
    ] = None
    pixels: Annotated[
        str | None,
        option("What pixels mean: auto, codes, imagenet, LOW..HIGH or MEAN/STD", panel="Input"),
    ] = None
    crop: Annotated[
        bool | None,
        option(
            "Crop an image's middle instead of stretching it", "--crop/--no-crop", panel="Input"
        ),
    ] = None
    bgr: Annotated[
        bool | None, option("The model takes blue first", "--bgr/--no-bgr", panel="Input")
    ] = None

    def for_model(self, model: Model) -> "Reading":
        """The model's configuration gives the image flags that were left out."""
        own = {key: x["string_value"] for key, x in model.config["parameters"].items()}
        return replace(
            self,
            pixels=own.get("pixels") if self.pixels is None else self.pixels,
            crop=own.get("crop") == "true" if self.crop is None else self.crop,
            bgr=own.get("bgr") == "true" if self.bgr is None else self.bgr,
        )


@dataclass(frozen=True)
class Part:
    """What one file gives to one input."""

    values: Array
    origin: str
    conversion: str = ""
    is_picture: bool = False


@dataclass
class Inputs:
    """Each has its tensor's own datatype, so that it can be saved and sent again."""

    parts: dict[str, list[Part]] = field(default_factory=dict)

    @property
    def arrays(self) -> dict[str, Array]:
        return {
            name: np.concatenate([x.values for x in parts]) if parts[1:] else parts[0].values
            for name, parts in self.parts.items()
        }

    def describe(self) -> list[Json]:
        return [
            {"name": name, "datatype": NAMES[values.dtype], "shape": list(values.shape)}
            | {"from": [part.origin for part in self.parts[name]]}
            | {"conversion": "; ".join(sorted({x.conversion for x in self.parts[name]} - {""}))}
            for name, values in self.arrays.items()
        ]


def input_lines(described: Sequence[Json]) -> list[str]:
    return [
        f"input {x['name']}: {type_of(x)} from "
        + (x["from"][0] if len(x["from"]) == 1 else counted(len(x["from"]), "file"))
        + (f" ({x['conversion']})" if x["conversion"] else "")
        for x in described
    ]


def gather(
    model: Model, arguments: Sequence[str] | None, reading: Reading, needs_all: bool = True
) -> Inputs:
    specs = _with_shapes(model, reading.shape or ())
    if not arguments:
        return _random(model, specs, reading.seed or 0)
    found = assign_inputs(model.graph, list(map(on_disk, arguments)), Budget())
    if found.profile and not model.options["profile"]:
        model.options["profile"] = found.profile
    sources = found.sources
    if needs_all and (missing := [f"{x!r:.200}" for x in model.inputs if x not in sources]):
        raise InvalidInput(f"nothing is given for the input {', '.join(missing)}; add NAME=FILE")
    inputs = Inputs()
    with progress("Reading", sum(map(len, sources.values()))) as advance:
        for name in (name for name in specs if name in sources):
            parts = inputs.parts[name] = []
            for source in sources[name]:
                if isinstance(source, File):
                    parts.append(_from_image(model, source, specs[name], reading))
                else:
                    parts.append(_from_stored(model, source, specs[name]))
                advance(1)
            check_batch([x.values for x in parts], [x.origin for x in parts], specs[name])
    return inputs


def _with_shapes(model: Model, settings: Sequence[str]) -> dict[str, TensorSpec]:
    specs = model.inputs | model.states
    for setting in settings:
        name, _, text = setting.rpartition("=")
        try:
            shape = tuple(map(int, text.strip("[]() ").replace("x", ",").rstrip(",").split(",")))
        except ValueError:
            shape = (0,)
        if min(shape) < 1:
            raise InvalidInput(f"--shape is {setting!r:.200}; it must be like 1,128 or NAME=1,128")
        if math.prod(shape) > _MAX_ELEMENTS:
            raise LimitExceeded(f"--shape is {setting!r:.200}, over {_MAX_ELEMENTS:,} elements")
        for each in [input_named(model.graph, model.names, name)] if name else model.inputs:
            spec = specs[each]
            if not matches(shape, spec.shape or ()):
                raise InvalidInput(
                    f"--shape is {list(shape)}, but input {each!r:.200} takes "
                    f"{list(spec.shape or ())}, where -1 is any size"
                )
            specs[each] = TensorSpec(spec.dtype, spec.quantization, shape, each)
    return specs


def _random(model: Model, specs: Mapping[str, TensorSpec], seed: int) -> Inputs:
    rng, inputs = np.random.default_rng(seed), Inputs()
    for name in model.inputs:
        dtype, shape = specs[name].dtype, specs[name].shape or ()
        if -1 in shape:
            shape = tuple(model.tensors[name]["shape"])
        if dtype.kind == "f":
            values = np.asarray(rng.standard_normal(shape), dtype)
        elif is_quantized(specs[name]) or (dtype.kind != "b" and dtype.itemsize == 1):
            values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        else:
            # Plain integers are indexes or masks, and 0 and 1 are the safest of those.
            values = rng.integers(0, 2, shape).astype(dtype)
        inputs.parts[name] = [Part(values, f"random seed {seed}")]
    return inputs


def _from_stored(model: Model, stored: Stored, spec: TensorSpec) -> Part:
    values, conversion = as_input(stored, spec)
    if conversion:
        values = _quantized(model, values, spec, model.profile)
    return Part(values, stored.origin, conversion)


def _from_image(model: Model, file: File, spec: TensorSpec, reading: Reading) -> Part:
    path = Path(file.name)
    if file.folder and not Path(file.folder).is_dir():
        raise InvalidInput(f"{file.name} is a picture in an archive; unpack it first")
    layout, reading = images.Layout.of(spec), reading.for_model(model)
    mapping = "auto" if reading.pixels is None else reading.pixels.strip().lower()
    crop, bgr = bool(reading.crop), bool(reading.bgr)
    is_sure = True
    if mapping == "auto":
        nodes = (x for x in model.graph["nodes"] if spec.name in x["inputs"] and x["outputs"])
        readers = ((x["op"], spec_of(model.tensors[x["outputs"][0]])) for x in nodes)
        mapping, is_sure = images.guess_mapping(spec, readers, layout)
    pixels = images.read_pixels(path.read_bytes(), str(path), layout, crop, bgr)
    values = images.mapped(pixels, mapping, spec)
    values = values.transpose(2, 0, 1) if layout.channels_first else values
    if values.dtype != spec.dtype:
        # By no chosen profile, so that an image gives every profile the same quantized values.
        values = _quantized(model, values, spec, None)
    conversion = f"pixels: {mapping}" + ("" if is_sure else ", a guess; see --pixels")
    return Part(fitted(Stored(str(path), values), spec), str(path), conversion, True)


def _quantized(model: Model, values: Array, spec: TensorSpec, profile: str | None) -> Array:
    output = TensorSpec(spec.dtype, spec.quantization)
    return model.client.run_op("Quantize", [values], [output], profile=profile)[0].data
