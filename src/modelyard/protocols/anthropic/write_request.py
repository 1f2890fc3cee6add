"""Writes the request for a Messages backend."""

from collections.abc import Sequence
from typing import Any

from modelyard.protocols.anthropic.draft import SMALLEST_BUDGET
from modelyard.protocols.anthropic.write_reply import call_id, thinking_block, tool_use_block
from modelyard.protocols.json_fields import (
    LONGEST_TOOL_NAME,
    NO_PARAMETERS,
    portable,
    present,
)
from modelyard.protocols.neutral.attachments import quoted, text_in
from modelyard.protocols.neutral.request import (
    Media,
    Part,
    Reasoning,
    Request,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolResult,
)
from modelyard.protocols.neutral.turns import arrange
from modelyard.protocols.quirks.rules import json_in_words
from modelyard.protocols.quirks.sampling import keep_sampling
from modelyard.protocols.quirks.signatures import untagged
from modelyard.protocols.quirks.target import Target

SAMPLING = ("temperature", "top_p", "top_k")

_DEFAULT_MAX_TOKENS = 16384  # the dialect demands a cap, and the others do not
_EFFORTS = ("none", "low", "medium", "high", "xhigh", "max")


def write_messages_request(request: Request, target: Target) -> dict[str, Any]:
    system, turns = arrange(request.messages)
    schema = request.output_format and request.output_format.schema
    if request.output_format is not None and schema is None:  # the dialect has no mode for any object
        system.append(Text(json_in_words(None)))
        target.adjusted.append("json_object")
    messages: list[dict[str, Any]] = [
        {"role": turn.role, "content": blocks} for turn in turns if (blocks := _blocks(turn.parts))
    ]
    if request.cache_key and messages and not request.has_cache_directives:
        _ask_for_caching(messages[-1]["content"][-1])
    body = present(
        model=target.model,
        max_tokens=request.max_output_tokens or _DEFAULT_MAX_TOKENS,
        system=_blocks(system) or None,
        messages=messages,
        stream=request.stream or None,
    )
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
        body |= present(tool_choice=_tool_choice(request))
    config: dict[str, Any] = {}
    if schema is not None:
        config["format"] = {"type": "json_schema", "schema": schema}
    if request.thinking is not None:
        _write_thinking(request.thinking, body, config, target)
    if request.metadata:
        target.dropped.append("metadata")
    return body | present(output_config=config or None) | _sampling(request, body, target)


def _ask_for_caching(block: dict[str, Any]) -> None:
    """OpenAI caches unasked. Here an agent would pay in full for its whole history, every turn."""
    if "thinking" not in block["type"]:
        block["cache_control"] = {"type": "ephemeral"}


def _sampling(request: Request, body: dict[str, Any], target: Target) -> dict[str, Any]:
    is_thinking = body.get("thinking", {}).get("type") in ("enabled", "adaptive")
    sampling = keep_sampling(request, () if is_thinking else SAMPLING, target.dropped)
    temperature = sampling.get("temperature")
    if isinstance(temperature, int | float) and temperature > 1:
        sampling["temperature"] = 1
        target.adjusted.append("temperature")
    return sampling


def _write_thinking(thinking: Thinking, body: dict[str, Any], config: dict[str, Any], target: Target) -> None:
    if not target.reasons:
        target.dropped.append("thinking")
        return
    is_off = thinking.mode == "disabled"
    asked = "none" if is_off else thinking.effort
    effort = asked and target.nearest_effort(asked, _EFFORTS)
    if effort == "none":
        body["thinking"] = {"type": "disabled"}
        return
    if effort:
        config["effort"] = effort
    # An effort alone does not make every Claude think.
    if is_off or not (thinking.mode or (effort and target.is_claude)):
        return
    budget = thinking.budget_tokens
    is_forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    if is_forced or (budget and body["max_tokens"] <= SMALLEST_BUDGET):
        target.dropped.append("thinking")
    elif budget:
        budget = min(max(budget, SMALLEST_BUDGET), body["max_tokens"] - 1)
        body["thinking"] = {"type": "enabled", "budget_tokens": budget}
    else:
        # Recent models hide their thinking unless asked. Responses' `summary` has other values.
        body["thinking"] = present(type="adaptive", display="summarized" if _is_shown(thinking) else None)


def _is_shown(thinking: Thinking) -> bool:
    return thinking.display not in (None, "none", "omitted")


def _tool(tool: Tool) -> dict[str, Any]:
    return present(
        name=portable(tool.name, LONGEST_TOOL_NAME),
        description=tool.description,
        input_schema=tool.parameters or NO_PARAMETERS,
        strict=tool.strict or None,
        cache_control=tool.cache,
    )


def _tool_choice(request: Request) -> dict[str, Any] | None:
    choice, is_single = request.tool_choice, request.parallel_tool_calls is False
    if choice is None and not is_single:
        return None
    if choice and choice.mode == "none":
        return {"type": "none"}
    name = portable(choice.name, LONGEST_TOOL_NAME) if choice and choice.name else None
    kind = "tool" if name else "any" if choice and choice.mode == "required" else "auto"
    return present(type=kind, name=name, disable_parallel_tool_use=is_single or None)


def _blocks(parts: Sequence[Part]) -> list[dict[str, Any]]:
    blocks = []
    for part in parts:
        block: dict[str, Any]
        if type(part) is Text and part.text and not part.text.isspace():
            block = {"type": "text", "text": part.text}
        elif type(part) is ToolCall:
            block = tool_use_block(part, portable(part.name, LONGEST_TOOL_NAME))
        elif type(part) is ToolResult:
            block = _result(part)
        elif type(part) is Media:
            block = _media(part)
        else:
            if type(part) is Reasoning and (
                untagged("signature", part.signature) or untagged("redacted", part.signature)
            ):
                blocks.append(thinking_block(part))
            continue
        if part.cache:
            block["cache_control"] = part.cache
        blocks.append(block)
    return blocks


def _result(result: ToolResult) -> dict[str, Any]:
    block: dict[str, Any] = {"type": "tool_result", "tool_use_id": call_id(result.call_id)}
    if content := _blocks(result.parts):
        block["content"] = content
    if result.is_error:
        block["is_error"] = True
    for inner in content:
        if "cache_control" in inner:  # it may stand on a result, but not inside one
            block["cache_control"] = inner.pop("cache_control")
    return block


def _media(media: Media) -> dict[str, Any]:
    media_type = (media.media_type or "").replace("image/jpg", "image/jpeg")
    source: dict[str, Any]
    if not media.data:
        source = {"type": "url", "url": media.url}
    elif (text := text_in(media)) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    else:
        source = {"type": "base64", "media_type": media_type, "data": quoted(media.data)}
    if media.kind == "image" or media_type.startswith("image/"):
        return {"type": "image", "source": source}
    return present(type="document", source=source, title=media.filename)
