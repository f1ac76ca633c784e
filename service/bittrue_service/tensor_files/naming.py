"""Which tensor a file's name means, and a safe file name for a tensor."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, TypeAlias
from urllib.parse import unquote

from bittrue import InvalidInput
from bittrue_service.wire import Json

Numbering: TypeAlias = Literal["tensor", "node"]

_NAME_IN_A_FILE_NAME = 80
# A shorter start of a name is more likely another name than a cut one.
_SHORTEST_CUT = 40
_NUMBERED = re.compile(
    r"(?:(?P<tensor>tensor|t)|(?P<node>node|op|layer|n))?[-_. ]?(?P<number>[0-9]{1,9})"
    r"(?:[-_. ]+(?P<rest>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_PORT = re.compile(r"(input|output)[-_. ]?([0-9]{0,4})", re.IGNORECASE)
_OUTPUT = re.compile(r"(?:out(?:put)?)?([0-9]{0,4})")
# What firmware prints around a name: sizes, shapes, datatypes and words such as "tensor".
_REMARK = re.compile(
    r"\b(?:len|length|size|shape|dims|count|n|scale|zp|zero_point|d?type)\s*[=:]\s*"
    r"(?:[\[(][^\])]*[\])]|\S+)|[\[(][\d\sx,]*[\])]|\b\d+(?:x\d+)+\b"
    r"|\b(?:first\s+)?\d+\s+(?:bytes|values|elements)\b|\bfirst\s+\d+\b"
    r"|\b(?:u?int|float|fp)(?:8|16|32|64)(?:_t)?\b",
    re.IGNORECASE,
)
_FILLER = re.compile(
    r"(?<!\S)(?:tensor|layer|node|op|name|output|out|dump|data|values|begin|start|hex|of)[:=]?(?!\S)",
    re.IGNORECASE,
)
_C_AFFIX = re.compile(r"^(?:g|k|s)_|_(?:data|bin|raw|buf|buffer|dump|out|output|values)$")
_PUNCTUATION = " \t\"'`#*=-<>()[]{}:,;|"
_MOST_WORDS = 16


def file_stems(graph: Json) -> dict[str, str]:
    """By tensor. Each is unique by its number, and holds nothing that a file system interprets."""
    places = {x["name"]: f"other{n}" for n, x in enumerate(graph["tensors"])}
    for node in graph["nodes"]:
        for position, name in enumerate(outputs := node["outputs"]):
            places[name] = f"node{node['index']:03}" + (f"_out{position}" if outputs[1:] else "")
    for side in ("input", "state"):
        places |= {name: f"{side}{n}" for n, name in enumerate(graph[f"{side}s"])}
    safe = {name: re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") for name in places}
    return {x: f"{places[x]}_{safe[x][:_NAME_IN_A_FILE_NAME]}".rstrip("_") for x in places}


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


# Ways to spell a name, from the strictest. The first by which any tensor fits decides.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda name: re.sub(r"[\W_]", "_", name),
    _words,
    _letters,
    lambda name: _letters(name.encode("ascii", "ignore").decode()),
    # A converter joins the names of fused operators with ";", and ":0" is an output's position.
    lambda name: _letters(re.sub(r":\d+$", "", name.partition(";")[0])),
)


class Names:
    def __init__(self, graph: Json) -> None:
        self._tensors = [each["name"] for each in graph["tensors"]]
        self._indexes = {x["index"]: x["name"] for x in graph["tensors"] if "index" in x}
        self._ports = {"input": graph["inputs"], "output": graph["outputs"]}
        self.stems = file_stems(graph)
        self._by_stem = {stem: name for name, stem in self.stems.items()}
        self._nodes = {node["index"]: node for node in graph["nodes"]}
        self._operators = {_letters(node["op"]) for node in graph["nodes"]}
        self._spelled: list[dict[str, list[str]]] = [defaultdict(list) for _ in _SPELLINGS]
        for name in self._tensors:
            for spell, table in zip(_SPELLINGS, self._spelled, strict=True):
                table[spell(name)].append(name)
        # Weights are often named like the result that they go into, and are seldom dumped.
        self._constants = {x["name"] for x in graph["tensors"] if x["kind"] == "constant"}

    def candidates(self, key: str) -> list[str]:
        """The tensors that a key could mean. For a bare number, see `by_number`."""
        if key in self._by_stem:
            return [self._by_stem[key]]
        numbered = _NUMBERED.fullmatch(key)
        found = self._by_name(key) or self._by_name(unquote(key))
        if not found and (port := _PORT.fullmatch(key)):
            ports: list[str] = self._ports[port[1].lower()]
            return ports[int(port[2]) :][:1] if port[2] else ports
        if found or not numbered:
            return found
        number, rest = int(numbered["number"]), numbered["rest"] or ""
        kinds: list[Numbering] = ["tensor", "node"]
        kinds = [kind for kind in kinds if numbered[kind]] or (kinds if rest else [])
        by_index = {name for kind in kinds for name in self._confirmed(kind, number, rest)}
        return sorted(by_index) or self._by_name(rest)

    def in_label(self, label: str) -> tuple[str, bool] | None:
        """The key in a line of a log, and whether the line says nothing else of note."""
        plain = " ".join(_REMARK.sub(" ", label).split()).strip(_PUNCTUATION)
        bare = " ".join(_FILLER.sub(" ", plain).split()).strip(_PUNCTUATION)
        words = [x.strip(_PUNCTUATION) for x in plain.split()[:_MOST_WORDS]]
        for key in (label, plain, bare, _C_AFFIX.sub("", plain)):
            if self.candidates(key):
                return key, True
        # A name is surer than a number beside it, which firmware may count in its own way.
        longest_first = sorted(words, key=len, reverse=True)
        names = [x for x in longest_first if not _PORT.fullmatch(x) and not x.isdecimal()]
        for key in (*names, *map(" ".join, pairwise(words)), *filter(_PORT.fullmatch, words)):
            if self.candidates(key):
                rest = _letters(_FILLER.sub(" ", plain.replace(key, " ")))
                return key, re.sub(r"\d", "", rest) in ("", *self._operators)
        return None

    def by_number(self, numbering: Numbering, number: int, position: int = 0) -> str | None:
        if numbering == "tensor":
            return self._indexes.get(number)
        outputs = self._nodes[number]["outputs"] if number in self._nodes else []
        return outputs[position] if position < len(outputs) else None

    def settle_numbers(
        self, keys: Sequence[str], numbering: Numbering | None, fits: Callable[[str, str], bool]
    ) -> dict[str, str | None]:
        """Bare numbers are all names, all tensors' indexes or all nodes': whichever fits most."""
        kinds: Sequence[Numbering] = [numbering] if numbering else ["tensor", "node"]
        readings = [{key: self.by_number(kind, int(key)) for key in keys} for kind in kinds]
        if numbering:
            return readings[0]
        as_names = {key: key if key in self._tensors else None for key in keys}
        readings.insert(0, as_names)
        scores = [sum(fits(key, name) for key, name in x.items() if name) for x in readings]
        best = [x for x, score in zip(readings, scores, strict=True) if score == max(scores)]
        if best[0] is not as_names and best[0] != best[-1]:
            raise InvalidInput(
                f"files such as {keys[0]!r} could be numbered by tensor or by node; "
                "say which with --numbered-by"
            )
        return best[0]

    def _by_name(self, key: str) -> list[str]:
        for spell, table in zip(_SPELLINGS, self._spelled, strict=True):
            if spell(key) and (found := table.get(spell(key))):
                return self._without_constants(found)
        if len(start := _letters(key)) < _SHORTEST_CUT:
            return []
        return self._without_constants([x for x in self._tensors if _letters(x).startswith(start)])

    def _without_constants(self, names: list[str]) -> list[str]:
        return [name for name in names if name not in self._constants] or names

    def _confirmed(self, numbering: Numbering, number: int, rest: str) -> list[str]:
        """What follows a number must agree with it: the tensor's name, or the node's operator."""
        if (name := self.by_number(numbering, number)) is None:
            return []
        said = _letters(rest)
        if numbering == "tensor":
            return [name] if _letters(name).startswith(said) else []
        node = self._nodes[number]
        if output := _OUTPUT.fullmatch(said.removeprefix(_letters(node["op"]))):
            return list(filter(None, [self.by_number("node", number, int(output[1] or 0))]))
        return [each for each in node["outputs"] if _letters(each).startswith(said)]


def is_bare_number(key: str) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", key) is not None
