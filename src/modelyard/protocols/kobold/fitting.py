"""Fits a request into KoboldCpp's context.

KoboldCpp makes room for the answer's cap by dropping the start of the prompt, and says nothing. So the engine
counts the prompt first. The cap is lowered to the room left, and a prompt that leaves none is refused.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from modelyard.protocols.body import Body, encode_json
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.engine_apis.caps import CAP_NAMES, read_cap, set_cap
from modelyard.protocols.errors import ContextOverflow
from modelyard.protocols.json_fields import raw_member
from modelyard.protocols.kobold.requests import AskEngine, is_openai_text, read_tools
from modelyard.protocols.model_field import member

_USUAL_RAW_CAP = 2048  # its own `defaultgenamt`
_LONGEST_TEMPLATE = 2048  # some have a long system prompt of their own
_MEMORY_TOKENS = 16  # its tags around the list of tools, and what it keeps free beside `memory`
_CALL_INSTRUCTION_TOKENS = 160  # how it asks for a call, once it has picked the tool
_TOKENS_PER_ATTACHMENT = 3000  # it cannot count these
_SHORTEST_ANSWER = 256
_ATTACHMENT = re.compile(rb'"type":\s*"(?:image_url|input_audio)"')
_SHAPES_THE_PROMPT = (
    *("messages", "tools", "adapter", "chat_template_kwargs", "reasoning_effort", "continue_assistant_turn"),
)
_BESIDE_THE_PROMPT = ("memory", "negative_prompt")
FITTED_KEYS = (*CAP_NAMES, *_SHAPES_THE_PROMPT, *_BESIDE_THE_PROMPT, "max_context_length")


@dataclass(frozen=True)
class KoboldContext:
    """The settings of a running KoboldCpp that decide how much a request takes."""

    size: int
    default_cap: int | None  # `defaultgenamt`
    defaults: Body  # those of `gendefaults` that are among `FITTED_KEYS`
    defaults_overwrite: bool
    has_template_tools: bool  # `jinja_tools`; otherwise it describes tools itself, without the template

    async def fit(self, dialect: Dialect, body: Body, ask: AskEngine) -> None:
        """Raises ContextOverflow."""
        layers = (body, self.defaults) if self.defaults_overwrite else (self.defaults, body)
        seen = Body(layers[0].members | layers[1].members)
        size = member(seen, "max_context_length")
        if size and not is_openai_text(dialect):
            return  # a story front end, which sends more than fits and has the engine drop the oldest part
        size = min(size, self.size) if isinstance(size, int) and size > 0 else self.size
        asked = next((cap for cap in map(read_cap, reversed(layers)) if cap and cap > 0), None)
        if dialect.name == "chat":
            cap = asked or max(size // 2, self.default_cap or 0)
        else:
            cap = asked or self.default_cap or _USUAL_RAW_CAP
        # No token is shorter than a byte, and a tool may be in the prompt twice.
        attachments = _attachments(seen) * _TOKENS_PER_ATTACHMENT
        if cap + 2 * len(seen.encode()) + attachments + _LONGEST_TEMPLATE > size:
            prompt = await self._count(dialect, seen, ask)
            is_cap_fixed = self.defaults_overwrite and "max_length" in self.defaults
            if prompt + (cap if is_cap_fixed else 1) > size:
                raise _overflow(prompt, size, cap if is_cap_fixed else None)
            room = size - prompt
            cap = min(cap, room, max(room - attachments, _SHORTEST_ANSWER))
        set_cap(dialect, body, cap)
        if read_cap(self.defaults) is not None:
            body["max_length"] = cap  # the name that wins over every other

    async def _count(self, dialect: Dialect, body: Body, ask: AskEngine) -> int:
        beside = [text for key in _BESIDE_THE_PROMPT if isinstance(text := member(body, key), str)]
        tokens = 0
        if dialect.name != "chat":
            tokens = await _count_text(member(body, "prompt") or "", ask)
        else:
            tools = read_tools(body)
            words_tools = isinstance(tools, list) and bool(tools) and not self.has_template_tools
            tokens = await _count_chat(body, ask, skips_template=words_tools)
            if words_tools:
                beside.append(json.dumps(list(map(_summary, tools)), indent=0))
                if member(body, "tool_choice") != "none":
                    beside.append(max(map(str, tools), key=len))
                    tokens += _CALL_INSTRUCTION_TOKENS
        return tokens + (await _count_text("".join(beside), ask) + _MEMORY_TOKENS if any(beside) else 0)


async def _count_chat(body: Body, ask: AskEngine, *, skips_template: bool) -> int:
    # With any other choice, counting would run the model to pick a tool.
    question = {key: body.members[key] for key in _SHAPES_THE_PROMPT if key in body} | {"tool_choice": "none"}
    if skips_template:
        # Its count always tries the template. This value fails that, so it formats the chat as it will later.
        question["chat_template_kwargs"] = {"messages": None}
    reply = await ask("/api/extra/tokencount", question)
    if reply is not None and "prompt" in reply:
        return int(reply.get("value"))
    return await _count_text(encode_json(question).decode(errors="replace"), ask)  # an old version


async def _count_text(text: str, ask: AskEngine) -> int:
    reply = await ask("/api/extra/tokencount", {"prompt": text})
    return len(text.encode()) if reply is None else int(reply.get("value"))


def _summary(tool: Any) -> Any:
    """As much of a tool as KoboldCpp lists."""
    try:
        function = tool.get("function", tool)
        fields = function.get("parameters", {}).get("properties", {})
        types = {name: field.get("type", "string") for name, field in fields.items()}
        return {"name": function["name"], "description": function.get("description", ""), "properties": types}
    except (AttributeError, LookupError):
        return tool


def _attachments(body: Body) -> int:
    listed = (member(body, key) for key in ("images", "audio"))
    in_messages = _ATTACHMENT.findall(raw_member(body, "messages")) if "messages" in body else []
    return len(in_messages) + sum(len(each) for each in listed if isinstance(each, list))


def _overflow(prompt: int, size: int, fixed_cap: int | None) -> ContextOverflow:
    answer = f" and gendefaults keeps {fixed_cap} for the answer," if fixed_cap else ""
    message = (
        f"The prompt takes {prompt} tokens,{answer} which exceeds the context of {size}. "
        "Shorten it, or raise contextsize."
    )
    return ContextOverflow(message, prompt, size, fixed_cap)
