"""A decision's reference to a model, with the reasoning it asks of it."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from modelyard.config.schema.section import Section
from modelyard.protocols.quirks.reasoning import Mode


class ModelRef(Section):
    model: str
    lora_name: str | None = None
    weight: NonNegativeFloat | None = None
    tier: NonNegativeInt = Field(default=0, description="It is ranked after every model of a lower tier.")
    use_reasoning: bool = False
    reasoning_mode: Mode | None = None
    reasoning_effort: str | None = None
    reasoning_description: str | None = None
    max_completion_tokens: PositiveInt | None = None

    @property
    def sets_reasoning(self) -> bool:
        return "use_reasoning" in self.model_fields_set or self.reasoning_mode is not None
