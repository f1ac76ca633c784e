"""How a model's token vectors become an embedding, from its side files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from bittrue import InvalidModel, Unsupported
from bittrue.api.pooling import POOLINGS
from bittrue_service.repository import sidecars
from bittrue_service.repository.sidecars import ModelConfig, read_json

Finder: TypeAlias = Callable[[str], Path | None]

# Older sentence-transformers files have a flag for each mode.
_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
# transformers writes 1e30 for a tokenizer with no limit.
_LONGEST = 2**20


@dataclass(frozen=True)
class Recipe:
    modes: tuple[str, ...]
    normalize: bool
    # None if no file says.
    max_tokens: int | None
    lower_case: bool
    # Modules such as Dense, which only the model file itself can apply.
    other_modules: tuple[str, ...]


def read_recipe(find: Finder, config: ModelConfig) -> Recipe:
    """The sentence-transformers files come first, and then config.toml."""
    modules = read_json(find(sidecars.MODULES), list)
    if not all(isinstance(x, dict) and isinstance(x.get("type"), str) for x in modules):
        raise InvalidModel(f"{sidecars.MODULES}: every module needs a type")
    paths = {each["type"].rpartition(".")[2]: each.get("path") for each in modules}
    pooling = f"{paths['Pooling']}/config.json" if "Pooling" in paths else sidecars.POOLING
    sentence = read_json(find(sidecars.SENTENCE_CONFIG), dict)
    stated = _lengths(
        read_json(find(sidecars.TOKENIZER_CONFIG), dict).get("model_max_length"),
        read_json(find(sidecars.HUB_CONFIG), dict).get("max_position_embeddings"),
    )
    chosen = _lengths(sentence.get("max_seq_length"), config.max_tokens, min(stated, default=None))
    return Recipe(
        modes=_modes(read_json(find(pooling), dict)) or (config.pooling,),
        normalize="Normalize" in paths if modules else config.normalize,
        max_tokens=next(iter(chosen), None),
        lower_case=sentence.get("do_lower_case") is True,
        other_modules=tuple(sorted(paths.keys() - {"Transformer", "Pooling", "Normalize"})),
    )


def _lengths(*values: Any) -> list[int]:
    return [each for each in values if type(each) is int and 0 < each <= _LONGEST]


def _modes(pooling: dict[str, Any]) -> tuple[str, ...]:
    named = pooling.get("pooling_mode") or [x for x, flag in _FLAGS.items() if pooling.get(flag)]
    modes = tuple(map(str, named if isinstance(named, list) else [named]))
    if unknown := [mode for mode in modes if mode not in POOLINGS]:
        raise Unsupported(f"its pooling is {unknown[0]!r:.80}; those known are {list(POOLINGS)}")
    return modes
