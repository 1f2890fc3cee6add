"""Reads Messages requests."""

from typing import Any, Literal

from msgspec import Raw, Struct, field

from modelyard.protocols.call import Call
from modelyard.protocols.json_fields import (
    ABSENT,
    other_members,
    present,
    raw_or_none,
    read_body,
    tool_schema,
)
from modelyard.protocols.neutral.attachments import text_of, unquoted
from modelyard.protocols.neutral.request import (
    Media,
    Message,
    OutputFormat,
    Part,
    Reasoning,
    Request,
    Role,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolChoice,
    ToolResult,
)
from modelyard.protocols.neutral.turns import mark_for_cache
from modelyard.protocols.quirks.signatures import tagged

# Claude Code's first system block. It varies, and so would spoil another backend's prompt cache.
BILLING_HEADER = "x-anthropic-billing-header:"
_SHOWN = (Text, Media)
_MODES: dict[str, Literal["enabled", "disabled", "adaptive"]] = {
    "enabled": "enabled",
    "disabled": "disabled",
    "between_tools": "disabled",  # the least that some models can think
}


class _Source(Struct, gc=False):
    type: str = ""
    media_type: str | None = None
    data: Raw = ABSENT
    url: str | None = None
    content: "str | list[_Block] | None" = None


class _Block(Struct, gc=False):
    type: str = "text"
    text: str | None = None
    id: str = ""
    name: str = ""
    input: Raw = ABSENT
    tool_use_id: str = ""
    content: "str | list[_Block] | dict[str, Any] | None" = None
    is_error: bool | None = None
    source: _Source | str | None = None
    title: str | None = None
    context: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    tool_name: str | None = None
    cache_control: Any = None


class _Message(Struct, gc=False):
    role: Role
    content: str | list[_Block] | None = None


class _Tool(Struct, gc=False):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: Raw = ABSENT
    defer_loading: bool | None = None
    strict: bool | None = None
    cache_control: Any = None


class _ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class _Thinking(Struct):
    type: str
    budget_tokens: int | None = None
    display: str | None = None


class _Format(Struct):
    schema: Raw = ABSENT


class _OutputConfig(Struct):
    effort: str | None = None
    format: _Format | None = None


class _MessagesRequest(Struct):
    messages: list[_Message] = field(default_factory=list)
    system: str | list[_Block] | None = None
    max_tokens: int | None = None
    stop_sequences: list[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None
    thinking: _Thinking | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None  # where the beta had it
    metadata: dict[str, Any] | None = None
    cache_control: Any = None


def read_messages_request(call: Call) -> Request:
    wire = read_body(call.body, _MessagesRequest)
    others = other_members(call.body, _MessagesRequest)
    request = Request(
        max_output_tokens=wire.max_tokens,
        stop=wire.stop_sequences or [],
        sampling=present(temperature=wire.temperature, top_p=wire.top_p, top_k=wire.top_k),
        metadata=wire.metadata or {},
        stream=call.stream,
        dropped=list(others),
    )
    if system := _without_billing_header(_read_content(wire.system, request)):
        request.messages.append(Message("system", system))
    request.messages += [Message(each.role, _read_content(each.content, request)) for each in wire.messages]
    if wire.cache_control:
        mark_for_cache(request, wire.cache_control, request.messages)
    _read_tools(wire, request)
    config = wire.output_config or _OutputConfig()
    if output := config.format or wire.output_format:
        request.output_format = OutputFormat(raw_or_none(output.schema))
    if thinking := wire.thinking:
        mode = _MODES.get(thinking.type, "adaptive")
        request.thinking = Thinking(mode, config.effort, thinking.budget_tokens, thinking.display)
    elif config.effort:
        request.thinking = Thinking(effort=config.effort)
    return request


def _without_billing_header(system: list[Part]) -> list[Part]:
    if system and type(first := system[0]) is Text and first.text.startswith(BILLING_HEADER):
        first.text = first.text.partition("\n")[2].lstrip("\n")
        return system if first.text else system[1:]
    return system


def _loaded_tools(wire: _MessagesRequest) -> list[_Tool]:
    """A deferred tool is hidden until a search has found it, unless only Anthropic could run that search."""
    tools = wire.tools or []
    if not any(tool.defer_loading for tool in tools) or any(
        "tool_search" in (tool.type or "") for tool in tools
    ):
        return tools
    found = {wire.tool_choice and wire.tool_choice.name}
    for message in wire.messages:
        for block in message.content if isinstance(message.content, list) else ():
            found.add(block.name)
            if isinstance(block.content, list):
                found.update(inner.tool_name for inner in block.content)
    return [tool for tool in tools if not tool.defer_loading or tool.name in found]


def _read_tools(wire: _MessagesRequest, request: Request) -> None:
    choice = wire.tool_choice
    for tool in _loaded_tools(wire):
        if tool.type in (None, "custom"):
            schema = tool_schema(tool.input_schema)
            request.tools.append(Tool(tool.name, tool.description, schema, tool.strict, tool.cache_control))
            request.has_cache_directives |= bool(tool.cache_control)
        else:
            # Anthropic's own, such as web search. The model can do without it, unless it must call it.
            is_forced = choice is not None and choice.name == tool.name
            (request.untranslatable if is_forced else request.dropped).append(
                f"tools.{tool.name or tool.type}"
            )
    if choice is not None:
        request.tool_choice = (
            ToolChoice(choice.type)
            if choice.type in ("auto", "none")
            else ToolChoice("required", choice.name)
        )
        if choice.disable_parallel_tool_use:
            request.parallel_tool_calls = False


def _read_content(content: str | list[_Block] | dict[str, Any] | None, request: Request) -> list[Part]:
    if not isinstance(content, list):
        return [Text(content)] if isinstance(content, str) else []
    parts: list[Part] = []
    for block in content:
        kind = block.type
        if kind == "text":
            parts.append(Text(block.text or ""))
        elif kind == "tool_use":
            parts.append(ToolCall(block.id, block.name, str(block.input, "utf-8", "replace")))
        elif kind == "tool_result":
            shown = [part for part in _read_content(block.content, request) if isinstance(part, _SHOWN)]
            parts.append(ToolResult(block.tool_use_id, shown, bool(block.is_error)))
        else:
            parts += _read_rarer_block(block, request)
        if block.cache_control:
            request.has_cache_directives = True
            if parts and not isinstance(last := parts[-1], Reasoning):
                last.cache = block.cache_control
    return parts


def _read_rarer_block(block: _Block, request: Request) -> list[Part]:
    kind, source = block.type, block.source
    if kind == "thinking":
        return [Reasoning(block.thinking or "", tagged("signature", block.signature))]
    if kind == "redacted_thinking":
        return [Reasoning("", tagged("redacted", block.data))]
    if kind == "image" and isinstance(source, _Source):
        return [Media("image", source.url, unquoted(source.data), source.media_type)]
    if kind == "document" and isinstance(source, _Source):
        if source.type in ("text", "content"):
            text = text_of(unquoted(source.data))
            return _texts(block.title, block.context, text) + _read_content(source.content, request)
        return [
            *_texts(block.context),
            Media("file", source.url, unquoted(source.data), source.media_type, block.title),
        ]
    if kind == "search_result":
        return _texts(block.title, str(source or "")) + _read_content(block.content, request)
    if kind == "tool_reference":
        return _texts(f"The tool {block.tool_name} is available.")
    if kind == "compaction":
        return _read_content(block.content, request)
    # What Anthropic's own tools did is retold in the text that follows it.
    is_hosted = kind.endswith(("_tool_use", "_tool_result"))
    (request.dropped if is_hosted else request.untranslatable).append(f"content.{kind}")
    return []


def _texts(*texts: str | None) -> list[Part]:
    return [Text(text) for text in texts if text]
