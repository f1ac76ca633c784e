"""One version of a model, loaded and warm."""

import logging
import threading
import time
from collections.abc import Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bittrue import Error, InvalidInput, InvalidModel, LimitExceeded
from bittrue.api.model_file import ModelFile
from bittrue.api.selection import select
from bittrue.formats.signature import find_signature
from bittrue.memory import claim
from bittrue.runtime.executor import Executor
from bittrue.runtime.lru_cache import LruCache
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.thread_pool import WorkerPool
from bittrue_service.embeddings.encoder import TextEncoder
from bittrue_service.errors import Unavailable
from bittrue_service.observability.statistics import Statistics
from bittrue_service.repository.reshape import Reshape
from bittrue_service.repository.sidecars import TOKENIZER, ModelConfig, parse_labels
from bittrue_service.scheduling.memory_budget import MemoryBudget

# Beside the configured one, this many choices of profile and backend stay compiled.
_MAX_VARIANTS = 4
_MAX_COMPILATIONS = 16
_MAX_CHECKED_REQUESTS = 64
# Each is compiled at load.
_MAX_OTHER_SIGNATURES = 32

# Apart from the workers, so that other requests never wait for a compilation.
_compiler = ThreadPoolExecutor(1, "bittrue-variants")


class NotCompiled(Exception):
    """Ask again when `compilation` is done. All who ask for the same code share one."""

    def __init__(self, compilation: Future[None]) -> None:
        self.compilation = compilation


class ServedModel:
    def __init__(
        self,
        name: str,
        version: str,
        content: bytes,
        config: ModelConfig,
        labels: tuple[str, ...],
        pool: WorkerPool,
        folder: Path | None = None,
        parent: "ServedModel | None" = None,
    ) -> None:
        """With a `parent`, it serves another signature of that one's file."""
        self.name, self.version, self.config, self.labels = name, version, config, labels
        self.pool, self.loaded_at = pool, int(time.time())
        # For these outputs, they take the place of `labels`.
        self.output_labels: Mapping[str, tuple[str, ...]] = {}
        # By the model's own names.
        self.input_reshapes: Mapping[str, Reshape] = {}
        self.output_reshapes: Mapping[str, Reshape] = {}
        # Or why it gives no embeddings.
        self.text: TextEncoder | Error = InvalidInput(
            f"model {name!r} takes no text: there is no {TOKENIZER} beside it"
        )
        self.statistics: Statistics = parent.statistics if parent else Statistics()
        # Each transport's checked requests, under keys of its own.
        self.checked_requests: LruCache[Hashable, Any] = LruCache(_MAX_CHECKED_REQUESTS)
        self._file = ModelFile(content, folder, config.signature)
        self.signature = self._file.signature.name if self._file.signature else None
        file_format = self._file.format
        self.platform = file_format.platform
        if config.profile == "" and parent is None:
            self._warn(f"its empty profile means the default, {file_format.default_profile}")
        try:
            selection = select(config.profile or file_format.default_profile, config.backend)
        except InvalidInput as error:
            raise InvalidModel(f"its configuration: {error}") from None
        self.default = self._file.executor(selection, pool)
        self.default.warm_up()
        # Whether clients are told that the first axis is the batch.
        self.is_batched = self.default.by_sample
        self._variants: LruCache[Selection, Executor] = LruCache(_MAX_VARIANTS)
        self._compilations: dict[tuple[Selection, bool], Future[None]] = {}
        self._lock = threading.Lock()
        self._memory: MemoryBudget | None = None
        # The metadata that assigns packed labels describes the first subgraph.
        if not labels and not (self._file.signature and self._file.signature.subgraph):
            self._take_packed_labels(content)
        # Or why one does not serve, which leaves the rest serving.
        self.other_signatures: dict[str, ServedModel | Error] = {}
        if parent is None:
            self._load_other_signatures(content, labels)
        # Of any signature, since it is asked before a request's signature is known.
        self.has_free_size: bool = self.default.has_free_size or any(
            x.has_free_size for x in self.other_signatures.values() if isinstance(x, ServedModel)
        )

    def _take_packed_labels(self, content: bytes) -> None:
        try:
            packed = self._file.format.labels(content)
        except Error as error:
            self._warn(f"its packed labels are not used: {error}")
            return
        graph = self.default.graph
        names = dict(enumerate(graph.tensors[index].name for index in graph.outputs))
        for text, output in packed:
            if output is None or len(names) == 1:
                self.labels = self.labels or parse_labels(text)
            elif output in names:
                self.output_labels = {**self.output_labels, names[output]: parse_labels(text)}

    def _load_other_signatures(self, content: bytes, labels: tuple[str, ...]) -> None:
        names = list(dict.fromkeys(x.name for x in self._file.others if x.name != self.signature))
        for name in names[:_MAX_OTHER_SIGNATURES]:
            config = self.config.model_copy(update={"signature": name})
            try:
                self.other_signatures[name] = ServedModel(
                    self.name, self.version, content, config, labels, self.pool, parent=self
                )
            except Error as error:
                refusal = type(error)(f"signature {name!r:.200} does not serve: {error}")
                self.other_signatures[name] = refusal
                self._warn(str(refusal))
        too_many = LimitExceeded(
            f"only {_MAX_OTHER_SIGNATURES} signatures are served beside the default; "
            "make this one the default in the model's configuration"
        )
        self.other_signatures |= dict.fromkeys(names[_MAX_OTHER_SIGNATURES:], too_many)

    def _warn(self, message: str) -> None:
        fields = {"model": self.name, "version": self.version}
        logging.getLogger("bittrue").warning("%s", message, extra={"fields": fields})

    def at_signature(self, name: str | None) -> "ServedModel":
        if not name or name == self.signature:
            return self
        served = self.other_signatures[find_signature(self._file.signatures, name).name]
        if isinstance(served, Error):
            raise type(served)(str(served))
        return served

    def count_against(self, memory: MemoryBudget) -> None:
        """For the code and the packed weights that requests make it compile later."""
        for each in (self, *self.other_signatures.values()):
            if isinstance(each, ServedModel):
                each._memory = memory

    def state_batching(self, is_batched: bool) -> None:
        """Follows a Triton configuration, where the model's shapes allow it."""
        specs = (*self.default.inputs.specs.values(), *self.default.outputs.specs.values())
        self.is_batched = is_batched and all((x.shape_signature or ())[:1] == (-1,) for x in specs)

    def labels_of(self, output: str) -> tuple[str, ...]:
        return self.output_labels.get(output, self.labels)

    def require_text(self) -> TextEncoder:
        if isinstance(self.text, Error):
            raise type(self.text)(str(self.text))
        return self.text

    def select(self, profile: str | None, backend: str | None) -> Selection:
        """What a request asks for, with the model's own choice for what it leaves out."""
        own = self.default.selection
        if not profile and not backend:
            return own
        return select(profile or own.profile, backend or own.backend)

    def executor(self, selection: Selection, traced: bool = False) -> Executor:
        """It never compiles on the caller's thread, but raises `NotCompiled`."""
        executor = self._existing(selection)
        if executor and (executor.can_trace or not traced):
            return executor
        with self._lock:
            if (selection, traced) not in self._compilations:
                if len(self._compilations) >= _MAX_COMPILATIONS:
                    raise Unavailable(f"{_MAX_COMPILATIONS} profiles already wait to be compiled")
                compilation = _compiler.submit(self._compile, selection, traced)
                self._compilations[selection, traced] = compilation
            raise NotCompiled(self._compilations[selection, traced])

    def _existing(self, selection: Selection) -> Executor | None:
        own = self.default.selection
        # Asking for `native` by name is no reason to compile again what already is.
        if selection is own or (
            selection.choices == own.choices
            and selection.backend in (own.backend, self.default.backend)
        ):
            return self.default
        return self._variants.get(selection)

    def _compile(self, selection: Selection, traced: bool) -> None:
        try:
            with self._memory.charging(is_load=True) if self._memory else nullcontext():
                # Each compilation packs the weights anew.
                claim(2 * sum(each.nbytes for each in self.default.graph.constants.values()))
                if (executor := self._existing(selection)) is None:
                    executor = self._file.executor(selection, self.pool)
                    self._variants.put(selection, executor)
                if traced:
                    executor.prepare_trace()
        finally:
            with self._lock:
                del self._compilations[selection, traced]
