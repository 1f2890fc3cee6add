"""Fill-in-the-middle for engines that only continue a prompt: each model family marks the gap its own way."""

import re

from modelyard.protocols.quirks.target import Target

_LAYOUTS = {
    r"codegemma|qwen[-_ ]?(2\.5|3)": "<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>",
    r"starcoder|stable-?code|codeqwen|granite.*code": "<fim_prefix>{prefix}<fim_suffix>{suffix}<fim_middle>",
    r"deepseek-?coder": "<\uff5cfim▁begin\uff5c>{prefix}<\uff5cfim▁hole\uff5c>{suffix}<\uff5cfim▁end\uff5c>",
    r"code-?llama": "<PRE> {prefix} <SUF>{suffix} <MID>",
    r"codestral": "[SUFFIX]{suffix}[PREFIX]{prefix}",
}


def layout_for(target: Target) -> str | None:
    """None if the backend takes a suffix by itself, or the model's name does not tell its family."""
    if not target.is_engine or target.has("takes_suffix"):
        return None
    return next((each for name, each in _LAYOUTS.items() if re.search(name, target.known_as)), None)


def filling_dialect(target: Target) -> str | None:
    """The backend's best way to fill in the middle, if it has one."""
    own = next((name for name in ("llama_infill", "fim") if name in target.dialects), None)
    if own or "completions" not in target.dialects:
        return own
    is_able = target.has("takes_suffix") or layout_for(target) or "gpt-3.5-turbo-instruct" in target.known_as
    return "completions" if is_able else None
