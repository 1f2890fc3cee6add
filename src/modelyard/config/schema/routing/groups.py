"""`model_groups`: one name over several models. `config/resolve/groups.py` compiles them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeFloat

from modelyard.config.report import Report
from modelyard.config.schema.routing.algorithms import Algorithm, LearnedSettings
from modelyard.config.schema.routing.loopers import LOOPERS
from modelyard.config.schema.routing.plugins import ResponseCacheSettings
from modelyard.config.schema.routing.recipes import DefaultRouting, Entrypoint, RouterSettings
from modelyard.config.schema.section import EMPTY, Duration, Name, Section


def _or_only(key: str, section: type[Section]) -> BeforeValidator:
    """Lets one word stand for a section that has only this key."""

    def expand(written: Any) -> Any:
        return {key: str(written)} if isinstance(written, str | int | float) else written

    return BeforeValidator(expand, json_schema_input_type=str | section)


class GroupMember(Section):
    model: Name
    """A provider model or a local model."""
    weight: NonNegativeFloat = 1
    """Its share of the requests. With 0 it answers only when the others cannot."""


class ModelGroup(Section):
    models: tuple[Annotated[GroupMember, _or_only("model", GroupMember)], ...] = Field(min_length=1)
    """The models that share the requests, each a name or {model, weight}."""
    fallbacks: tuple[Name, ...] = ()
    """Models or groups to try in turn when none of the group's own can answer."""
    algorithm: Annotated[Algorithm, _or_only("type", Algorithm)] = EMPTY
    """A selector that ranks the group's own models, in place of their weights."""
    learned: Annotated[LearnedSettings, _or_only("file", LearnedSettings)] | None = None
    """Short for the learned algorithm: a fitted router's file, or its settings."""
    cooldown: Duration = 10.0
    """How long a model that failed is skipped, unless it sent `Retry-After`."""
    response_cache: ResponseCacheSettings | None = None
    """Answers repeated chat requests from a cache, as the plugin of that name does. `{}` takes its
    defaults."""

    @property
    def selector(self) -> Algorithm:
        if self.learned is None:
            return self.algorithm
        return self.algorithm.model_copy(update={"type": "learned", "learned": self.learned})

    def check(self, report: Report) -> None:
        if self.learned and (self.algorithm.type != "static" or self.algorithm.learned):
            report.at("learned").error("the group also has an algorithm", "Keep one of the two.")


def check_groups(groups: dict[str, ModelGroup], report: Report) -> None:
    for name, group in groups.items():
        place, own = report.at(name), [member.model for member in group.models]
        _check_name(name, own, place)
        for index, model in enumerate(own):
            if model in own[:index]:
                place.at("models", index).error(f'"{model}" is listed twice', "Give it a weight instead.")
            elif model in groups and not _is_also_a_model(model, groups[model], report):
                place.at("models", index).error(
                    f'"{model}" is a group', "List its models here, or put it under fallbacks."
                )
            else:
                _check_model(model, place.at("models", index))
        for index, fallback in enumerate(group.fallbacks):
            if fallback not in groups:
                _check_model(fallback, place.at("fallbacks", index))
        if (kind := group.selector.type) in LOOPERS:
            place.at("algorithm").error(f"{kind} is a request graph", "Use a selector, or write a decision.")
        elif kind != "static" and any(member.weight != 1 for member in group.models):
            place.at("models").warning(f"the algorithm is {kind}, so weights have no effect", "Remove them.")


def _check_name(name: str, own_models: list[str], report: Report) -> None:
    if any(name in each.model_names for each in report.sections(Entrypoint)):
        report.error(f'"{name}" is also the name of an entrypoint', "Rename one of the two.")
    elif name in report.section(RouterSettings).auto_names and report.section(DefaultRouting).decisions:
        report.error(f'"{name}" is a name of the top-level routing', "Rename the group.")
    elif name in report.findings.models and name not in own_models:
        report.error(f'"{name}" is also the name of a model', "Rename one, or list the model in this group.")


def _is_also_a_model(name: str, group: ModelGroup, report: Report) -> bool:
    """A pattern may match any group's name, so it counts only if the group lists that name itself."""
    findings = report.findings
    if name in findings.models or name in findings.local_ids:
        return True
    return any(member.model == name for member in group.models) and bool(findings.find_alias(name))


def _check_model(name: str, report: Report) -> None:
    if "*" in name:
        report.error(f'"{name}" is a pattern', "Write the name of one model that it matches.")
    else:
        report.check_model_name(name)
