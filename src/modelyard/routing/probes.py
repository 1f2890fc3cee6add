"""Probes files: requests, each with the decision that it is meant to get."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from modelyard.base.problems import InvalidFile, Problem, UserError
from modelyard.config.schema.routing.signals import SIGNAL_LISTS
from modelyard.config.yaml.reading import read_yaml
from modelyard.config.yaml.tree import place_in
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.previews import fill_up, probe_body
from modelyard.routing.explain import Preview, group_of, preview
from modelyard.routing.router import Router

_TYPE_OF_LIST = {key: kind for kind, key in SIGNAL_LISTS.items()} | {"projections": "projection"}


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Expectations(_Entry):
    expected_signals: dict[str, list[str]] = {}
    forbidden_signals: dict[str, list[str]] = {}


class Padding(_Entry):
    text: str
    repeat: int = Field(default=1, ge=0, le=1_000_000)
    placement: Literal["before", "after", "around"] = "before"


class GeneratedText(_Entry):
    """A part added to a message, so that all the messages' text comes to this size."""

    target_text_bytes: int = Field(ge=0, le=1 << 26)
    message_index: int = -1
    content_index: int | None = None
    character: str = Field(default="x", min_length=1, max_length=1)


class Variant(_Expectations):
    id: str
    query: str = ""
    messages: list[dict[str, Any]] = []
    tools: list[Any] | None = None
    tool_choice: Any = None
    metadata: dict[str, Any] | None = None
    repeat: int = Field(default=1, ge=1, le=1_000_000)
    padding: Padding | None = None
    generated_text: GeneratedText | None = None


class ProbeGroup(_Expectations):
    id: str = ""
    expected_decision: str | None
    model: str | None = None
    expected_recipe: str | None = None
    expected_algorithm: str | None = None
    expected_alias: str | None = None
    expected_plugins: list[str] = []
    variants: list[Variant] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _may_expect_none(cls, tree: Any) -> Any:
        """The reader leaves a null out, and keeps only its place."""
        return {"expected_decision": None, **tree} if place_in(tree, "expected_decision") else tree


class ProbeImage(_Entry):
    media_type: str = "image/png"
    data_base64: str = ""


class Fixtures(_Entry):
    images: dict[str, ProbeImage] = {}

    def url_of(self, name: str) -> str:
        image = self.images.get(name, ProbeImage())
        return f"data:{image.media_type};base64,{image.data_base64}"


class ProbesFile(_Entry):
    decisions: list[ProbeGroup] = Field(min_length=1)
    fixtures: Fixtures = Fixtures()


@dataclass(frozen=True)
class ProbeResult:
    id: str
    expected: str | None
    actual: str | None
    differences: list[str]  # from what else the probe expects: recipe, algorithm, model, plugins, signals
    scores: dict[str, Any]  # the numbers of its preview

    @property
    def passed(self) -> bool:
        return self.actual == self.expected


def read_probes(file: Path) -> ProbesFile:
    problems: list[Problem] = []
    trees = read_yaml(file.read_bytes(), file, problems)
    if problems:
        raise InvalidFile(problems)
    try:
        return ProbesFile.model_validate(trees[0] if len(trees) == 1 else trees)
    except ValidationError as invalid:
        faults = "; ".join(f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in invalid.errors()[:10])
        shape = "It lists decisions, each with expected_decision and variants."
        raise UserError(f"{file} is not a probes file ({faults.lstrip(': ')}). {shape}") from invalid


async def run_probes(router: Router, probes: ProbesFile) -> list[ProbeResult]:
    results = []
    for group in probes.decisions:
        for variant in group.variants:
            name = f"{group.id or group.expected_decision}:{variant.id}"
            try:
                seen = await preview(router, {"model": group.model, **_request(variant, probes.fixtures)})
            except GatewayError as error:
                raise UserError(f"Probe {name} cannot be run: {error.message}") from error
            differences = list(_differences(group, variant, seen))
            results.append(
                ProbeResult(
                    name, group.expected_decision, seen["routing_decision"], differences, _scores(seen)
                )
            )
    return results


def _scores(seen: Preview) -> dict[str, Any]:
    return {
        "confidence": seen.get("decision_result", {}).get("confidence"),
        **{key: seen.get(key, {}) for key in ("signal_values", "signal_confidences", "scores")},
        **{key: seen[key] for key in ("selected_model", "candidates")},
    }


def precision_and_recall(results: list[ProbeResult]) -> dict[str, dict[str, float | None]]:
    """The two figures for each decision. None where it never won, or was never expected."""
    expected, won = Counter(it.expected for it in results), Counter(it.actual for it in results)
    right = Counter(it.actual for it in results if it.passed)
    return {
        name: {
            "precision": right[name] / won[name] if won[name] else None,
            "recall": right[name] / expected[name] if expected[name] else None,
        }
        for name in filter(None, expected | won)
    }


def _request(variant: Variant, fixtures: Fixtures) -> dict[str, Any]:
    text = "\n".join([variant.query] * variant.repeat)
    if padding := variant.padding:
        before = {"before": padding.repeat, "around": padding.repeat // 2, "after": 0}[padding.placement]
        text = "\n".join([*[padding.text] * before, text, *[padding.text] * (padding.repeat - before)])
    body = probe_body(variant.messages, text, fixtures.url_of)
    if filler := variant.generated_text:
        fill_up(body, filler.target_text_bytes, filler.character, filler.message_index, filler.content_index)
    return body | variant.model_dump(include={"tools", "tool_choice", "metadata"}, exclude_none=True)


def _differences(group: ProbeGroup, variant: Variant, seen: Preview) -> Iterator[str]:
    result = seen.get("decision_result", {})
    if seen["error"]:
        yield seen["error"]["message"]
    if seen["routing_decision"] == group.expected_decision:
        for what, expected, actual in (
            ("recipe", group.expected_recipe, seen["recipe"]),
            ("algorithm", group.expected_algorithm, result.get("algorithm")),
            ("model", group.expected_alias, seen["selected_model"]),
        ):
            if expected and expected != actual:
                yield f"the {what} is {actual}, not {expected}"
        yield from (f"no {it} plugin" for it in group.expected_plugins if it not in result.get("plugins", ()))
    for source in (group, variant):
        for signals, is_wanted in ((source.expected_signals, True), (source.forbidden_signals, False)):
            for key, names in signals.items():
                matched = result.get("matched_signals", {}).get(group_of(_TYPE_OF_LIST.get(key, key)), ())
                verb = "did not match" if is_wanted else "matched"
                yield from (f"{key}:{name} {verb}" for name in names if (name in matched) != is_wanted)
