"""Writes the request for a Responses backend."""

from collections.abc import Sequence
from typing import Any

from modelyard.protocols.json_fields import (
    LONGEST_TOOL_NAME,
    as_json_object,
    portable,
    present,
)
from modelyard.protocols.neutral.attachments import url_of
from modelyard.protocols.neutral.request import Media, Part, Reasoning, Request, Text, ToolCall, ToolResult
from modelyard.protocols.neutral.turns import (
    arrange,
    joined,
    last_cache_directive,
    plain_thoughts,
    result_text,
)
from modelyard.protocols.openai.responses.draft import plain_reasoning
from modelyard.protocols.openai.shared import write_effort, write_file, write_function, write_schema
from modelyard.protocols.quirks.sampling import keep_sampling
from modelyard.protocols.quirks.signatures import untagged
from modelyard.protocols.quirks.target import Target

SAMPLING = ("temperature", "top_p", "user", "service_tier", "safety_identifier")

_LONGEST_CALL_ID = 64


def write_responses_request(request: Request, target: Target) -> dict[str, Any]:
    system, turns = arrange(request.messages)
    items: list[dict[str, Any]] = []
    takes_thoughts = target.is_engine or target.has("needs_past_reasoning")
    for turn in turns:
        if turn.role == "user":
            items += _user_items(turn.parts)
            continue
        if takes_thoughts and (thoughts := plain_thoughts(turn.parts)):
            items.append(plain_reasoning(thoughts, len(items)))
        items += _assistant_items(turn.parts)
    body = keep_sampling(request, SAMPLING, target.dropped) | present(
        model=target.model,
        instructions=joined(system) or None,
        input=items,
        max_output_tokens=request.max_output_tokens,
        prompt_cache_key=request.cache_key,
        stream=request.stream or None,
        store=bool(request.store),  # the other dialects keep nothing unless asked
    )
    if request.tools:
        # Here a function is strict unless it says otherwise.
        body["tools"] = [
            {"type": "function", "strict": False, **write_function(tool)} for tool in request.tools
        ]
        if choice := request.tool_choice:
            name = choice.name and portable(choice.name, LONGEST_TOOL_NAME)
            body["tool_choice"] = {"type": "function", "name": name} if name else choice.mode
        body |= present(parallel_tool_calls=request.parallel_tool_calls)
    if (output := request.output_format) is not None:
        schema = (
            {"type": "json_object"}
            if output.schema is None
            else {"type": "json_schema", **write_schema(output)}
        )
        body["text"] = {"format": schema}
    if target.is_claude and (directive := last_cache_directive(request)):
        body["cache_control"] = directive  # on this dialect, resellers read it only here
    elif request.has_cache_directives:
        target.dropped.append("cache_control")
    if request.metadata:
        target.dropped.append("metadata")
    return body | _reasoning(request, target)


def _reasoning(request: Request, target: Target) -> dict[str, Any]:
    thinking = request.thinking
    if thinking is None:
        return {}
    effort = write_effort(thinking, target) if target.reasons else None
    if not target.reasons or (thinking.mode == "disabled" and not effort):
        target.dropped.append("thinking")
        return {}
    summary = "auto" if thinking.display == "summarized" else None
    reasoning = present(effort=effort, summary=summary)
    return present(reasoning=reasoning or None, include=["reasoning.encrypted_content"])


def _user_items(parts: list[Part]) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    for part in parts:
        if type(part) is ToolResult:
            output = _content(part.parts) if Media in map(type, part.parts) else result_text(part)
            items.append(
                {"type": "function_call_output", "call_id": _call_id(part.call_id), "output": output}
            )
    if len(items) < len(parts) and (content := _content(parts)):
        items.append({"type": "message", "role": "user", "content": content})
    return items


def _assistant_items(parts: list[Part]) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    for part in parts:
        if type(part) is Text and part.text:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            items.append({"type": "message", "role": "assistant", "content": content})
        elif type(part) is ToolCall:
            name, arguments = portable(part.name, LONGEST_TOOL_NAME), as_json_object(part.arguments)
            items.append(
                {"type": "function_call", "call_id": _call_id(part.id), "name": name, "arguments": arguments}
            )
        elif type(part) is Reasoning and (encrypted := untagged("encrypted", part.signature)):
            summary = [{"type": "summary_text", "text": part.text}] if part.text else []
            items.append({"type": "reasoning", "summary": summary, "encrypted_content": encrypted})
    return items


def _call_id(original: str) -> str:
    return portable(original, _LONGEST_CALL_ID)


def _content(parts: Sequence[Part]) -> list[dict[str, Any]]:
    content: list[dict[str, Any]] = []
    for part in parts:
        if type(part) is Text and part.text:
            content.append({"type": "input_text", "text": part.text})
        elif type(part) is Media and part.kind == "image":
            content.append(
                {"type": "input_image", "image_url": url_of(part), "detail": part.detail or "auto"}
            )
        elif type(part) is Media:
            content.append(
                {"type": "input_file", **(write_file(part) if part.data else {"file_url": part.url})}
            )
    return content
