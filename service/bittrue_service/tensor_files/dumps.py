"""Finds a model's tensors among files of dumps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bittrue import InvalidInput
from bittrue.runtime.thread_pool import check_stop
from bittrue_service.tensor_files import images
from bittrue_service.tensor_files.files import Budget, File
from bittrue_service.tensor_files.fitting import as_dumped, count_of, fits, spec_of
from bittrue_service.tensor_files.naming import Names, Numbering, is_bare_number
from bittrue_service.tensor_files.numbers import Words
from bittrue_service.tensor_files.reading import (
    OTHER_FORMATS,
    RAW_SUFFIXES,
    READABLE_SUFFIXES,
    Stored,
    read_tensors,
)
from bittrue_service.wire import Json

_NO_TENSOR = "matches no tensor"
# A remark on a tensor may end in this many numbers.
_REMARKED = 6
# A message that interrupts a tensor may end in this many of its own.
_STRAY_NUMBERS = 2
_KNOWN_SUFFIXES = (*READABLE_SUFFIXES, *OTHER_FORMATS, *images.SUFFIXES)


@dataclass
class Dumps:
    """Tensors by their names in the model. `ignored` has each other file, with the reason."""

    inputs: dict[str, Stored] = field(default_factory=dict)
    results: dict[str, Stored] = field(default_factory=dict)
    constants: dict[str, Stored] = field(default_factory=dict)
    ignored: list[Json] = field(default_factory=list)

    def ignore(self, origin: str, reason: str) -> None:
        self.ignored.append({"file": origin, "reason": reason})


def read_dumps(
    graph: Json, files: Sequence[File], numbering: Numbering | None, budget: Budget
) -> Dumps:
    """`graph` is the reply of the model's graph route. Archives are unpacked already."""
    return _Reader(graph, budget).read(files, numbering)


def key_of(file: File, names: Names) -> str:
    """A name's slashes may have become folders, and raw bytes may have no suffix at all."""
    stem = file.relative[: len(file.relative) - len(file.suffix)]
    spellings = (stem,) if file.suffix in _KNOWN_SUFFIXES else (file.relative, stem)
    for parts in (each.split("/") for each in spellings):
        for key in ("/".join(parts[n:]) for n in range(max(len(parts) - 128, 0), len(parts))):
            if names.candidates(key):
                return key
    return spellings[0].rpartition("/")[2]


class _Reader:
    def __init__(self, graph: Json, budget: Budget) -> None:
        self._names, self._budget, self._dumps = Names(graph), budget, Dumps()
        self._tensors = {each["name"]: each for each in graph["tensors"]}
        self._outputs = graph["outputs"]

    def read(self, files: Sequence[File], numbering: Numbering | None) -> Dumps:
        names, is_lone = self._names, len(files) == 1 and files[0].folder is None
        found = [each for file in files for each in self._keyed(file, is_lone)]
        bare = {key: stored for key, stored in found if is_bare_number(key)}
        numbered = names.settle_numbers(list(bare), numbering, lambda x, y: self._fits(bare[x], y))
        for key, stored in found:
            meant = list(filter(None, [numbered[key]])) if key in bare else names.candidates(key)
            if len(meant) > 1:
                meant = [name for name in meant if self._fits(stored, name)] or meant
            if len(meant) > 1:
                raise InvalidInput(
                    f"{stored.origin} could be {meant[0]!r:.200} or {meant[1]!r:.200}; "
                    "name it by its index, as in tensor12 or node3"
                )
            if meant:
                self._add(meant[0], key, stored)
            else:
                self._dumps.ignore(stored.origin, _NO_TENSOR)
        self._settle_bases()
        return self._dumps

    def _settle_bases(self) -> None:
        """Digits alone are likely hexadecimal if the device's other text is."""
        results, inputs = self._dumps.results, self._dumps.inputs
        known = [x.values for x in results.values() if x.is_labelled and x.other_base is None]
        kinds = {type(each) for each in known if each is not None}
        if Words not in kinds or np.ndarray in kinds:
            return
        # An input may have been written by another program, so it must have no shorter number.
        for group, least in ((results, 0), (inputs, 10)):
            for name, x in group.items():
                if x.other_base is not None and np.min(np.asarray(x.values)) >= least:
                    group[name] = replace(x, values=x.other_base, other_base=x.values)

    def _fits(self, stored: Stored, name: str) -> bool:
        return fits(stored, spec_of(self._tensors[name]))

    def _add(self, name: str, key: str, stored: Stored) -> None:
        dumps, kind = self._dumps, self._tensors[name]["kind"]
        if stored.flaw and not stored.without_index:
            raise InvalidInput(stored.flaw)
        if kind == "internal":
            dumps.ignore(stored.origin, "not a tensor that the model computes")
            return
        # A device dumps its state after the run. The one before it must be marked as such.
        is_marked = stored.is_input or key == self._names.stems[name]
        is_input = kind == "input" or (kind == "state" and is_marked)
        group = (
            dumps.inputs if is_input else dumps.constants if kind == "constant" else dumps.results
        )
        first = group.setdefault(name, stored)
        if first is not stored:
            group[name] = self._merged(name, first, stored)

    def _merged(self, name: str, first: Stored, second: Stored) -> Stored:
        """The same values twice, or values and their checksum."""
        differ = bool(first.crc32 and second.crc32 and set(first.crc32).isdisjoint(second.crc32))
        if first.values is not None and second.values is not None:
            differ |= self._content(name, first) != self._content(name, second)
        if differ:
            raise InvalidInput(
                f"{first.origin} and {second.origin} are both {name!r:.200}, and they differ"
            )
        kept = second if first.values is None else first
        return replace(kept, crc32=first.crc32 or second.crc32)

    def _content(self, name: str, stored: Stored) -> bytes:
        values = stored.values
        if not (isinstance(values, np.ndarray) and values.dtype.kind == "f"):
            values = as_dumped(stored, spec_of(self._tensors[name])).values
        return np.asarray(values, np.float64).tobytes()

    def _keyed(self, file: File, is_lone: bool) -> Iterator[tuple[str, Stored]]:
        check_stop()
        names = self._names
        key = file.tensor or key_of(file, names)
        is_named = is_bare_number(key) or bool(names.candidates(key))
        if file.tensor and not is_named:
            raise InvalidInput(f"{file.name} is given as {key!r:.200}, which {_NO_TENSOR}")
        tensors = self._read(file, key, is_named, is_lone)
        if len(tensors) == 1 and file.tensor:
            yield key, tensors[0]
            return
        keys = [self._own_key(each) for each in tensors]
        # Firmware calls each layer's result "output", which says less than the file's name.
        if len(tensors) == 1 and is_named and tensors[0].heading is not None:
            keys = [self._own_key(replace(tensors[0], name=tensors[0].heading, heading=None))]
        if len(tensors) == 1 and not names.candidates(keys[0]):
            (stored,) = tensors
            # A lone file that says nothing else of itself is the model's only output.
            is_output = is_lone and len(self._outputs) == 1 and not is_named
            if is_named or (is_output and (stored.is_labelled or not stored.name)):
                yield key if is_named else self._outputs[0], stored
                return
        if is_named and tensors and not any(map(names.candidates, keys)) and tensors[0].is_labelled:
            raise InvalidInput(
                f"cannot read {file.name} as one tensor: text interrupts its numbers at "
                f"{tensors[-1].origin} ({tensors[-1].name!r:.80})"
            )
        self._refuse_interruptions(keys, tensors)
        if tensors and tensors[0].is_labelled and not any(keys):
            self._dumps.ignore(file.name, _NO_TENSOR)
        else:
            yield from zip(keys, tensors, strict=True)

    def _read(self, file: File, key: str, is_named: bool, is_lone: bool) -> list[Stored]:
        """A folder also holds a rig's logs, notes and pictures."""
        is_picture = file.suffix in images.SUFFIXES
        kinds = {self._tensors[each]["kind"] for each in self._names.candidates(key)}
        if is_picture and (kinds == {"input"} or not (is_named or is_lone)):
            self._dumps.ignore(file.name, "a picture; give it as the input, if it is that")
            return []
        if is_picture:
            raise InvalidInput(f"{file.name} is a picture, not a tensor")
        is_stray = not (is_named or is_lone)
        if is_stray and file.suffix in (".npy", *RAW_SUFFIXES[:2], *OTHER_FORMATS):
            self._dumps.ignore(file.name, _NO_TENSOR)
            return []
        try:
            return read_tensors(file, self._budget)
        except InvalidInput as error:
            if not is_stray or file.suffix == ".npz":
                raise
            self._dumps.ignore(file.name, str(error).removeprefix(file.name).strip(": "))
            return []

    def _own_key(self, stored: Stored) -> str:
        """A line that only mentions a tensor, as with its time, is no start of that tensor."""
        check_stop()
        if not (stored.name and stored.is_labelled):
            return stored.name or ""
        key, is_plain = self._names.in_label(stored.name) or ("", False)
        is_whole = self._is_whole(stored, key)
        above, is_heading = (stored.heading and self._names.in_label(stored.heading)) or ("", False)
        if (is_heading and not is_whole) or (
            (is_heading or not key) and self._is_whole(stored, above)
        ):
            return above
        is_remark = count_of(stored) <= _REMARKED and not (stored.crc32 or stored.flaw)
        return key if is_plain or is_whole or not is_remark else ""

    def _is_whole(self, stored: Stored, key: str) -> bool:
        return any(self._fits(stored, each) for each in self._names.candidates(key))

    def _refuse_interruptions(self, keys: Sequence[str], tensors: Sequence[Stored]) -> None:
        """Or a tensor that another message cuts in two would pass for its first values."""
        key, missing, strays = "", list[int](), list[Stored]()
        for own_key, stored in zip(keys, tensors, strict=True):
            if own_key:
                sizes = (self._tensors[x]["shape"] for x in self._names.candidates(own_key))
                counts = (math.prod(x) - count_of(stored) for x in sizes if stored.is_labelled)
                key, strays = own_key, []
                missing = [x for x in counts if x > 0 and count_of(stored)]
                continue
            strays.append(stored)
            missing = [x - count_of(stored) for x in missing]
            if count_of(stored) and any(-_STRAY_NUMBERS * len(strays) <= x <= 0 for x in missing):
                raise InvalidInput(
                    f"the line {strays[0].origin} ({strays[0].name!r:.80}) interrupts the numbers "
                    f"of {key!r:.200}; remove it"
                )
