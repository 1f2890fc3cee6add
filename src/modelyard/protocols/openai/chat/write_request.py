"""Writes the request for a Chat Completions backend."""

from collections.abc import Sequence
from typing import Any

from modelyard.protocols.editing.members import blocks
from modelyard.protocols.json_fields import (
    LONGEST_TOOL_NAME,
    as_json_object,
    portable,
    present,
)
from modelyard.protocols.neutral.attachments import quoted, text_in, url_of
from modelyard.protocols.neutral.request import (
    Media,
    Part,
    Reasoning,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from modelyard.protocols.neutral.turns import (
    arrange,
    joined,
    last_cache_directive,
    plain_thoughts,
    result_text,
)
from modelyard.protocols.openai.chat.draft import short_call_id, sign_calls
from modelyard.protocols.openai.shared import write_effort, write_file, write_function, write_schema
from modelyard.protocols.quirks.fill_in import layout_for
from modelyard.protocols.quirks.sampling import keep_sampling
from modelyard.protocols.quirks.signatures import untagged
from modelyard.protocols.quirks.target import Target

_KWARGS = "chat_template_kwargs"


def write_completions_request(request: Request, target: Target) -> dict[str, Any]:
    body, prompt = _write_common(request, target), joined(request.messages[0].parts)
    if request.suffix is None:
        return {**body, "prompt": prompt}
    if request.related_files:
        target.dropped.append("input_extra")
    if layout := layout_for(target):
        return {**body, "prompt": layout.format(prefix=prompt, suffix=request.suffix)}
    # Ollama takes an empty suffix for none, and would answer the prompt as a chat.
    return {**body, "prompt": prompt, "suffix": request.suffix or "\n"}


def write_chat_request(request: Request, target: Target) -> dict[str, Any]:
    thinking = request.thinking
    effort = write_effort(thinking, target)
    body = _write_common(request, target)
    body["messages"] = _MessageWriter(request, target).write()
    if request.tools:
        body["tools"] = [{"type": "function", "function": write_function(tool)} for tool in request.tools]
        if request.has_cache_directives and target.is_claude:
            for written, tool in zip(body["tools"], request.tools, strict=True):
                written |= present(cache_control=tool.cache)
        choice = request.tool_choice
        if choice and choice.name:
            name = portable(choice.name, LONGEST_TOOL_NAME)
            body["tool_choice"] = {"type": "function", "function": {"name": name}}
        elif choice:
            body["tool_choice"] = choice.mode
        body |= present(parallel_tool_calls=request.parallel_tool_calls)
    controls = _reasoning(thinking, effort, target) if thinking else {}
    if _KWARGS in controls and type(own := body.get(_KWARGS)) is dict:
        controls[_KWARGS] = controls[_KWARGS] | own
    return body | controls


def _reasoning(thinking: Thinking, effort: str | None, target: Target) -> dict[str, Any]:
    if thinking.mode == "disabled" and (off := target.traits.reasoning_off):
        return dict(off)
    fields: dict[str, Any] = present(reasoning_effort=effort)
    if thinking.mode in ("enabled", "disabled"):
        if target.is_engine and not target.has("stops_thinking_by_effort"):
            fields[_KWARGS] = {"enable_thinking": thinking.mode == "enabled"}
        elif not effort:
            target.dropped.append("thinking")
    return fields


def _optional_fields(request: Request, target: Target) -> dict[str, Any]:
    """Strict providers refuse the whole request for one sampler that they lack."""
    taken = target.optional_fields
    fields = request.sampling.copy() if taken is None else keep_sampling(request, taken, target.dropped)
    if request.cache_key and "prompt_cache_key" in (taken or ()):
        fields["prompt_cache_key"] = request.cache_key
    elif request.cache_key:
        target.dropped.append("prompt_cache_key")
    return fields


def _write_common(request: Request, target: Target) -> dict[str, Any]:
    body = _optional_fields(request, target)
    body["model"] = target.model
    if request.max_output_tokens is not None:
        body["max_completion_tokens" if target.is_openai else "max_tokens"] = request.max_output_tokens
    if request.stream:
        body["stream"] = True
        body["stream_options"] = {"include_usage": True}
    if (output := request.output_format) is not None:
        body["response_format"] = (
            {"type": "json_object"}
            if output.schema is None
            else {"type": "json_schema", "json_schema": write_schema(output)}
        )
    if request.metadata:
        target.dropped.append("metadata")
    return body


class _MessageWriter:
    def __init__(self, request: Request, target: Target) -> None:
        self._request = request
        self._messages: list[dict[str, Any]] = []
        self._is_engine = target.is_engine
        self._target = target
        self._takes_reasoning = not (target.is_openai or target.has("refuses_past_reasoning"))
        self._takes_signatures = target.is_gemini or target.is_resold_gemini
        # Resellers of Claude honour these; strict servers refuse them, and the rest cache unasked.
        self._takes_cache = request.has_cache_directives and target.is_claude
        if request.has_cache_directives and not self._takes_cache:
            target.dropped.append("cache_control")

    def write(self) -> list[dict[str, Any]]:
        system, turns = arrange(self._request.messages, notes_join_results=self._is_engine)
        if system:
            self._messages.append({"role": "system", "content": self._content(system)})
        for turn in turns:
            if turn.role == "user":
                self._user(turn.parts)
            else:
                self._assistant(turn.parts)
        if self._request.cache_key and self._target.is_claude and not self._takes_cache and self._messages:
            # OpenAI caches unasked. Here an agent would pay in full for its whole history, every turn.
            last = self._messages[-1]
            if content := blocks(last["content"]):
                directive = last_cache_directive(self._request)
                last["content"] = [*content[:-1], content[-1] | {"cache_control": directive}]
        return self._messages

    def _user(self, parts: list[Part]) -> None:
        said: list[Part] = []
        for part in parts:
            if type(part) is not ToolResult:
                said.append(part)
                continue
            # A tool message holds only text, so pictures follow in the user's.
            media = [each for each in part.parts if type(each) is Media]
            text = result_text(part) or ("The result is attached below." if media else "")
            content = self._marked(text, [*part.parts, part]) if self._takes_cache else text
            call_id = short_call_id(part.call_id)
            self._messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
            said += media
        if said:
            self._messages.append({"role": "user", "content": self._content(said)})

    def _assistant(self, parts: list[Part]) -> None:
        message: dict[str, Any] = {"role": "assistant", "content": joined(parts)}
        for part in parts:
            if type(part) is ToolCall:
                name, call_id = portable(part.name, LONGEST_TOOL_NAME), short_call_id(part.id)
                function = {"name": name, "arguments": as_json_object(part.arguments)}
                message.setdefault("tool_calls", []).append(
                    {"id": call_id, "type": "function", "function": function}
                )
        if self._takes_cache:
            self._mark_reply(message, parts)
        if self._takes_signatures and "tool_calls" in message and (signature := _gemini_signature(parts)):
            sign_calls(message, signature, self._target)
        if self._takes_reasoning and (thoughts := plain_thoughts(parts)):
            message["reasoning_content"] = thoughts
        self._messages.append(message)

    def _mark_reply(self, message: dict[str, Any], parts: list[Part]) -> None:
        if not (directive := _directive_in(parts)):
            return
        if message["content"]:
            message["content"] = self._marked(message["content"], parts)
        elif "tool_calls" in message:
            message["tool_calls"][-1]["cache_control"] = directive

    def _marked(self, text: str, parts: Sequence[Part]) -> str | list[dict[str, Any]]:
        """The text that these parts come to, with their cache directive."""
        directive = _directive_in(parts)
        return self._content([Text(text or ("(empty)" if directive else ""), directive)])

    def _content(self, parts: Sequence[Part]) -> str | list[dict[str, Any]]:
        """A plain string wherever one will do, since many templates take nothing else."""
        if not self._takes_cache and Media not in map(type, parts):
            return joined(parts)
        content = []
        for part in parts:
            if type(part) is Media or (type(part) is Text and part.text):
                block = {"type": "text", "text": part.text} if isinstance(part, Text) else self._media(part)
                content.append(block | present(cache_control=part.cache) if self._takes_cache else block)
        return content or ""

    def _media(self, media: Media) -> dict[str, Any]:
        if media.kind != "file":
            return _write_media(media)
        if (text := text_in(media)) is not None:
            return {"type": "text", "text": f"{media.filename}:\n{text}" if media.filename else text}
        if self._target.is_gemini:
            return {"type": "image_url", "image_url": {"url": url_of(media)}}
        return {"type": "file", "file": write_file(media)}


def _directive_in(parts: Sequence[Part]) -> Any:
    return next((it.cache for it in reversed(parts) if not isinstance(it, Reasoning) and it.cache), None)


def _gemini_signature(parts: list[Part]) -> str | None:
    signatures = (untagged("gemini", part.signature) for part in parts if type(part) is Reasoning)
    return next(filter(None, signatures), None)


def _write_media(media: Media) -> dict[str, Any]:
    if media.kind == "audio" and media.data:
        kind = (media.media_type or "audio/wav").rpartition("/")[2]
        return {
            "type": "input_audio",
            "input_audio": {"data": quoted(media.data), "format": kind.replace("mpeg", "mp3")},
        }
    detail = media.detail if media.detail in ("low", "high") else None
    return {"type": f"{media.kind}_url", f"{media.kind}_url": present(url=url_of(media), detail=detail)}
