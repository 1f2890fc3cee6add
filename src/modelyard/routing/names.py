"""What a name stands for: a recipe, a model, or a LoRA on its base model."""

from modelyard.base.task import Task
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.config.specs import Config
from modelyard.delivery.model import ModelSource
from modelyard.delivery.plan import Candidate


class ModelNames:
    """Asks the source every time, because local models come and go."""

    def __init__(self, config: Config, models: ModelSource) -> None:
        self._models = models
        specs = sorted(config.models.values(), key=lambda spec: spec.name, reverse=True)
        self.bases = {
            lora: spec.name for spec in specs for lora in spec.card.loras if lora not in config.models
        }
        # A pattern with no upstream name of its own passes on the name that was asked for.
        self._passing_on = {
            spec.name
            for spec in specs
            if "*" in spec.name and all(it.model == spec.name for it in spec.backends)
        }

    def find(self, name: str, task: Task = "text", ref: ModelRef | None = None) -> Candidate | None:
        base = self.bases.get(name)
        model = self._models.find(base or name, task)
        if model is None:
            return None
        sent_as = name if base or model.name in self._passing_on else None
        return Candidate(model, ref, (ref and ref.lora_name) or sent_as)
