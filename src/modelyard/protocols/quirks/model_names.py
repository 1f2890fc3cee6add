"""What a model refuses, judged by its name: for those that are resold, or are not in the catalog."""

import re

from modelyard.protocols.quirks.kinds import Quirk

_OPENAI = r"(?:ft:|(?:[a-z]+\.)?openai\.)?"  # a fine-tune, or Bedrock's spelling
_OPENAI_MODEL = rf"^{_OPENAI}(o\d|gpt-\d|chatgpt-|codex-)"
_NEVER_REASONS = rf"^{_OPENAI}(gpt-[34]|chatgpt-4|gpt-[\d.]+-chat)"
_OPENAI_REASONER = rf"(?!{_NEVER_REASONS}){_OPENAI_MODEL}"
_RECENT_GPT = rf"^{_OPENAI}gpt-(5\.[2-9]|[6-9])"
_RESPONSES_ONLY = (
    rf"^{_OPENAI}((o\d|gpt-\d).*-(pro|codex|deep-research|cyber)\b|codex-|computer-use|gpt-daybreak)"
    r"|^grok-.*multi-agent"
)
_CLAUDE_ALWAYS_THINKING = r"claude-(fable|mythos|(opus|sonnet)-(5[-.][5-9]|[6-9])\b)"
_CLAUDE_4_0 = r"(opus|sonnet)-4([-.]0\b|[-@]\d{8}|$)"
_CLAUDE_WITHOUT_EFFORT = rf"claude-(3|{_CLAUDE_4_0}|opus-4[-.]1\b|(sonnet|haiku)-4[-.]5)"
_CLAUDE_FROM_4_7 = r"claude-(opus-4[-.][7-9]\b|[a-z]+-[5-9]\b|mythos)"
_CLAUDE_FROM_5_1 = r"claude-[a-z]+-(5[-.][1-9]|[6-9])\b"
_MISTRAL = r"(mi|dev|magi|mini|code|math|lean)stral|(mix|pix|vox)tral"

is_openai = re.compile(_OPENAI_MODEL).match
never_reasons = re.compile(_NEVER_REASONS).match
is_responses_only = re.compile(_RESPONSES_ONLY).match
is_gemini = re.compile(r"(models/)?gemini").match
# Their chat templates raise an error for one, on an engine too.
refuses_late_system = re.compile(rf"qwen-?3[._][5-9](?!b)|gemma-?[23]|{_MISTRAL}").search
is_mistral = re.compile(_MISTRAL).search

QuirkTable = tuple[tuple[str, tuple[Quirk, ...]], ...]

# By the name that is sent. A reseller that adds a prefix of its own also has an API of its own.
API_QUIRKS: QuirkTable = (
    (_OPENAI_MODEL, ("openai_fields", "openai_model")),
    (rf"{_OPENAI_MODEL}|^deepseek-(v[4-9]|chat|reasoner|flash)", ("needs_plain_tool_names",)),
    (rf"^{_OPENAI}(o\d|gpt-[5-9])", ("needs_completion_cap",)),
    (rf"(?!{_NEVER_REASONS}){_RECENT_GPT}", ("refuses_tools_on_chat",)),
    (_RESPONSES_ONLY, ("refuses_chat",)),
    (rf"{_OPENAI_REASONER}|^grok-(?!.*non-reasoning)", ("refuses_stop",)),
    (
        r"^deepseek-(v[4-9]|chat|reasoner|flash)",
        ("lacks_json_schema", "needs_json_mentioned", "refuses_forced_tool_while_thinking"),
    ),
    (r"^deepseek-reasoner", ("refuses_forced_tool", "needs_past_reasoning")),
)
# By the maker's name, whoever hosts the model.
MODEL_QUIRKS: QuirkTable = (
    (_OPENAI_REASONER, ("refuses_samplers_while_thinking",)),
    (rf"^{_OPENAI}gpt-5\.[124](?!\d|.*-(pro|codex))", ("thinks_only_if_asked",)),
    (r"^deepseek-chat", ("thinks_only_if_asked",)),
    (r"deepseek-v[4-9]|kimi-k", ("needs_past_reasoning",)),
    (r"claude", ("claude",)),
    (r"claude-3(?![-.]7)", ("lacks_reasoning",)),
    (rf"claude-(3|{_CLAUDE_4_0})", ("lacks_json_schema",)),
    (_CLAUDE_WITHOUT_EFFORT, ("lacks_effort",)),
    (r"claude-(3|(opus|sonnet|haiku)-4(?![-.][89]\b))", ("lacks_late_system",)),
    (rf"claude-[a-z]+-4[-.]6|{_CLAUDE_FROM_4_7}", ("refuses_prefill",)),
    (_CLAUDE_FROM_4_7, ("refuses_samplers",)),
    (_CLAUDE_FROM_5_1, ("binds_thinking",)),
    (rf"(?={_CLAUDE_ALWAYS_THINKING}){_CLAUDE_FROM_5_1}", ("refuses_forced_tool",)),
)

# In both tables the first match wins.
_EFFORTS = (
    (rf"^{_OPENAI}gpt-5-pro", ("high",)),
    (rf"{_RECENT_GPT}.*-pro\b", ("medium", "high", "xhigh")),
    (rf"^{_OPENAI}gpt-6(-astra|\.1-sol)", ("low", "medium", "high", "xhigh", "max")),
    (rf"^{_OPENAI}gpt-(5\.[6-9]|[6-9])", ("none", "low", "medium", "high", "xhigh", "max")),
    (_RECENT_GPT, ("none", "low", "medium", "high", "xhigh")),
    (rf"^{_OPENAI}gpt-5\.1(?!.*codex)", ("none", "low", "medium", "high")),
    (rf"^{_OPENAI}gpt-5(?![.\d])", ("minimal", "low", "medium", "high")),
    (rf"^{_OPENAI}o\d|gpt-oss", ("low", "medium", "high")),
    (_CLAUDE_ALWAYS_THINKING, ("low", "medium", "high", "xhigh", "max")),
    (r"claude-opus-4[-.]5", ("none", "low", "medium", "high")),
    (r"claude-[a-z]+-4[-.]6", ("none", "low", "medium", "high", "max")),
)
_REFUSED_THINKING = (
    (_CLAUDE_ALWAYS_THINKING, ("enabled", "disabled")),
    (_CLAUDE_FROM_4_7, ("enabled",)),
    (rf"{_CLAUDE_WITHOUT_EFFORT}|claude-opus-4[-.]5", ("adaptive",)),
)


def quirks_in(table: QuirkTable, name: str) -> set[Quirk]:
    return {quirk for pattern, quirks in table if re.search(pattern, name) for quirk in quirks}


def efforts_of(name: str) -> tuple[str, ...]:
    """Empty if unknown."""
    return _look_up(_EFFORTS, name)


def refused_thinking(name: str) -> tuple[str, ...]:
    """Values of Messages' `thinking.type`."""
    return _look_up(_REFUSED_THINKING, name)


def needs_responses(name: str) -> bool:
    """Whether Chat Completions refuses the model, always or with tools."""
    return bool(is_responses_only(name) or re.match(_RECENT_GPT, name))


def _look_up(table: tuple[tuple[str, tuple[str, ...]], ...], name: str) -> tuple[str, ...]:
    return next((values for pattern, values in table if re.search(pattern, name)), ())
