"""A model's tokenizer, and how tokens are fed to the model."""

import numpy as np

from bittrue import InvalidInput, InvalidModel, TensorSpec, Unsupported
from bittrue.runtime.executor import Executor
from bittrue.tensor import Array, Shape
from bittrue_service.embeddings.recipe import Finder, read_recipe
from bittrue_service.extras import require
from bittrue_service.repository.sidecars import TOKENIZER, ModelConfig

# An input's role is the first of these that its name contains.
_ROLES = ("mask", "type", "segment", "position", "ids", "token")
_TOKEN_VECTORS, _POOLED = ("last_hidden_state", "token_embeddings"), "sentence_embedding"
_DEFAULT_MAX_TOKENS = 512
# Far above any real text's. It bounds the time spent on a text that is too long.
_MAX_CHARACTERS_PER_TOKEN = 256


class TextEncoder:
    """Any number of threads may use it at once."""

    def __init__(self, find: Finder, config: ModelConfig, executor: Executor) -> None:
        self.recipe = recipe = read_recipe(find, config)
        self._inputs = [(spec, _role(spec)) for spec in executor.inputs.specs.values()]
        self.output = _embedding_output(executor, recipe.other_modules)
        *leading, width = self.output.shape or ()
        self.is_pooled = len(leading) == 1
        self.dimensions = width * (1 if self.is_pooled else len(recipe.modes))
        tokenizers = require("tokenizers", "text", "text input")
        try:
            tokenizer = tokenizers.Tokenizer.from_file(find(TOKENIZER))
            self._tokenizer = tokenizer.compile()
        except (ValueError, OSError) as error:
            raise InvalidModel(f"{TOKENIZER}: {error!s:.300}") from None
        own = tokenizer.truncation.max_length if tokenizer.truncation else _DEFAULT_MAX_TOKENS
        self.max_tokens: int = recipe.max_tokens or own
        # A model of one fixed length has to be padded, and always to that length.
        self._fixed_length = max((self._inputs[0][0].shape_signature or ())[1], 0)
        self.max_tokens = min(self.max_tokens, self._fixed_length or self.max_tokens)
        self._pad_id = tokenizer.padding.pad_id if tokenizer.padding else 0
        self._truncation = tokenizers.Truncation(self.max_tokens)
        self._vocabulary = self._tokenizer.get_vocab_size()

    def tokens(self, label: str, text: str | list[int], truncate: bool) -> list[int]:
        """A list is taken as this tokenizer's own ids, special tokens included."""
        limit = self.max_tokens
        if isinstance(text, str):
            kept = text[: limit * _MAX_CHARACTERS_PER_TOKEN]
            if len(kept) < len(text) and not truncate:
                raise self._too_long(label, f"{len(text):,} characters")
            ids = self._encode(label, kept.lower() if self.recipe.lower_case else kept, truncate)
        else:
            ids = text[:limit] if truncate else text
            if wrong := [each for each in ids if not 0 <= each < self._vocabulary]:
                raise InvalidInput(
                    f"{label} has the token {wrong[0]}, but the model's vocabulary has "
                    f"{self._vocabulary:,}. Send text, not another tokenizer's ids"
                )
        if len(ids) > limit:
            raise self._too_long(label, f"{len(ids):,} tokens")
        if not ids:
            raise InvalidInput(f"{label} has no tokens")
        return ids

    def shapes(self, length: int) -> list[Shape]:
        return [(1, self._fixed_length or length)] * len(self._inputs)

    def feeds(self, ids: list[int]) -> dict[str, Array]:
        feeds, shape = {}, self.shapes(len(ids))[0]
        for spec, role in self._inputs:
            values = feeds[spec.name] = np.zeros(shape, spec.dtype)
            if role == "mask":
                values[0, : len(ids)] = 1
            elif role == "position":
                values[0] = np.arange(shape[1])
            elif role in ("ids", "token"):
                values[0, : len(ids)], values[0, len(ids) :] = ids, self._pad_id
        return feeds

    def _encode(self, label: str, text: str, truncate: bool) -> list[int]:
        truncation = self._truncation if truncate else None
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidInput(f"{label} has a lone surrogate at character {error.start}") from None
        try:
            return list(self._tokenizer.encode(text, padding=None, truncation=truncation).ids)
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"{label} cannot be tokenized: {error!s:.200}") from None

    def _too_long(self, label: str, length: str) -> InvalidInput:
        return InvalidInput(
            f"{label} has {length}; the model takes {self.max_tokens:,} tokens. "
            'Shorten it, or send "truncate": true'
        )


def _role(spec: TensorSpec) -> str:
    role = next((each for each in _ROLES if each in spec.name.lower()), None)
    if role is None or len(spec.shape or ()) != 2:
        raise Unsupported(
            f"its input {spec.name!r:.200} is not token ids, a mask, token types or positions "
            "of shape [batch, length]"
        )
    return role


def _embedding_output(executor: Executor, other_modules: tuple[str, ...]) -> TensorSpec:
    outputs = executor.outputs.specs
    if other_modules and _POOLED not in outputs:
        raise Unsupported(
            f"it has the module {other_modules[0]!r:.80}; export it with a {_POOLED!r} output"
        )
    names = [_POOLED] if other_modules else [*_TOKEN_VECTORS, _POOLED, *outputs]
    for spec in (outputs[name] for name in names if name in outputs and "logits" not in name):
        if len(spec.shape or ()) in (2, 3) and (spec.dtype.kind == "f" or spec.quantization):
            return spec
    raise Unsupported(f"none of its outputs holds embeddings: {list(outputs)!s:.300}")
