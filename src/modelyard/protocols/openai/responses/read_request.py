"""Reads Responses requests."""

from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.json_fields import (
    ABSENT,
    arguments_text,
    decoder,
    other_members,
    present,
    read_body,
    tool_schema,
)
from modelyard.protocols.neutral.attachments import media_at, unquoted
from modelyard.protocols.neutral.request import (
    Media,
    Message,
    Part,
    Reasoning,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from modelyard.protocols.neutral.turns import mark_for_cache
from modelyard.protocols.openai.responses.compaction import INSTRUCTION, TRIGGER, asks_to_compact, summary_in
from modelyard.protocols.openai.shared import Format, read_file, read_format, read_role, read_tool_choice
from modelyard.protocols.quirks.sampling import thinking_at
from modelyard.protocols.quirks.signatures import tagged

_FREEFORM_SCHEMA = Raw(
    b'{"type":"object","properties":{"input":{"type":"string","description":"Plain text."}},'
    b'"required":["input"],"additionalProperties":false}'
)
# State that only the provider holds, and replies that only it can give.
_UNTRANSLATABLE = {
    "previous_response_id": "conversation_state",
    "conversation": "conversation_state",
    "prompt": "prompt",
    "top_logprobs": "top_logprobs",
}
# Not in the dialect, but its clients add them for local engines.
_EXTRA_SAMPLING = (
    "top_k",
    "min_p",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
    "chat_template_kwargs",
)
_DEFAULT_NAMESPACE = "functions"
_SEARCH = "tool_search"  # Codex keeps MCP tools behind it


class _Link(Struct, gc=False):
    url: Raw = ABSENT


class _Audio(Struct, gc=False):
    data: Raw = ABSENT
    format: str = "wav"


class _Part(Struct, gc=False):
    type: str = "input_text"
    text: str | None = None
    refusal: str | None = None
    image_url: Raw = ABSENT
    detail: str | None = None
    file_data: Raw = ABSENT
    file_url: str | None = None
    filename: str | None = None
    input_audio: _Audio | None = None
    cache_control: Any = None


class _Tool(Struct, gc=False):
    type: str = "function"
    name: str = ""
    description: str | None = None
    parameters: Raw = ABSENT
    strict: bool | None = None
    format: dict[str, Any] | None = None
    execution: str | None = None
    tools: "list[_Tool] | None" = None
    function: "_Tool | None" = None  # as Chat nests it
    cache_control: Any = None


class _Item(Struct, gc=False):
    type: str | None = None
    role: str | None = None
    content: str | list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    output: str | list[_Part] | dict[str, Any] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    tools: list[_Tool] | None = None
    cache_control: Any = None


class _Reasoning(Struct):
    effort: str | None = None
    summary: str | None = None


class _TextOptions(Struct):
    format: Format | None = None
    verbosity: str | None = None


class _ResponsesRequest(Struct):
    input: str | list[_Item] | None = None
    instructions: str | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    tools: list[_Tool] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    reasoning: _Reasoning | None = None
    text: _TextOptions | None = None
    metadata: dict[str, Any] | None = None
    store: bool | None = None
    prompt_cache_key: str | None = None
    include: list[str] | None = None
    cache_control: Any = None


def read_responses_request(call: Call) -> Request:
    wire = read_body(call.body, _ResponsesRequest)
    others = other_members(call.body, _ResponsesRequest)
    extras = {key: others.pop(key) for key in _EXTRA_SAMPLING if key in others}
    request = Request(
        max_output_tokens=wire.max_output_tokens,
        sampling=present(temperature=wire.temperature, top_p=wire.top_p, **extras),
        parallel_tool_calls=wire.parallel_tool_calls,
        thinking=thinking_at(wire.reasoning.effort, wire.reasoning.summary) if wire.reasoning else None,
        metadata=wire.metadata or {},
        stream=call.stream,
        store=wire.store,
        cache_key=wire.prompt_cache_key,
        untranslatable=[name for key, name in _UNTRANSLATABLE.items() if others.pop(key, None)],
    )
    request.dropped += others
    request.dropped += (
        f"include.{each}" for each in wire.include or () if each != "reasoning.encrypted_content"
    )
    if wire.instructions:
        request.messages.append(Message("system", [Text(wire.instructions)]))
    _read_tools(wire.tools or [], None, request)
    for item in [_Item(role="user", content=wire.input)] if isinstance(wire.input, str) else wire.input or ():
        if (message := _read_item(item, request)) is not None:
            request.messages.append(message)
            if item.cache_control:
                mark_for_cache(request, item.cache_control, [message])
    if wire.cache_control:
        mark_for_cache(request, wire.cache_control, request.messages)
    request.tools = list({tool.name: tool for tool in request.tools}.values())
    read_tool_choice(wire.tool_choice, request)
    if wire.text is not None:
        read_format(wire.text.format, request)
        if wire.text.verbosity:
            request.dropped.append("text.verbosity")
    if asks_to_compact(call.body):
        # The answer must be the summary, and leaving the tools out makes room for it.
        request.tools, request.tool_choice, request.parallel_tool_calls = [], None, None
        request.output_format = None
    return request


def _flat_name(namespace: str | None, name: str) -> str:
    if not namespace or namespace == _DEFAULT_NAMESPACE:
        return name
    return f"{namespace.rstrip('_')}__{name}"


def _read_tools(tools: list[_Tool], namespace: str | None, request: Request) -> None:
    for wire in tools:
        if wire.type == "namespace":
            _read_tools(wire.tools or [], wire.name, request)
        elif wire.type in ("function", "custom"):
            inner = wire.function or wire
            tool = Tool(
                _flat_name(namespace, inner.name),
                inner.description,
                tool_schema(inner.parameters),
                inner.strict,
                wire.cache_control,
            )
            request.has_cache_directives |= bool(wire.cache_control)
            if namespace:
                tool.namespace, tool.short_name = namespace, inner.name
            if wire.type == "custom":
                tool.kind, tool.parameters, tool.description = (
                    "freeform",
                    _FREEFORM_SCHEMA,
                    _freeform_description(wire),
                )
            request.tools.append(tool)
        elif wire.type == _SEARCH and wire.execution == "client":
            request.tools.append(Tool(_SEARCH, wire.description, tool_schema(wire.parameters), kind="search"))
        elif wire.type == "image_generation":
            request.generates_images = True
        else:
            request.dropped.append(f"tools.{wire.type}")


def _freeform_description(tool: _Tool) -> str:
    description = (
        f'{tool.description or ""}\n\nHere, call it as a function, with all of that text in "input".'
    )
    if tool.format and (grammar := tool.format.get("definition")):
        description += f" The text must follow this {tool.format.get('syntax', '')} grammar:\n{grammar}"
    return description.lstrip()


def _read_item(item: _Item, request: Request) -> Message | None:
    kind = item.type or ("message" if item.role else "item_reference")
    if kind == "message":
        return Message(read_role(item.role, "input"), [*_read_content(item.content, request)])
    if kind in ("function_call", "custom_tool_call"):
        arguments = arguments_text(item.arguments if kind == "function_call" else {"input": item.input})
        return Message(
            "assistant",
            [ToolCall(item.call_id or "", _flat_name(item.namespace, item.name or ""), arguments)],
        )
    if kind in ("function_call_output", "custom_tool_call_output"):
        output = encode_json(item.output).decode() if isinstance(item.output, dict) else item.output
        return Message("user", [ToolResult(item.call_id or "", _read_content(output, request))])
    if kind == "reasoning":
        said = _read_content(item.content or item.summary, request)
        text = "\n\n".join(part.text for part in said if isinstance(part, Text))
        parts: list[Part] = [Reasoning(text, tagged("encrypted", item.encrypted_content))]
        return Message("assistant", parts) if text or item.encrypted_content else None
    return _read_rarer_item(kind, item, request)


def _read_rarer_item(kind: str, item: _Item, request: Request) -> Message | None:
    if kind == TRIGGER:
        return Message("user", [Text(INSTRUCTION)])
    if kind == "compaction" and (summary := summary_in(item.encrypted_content)):
        return Message("user", [Text(summary)])
    if kind == "tool_search_call" and item.call_id:
        return Message("assistant", [ToolCall(item.call_id, _SEARCH, arguments_text(item.arguments))])
    if kind in ("additional_tools", "tool_search_output"):
        known = len(request.tools)
        _read_tools(item.tools or [], None, request)
        if item.call_id:
            found = ", ".join(tool.name for tool in request.tools[known:]) or "none"
            return Message(
                "user", [ToolResult(item.call_id, [Text(f"Tools found, and now available: {found}")])]
            )
    elif kind == "image_generation_call":
        request.generates_images = True
    elif kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_"):
        request.dropped.append(f"input.{kind}")  # what a hosted tool did is retold in the text after it
    else:
        request.untranslatable.append(f"input.{kind}")
    return None


def _read_content(content: str | list[_Part] | None, request: Request) -> list[Text | Media]:
    if not isinstance(content, list):
        return [Text(content)] if content else []
    parts: list[Text | Media] = []
    for wire in content:
        if wire.type.endswith(("text", "refusal")):
            parts.append(Text(wire.refusal or wire.text or ""))
        elif wire.type == "input_image":
            url = wire.image_url
            if bytes(memoryview(url)[:1]) == b"{":  # as Chat nests it
                url = decoder(_Link).decode(url).url
            parts.append(media_at("image", unquoted(url), detail=wire.detail))
        elif wire.type == "input_file":
            parts.append(
                read_file(data, wire.filename)
                if (data := unquoted(wire.file_data))
                else Media("file", wire.file_url, filename=wire.filename)
            )
        elif audio := wire.input_audio:
            parts.append(Media("audio", data=unquoted(audio.data), media_type=f"audio/{audio.format}"))
        else:
            request.untranslatable.append(f"content.{wire.type}")
        if wire.cache_control and parts:
            parts[-1].cache, request.has_cache_directives = wire.cache_control, True
    return parts
