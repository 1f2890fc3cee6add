"""Every model that has a name here: provider aliases first, then what runs on our own machines."""

from collections.abc import Iterable, Mapping

from modelyard.base.patterns import closest_pattern
from modelyard.base.task import Task
from modelyard.delivery.model import Model, ModelSource
from modelyard.protocols.call import Call


class Directory:
    def __init__(self, aliases: Mapping[str, Model], own: ModelSource) -> None:
        self.aliases = aliases
        self._own = own
        self._patterns = [name for name in aliases if "*" in name]

    def with_aliases(self, aliases: Mapping[str, Model]) -> "Directory":
        return Directory(aliases, self._own)

    def find(self, name: str, task: Task) -> Model | None:
        if model := self.aliases.get(name) or self._own.find(name, task):
            return model
        # Ollama's users bring this spelling to every API, and no provider's pattern may take it.
        if name.endswith(":latest") and (model := self._own.find(name.removesuffix(":latest"), task)):
            return self.aliases.get(name.removesuffix(":latest"), model)
        pattern = closest_pattern(name, self._patterns)
        return self.aliases[pattern] if pattern else None

    def alias_of(self, name: str) -> str:
        """The pattern that a name stands for, such as `openai/*` for `openai/gpt-5`, or else the name."""
        model = self.find(name, "text") if self._patterns and name else None
        return model.name if model and "*" in model.name else name

    def find_unnamed(self, call: Call) -> Model | None:
        return self._own.find_unnamed(call)

    def listed(self, task: Task) -> Iterable[Model]:
        yield from (model for model in self._own.listed(task) if model.name not in self.aliases)
        yield from (model for model in self.aliases.values() if task in model.tasks and model.is_listed)
