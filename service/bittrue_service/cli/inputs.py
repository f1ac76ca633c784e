"""A model's inputs, from files or from a seed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
import typer

from bittrue import InvalidInput, LimitExceeded, TensorSpec
from bittrue.tensor import Array, Shape
from bittrue_service.cli.target import Model, option
from bittrue_service.cli.terminal import counted, progress, type_of
from bittrue_service.tensor_files import images
from bittrue_service.tensor_files.dumps import read_dumps, split_argument
from bittrue_service.tensor_files.fitting import fitted, is_quantized, matches, raw_float32, spec_of
from bittrue_service.tensor_files.reading import SUFFIXES, Stored, files_in, read_tensors
from bittrue_service.wire import Json
from bittrue_service.wire.datatypes import NAMES

_MAX_ELEMENTS = 2**31

Files: TypeAlias = Annotated[
    list[str] | None,
    typer.Argument(
        help="FILE or NAME=FILE: .npy, .npz, .bin, .json, an image or a folder. Random if left out",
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
        str,
        option("What pixels mean: auto, codes, imagenet, LOW..HIGH or MEAN/STD", panel="Input"),
    ] = "auto"
    crop: Annotated[
        bool, option("Crop an image's middle instead of stretching it", "--crop", panel="Input")
    ] = False
    bgr: Annotated[bool, option("The model takes blue first", "--bgr", panel="Input")] = False


@dataclass(frozen=True)
class Part:
    """What one file gives to one input."""

    values: Array
    origin: str
    conversion: str = ""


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
    model: Model,
    arguments: Sequence[str] | None,
    reading: Reading,
    dumped: Mapping[str, Stored] | None = None,
) -> Inputs:
    """`dumped` supplies whichever inputs and states the arguments do not."""
    specs = _with_shapes(model, reading.shape or ())
    sources = _assign(model, arguments or ())
    for name, stored in (dumped or {}).items():
        sources.setdefault(name, [stored])
    if not sources:
        return _random(model, specs, reading.seed or 0)
    if missing := [f"{name!r:.200}" for name in model.inputs if name not in sources]:
        raise InvalidInput(f"nothing is given for the input {', '.join(missing)}; add NAME=FILE")
    inputs = Inputs()
    with progress("Reading", sum(map(len, sources.values()))) as advance:
        for name in (name for name in specs if name in sources):
            for source in sources[name]:
                if isinstance(source, Path):
                    part = _from_image(model, source, specs[name], reading)
                else:
                    part = _from_stored(model, source, specs[name])
                inputs.parts.setdefault(name, []).append(part)
                advance(1)
            _check_batch(inputs.parts[name], specs[name])
    return inputs


def _assign(model: Model, arguments: Sequence[str]) -> dict[str, list[Stored | Path]]:
    """A path stands for an image. What has no name goes to the remaining inputs, in order."""
    named: dict[str, list[Stored | Path]] = {}
    unnamed: list[Stored | Path] = []
    for argument in arguments:
        given_name, path = split_argument(argument)
        if path.is_dir() and given_name is None and (dumped := _dumped_inputs(model, path)):
            for name, stored in dumped.items():
                named.setdefault(name, []).append(stored)
            continue
        for file in _samples_in(path) if path.is_dir() else [path]:
            for meant, source in _contents(model, file, given_name):
                (unnamed if meant is None else named.setdefault(meant, [])).append(source)
    if unnamed and len(model.inputs) == 1:
        named.setdefault(next(iter(model.inputs)), []).extend(unnamed)
    elif unnamed:
        rest = [name for name in model.inputs if name not in named]
        if len(unnamed) > len(rest):
            raise InvalidInput(
                f"that is {counted(len(unnamed), 'tensor')} without a name, for "
                f"{counted(len(rest), 'input')}; say which is which as NAME=FILE"
            )
        named |= {name: [source] for name, source in zip(rest, unnamed, strict=False)}
    return named


def _dumped_inputs(model: Model, folder: Path) -> dict[str, Stored]:
    """Empty for a folder of samples, whose files may well be numbered too."""
    names, wanted = model.names, model.inputs.keys()
    keys = (x.relative_to(folder).as_posix().removesuffix(x.suffix) for x in files_in(folder))
    if len(wanted) == 1 and all(wanted.isdisjoint(names.candidates(key)) for key in keys):
        return {}
    return read_dumps(model.graph, [str(folder)], None).inputs


def _samples_in(folder: Path) -> list[Path]:
    files = [x for x in files_in(folder) if x.suffix.lower() in (*SUFFIXES, *images.SUFFIXES)]
    if not files:
        raise InvalidInput(f"the folder {folder} holds no image and no {', '.join(SUFFIXES)}")
    return files


def _contents(model: Model, file: Path, name: str | None) -> list[tuple[str | None, Stored | Path]]:
    name = name if name is None else _input_named(model, name)
    if file.suffix.lower() in images.SUFFIXES:
        return [(name, file)]
    tensors = read_tensors(file)
    if not tensors:
        raise InvalidInput(f"{file} holds no tensor")
    if tensors[0].profile:
        model.options["profile"] = model.options["profile"] or tensors[0].profile
    if len(tensors) == 1 and (name or (len(model.inputs) == 1 and not model.states)):
        return [(name, tensors[0])]
    if name:
        if own := [stored for stored in tensors if stored.name == name]:
            return [(name, own[0])]
        raise InvalidInput(f"{file} holds {len(tensors)} tensors, and none is {name!r:.200}")
    # A saved trace holds the inputs among all the rest.
    names, found = model.names, list[tuple[str | None, Stored | Path]]()
    for stored in tensors:
        meant = [] if stored.name is None else names.candidates(stored.name)
        if len(meant) != 1:
            found.append((stored.name and _input_named(model, stored.name), stored))
        elif meant[0] in model.inputs or meant[0] in model.states:
            found.append((meant[0], stored))
    if not found:
        raise InvalidInput(f"{file} holds none of the model's inputs")
    return found


def _input_named(model: Model, name: str) -> str:
    known = [*model.inputs, *model.states]
    meant = [name] if name in known else model.names.candidates(name)
    if len(meant) != 1 or meant[0] not in known:
        listed = ", ".join(f"{each!r:.200}" for each in known)
        raise InvalidInput(f"unknown input {name!r:.200}; the model has {listed}")
    return meant[0]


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
        for each in [_input_named(model, name)] if name else model.inputs:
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
    if isinstance(stored.values, bytes) and not stored.values:
        raise InvalidInput(f"{stored.origin} is empty")
    reals = raw_float32(stored, spec)
    values = fitted(reals or stored, spec, takes_float32=True)
    if values.dtype == spec.dtype:
        return Part(values, stored.origin)
    if np.isnan(values).any():
        raise InvalidInput(f"{stored.origin} holds NaN, which has no code")
    codes = _quantized(model, values, spec, model.profile)
    return Part(codes, stored.origin, f"{'read as float32' if reals else 'real values'}, quantized")


def _from_image(model: Model, path: Path, spec: TensorSpec, reading: Reading) -> Part:
    layout, mapping = images.Layout.of(spec), reading.pixels.strip().lower()
    is_sure = True
    if mapping == "auto":
        mapping, is_sure = images.guess_mapping(spec, _first_quantized(model, spec), layout)
    pixels = images.read_pixels(path, layout, reading.crop, reading.bgr)
    values = images.mapped(pixels, mapping, spec)
    values = values.transpose(2, 0, 1) if layout.channels_first else values
    if values.dtype != spec.dtype:
        # By no chosen profile, so that an image gives every profile the same quantized values.
        values = _quantized(model, values, spec, None)
    conversion = f"pixels: {mapping}" + ("" if is_sure else ", a guess; see --pixels")
    return Part(fitted(Stored(str(path), values), spec), str(path), conversion)


def _quantized(model: Model, values: Array, spec: TensorSpec, profile: str | None) -> Array:
    output = TensorSpec(spec.dtype, spec.quantization)
    return model.client.run_op("Quantize", [values], [output], profile=profile)[0].data


def _first_quantized(model: Model, spec: TensorSpec) -> TensorSpec | None:
    if spec.dtype.kind != "f":
        return spec if is_quantized(spec) else None
    for node in model.graph["nodes"]:
        if spec.name in node["inputs"] and node["op"].startswith("Quantize"):
            return spec_of(model.tensors[node["outputs"][0]])
    return None


def _check_batch(parts: Sequence[Part], spec: TensorSpec) -> None:
    wanted: Shape = spec.shape or ()
    for part in parts[1:]:
        if wanted[:1] != (-1,) or part.values.shape[1:] != parts[0].values.shape[1:]:
            raise InvalidInput(
                f"{parts[0].origin} and {part.origin} are both for input {spec.name!r:.200} "
                f"of shape {list(wanted)}, and do not form a batch"
            )
