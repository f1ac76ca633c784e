"""Where a command saves its tensors."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from bittrue import InvalidInput
from bittrue.tensor import Array
from bittrue_service.cli.target import Model, option
from bittrue_service.cli.terminal import counted, warn
from bittrue_service.tensor_files import images
from bittrue_service.tensor_files.reading import (
    OTHER_FORMATS,
    RAW_SUFFIXES,
    SUFFIXES,
    TEXT_SUFFIXES,
)
from bittrue_service.tensor_files.saving import as_json, as_npz, encode_array, write


@dataclass(frozen=True)
class Destination:
    """Constructing it refuses to overwrite, before any work is spent."""

    output: Annotated[
        Path | None,
        option("Write to a .npz, .json, .npy or .bin file, or a folder", "--output", "-o"),
    ] = None
    raw: Annotated[bool, option("Fill the folder with .bin files, not .npy", "--raw")] = False
    force: Annotated[bool, option("Overwrite what is there", "--force")] = False

    def __post_init__(self) -> None:
        if self.raw and (self.output is None or self.output.suffix.lower() in SUFFIXES):
            raise InvalidInput("--raw needs a folder as --output")
        if self.output and self.output.suffix.lower() in (
            *OTHER_FORMATS,
            *TEXT_SUFFIXES,
            *images.SUFFIXES,
        ):
            raise InvalidInput(f"--output must be a folder, or one of {', '.join(SUFFIXES)}")
        check_free(self.output, self.force)

    def save(self, model: Model, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        if self.output is None:
            return
        tensors, suffix = {**inputs, **outputs}, self.output.suffix.lower()
        if suffix == ".json":
            sides = {"inputs": inputs, "outputs": outputs}
            body = {side: [as_json(*x) for x in each.items()] for side, each in sides.items()}
            write(self.output, json.dumps(body).encode())
        elif suffix == ".npz":
            write(self.output, as_npz(tensors, model.names.stems, model.states))
        elif suffix in SUFFIXES:
            if len(outputs) != 1:
                raise InvalidInput(
                    f"a {suffix} file holds one tensor, but there are {len(outputs)}; "
                    "write a .npz file or a folder"
                )
            write(
                self.output, encode_array(next(iter(outputs.values())), raw=suffix in RAW_SUFFIXES)
            )
        else:
            stems = model.names.stems
            for name, values in tensors.items():
                path = self.output / f"{stems[name]}{'.bin' if self.raw else '.npy'}"
                # A link that is already there could lead anywhere.
                path.unlink(missing_ok=True)
                write(path, encode_array(values, self.raw))
            written = {f"{stems[name]}{'.bin' if self.raw else '.npy'}" for name in tensors}
            ours = {f"{stem}{suffix}" for stem in stems.values() for suffix in (".bin", ".npy")}
            if stale := sorted(ours.intersection(x.name for x in self.output.glob("*")) - written):
                warn(
                    f"{self.output} still holds {counted(len(stale), 'tensor')} of an earlier run, "
                    f"such as {stale[0]}; `verify` would mix them with these"
                )


def check_free(path: Path | None, force: bool) -> None:
    if path and not force and (any(path.iterdir()) if path.is_dir() else path.exists()):
        state = "is not empty" if path.is_dir() else "exists"
        raise InvalidInput(f"{path} {state}; choose another name, or add --force")
