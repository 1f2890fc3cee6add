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
    """The rule's name, unique in its list. Conditions refer to the rule by it."""
    description: str = ""
    """A note for people who read the config."""


class KeywordRule(SignalRule):
    keywords: tuple[str, ...]
    """The words, phrases or patterns to look for in what the user wrote."""
    operator: Annotated[Literal["AND", "OR", "NOR"], UpperCase] = "OR"
    """The rule matches when all the keywords are found (`AND`), any is (`OR`), or none is (`NOR`)."""
    case_sensitive: bool = False
    """Tell upper case from lower case."""
    method: Annotated[Literal["", "literal", "regex", "bm25", "ngram", "fuzzy"], LowerCase] = "literal"
    """`literal` finds whole words, in any script. `regex` takes RE2 patterns. `bm25` compares English stems,
    `ngram` runs of characters, and `fuzzy` edit distance."""
    bm25_threshold: float = Field(default=0.1, ge=0)
    """For `bm25`, the score that a keyword needs."""
    ngram_threshold: Fraction = 0.4
    """For `ngram`, how similar a word must be to the keyword."""
    ngram_arity: int = Field(default=3, ge=2, le=8)
    """For `ngram`, the number of characters in each run."""
    fuzzy_match: bool = False
    """Also accept near spellings, as `method: fuzzy` does."""
    fuzzy_threshold: int = Field(default=2, ge=0, le=100)
    """For fuzzy matching, the most edits between a keyword and the text. A value over 10 is a percentage of
    similarity instead."""

    def check(self, report: Report) -> None:
        if self.method == "regex":
            for index, pattern in enumerate(self.keywords):
                check_pattern(pattern, report.at("keywords", index))


class ContextRule(SignalRule):
    min_tokens: TokenCount = None
    """The smallest prompt that matches, in estimated tokens, such as `4000` or `8K`. Tools count, and the
    output cap does not."""
    max_tokens: TokenCount = None
    """The largest prompt that matches, in estimated tokens, such as `32K` or `1.5M`. Unset, there is no upper
    bound."""

    def check(self, report: Report) -> None:
        if self.min_tokens is None and self.max_tokens is None:
            report.error("it has no bounds", "Set min_tokens, max_tokens or both.")
        elif self.max_tokens is not None and (self.min_tokens or 0) > self.max_tokens:
            report.at("min_tokens").error("it is above max_tokens", "Swap the two.")


class StructureSource(Section):
    type: Literal["regex", "keyword_set", "sequence", "text_bytes"]
    """What to count: matches of `pattern`, occurrences of `keywords`, whether one of `sequences` occurs, or
    the text's length in bytes."""
    pattern: str = ""
    """For `regex`, an RE2 pattern. Matches are counted exactly up to 4,096, and estimated from there."""
    keywords: tuple[str, ...] = ()
    """For `keyword_set`, the words or phrases to count."""
    sequences: tuple[tuple[str, ...], ...] = ()
    """For `sequence`, lists of markers that must appear in order, such as `[[first, then]]`. One list is
    enough."""
    case_sensitive: bool = False
    """Tell upper case from lower case."""

    def check(self, report: Report) -> None:
        key = {"regex": "pattern", "keyword_set": "keywords", "sequence": "sequences"}.get(self.type)
        if key and not getattr(self, key):
            report.error(f"a {self.type} source needs {key}", "Add it.")
        elif self.type == "regex":
            check_pattern(self.pattern, report.at("pattern"))


class StructureFeature(Section):
    type: Literal["exists", "count", "sequence", "density"]
    """The value to compute: 1 or 0 (`exists`), the count itself (`count`, `sequence`), or the count per word
    (`density`)."""
    source: StructureSource
    """What to look for in the text."""


class StructureRule(SignalRule):
    feature: StructureFeature
    """What to measure in the user's text."""
    predicate: Predicate | None = None
    """Bounds that the value must meet. Default: above 0."""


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
    """What to count. `assistant_tool_cycle` counts tool results. `active_tool_loop` is 1 while the assistant
    is calling tools, and `flow_tool_state` when a workflow's tool result comes back."""
    role: Literal["user", "assistant", "system", "developer", "tool", "non_user"] | None = None
    """For `message`, count only messages with this role. Default: all."""


class ConversationFeature(Section):
    type: Literal["count", "exists"]
    """Whether the value is the count itself, or only whether there is any."""
    source: ConversationSource
    """The part of the request to count."""


class ConversationRule(SignalRule):
    feature: ConversationFeature
    """What to measure in the request's messages and tools."""
    predicate: Predicate | None = None
    """For `count`, bounds that the value must meet. Default: above 0."""


class StuckRule(SignalRule):
    errors: int = Field(default=3, ge=0)
    """Match after this many steps in a row in which every tool call failed; 0 ignores errors."""
    repeats: int = Field(default=3, ge=0)
    """Match after this many steps in a row with the same tool calls and arguments; 0 ignores repeats. Waiting
    for a long command does not count."""

    def check(self, report: Report) -> None:
        if not (self.errors or self.repeats):
            report.error("it can never match", "Set errors or repeats above 0.")
        elif self.repeats == 1:
            report.at("repeats").error("one call is no repeat", "Set 2 or more, or 0 to ignore repeats.")


class InputModalityRule(SignalRule):
    modality: Literal["text", "image", "audio", "video", "file"]
    """The kind of content that the request must contain."""


class MetadataPredicate(Section):
    equals: str | bool | None = None
    """The value must be exactly this."""
    in_: tuple[str | bool, ...] | None = Field(default=None, alias="in")
    """The value must be one of these."""
    exists: bool | None = None
    """With true the key must be present; with false, absent."""

    def check(self, report: Report) -> None:
        if sum(test is not None for test in (self.equals, self.in_, self.exists)) != 1:
            report.error("it takes exactly one test", "Set one of equals, in and exists.")


class MetadataRule(SignalRule):
    key: str
    """The key to read in the request body's `metadata`."""
    predicate: MetadataPredicate
    """The test of its value: exactly one of `equals`, `in` and `exists`."""


class EventRule(SignalRule):
    event_types: tuple[str, ...] = ()
    """Names of events to look for in the text, such as `payment_failed`."""
    action_codes: tuple[str, ...] = ()
    """Codes to look for in the text, such as `TXN_DECLINE`."""
    severities: tuple[Annotated[Literal["critical", "high", "medium", "low"], LowerCase], ...] = ()
    """Severity words to look for in the text."""
    temporal: bool = False
    """Also match words of urgency, such as urgent, asap and deadline."""


class Subject(Section):
    kind: Annotated[Literal["user", "group"], LowerCase, WithJsonSchema({"enum": ["User", "Group"]})]
    """Whether `name` is a user's ID or a group."""
    name: str
    """The user or group, as the identity headers give it."""


class RoleBinding(SignalRule):
    name: str
    """The binding's name, unique in its list. Conditions refer to `role`, not to this."""
    role: str
    """The role to grant. A condition of type `authz` names it."""
    subjects: tuple[Subject, ...]
    """The users and groups that have the role."""


class LanguageRule(SignalRule):
    name: str
    """The language's ISO 639-1 code, such as `es` or `zh`."""
    threshold: Fraction = 0
    """The confidence that the detector needs in this language."""

    def check(self, report: Report) -> None:
        if not re.fullmatch("[a-z]{2,3}", self.name):
            report.at("name").warning("this never matches", "Name the rule by an ISO 639-1 code, such as es.")


class UnbuiltRule(Section):
    name: str
    """The rule's name. This kind of signal is not supported, so the rule gives a warning."""

    def check(self, report: Report) -> None:
        report.not_built(f"The {report.location[-2]} signal")


class ModelFreeSignals(Section):
    keywords: tuple[KeywordRule, ...] = ()
    """Rules that match words or patterns in what the user wrote. Condition type: `keyword`."""
    context: tuple[ContextRule, ...] = ()
    """Rules that match by the size of the prompt. Condition type: `context`."""
    structure: tuple[StructureRule, ...] = ()
    """Rules that count something in the text, such as question marks or numbered steps. Condition type:
    `structure`."""
    conversation: tuple[ConversationRule, ...] = ()
    """Rules that count messages, tools, tool calls or images. Condition type: `conversation`."""
    stuck: tuple[StuckRule, ...] = ()
    """Rules that match when an agent's tool calls keep failing or repeating, until the user sets another
    task. Condition type: `stuck`."""
    input_modality: tuple[InputModalityRule, ...] = ()
    """Rules that match when the request contains an image, audio or another kind of content. Condition type:
    `input_modality`."""
    metadata: tuple[MetadataRule, ...] = ()
    """Rules that test a value in the request body's `metadata`. Condition type: `metadata`."""
    events: tuple[EventRule, ...] = ()
    """Rules that match when the text has any of the listed event words. Condition type: `event`."""
    role_bindings: tuple[RoleBinding, ...] = ()
    """Roles for users and groups, on listeners with `identity.trust_headers`. Condition type: `authz`."""
    language: tuple[LanguageRule, ...] = ()
    """Rules that match the text's likeliest language, which is `en` when unsure. Condition type:
    `language`."""


class Signals(LearnedSignals, ModelFreeSignals):
    """The list of signals, each with its rules. `routing/signals/table.py` has the implementations."""

    decision: tuple[UnbuiltRule, ...] = ()
    """Not supported: each rule gives a warning, or an error if a private or `fast_response` decision depends
    on it."""
    hallucination: tuple[UnbuiltRule, ...] = ()
    """Checks on replies. Not supported: each rule gives a warning."""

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
