"""Reads Chat Completions and text completion requests."""

from typing import Any

from msgspec import Raw, Struct, field

from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.json_fields import (
    ABSENT,
    arguments_text,
    other_members,
    read_body,
    tool_schema,
)
from modelyard.protocols.neutral.attachments import media_at, text_of, unquoted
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
from modelyard.protocols.openai.shared import Format, read_file, read_format, read_role, read_tool_choice
from modelyard.protocols.quirks.sampling import thinking_at

# They ask for something in the reply that only a backend of the same dialect can give.
_UNTRANSLATABLE = ("logprobs", "top_logprobs", "functions", "web_search_options", "echo")


class _Source(Struct, gc=False):
    url: Raw = ABSENT
    detail: str | None = None
    data: Raw = ABSENT
    format: str | None = None
    file_data: Raw = ABSENT
    filename: str | None = None


class _Part(Struct, gc=False):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    image_url: _Source | str | None = None
    video_url: _Source | str | None = None
    audio_url: _Source | str | None = None
    input_audio: _Source | None = None
    file: _Source | None = None
    cache_control: Any = None


class _Function(Struct, gc=False):
    name: str = ""
    description: str | None = None
    parameters: Raw = ABSENT
    strict: bool | None = None
    arguments: Any = None


class _Tool(Struct, gc=False):
    """A tool, or a call to one."""

    type: str | None = None
    id: str | None = None
    function: _Function | None = None
    cache_control: Any = None


class _Message(Struct, gc=False):
    role: str
    content: str | list[_Part | str] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: list[_Tool] | None = None
    tool_call_id: str | None = None
    cache_control: Any = None


class _Common(Struct):
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | list[str] | None = None
    n: int | None = None
    response_format: Format | None = None
    metadata: dict[str, Any] | None = None
    store: bool | None = None
    stream_options: Any = None
    prompt_cache_key: str | None = None


class _ChatRequest(_Common):
    messages: list[_Message] = field(default_factory=list)
    tools: list[_Tool] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: str | None = None
    modalities: list[str] | None = None
    cache_control: Any = None


class _CompletionsRequest(_Common):
    prompt: str | list[Any] | None = None
    suffix: str | None = None


def read_chat_request(call: Call) -> Request:
    wire = read_body(call.body, _ChatRequest)
    request = _read_common(call, wire)
    request.messages = [_read_message(message, request) for message in wire.messages]
    for written, message in zip(wire.messages, request.messages, strict=True):
        if written.cache_control:
            mark_for_cache(request, written.cache_control, [message])
    if wire.cache_control:
        mark_for_cache(request, wire.cache_control, request.messages)
    for tool in wire.tools or ():
        if (function := tool.function) is None:
            request.untranslatable.append(f"tools.{tool.type}")
            continue
        schema = tool_schema(function.parameters)
        request.tools.append(
            Tool(function.name, function.description, schema, function.strict, tool.cache_control)
        )
        request.has_cache_directives |= bool(tool.cache_control)
    read_tool_choice(wire.tool_choice, request)
    request.parallel_tool_calls = wire.parallel_tool_calls
    request.thinking = thinking_at(wire.reasoning_effort)
    request.output_modalities = wire.modalities or []
    return request


def read_completions_request(call: Call) -> Request:
    wire = read_body(call.body, _CompletionsRequest)
    request = _read_common(call, wire)
    prompts = wire.prompt if isinstance(wire.prompt, list) else [wire.prompt or ""]
    parts: list[Part] = [Text(prompt) for prompt in prompts if isinstance(prompt, str)]
    if len(parts) < len(prompts):
        request.untranslatable.append("prompt as tokens")
    request.candidates *= max(len(parts), 1)
    request.messages, request.is_raw_prompt = [Message("user", parts)], True
    request.suffix = wire.suffix or None
    return request


def _read_common(call: Call, wire: _Common) -> Request:
    others = other_members(call.body, type(wire))
    limit = wire.max_completion_tokens or wire.max_tokens
    request = Request(
        max_output_tokens=limit if limit and limit > 0 else None,  # llama.cpp's clients write -1 for no limit
        stop=[each for each in ([wire.stop] if isinstance(wire.stop, str) else wire.stop or ()) if each],
        untranslatable=[name for name in _UNTRANSLATABLE if others.pop(name, None)],
        sampling=others,
        metadata=wire.metadata or {},
        stream=call.stream,
        candidates=wire.n or 1,
        store=wire.store,
        cache_key=wire.prompt_cache_key,
    )
    read_format(wire.response_format, request)
    return request


def _read_message(wire: _Message, request: Request) -> Message:
    content = wire.content or wire.refusal
    said: list[Text | Media] = (
        [Text(content)] if isinstance(content, str) else _read_parts(content or [], request)
    )
    if wire.role in ("tool", "function"):
        return Message("user", [ToolResult(wire.tool_call_id or "", said)])
    parts: list[Part] = [*said]
    thought = wire.reasoning_content or wire.reasoning
    if thought and isinstance(thought, str):
        parts.insert(0, Reasoning(thought))
    for call in wire.tool_calls or ():
        if call.function is None:
            request.untranslatable.append(f"tool_calls.{call.type}")
        else:
            arguments = arguments_text(call.function.arguments)
            parts.append(ToolCall(call.id or "", call.function.name, arguments, call.cache_control))
            if call.cache_control:
                request.has_cache_directives = True
    return Message(read_role(wire.role, "messages"), parts)


def _read_parts(content: list[_Part | str], request: Request) -> list[Text | Media]:
    parts = []
    for wire in content:
        if isinstance(wire, str):
            wire = _Part(text=wire)
        part = _read_part(wire)
        if part is None:
            request.untranslatable.append(f"content.{wire.type}")
            continue
        if wire.cache_control:
            part.cache, request.has_cache_directives = wire.cache_control, True
        parts.append(part)
    return parts


def _read_part(wire: _Part) -> Text | Media | None:
    # Some clients write every member, with nothing in those that do not apply.
    if wire.type in ("text", "refusal") or wire.text:
        return Text(wire.refusal or wire.text or "")
    if link := wire.image_url or wire.video_url or wire.audio_url:
        source = _Source(Raw(encode_json(link))) if isinstance(link, str) else link
        url = unquoted(source.url)
        return media_at(
            "image" if wire.image_url else "video" if wire.video_url else "audio", url, detail=source.detail
        )
    if audio := wire.input_audio:
        return Media(
            "audio", text_of(unquoted(audio.url)), unquoted(audio.data), f"audio/{audio.format or 'wav'}"
        )
    if file := wire.file:
        # One that has only an id is held by a provider: it has no address and no data.
        return read_file(data, file.filename) if (data := unquoted(file.file_data)) else Media("file")
    return None
