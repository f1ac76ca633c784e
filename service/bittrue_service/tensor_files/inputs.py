"""Says which of a model's inputs each of a user's files is for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bittrue import InvalidInput
from bittrue_service.tensor_files import images
from bittrue_service.tensor_files.dumps import key_of, read_dumps
from bittrue_service.tensor_files.files import Budget, File, unpacked
from bittrue_service.tensor_files.naming import Names
from bittrue_service.tensor_files.reading import (
    EITHER_SUFFIXES,
    SUFFIXES,
    TEXT_SUFFIXES,
    Stored,
    read_tensors,
)
from bittrue_service.wire import Json

_BINARY_SAMPLES = (*SUFFIXES, *images.SUFFIXES)
_TEXT_SAMPLES = (*TEXT_SUFFIXES, *EITHER_SUFFIXES)


@dataclass
class Assignment:
    """By input or state. A `File` is a picture. `profile` is that of a request's body."""

    sources: dict[str, list[Stored | File]] = field(default_factory=dict)
    profile: str | None = None
    ignored: list[Json] = field(default_factory=list)


def input_named(graph: Json, names: Names, name: str) -> str:
    known = [*graph["inputs"], *graph["states"]]
    meant = [name] if name in known else names.candidates(name)
    if len(meant) != 1 or meant[0] not in known:
        listed = ", ".join(f"{each!r:.200}" for each in known)
        # A server of the first release does not list them.
        if signature := graph.get("other_inputs", {}).get(name):
            listed += f". It belongs to the signature {signature!r:.200}"
        raise InvalidInput(f"unknown input {name!r:.200}; the model has {listed}")
    return meant[0]


def assign_inputs(graph: Json, arguments: Sequence[Sequence[File]], budget: Budget) -> Assignment:
    """An argument is a file or a folder. What has no name goes to the other inputs, in order."""
    assigner = _Assigner(graph, budget)
    for files in arguments:
        assigner.take(unpacked(files, budget))
    return assigner.finish()


class _Assigner:
    def __init__(self, graph: Json, budget: Budget) -> None:
        self._graph, self._names, self._budget = graph, Names(graph), budget
        self._inputs: list[str] = graph["inputs"]
        self._ports = {*graph["inputs"], *graph["states"]}
        self._found, self._unnamed = Assignment(), list[Stored | File]()

    def take(self, files: Sequence[File]) -> None:
        if not files or files[0].folder is not None:
            if files and files[0].tensor is None and self._take_dump(files):
                return
            files = self._samples(files)
        for file in files:
            for name, source in self._contents(file):
                self._add(name, source)

    def finish(self) -> Assignment:
        sources, unnamed = self._found.sources, self._unnamed
        if unnamed and len(self._inputs) == 1:
            sources.setdefault(self._inputs[0], []).extend(unnamed)
        elif unnamed:
            rest = [name for name in self._inputs if name not in sources]
            if len(unnamed) > len(rest):
                raise InvalidInput(
                    f"there are more tensors without a name ({len(unnamed)}) than inputs left "
                    f"({len(rest)}); say which is which as NAME=FILE, or name the files"
                )
            sources |= {name: [source] for name, source in zip(rest, unnamed, strict=False)}
        return self._found

    def _add(self, name: str | None, source: Stored | File) -> None:
        (self._unnamed if name is None else self._found.sources.setdefault(name, [])).append(source)

    def _take_dump(self, files: Sequence[File]) -> bool:
        """False for a folder of samples, whose files may well be numbered too."""
        meant = {
            x.name: self._ports.intersection(self._names.candidates(key_of(x, self._names)))
            for x in files
        }
        if len(self._inputs) == 1 and not any(meant.values()):
            return False
        pictures = [x for x in files if x.suffix in images.SUFFIXES and len(meant[x.name]) == 1]
        if len(self._inputs) == 1 and pictures:
            return False
        rest = [each for each in files if each not in pictures]
        dumps = read_dumps(self._graph, rest, None, self._budget)
        if not (dumps.inputs or pictures):
            return False
        for name, stored in dumps.inputs.items():
            self._add(name, stored)
        for picture in pictures:
            self._add(min(meant[picture.name]), picture)
        self._found.ignored += dumps.ignored
        return True

    def _samples(self, files: Sequence[File]) -> list[File]:
        """Text beside pictures or arrays is likely to be their labels."""
        for suffixes in (_BINARY_SAMPLES, _TEXT_SAMPLES):
            if samples := [each for each in files if each.suffix in suffixes]:
                others = [each.name for each in files if each.suffix not in suffixes]
                self._found.ignored += [{"file": x, "reason": "not a sample"} for x in others]
                return samples
        folder = f"the folder {files[0].folder}" if files else "a folder"
        raise InvalidInput(f"{folder} holds no image, no text and no {', '.join(SUFFIXES)}")

    def _contents(self, file: File) -> list[tuple[str | None, Stored | File]]:
        name = file.tensor and input_named(self._graph, self._names, file.tensor)
        if file.suffix in images.SUFFIXES:
            return [(name, file)]
        tensors = read_tensors(file, self._budget)
        if not tensors:
            raise InvalidInput(f"{file.name} holds no tensor")
        self._found.profile = self._found.profile or tensors[0].profile
        if len(tensors) == 1 and (name or len(self._ports) == 1):
            return [(name, tensors[0])]
        if name:
            if own := [stored for stored in tensors if self._meant(stored) == [name]]:
                return [(name, own[0])]
            raise InvalidInput(
                f"{file.name} holds {len(tensors)} tensors, and none is {name!r:.200}"
            )
        # A saved trace or a log holds the inputs among all the rest.
        found = list[tuple[str | None, Stored | File]]()
        for stored in tensors:
            meant = self._meant(stored)
            if len(meant) == 1:
                found += [(meant[0], stored)] if meant[0] in self._ports else []
            elif not stored.is_labelled:
                found.append(
                    (stored.name and input_named(self._graph, self._names, stored.name), stored)
                )
            elif len(tensors) == 1:
                found.append((None, stored))
        if not found:
            raise InvalidInput(f"{file.name} holds none of the model's inputs")
        return found

    def _meant(self, stored: Stored) -> list[str]:
        key = stored.name
        if key and stored.is_labelled:
            key, _ = self._names.in_label(key) or (None, False)
        return self._names.candidates(key) if key else []
