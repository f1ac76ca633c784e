"""A model file, read at one of its signatures."""

from pathlib import Path

from bittrue.errors import Unsupported
from bittrue.formats import read_model
from bittrue.formats.signature import find_signature, spell_signatures
from bittrue.runtime.executor import Executor
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.sections.executor import executor_for
from bittrue.runtime.thread_pool import WorkerPool


class ModelFile:
    def __init__(self, content: bytes, folder: Path | None, signature: str | None) -> None:
        self._graph, self.format = read_model(content, folder, signature)
        self.signatures = every = self.format.signatures(content)
        # None, if the first subgraph was asked for and has no signature.
        self.signature = next((each for each in every if each.subgraph == 0), None)
        if signature is not None:
            self.signature = find_signature(every, signature)
        self.others = [each for each in every if each is not self.signature]

    def executor(self, selection: Selection, pool: WorkerPool) -> Executor:
        try:
            executor = executor_for(self._graph.under(selection.choices), selection, pool)
        except Unsupported as error:
            if not self.others:
                raise
            others = spell_signatures(self.others)
            raise Unsupported(f"{error}. The model's other signatures are {others}") from None
        for other in self.others:
            sides = (executor.inputs, other.inputs), (executor.outputs, other.outputs)
            for ports, aliases in sides:
                for alias, index in aliases.items():
                    for name in (alias, other.tensor_names.get(index, alias)):
                        ports.signature_with.setdefault(name, other.name)
        return executor
