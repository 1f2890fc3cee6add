"""A decision's reference to a model, with the reasoning it asks of it."""

from pydantic import NonNegativeFloat, PositiveInt

from modelyard.config.report import Report, choices
from modelyard.config.schema.section import Section
from modelyard.protocols.quirks.reasoning import Mode


class ModelRef(Section):
    model: str
    lora_name: str | None = None
    weight: NonNegativeFloat | None = None
    use_reasoning: bool = False
    reasoning_mode: Mode | None = None
    reasoning_effort: str | None = None
    reasoning_description: str | None = None
    max_completion_tokens: PositiveInt | None = None

    @property
    def sets_reasoning(self) -> bool:
        return "use_reasoning" in self.model_fields_set or self.reasoning_mode is not None

    def check(self, report: Report) -> None:
        if not report.at("model").check_model_name(self.model):
            return
        spec = report.findings.find_model(self.model)
        loras = spec.card.loras if spec else ()
        if self.lora_name is not None and self.lora_name not in loras:
            report.at("lora_name").error(
                f'the card of "{self.model}" lists no LoRA "{self.lora_name}"',
                choices(self.lora_name, loras) if loras else "Add it to the card's loras.",
            )
        controls = report.findings.reasoning.get(spec.name, ()) if spec else ()
        for each in controls:
            each.check(self, report)
        if controls:
            return
        remedy = "Give the model a catalog or a reasoning block under providers.models."
        if self.reasoning_mode is not None:
            report.at("reasoning_mode").strict(f'"{self.model}" has no reasoning family', remedy)
        elif self.use_reasoning:
            report.at("use_reasoning").warning(
                f'"{self.model}" has no reasoning family, so this has no effect', remedy
            )
