"""One embeddings request.

Each text is run alone, at its own length. A dynamically quantized model takes its scales from the
whole tensor, so neighbours or padding in a batch would change the text's vector.
"""

import base64
import time
from collections import Counter
from typing import Any

import numpy as np
import orjson

from bittrue import Error, InvalidInput, LimitExceeded, Tensor
from bittrue.api.pooling import pool
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Array
from bittrue_service.embeddings.bodies import EmbeddingsRequest
from bittrue_service.embeddings.encoder import TextEncoder
from bittrue_service.inference.conversions import dequantize
from bittrue_service.inference.infer import count_success
from bittrue_service.inference.validation import check_amounts
from bittrue_service.observability.statistics import Execution
from bittrue_service.repository.served import ServedModel
from bittrue_service.repository.store import Repository
from bittrue_service.scheduling.admission import Ticket
from bittrue_service.service import Service
from bittrue_service.settings import Settings
from bittrue_service.wire.encode import Encoded, json_data, reserve_reply

# The OpenAI API's own limit.
_MAX_TEXTS = 2048


def text_models(repository: Repository) -> list[ServedModel]:
    """The version that each name stands for, if it takes text."""
    names = dict.fromkeys(entry.name for entry in repository.index() if entry.served)
    models = (repository.entry(name, None).served for name in names)
    return [each for each in models if each and isinstance(each.text, TextEncoder)]


def model_for(repository: Repository, name: str | None) -> ServedModel:
    if name:
        return repository.entry(name, None).require()
    names = {x.name for x in text_models(repository)} or {x.name for x in repository.index()}
    names = names & repository.best_names() or names
    if len(names) != 1:
        raise InvalidInput("model is missing; GET /v1/models lists those that take text")
    return repository.entry(names.pop(), None).require()


async def embed(
    service: Service, model: ServedModel, request: EmbeddingsRequest, ticket: Ticket
) -> Encoded:
    try:
        call = _Call(model, request, service.settings)
        reply = await ticket.run(call.run)
    except Error:
        model.statistics.add_failure(time.perf_counter() - ticket.arrived)
        raise
    texts = len(call.texts)
    execution = Execution(texts, call.seconds["compute_infer"])
    count_success(model, texts, call.seconds, execution, ticket, service.metrics)
    return reply


class _Call:
    def __init__(self, model: ServedModel, request: EmbeddingsRequest, settings: Settings) -> None:
        self._model, self._request, self._settings = model, request, settings
        self._encoder = encoder = model.require_text()
        given: Any = request.input
        if given == []:
            raise InvalidInput("input is an empty list; it needs at least one text")
        is_one = isinstance(given, str) or isinstance(given[0], int)
        self.texts: list[str | list[int]] = [given] if is_one else given
        if len(self.texts) > _MAX_TEXTS:
            raise LimitExceeded(
                f"input has {len(self.texts):,} texts; the limit is {_MAX_TEXTS:,}, "
                "which no flag raises"
            )
        self._dimensions = request.dimensions or encoder.dimensions
        if self._dimensions > encoder.dimensions:
            raise InvalidInput(
                f"dimensions is {self._dimensions}; the model has {encoder.dimensions}"
            )
        self.seconds: dict[str, float] = {}

    def run(self) -> Encoded:
        started = time.perf_counter()
        tokens = self._checked_tokens()
        tokenized = time.perf_counter()
        vectors = np.empty((len(tokens), self._dimensions), np.float32)
        # Longest first, so that the workers finish together.
        order = sorted(range(len(tokens)), key=lambda n: -len(tokens[n]))

        def work(places: range) -> None:
            for place in places:
                vectors[order[place]] = self._vector(tokens[order[place]])

        self._model.pool.spread(len(tokens), 1, work)
        computed = time.perf_counter()
        reply = self._encode(vectors, sum(map(len, tokens)))
        self.seconds["compute_input"] = tokenized - started
        self.seconds["compute_infer"] = computed - tokenized
        self.seconds["compute_output"] = time.perf_counter() - computed
        return reply

    def _checked_tokens(self) -> list[list[int]]:
        model, encoder, request, tokens = self._model, self._encoder, self._request, []
        truncate = model.config.truncate if request.truncate is None else request.truncate
        elements = len(self.texts) * self._dimensions
        # Base64 takes four characters for three bytes.
        is_base64 = request.encoding_format == "base64"
        sent = (elements * 4 // 3 if is_base64 else elements), np.dtype(np.float32), is_base64
        reserve_reply([sent], self._settings.max_reply_bytes, copies=4)
        for index, text in enumerate(self.texts):
            check_stop()
            tokens.append(encoder.tokens(f"input[{index}]", text, truncate))
        lengths = Counter(map(len, tokens)).items()
        work = sum(count * model.default.cost(encoder.shapes(n)).work for n, count in lengths)
        check_amounts(model, self._settings, len(tokens), elements, work)
        return tokens

    def _vector(self, ids: list[int]) -> Array:
        model, encoder, spec = self._model, self._encoder, self._encoder.output
        values = model.default.run(encoder.feeds(ids))[spec.name]
        if spec.dtype.kind != "f":
            quantized = Tensor(values, spec.quantization)
            values = dequantize(quantized, model.default.selection, model.pool).data
        rows = values if encoder.is_pooled else values[0, : len(ids)]
        modes = ("cls",) if encoder.is_pooled else encoder.recipe.modes
        return pool(rows, modes, self._dimensions, encoder.recipe.normalize)

    def _encode(self, vectors: Array, tokens: int) -> Encoded:
        def spelled(vector: Array) -> object:
            if self._request.encoding_format == "base64":
                return base64.b64encode(vector.astype("<f4").tobytes()).decode()
            return json_data(vector)

        data = [
            {"object": "embedding", "index": index, "embedding": spelled(vector)}
            for index, vector in enumerate(vectors)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        reply = {"object": "list", "model": self._model.name, "data": data, "usage": usage}
        return Encoded([orjson.dumps(reply)], "application/json")
