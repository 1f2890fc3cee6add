"""Reads Ollama's chat and generate requests into the neutral form."""

from typing import Any

from msgspec import Raw, Struct, field, structs

from modelyard.protocols.engine_apis.samplers import stop_sequences
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.json_fields import ABSENT, arguments_text, tool_schema
from modelyard.protocols.media.inline import check_image_count, inline_image
from modelyard.protocols.neutral.pairing import UnansweredCalls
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
    ToolResult,
)
from modelyard.protocols.ollama.context import Turn, read_context

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "assistant"}


class Options(Struct):
    """The options that apply to one request. The model's config decides the rest, such as `num_ctx`."""

    num_predict: int | None = None
    stop: list[str] | str | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    mirostat: int | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None


class _Generation(Struct, kw_only=True):
    options: Options = field(default_factory=Options)
    format: str | dict[str, Any] = ""
    think: bool | str | None = None
    stream: bool = True

    def _request(self, messages: list[Message]) -> Request:
        sampling = {name: value for name, value in structs.asdict(self.options).items() if value is not None}
        stop, longest = sampling.pop("stop", []), sampling.pop("num_predict", 0)
        if sampling.get("seed", 0) < 0:
            del sampling["seed"]
        return Request(
            messages=messages,
            output_format=self._output_format(),
            thinking=self._thinking(),
            max_output_tokens=longest if longest > 0 else None,
            stop=stop_sequences(stop),
            sampling=sampling,
            stream=self.stream,
        )

    def _output_format(self) -> OutputFormat | None:
        if isinstance(self.format, dict):
            return OutputFormat(self.format or None)
        if self.format not in ("", "json"):
            raise invalid_request('format must be "json" or a JSON Schema.', "format")
        return OutputFormat() if self.format else None

    def _thinking(self) -> Thinking | None:
        if isinstance(self.think, str):
            return Thinking("enabled", effort=self.think)
        return None if self.think is None else Thinking("enabled" if self.think else "disabled")


class GenerateRequest(_Generation):
    prompt: str = ""
    system: str = ""
    images: list[Raw] = []
    raw: bool = False
    suffix: str = ""
    template: str = ""
    context: list[int] = []

    def neutral(self) -> Request:
        if self.template:
            remedy = 'Use /api/chat, or write the whole prompt yourself and set "raw": true.'
            raise invalid_request(f"template is not supported. {remedy}", "template")
        check_image_count(len(self.images))
        earlier = [Message(role, [Text(text)]) for role, text in self.earlier_turns() if text]
        request = self._request([*earlier, Message("user", [*_content(self.prompt, self.images)])])
        request.is_raw_prompt = bool(self.suffix) or (self.raw and not self.images)
        request.suffix = self.suffix or None
        return request

    @property
    def is_conversation(self) -> bool:
        return not (self.raw or self.suffix)

    def earlier_turns(self) -> list[Turn]:
        """A system prompt replaces the one in `context`."""
        turns = read_context(self.context) if self.is_conversation else []
        if self.system and self.is_conversation:
            return [("system", self.system), *(turn for turn in turns if turn[0] != "system")]
        return turns


class _CalledFunction(Struct):
    name: str
    arguments: dict[str, Any] | str | None = None


class _ToolCall(Struct):
    function: _CalledFunction
    id: str | None = None


class _Message(Struct):
    role: str
    content: str | None = None
    thinking: str | None = None
    images: list[Raw] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class _Function(Struct):
    name: str
    description: str | None = None
    parameters: Raw = ABSENT


class _Tool(Struct):
    function: _Function

    def neutral(self) -> Tool:
        return Tool(self.function.name, self.function.description, tool_schema(self.function.parameters))


class ChatRequest(_Generation):
    messages: list[_Message] = []
    tools: list[_Tool] = []

    def neutral(self) -> Request:
        check_image_count(sum(len(message.images or ()) for message in self.messages))
        history = _History()
        for message in self.messages:
            history.add(message)
        request = self._request(history.messages)
        request.tools = [tool.neutral() for tool in self.tools]
        return request


class _History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._unanswered = UnansweredCalls()
        self._thought = ""

    def add(self, message: _Message) -> None:
        content, role = _content(message.content, message.images), message.role.lower()
        if role == "thinking":  # Continue sends an answer's reasoning as a message before it
            self._thought += message.content or message.thinking or ""
            return
        thought, self._thought = message.thinking or (self._thought if role == "assistant" else ""), ""
        if role == "tool":
            self._add_result(message, content)
            return
        if role not in _ROLES:
            raise invalid_request(
                f'role must be system, user, assistant or tool, not "{role[:40]}".', "messages"
            )
        parts: list[Part] = [Reasoning(thought)] if thought else []
        self._unanswered.clear()
        parts += (*content, *map(self._read_call, message.tool_calls or ()))
        self.messages.append(Message(_ROLES[role], parts))

    def _read_call(self, written: _ToolCall) -> ToolCall:
        name, arguments = written.function.name, written.function.arguments or {}
        return self._unanswered.add(written.id, name, arguments_text(arguments))

    def _add_result(self, message: _Message, content: list[Text | Media]) -> None:
        call_id = self._unanswered.take(message.tool_call_id, message.tool_name)
        last = self.messages[-1] if self.messages else None
        if call_id is None:
            # Ollama takes a result with no call before it. Other APIs refuse one, so it goes as text.
            self.messages.append(Message("user", [*content]))
        elif last is not None and last.parts and isinstance(last.parts[-1], ToolResult):
            last.parts.append(ToolResult(call_id, content))
        else:
            self.messages.append(Message("user", [ToolResult(call_id, content)]))


def _content(text: str | None, images: list[Raw] | None) -> list[Text | Media]:
    return [*map(inline_image, images or ()), *([Text(text)] if text else [])]
