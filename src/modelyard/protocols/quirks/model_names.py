"""What a model refuses, judged by its name: for those that are resold, or are not in the catalog."""

import re

_OPENAI = r"(?:ft:|(?:[a-z]+\.)?openai\.)?"  # a fine-tune, or Bedrock's spelling
_RECENT_GPT = rf"^{_OPENAI}gpt-(5\.[2-9]|[6-9])"
_CLAUDE_ALWAYS_THINKING = r"claude-(fable|mythos|(opus|sonnet)-(5[-.][5-9]|[6-9])\b)"
_CLAUDE_WITHOUT_EFFORT = r"claude-(3|(opus|sonnet)-4([-.][01]\b|-\d{8}|$)|(sonnet|haiku)-4[-.]5)"
_RECENT_CLAUDE = r"claude-(opus-4[-.][7-9]\b|[a-z]+-[5-9]\b)"

is_openai = re.compile(rf"{_OPENAI}(o\d|gpt-\d|chatgpt-|codex-)").match
never_reasons = re.compile(rf"{_OPENAI}(gpt-[34]|chatgpt-4|gpt-[\d.]+-chat)").match
is_recent_gpt = re.compile(_RECENT_GPT).match
is_recent_claude = re.compile(_RECENT_CLAUDE).search
lacks_effort = re.compile(_CLAUDE_WITHOUT_EFFORT).search
is_gemini = re.compile(r"(models/)?gemini").match
is_reasoning_grok = re.compile(r"grok-(?!.*non-reasoning)").match
is_mistral = re.compile(r"(mi|dev|magi|mini|code|math|lean)stral|(mix|pix|vox)tral").search
needs_past_reasoning = re.compile(r"deepseek-v[4-9]|kimi-k").search

# In both tables the first match wins.
_EFFORTS = (
    (_RECENT_GPT, ("none", "low", "medium", "high", "xhigh")),
    (rf"^{_OPENAI}gpt-5(?![.\d])", ("minimal", "low", "medium", "high")),
    (rf"^{_OPENAI}o\d|gpt-oss", ("low", "medium", "high")),
    (_CLAUDE_ALWAYS_THINKING, ("low", "medium", "high", "xhigh", "max")),
    (r"claude-opus-4[-.]5", ("none", "low", "medium", "high")),
    (r"claude-[a-z]+-4[-.]6", ("none", "low", "medium", "high", "max")),
)
_REFUSED_THINKING = (
    (_CLAUDE_ALWAYS_THINKING, ("enabled", "disabled")),
    (_RECENT_CLAUDE, ("enabled",)),
    (rf"{_CLAUDE_WITHOUT_EFFORT}|claude-opus-4[-.]5", ("adaptive",)),
)


def efforts_of(name: str) -> tuple[str, ...]:
    """Empty if unknown."""
    return _look_up(_EFFORTS, name)


def refused_thinking(name: str) -> tuple[str, ...]:
    """Values of Messages' `thinking.type`."""
    return _look_up(_REFUSED_THINKING, name)


def _look_up(table: tuple[tuple[str, tuple[str, ...]], ...], name: str) -> tuple[str, ...]:
    return next((values for pattern, values in table if re.search(pattern, name)), ())
