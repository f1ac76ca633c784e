"""Finds a model's tensors among files and folders of dumps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bittrue import InvalidInput
from bittrue_service.tensor_files.fitting import fits, spec_of
from bittrue_service.tensor_files.naming import Names, Numbering, is_bare_number
from bittrue_service.tensor_files.reading import SUFFIXES, Stored, files_in, read_tensors
from bittrue_service.wire import Json

NOT_COMPUTED = "not a tensor that the model computes"
_NO_TENSOR = "matches no tensor"


@dataclass
class Dumps:
    """Tensors by their names in the model. `ignored` has each other file, with the reason."""

    inputs: dict[str, Stored] = field(default_factory=dict)
    results: dict[str, Stored] = field(default_factory=dict)
    ignored: list[Json] = field(default_factory=list)

    def ignore(self, origin: str, reason: str) -> None:
        self.ignored.append({"file": origin, "reason": reason})

    def add(self, name: str, stored: Stored, is_input: bool) -> None:
        first = (self.inputs if is_input else self.results).setdefault(name, stored)
        if first is not stored and _content(first) != _content(stored):
            raise InvalidInput(
                f"{first.origin} and {stored.origin} are both {name!r:.200}, and they differ"
            )


def read_dumps(graph: Json, arguments: Sequence[str], numbering: Numbering | None) -> Dumps:
    """`graph` is the reply of the model's graph route."""
    names, dumps = Names(graph), Dumps()
    tensors, outputs = {each["name"]: each for each in graph["tensors"]}, graph["outputs"]
    found: list[tuple[str, Stored]] = []
    for argument in arguments:
        name, path = split_argument(argument)
        if name is not None:
            found += [(name, stored) for stored in read_tensors(path)]
        elif path.is_dir():
            for file in files_in(path):
                found += _keyed(file, path, names, dumps)
        else:
            found += _keyed(path, None, names, dumps)

    if len(found) == len(arguments) == len(outputs) == 1 and not path.is_dir():
        # A lone file that says nothing else of itself is the model's only output.
        key, stored = found[0]
        if not (name or stored.name or is_bare_number(key) or names.candidates(key)):
            found = [(outputs[0], stored)]

    def fit(stored: Stored, name: str) -> bool:
        return fits(stored, spec_of(tensors[name]))

    bare = {key: stored for key, stored in found if is_bare_number(key)}
    numbered = names.settle_numbers(list(bare), numbering, lambda key, x: fit(bare[key], x))
    for key, stored in found:
        meant = list(filter(None, [numbered[key]])) if key in bare else names.candidates(key)
        if len(meant) > 1:
            meant = [name for name in meant if fit(stored, name)] or meant
        if len(meant) > 1:
            raise InvalidInput(
                f"{stored.origin} could be {meant[0]!r:.200} or {meant[1]!r:.200}; "
                "name it by its index, as in tensor12 or node3"
            )
        if not meant:
            dumps.ignore(stored.origin, _NO_TENSOR)
        elif (kind := tensors[meant[0]]["kind"]) in ("constant", "internal"):
            dumps.ignore(stored.origin, NOT_COMPUTED)
        else:
            # A device dumps its state after the run. The one before it must be marked as such.
            is_marked = stored.is_input or key == names.stems[meant[0]]
            dumps.add(meant[0], stored, kind == "input" or (kind == "state" and is_marked))
    return dumps


def split_argument(argument: str) -> tuple[str | None, Path]:
    """FILE or NAME=FILE, where either part may hold an equals sign too."""
    if "=" in argument and not _exists(Path(argument)):
        parts = argument.split("=")
        splits = [
            ("=".join(parts[:n]), Path("=".join(parts[n:])).expanduser())
            for n in range(1, len(parts))
        ]
        return next((each for each in splits if _exists(each[1])), splits[-1])
    return None, Path(argument)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # A tensor's name may be too long for a file's.
        return False


def _keyed(file: Path, folder: Path | None, names: Names, dumps: Dumps) -> list[tuple[str, Stored]]:
    """A name's slashes may have become folders, and raw bytes may have no suffix at all."""
    suffix, key = file.suffix.lower(), file.relative_to(folder or file.parent).as_posix()
    key = key.removesuffix(file.suffix) if suffix in SUFFIXES else key
    if not names.candidates(key):
        key = key.rpartition("/")[2]
    is_meaningful = is_bare_number(key) or bool(names.candidates(key))
    # A folder also holds a rig's logs and notes.
    may_be_stray = folder is not None and not is_meaningful
    if may_be_stray and suffix not in (".npz", ".json"):
        is_readable = suffix in SUFFIXES or not suffix
        dumps.ignore(str(file), _NO_TENSOR if is_readable else f"not one of {', '.join(SUFFIXES)}")
        return []
    try:
        tensors = read_tensors(file)
    except InvalidInput:
        if not may_be_stray or suffix != ".json":
            raise
        dumps.ignore(str(file), "cannot be read as tensors")
        return []
    if len(tensors) == 1 and is_meaningful and not names.candidates(tensors[0].name or ""):
        return [(key, tensors[0])]
    # Several arrays without names say nothing of what they are.
    return [(stored.name or (key if len(tensors) == 1 else ""), stored) for stored in tensors]


def _content(stored: Stored) -> bytes:
    values = stored.values
    return values if isinstance(values, bytes) else np.ascontiguousarray(values).tobytes()
