"""A decision's reference to a model, with the reasoning it asks of it."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from modelyard.config.schema.section import Section
from modelyard.protocols.quirks.reasoning import Mode


class ModelRef(Section):
    model: str
    """A provider model or a `.kcpps` ID."""
    lora_name: str | None = None
    """A LoRA adapter on the model's card, to ask for in place of the base model."""
    weight: NonNegativeFloat | None = None
    """Under the `static` algorithm, this model's share of the requests. Once any model has a weight, the
    others default to 1; with none, the first listed answers."""
    tier: NonNegativeInt = 0
    """This model is ranked after every model of a lower tier, so higher tiers are fallbacks."""
    use_reasoning: bool = False
    """Switch reasoning on or off, overriding the client. Left out, the client's choice stays, and reasoning
    is off if it made none."""
    reasoning_mode: Mode | None = None
    """The reasoning mode to ask for. The model's reasoning family must offer it."""
    reasoning_effort: str | None = None
    """The reasoning effort to ask for. Default: `providers.defaults.reasoning_effort` if the model offers it,
    else the family's default."""
    reasoning_description: str | None = None
    """A note for people who read the config."""
    max_completion_tokens: PositiveInt | None = None
    """The longest answer in tokens. A request's larger cap is lowered to it."""

    @property
    def sets_reasoning(self) -> bool:
        return "use_reasoning" in self.model_fields_set or self.reasoning_mode is not None
