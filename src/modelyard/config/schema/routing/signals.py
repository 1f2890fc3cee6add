"""`routing.signals`: the rules that need no model, and the names by which conditions refer to every rule."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from modelyard.config.report import Report
from modelyard.config.schema.routing.conditions import Predicate
from modelyard.config.schema.routing.learned_signals import LearnedSignals
from modelyard.config.schema.section import Fraction, LowerCase, Section, UpperCase, check_unique

LARGEST_EDIT_DISTANCE = 10  # a larger `fuzzy_threshold` is a percentage


def _token_count(value: object) -> int | None:
    if value is None or value == "":
        return None
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([KM]?)", str(value).strip().upper())
    if match is None:
        raise ValueError(f'"{value}" is not a number of tokens. Write one such as 4000, 8K or 1.5M')
    return round(float(match[1]) * {"": 1, "K": 1000, "M": 1_000_000}[match[2]])


TokenCount = Annotated[
    int | None, BeforeValidator(_token_count), WithJsonSchema({"type": ["integer", "string"]})
]


def check_pattern(pattern: str, report: Report) -> None:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        report.error(f"this is not a pattern: {reason}", "Use RE2 syntax: no look-around or back-references.")


class SignalRule(Section):
    name: str
    description: str = ""


class KeywordRule(SignalRule):
    keywords: tuple[str, ...]
    operator: Annotated[Literal["AND", "OR", "NOR"], UpperCase] = "OR"
    case_sensitive: bool = False
    method: Annotated[Literal["", "literal", "regex", "bm25", "ngram", "fuzzy"], LowerCase] = "literal"
    bm25_threshold: float = Field(default=0.1, ge=0)
    ngram_threshold: Fraction = 0.4
    ngram_arity: int = Field(default=3, ge=2, le=8)
    fuzzy_match: bool = False
    fuzzy_threshold: int = Field(default=2, ge=0, le=100)

    def check(self, report: Report) -> None:
        if self.method == "regex":
            for index, pattern in enumerate(self.keywords):
                check_pattern(pattern, report.at("keywords", index))


class ContextRule(SignalRule):
    min_tokens: TokenCount = None
    max_tokens: TokenCount = None

    def check(self, report: Report) -> None:
        if self.min_tokens is None and self.max_tokens is None:
            report.error("it has no bounds", "Set min_tokens, max_tokens or both.")
        elif self.max_tokens is not None and (self.min_tokens or 0) > self.max_tokens:
            report.at("min_tokens").error("it is above max_tokens", "Swap the two.")


class StructureSource(Section):
    type: Literal["regex", "keyword_set", "sequence", "text_bytes"]
    pattern: str = ""
    keywords: tuple[str, ...] = ()
    sequences: tuple[tuple[str, ...], ...] = ()
    case_sensitive: bool = False

    def check(self, report: Report) -> None:
        key = {"regex": "pattern", "keyword_set": "keywords", "sequence": "sequences"}.get(self.type)
        if key and not getattr(self, key):
            report.error(f"a {self.type} source needs {key}", "Add it.")
        elif self.type == "regex":
            check_pattern(self.pattern, report.at("pattern"))


class StructureFeature(Section):
    type: Literal["exists", "count", "sequence", "density"]
    source: StructureSource


class StructureRule(SignalRule):
    feature: StructureFeature
    predicate: Predicate | None = None


class ConversationSource(Section):
    type: Literal[
        "message",
        "tool_definition",
        "assistant_tool_call",
        "assistant_tool_cycle",
        "image_content",
        "tool_choice_required",
        "tool_choice_none",
        "active_tool_loop",
        "flow_tool_state",
    ]
    role: Literal["user", "assistant", "system", "developer", "tool", "non_user"] | None = None


class ConversationFeature(Section):
    type: Literal["count", "exists"]
    source: ConversationSource


class ConversationRule(SignalRule):
    feature: ConversationFeature
    predicate: Predicate | None = None


class StuckRule(SignalRule):
    errors: int = Field(
        default=3,
        ge=0,
        description="How many steps in a row must have only failed tool calls; 0 ignores errors.",
    )
    repeats: int = Field(
        default=3,
        ge=0,
        description="How many steps in a row must make the same tool calls; 0 ignores repeats.",
    )

    def check(self, report: Report) -> None:
        if not (self.errors or self.repeats):
            report.error("it can never match", "Set errors or repeats above 0.")
        elif self.repeats == 1:
            report.at("repeats").error("one call is no repeat", "Set 2 or more, or 0 to ignore repeats.")


class InputModalityRule(SignalRule):
    modality: Literal["text", "image", "audio", "video", "file"]


class MetadataPredicate(Section):
    equals: str | bool | None = None
    in_: tuple[str | bool, ...] | None = Field(default=None, alias="in")
    exists: bool | None = None

    def check(self, report: Report) -> None:
        if sum(test is not None for test in (self.equals, self.in_, self.exists)) != 1:
            report.error("it takes exactly one test", "Set one of equals, in and exists.")


class MetadataRule(SignalRule):
    key: str
    predicate: MetadataPredicate


class EventRule(SignalRule):
    event_types: tuple[str, ...] = ()
    action_codes: tuple[str, ...] = ()
    severities: tuple[Annotated[Literal["critical", "high", "medium", "low"], LowerCase], ...] = ()
    temporal: bool = False


class Subject(Section):
    kind: Annotated[Literal["user", "group"], LowerCase, WithJsonSchema({"enum": ["User", "Group"]})]
    name: str


class RoleBinding(SignalRule):
    role: str
    subjects: tuple[Subject, ...]


class LanguageRule(SignalRule):
    threshold: Fraction = 0

    def check(self, report: Report) -> None:
        if not re.fullmatch("[a-z]{2,3}", self.name):
            report.at("name").warning("this never matches", "Name the rule by an ISO 639-1 code, such as es.")


class UnbuiltRule(Section):
    name: str

    def check(self, report: Report) -> None:
        report.not_built(f"The {report.location[-2]} signal")


class ModelFreeSignals(Section):
    keywords: tuple[KeywordRule, ...] = ()
    context: tuple[ContextRule, ...] = ()
    structure: tuple[StructureRule, ...] = ()
    conversation: tuple[ConversationRule, ...] = ()
    stuck: tuple[StuckRule, ...] = Field(
        default=(), description="Rules that match when an agent's tool calls keep failing or repeating."
    )
    input_modality: tuple[InputModalityRule, ...] = ()
    metadata: tuple[MetadataRule, ...] = ()
    events: tuple[EventRule, ...] = ()
    role_bindings: tuple[RoleBinding, ...] = ()
    language: tuple[LanguageRule, ...] = ()


class Signals(LearnedSignals, ModelFreeSignals):
    """The list of signals, each with its rules. `routing/signals/table.py` has the implementations."""

    decision: tuple[UnbuiltRule, ...] = ()
    hallucination: tuple[UnbuiltRule, ...] = ()

    def rules(self, condition_type: str) -> Sequence[Any]:
        rules: Sequence[Any] = getattr(self, SIGNAL_LISTS[condition_type])
        return rules

    def names(self, condition_type: str) -> list[str]:
        """What a condition of this type may name."""
        rules = self.rules(condition_type)
        if condition_type == "authz":
            return list(dict.fromkeys(rule.role for rule in rules))
        if condition_type == "complexity":
            return [f"{rule.name}:{level}" for rule in rules for level in ("hard", "medium", "easy")]
        if condition_type == "domain":
            labels = [label for rule in rules for label in rule.mmlu_categories]
            return list(dict.fromkeys([*(rule.name for rule in rules), *labels]))
        return [rule.name for rule in rules]

    def check(self, report: Report) -> None:
        super().check(report)
        for condition_type, key in SIGNAL_LISTS.items():
            check_unique([rule.name for rule in self.rules(condition_type)], report.at(key))


# A condition's type is the key of the list that holds its rules, except for these.
_CONDITION_TYPES = {
    "keywords": "keyword",
    "events": "event",
    "role_bindings": "authz",
    "embeddings": "embedding",
    "reasks": "reask",
    "preferences": "preference",
    "domains": "domain",
    "user_feedbacks": "user_feedback",
    "classifiers": "classifier",
}
# Each list's key, by condition type. Hallucination rules concern the reply, so no condition can name one.
SIGNAL_LISTS = {_CONDITION_TYPES.get(key, key): key for key in Signals.model_fields if key != "hallucination"}
