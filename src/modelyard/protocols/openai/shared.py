"""What Chat Completions and Responses say in the same way."""

import mimetypes
from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.billing import BILLING_MEMBERS, add_details
from modelyard.protocols.body import Body
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.json_fields import (
    ABSENT,
    LONGEST_TOOL_NAME,
    NO_PARAMETERS,
    count,
    portable,
    present,
    raw_or_none,
)
from modelyard.protocols.neutral.attachments import is_link, media_at, url_of
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.neutral.request import Media, OutputFormat, Request, Role, Thinking, Tool, ToolChoice
from modelyard.protocols.quirks.target import Target

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "developer",
    "user": "user",
    "assistant": "assistant",
}
_EFFORT_BELOW_BUDGET = ((4096, "low"), (16384, "medium"))
_DETAILS = BILLING_MEMBERS.union(
    [f"{kind}_tokens_details" for kind in ("prompt", "completion", "input", "output")]
    + ["prompt_cache_hit_tokens", "cached_tokens", "cache_creation_input_tokens", "reasoning_tokens"]
)
# Backends refuse these on a stream, or then answer in another format.
_NEEDS_A_WHOLE_REPLY = ("audio", "prompt_logprobs", "use_beam_search", "background")


class Format(Struct):
    type: str = "text"
    name: str | None = None
    schema: Raw = ABSENT
    strict: bool | None = None
    json_schema: "Format | None" = None  # Chat nests what Responses keeps flat


def write_effort(thinking: Thinking | None, target: Target) -> str | None:
    """The nearest effort. None leaves it to the model."""
    if thinking is None:
        return None
    effort, budget = thinking.effort, thinking.budget_tokens
    if thinking.mode == "disabled" and effort != "none":
        can_be_off = "none" in target.traits.efforts or target.has("stops_thinking_by_effort")
        return "none" if can_be_off else None
    if not target.reasons:
        target.dropped.append("effort" if effort else "thinking")
        return None
    if effort is None and budget is not None:
        target.adjusted.append("thinking.budget_tokens")
        effort = next((each for below, each in _EFFORT_BELOW_BUDGET if budget < below), "high")
    return effort and target.nearest_effort(effort)


def read_role(role: str | None, param: str) -> Role:
    if role not in _ROLES:
        raise invalid_request(
            f'"{str(role)[:50]}" is not a role. Use system, developer, user or assistant.', param
        )
    return _ROLES[role]


def read_format(wire: Format | None, request: Request) -> None:
    if wire is None or wire.type == "text":
        return
    if wire.type not in ("json_object", "json_schema"):
        request.untranslatable.append(f"format.{wire.type}")
        return
    inner = wire.json_schema or wire
    request.output_format = OutputFormat(raw_or_none(inner.schema), inner.name, inner.strict)


def write_schema(output: OutputFormat) -> dict[str, Any]:
    return present(name=output.name or "response", schema=output.schema, strict=output.strict)


def read_tool_choice(choice: str | dict[str, Any] | None, request: Request) -> None:
    """Call it once the tools have been read."""
    if choice is None:
        return
    if isinstance(choice, str):
        if choice not in ("auto", "none", "required", "any"):
            raise invalid_request("tool_choice must be auto, none, required or an object.", "tool_choice")
        request.tool_choice = ToolChoice(
            "auto" if choice == "auto" else "none" if choice == "none" else "required"
        )
    elif choice.get("type") == "allowed_tools":
        allowed = _nested(choice)
        listed = allowed.get("tools")
        names = (
            {_name_in(each) for each in listed if isinstance(each, dict)}
            if isinstance(listed, list)
            else set()
        )
        request.tools = [tool for tool in request.tools if (tool.short_name or tool.name) in names]
        request.tool_choice = ToolChoice("required" if allowed.get("mode") == "required" else "auto")
    elif choice.get("type") in ("function", "custom"):
        name = _name_in(choice)
        request.tool_choice = ToolChoice(
            "required", next((t.name for t in request.tools if t.short_name == name), name)
        )
    elif choice.get("type") == "image_generation":
        request.generates_images = True
    else:
        request.untranslatable.append(f"tool_choice.{choice.get('type')}")


def _nested(document: dict[str, Any]) -> dict[str, Any]:
    inner = document.get(str(document.get("type")))
    return inner if isinstance(inner, dict) else document


def _name_in(document: dict[str, Any]) -> str:
    return str(_nested(document).get("name"))


def write_function(tool: Tool) -> dict[str, Any]:
    # Some chat templates fail on a function with no description or no parameters.
    function = {
        "name": portable(tool.name, LONGEST_TOOL_NAME),
        "description": tool.description or "",
        "parameters": tool.parameters or NO_PARAMETERS,
    }
    if tool.strict:
        function["strict"] = True
    return function


def read_file(data: memoryview, filename: str | None) -> Media:
    if is_link(data):
        return media_at("file", data, filename=filename)
    media_type = mimetypes.guess_type(filename or "")[0] or "application/pdf"
    return Media("file", data=data, media_type=media_type, filename=filename)


def write_file(file: Media) -> dict[str, Any]:
    extension = mimetypes.guess_extension(file.media_type or "") or ""
    name = file.filename or "document"
    return {"filename": name if "." in name else name + extension, "file_data": url_of(file)}


def read_usage(usage: dict[str, Any], prompt: str, completion: str) -> Usage:
    """`prompt` and `completion` are what the dialect calls the two counts."""
    read, written = count(usage, prompt), count(usage, completion)
    # Gemini and xAI show their reasoning in the total alone. Resellers of Claude may do so with its cache.
    if read and "cache_read_input_tokens" not in usage:
        written = max(written, count(usage, "total_tokens") - read)
    if _DETAILS.isdisjoint(usage):
        return Usage(read, written)
    given, made = usage.get(f"{prompt}_details"), usage.get(f"{completion}_details")
    counts = Usage(
        read,
        written,
        count(given, "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")
        or count(usage, "cached_tokens"),
        count(given, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
        count(made, "reasoning_tokens") or count(usage, "reasoning_tokens"),
    )
    return add_details(counts, usage, given, made)


def write_usage(usage: Usage, prompt: str, completion: str) -> dict[str, Any]:
    return {
        prompt: usage.input_tokens,
        completion: usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        f"{prompt}_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        f"{completion}_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def can_stream(request: Body) -> bool:
    asked = (request.get(key) for key in _NEEDS_A_WHOLE_REPLY)
    return all(each is None or each is False for each in asked) and request.get("best_of") in (None, 1)
