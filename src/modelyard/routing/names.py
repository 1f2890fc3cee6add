"""What a name stands for: a recipe, a model, or a LoRA on its base model."""

from modelyard.base.patterns import substitute
from modelyard.base.task import Task
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.config.specs import Config
from modelyard.delivery.model import ModelSource
from modelyard.delivery.plan import Candidate

_LONGEST_MATCH = 300  # what matches a pattern is recorded in usage


class ModelNames:
    """Asks the source every time, because local models come and go."""

    def __init__(self, config: Config, models: ModelSource) -> None:
        self._models = models
        specs = sorted(config.models.values(), key=lambda spec: spec.name, reverse=True)
        self.bases = {
            lora: spec.name for spec in specs for lora in spec.card.loras if lora not in config.models
        }
        # A pattern whose upstream name is a pattern too passes on what it matched.
        self._upstream_patterns = {
            spec.name: spec.backends[0].model
            for spec in specs
            if "*" in spec.name and spec.backends and all("*" in it.model for it in spec.backends)
        }

    def find(self, name: str, task: Task = "text", ref: ModelRef | None = None) -> Candidate | None:
        lora = (ref and ref.lora_name) or None
        if name in self.bases:
            base = self._models.find(self.bases[name], task)
            return Candidate(base, ref, lora or name) if base else None
        model = self._models.find(name, task)
        if model is None or (name != model.name and len(name) > _LONGEST_MATCH):
            return None
        if (upstream := self._upstream_patterns.get(model.name)) is None:
            return Candidate(model, ref, lora)
        return Candidate(model, ref, lora or substitute(name, model.name, upstream), matched_name=name)
