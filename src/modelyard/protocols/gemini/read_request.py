"""Reads `generateContent` requests into the neutral form."""

from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.body import BAD_JSON, Body
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.samplers import stop_sequences
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.gemini.read_contents import ContentsReader
from modelyard.protocols.gemini.schemas import json_schema_of
from modelyard.protocols.gemini.shapes import (
    Content,
    ContentPart,
    camel_case,
    either_case,
    listed,
    unknown_members,
)
from modelyard.protocols.gemini.wrapping import wrapped
from modelyard.protocols.json_fields import (
    ABSENT,
    decoder,
    present,
    raw_member,
    raw_or_none,
    read_body,
    tool_schema,
)
from modelyard.protocols.neutral.request import OutputFormat, Request, Thinking, Tool, ToolChoice

_SAMPLERS = ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")


@either_case
class _Function(Struct, gc=False):
    name: str
    description: str | None = None
    parameters: Raw = ABSENT
    parameters_json_schema: Raw = ABSENT


@either_case
class _CallingConfig(Struct):
    mode: str | None = None
    allowed_function_names: list[str] | None = None


@either_case
class _ToolConfig(Struct):
    function_calling_config: _CallingConfig | None = None


@either_case
class _ThinkingConfig(Struct):
    include_thoughts: bool | None = None
    thinking_budget: int | None = None
    thinking_level: str | None = None


@either_case
class _GenerationConfig(Struct):
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    max_output_tokens: int | None = None
    stop_sequences: list[str] | str | None = None
    candidate_count: int | None = None
    response_mime_type: str | None = None
    response_schema: Raw = ABSENT
    response_json_schema: Raw = ABSENT
    response_modalities: list[str] | None = None
    response_logprobs: bool | None = None
    thinking_config: _ThinkingConfig | None = None


@either_case
class _GenerateRequest(Struct):
    contents: list[Content] | Content | None = None
    system_instruction: Content | str | None = None
    tools: list[dict[str, Raw]] | dict[str, Raw] | None = None
    tool_config: _ToolConfig | None = None
    generation_config: _GenerationConfig | None = None
    cached_content: str | None = None
    model: str | None = None  # some clients repeat what the path says


def read_generate_request(call: Call) -> Request:
    assert call.body is not None
    wire = read_body(call.body, _GenerateRequest)
    contents = listed(wire.contents)
    request = Request(stream=call.stream, dropped=unknown_members(call.body.members, _GenerateRequest))
    if system := wire.system_instruction:
        contents = [
            Content("system", ContentPart(system) if isinstance(system, str) else system.parts),
            *contents,
        ]
    ContentsReader(request).read(contents)
    if not request.messages:
        raise invalid_request('contents is required, such as [{"parts": [{"text": "Hello"}]}].', "contents")
    if wire.cached_content:
        request.untranslatable.append("cachedContent")
    for tool in listed(wire.tools):
        _read_tool(tool, request)
    if calling := wire.tool_config and wire.tool_config.function_calling_config:
        _read_tool_choice(calling, request)
    if wire.generation_config:
        _read_config(wire.generation_config, request)
        request.dropped += _unknown_settings(call.body)
    return request


def read_count_request(call: Call) -> Request:
    """It holds either `contents` alone, or a whole request."""
    assert call.body is not None
    for key in ("generateContentRequest", "generate_content_request"):
        if key in call.body:
            return read_generate_request(call.changed(body=Body(_decoded(call.body, key))))
    return read_generate_request(call)


def _decoded(body: Body, key: str, shape: Any = dict[str, Raw]) -> Any:
    try:
        return decoder(shape | None).decode(raw_member(body, key)) or {}
    except BAD_JSON as error:
        raise invalid_request(f"{key} is not valid: {error}.", key) from error


def _unknown_settings(body: Body) -> list[str]:
    settings = _decoded(body, "generationConfig") | _decoded(body, "generation_config")
    return [f"generationConfig.{key}" for key in unknown_members(settings, _GenerationConfig)]


def _read_tool(tool: dict[str, Raw], request: Request) -> None:
    for key, value in tool.items():
        if camel_case(key) == "functionDeclarations":
            for function in listed(_decoded(Body(tool), key, list[_Function] | _Function) or None):
                schema = tool_schema(function.parameters_json_schema) or json_schema_of(function.parameters)
                request.tools.append(Tool(function.name, function.description, schema))
        elif raw_or_none(value):
            request.dropped.append(f"tools.{key}")  # Google's own, such as search. A model can do without.


def _read_tool_choice(config: _CallingConfig, request: Request) -> None:
    mode, allowed = (config.mode or "").upper(), set(config.allowed_function_names or ())
    if allowed and mode != "NONE":
        if unknown := allowed.difference(tool.name for tool in request.tools):
            message = f'allowedFunctionNames has "{min(unknown)[:100]}", which is not a declared function.'
            raise invalid_request(message, "toolConfig")
        if mode == "ANY" and len(allowed) == 1:
            request.tool_choice = ToolChoice("required", allowed.pop())
            return
        request.tools = [tool for tool in request.tools if tool.name in allowed]
    if mode in ("ANY", "NONE"):
        request.tool_choice = ToolChoice("required" if mode == "ANY" else "none")


def _read_config(config: _GenerationConfig, request: Request) -> None:
    request.sampling = present(**{name: getattr(config, name) for name in _SAMPLERS})
    request.max_output_tokens = max(config.max_output_tokens or 0, 0) or None
    request.stop = stop_sequences(config.stop_sequences or [])
    request.candidates = config.candidate_count or 1
    request.output_modalities = [each.lower() for each in config.response_modalities or ()]
    if config.thinking_config:
        request.thinking = _read_thinking(config.thinking_config)
    if config.response_logprobs:
        request.untranslatable.append("responseLogprobs")
    request.output_format = _read_output_format(config)


def _read_output_format(config: _GenerationConfig) -> OutputFormat | None:
    schema = raw_or_none(config.response_json_schema) or json_schema_of(config.response_schema)
    media_type = config.response_mime_type or "text/plain"
    if media_type == "text/x.enum" and schema:
        return wrapped(schema, as_word=True)
    if media_type not in ("text/plain", "application/json"):
        message = "responseMimeType must be text/plain, application/json, or text/x.enum with a schema."
        raise invalid_request(message, "generationConfig.responseMimeType")
    return OutputFormat(schema) if schema or media_type == "application/json" else None


def _read_thinking(config: _ThinkingConfig) -> Thinking | None:
    budget, level = config.thinking_budget, (config.thinking_level or "").lower()
    effort = None if level in ("", "thinking_level_unspecified") else level
    display = "summarized" if config.include_thoughts else None
    if budget is None:
        return Thinking(effort=effort, display=display) if effort or display else None
    if budget > 0:
        return Thinking("enabled", effort, budget, display)
    return Thinking("adaptive", effort, display=display) if budget else Thinking("disabled")
