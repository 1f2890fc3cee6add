"""Writes the request for a Chat Completions backend."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from modelyard.protocols.json_fields import (
    LONGEST_TOOL_NAME,
    as_json_object,
    portable,
    present,
)
from modelyard.protocols.neutral.attachments import quoted, text_in, url_of
from modelyard.protocols.neutral.request import (
    Media,
    OutputFormat,
    Part,
    Reasoning,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from modelyard.protocols.neutral.turns import arrange, joined, plain_thoughts, result_text
from modelyard.protocols.openai.shared import write_effort, write_file, write_function, write_schema
from modelyard.protocols.quirks.model_names import is_mistral
from modelyard.protocols.quirks.sampling import keep_sampling, without_randomness
from modelyard.protocols.quirks.signatures import GEMINI_FORMAT, untagged
from modelyard.protocols.quirks.target import Target

_KWARGS = "chat_template_kwargs"
_LONGEST_CALL_ID = 40
_is_mistral_id = re.compile("[a-zA-Z0-9]{9}").fullmatch
_OPENAI_FIELDS = (
    *("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "logit_bias"),
    *("user", "prompt_cache_key"),
)


def write_completions_request(request: Request, target: Target) -> dict[str, Any]:
    return {**_write_common(request, target, None), "prompt": joined(request.messages[0].parts)}


def write_chat_request(request: Request, target: Target) -> dict[str, Any]:
    thinking = request.thinking
    effort = write_effort(thinking, target)
    body = _write_common(request, target, effort)
    body["messages"] = _MessageWriter(request, target).write()
    if request.tools:
        body["tools"] = [{"type": "function", "function": write_function(tool)} for tool in request.tools]
        choice = request.tool_choice
        if choice and choice.name:
            name = portable(choice.name, LONGEST_TOOL_NAME)
            body["tool_choice"] = {"type": "function", "function": {"name": name}}
            if target.has("lacks_named_tool_choice"):
                body["tools"] = [tool for tool in body["tools"] if tool["function"]["name"] == name]
                body["tool_choice"] = "required"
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


def _optional_fields(request: Request, target: Target, effort: str | None) -> dict[str, Any]:
    """Strict providers refuse the whole request for one sampler that they lack."""
    taken = _OPENAI_FIELDS if target.is_openai else target.traits.optional_fields
    fields = request.sampling.copy() if taken is None else keep_sampling(request, taken, target.dropped)
    if not target.takes_samplers(effort):
        fields = keep_sampling(request, without_randomness(fields), target.dropped)
    if "seed" in fields and target.has("renames_seed"):
        fields["random_seed"] = fields.pop("seed")
    if request.cache_key and "prompt_cache_key" in (taken or ()):
        fields["prompt_cache_key"] = request.cache_key
    elif request.cache_key:
        target.dropped.append("prompt_cache_key")
    return fields


def _write_common(request: Request, target: Target, effort: str | None) -> dict[str, Any]:
    body = _optional_fields(request, target, effort)
    body["model"] = target.model
    if request.max_output_tokens is not None:
        body["max_completion_tokens" if target.is_openai else "max_tokens"] = request.max_output_tokens
    if request.stop:
        body["stop"] = request.stop
    if request.stream:
        body["stream"] = True
        if not target.has("refuses_stream_options"):
            body["stream_options"] = {"include_usage": True}
    if (output := request.output_format) is not None:
        if output.schema is None and target.has("lacks_json_object"):
            output = OutputFormat({"type": "object"})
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
        self._is_gemini = target.is_gemini
        self._is_resold_gemini = target.has("reasoning_details") and "gemini" in target.known_as
        self._is_mistral = is_mistral(target.known_as) is not None
        self._takes_reasoning = target.takes_past_reasoning or target.needs_past_reasoning
        self._reasoning_key = "reasoning" if target.has("renames_past_reasoning") else "reasoning_content"
        self._needs_reasoning = target.needs_past_reasoning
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
            content = self._content([Text(text, part.cache)]) if self._takes_cache else text
            call_id = self._call_id(part.call_id)
            self._messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
            said += media
        if said and self._is_mistral and type(parts[0]) is ToolResult:
            # Their templates and API refuse a user message straight after a tool's.
            self._messages.append({"role": "assistant", "content": "Noted."})
        if said:
            self._messages.append({"role": "user", "content": self._content(said)})

    def _assistant(self, parts: list[Part]) -> None:
        message: dict[str, Any] = {"role": "assistant", "content": joined(parts)}
        for part in parts:
            if type(part) is ToolCall:
                name, call_id = portable(part.name, LONGEST_TOOL_NAME), self._call_id(part.id)
                function = {"name": name, "arguments": as_json_object(part.arguments)}
                message.setdefault("tool_calls", []).append(
                    {"id": call_id, "type": "function", "function": function}
                )
        if self._is_gemini and "tool_calls" in message:
            message["tool_calls"][0]["extra_content"] = {
                "google": {"thought_signature": _gemini_signature(parts)}
            }
        elif self._is_resold_gemini and "tool_calls" in message:
            signed = {"data": _gemini_signature(parts), "id": message["tool_calls"][0]["id"], "index": 0}
            message["reasoning_details"] = [{"type": "reasoning.encrypted", "format": GEMINI_FORMAT} | signed]
        if self._takes_reasoning and (thoughts := plain_thoughts(parts, is_needed=self._needs_reasoning)):
            message[self._reasoning_key] = thoughts
        self._messages.append(message)

    def _call_id(self, original: str) -> str:
        if self._is_mistral and not _is_mistral_id(original):
            return hashlib.sha256(original.encode()).hexdigest()[:9]
        # Kimi's ids hold dots and colons, and it needs them back as they were.
        return original if 0 < len(original) <= _LONGEST_CALL_ID else portable(original, _LONGEST_CALL_ID)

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
        if self._is_gemini:
            return {"type": "image_url", "image_url": {"url": url_of(media)}}
        return {"type": "file", "file": write_file(media)}


def _gemini_signature(parts: list[Part]) -> str:
    """Gemini refuses a call without one. The default is Google's own, for calls that another model made."""
    signatures = (untagged("gemini", part.signature) for part in parts if type(part) is Reasoning)
    return next(filter(None, signatures), "skip_thought_signature_validator")


def _write_media(media: Media) -> dict[str, Any]:
    if media.kind == "audio" and media.data:
        kind = (media.media_type or "audio/wav").rpartition("/")[2]
        return {
            "type": "input_audio",
            "input_audio": {"data": quoted(media.data), "format": kind.replace("mpeg", "mp3")},
        }
    detail = media.detail if media.detail in ("low", "high") else None
    return {"type": f"{media.kind}_url", f"{media.kind}_url": present(url=url_of(media), detail=detail)}
