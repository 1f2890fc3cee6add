"""The finished calls of graphs that wait for the client to run a tool.

Some engines number their tool calls, so an ID alone could be another conversation's. A graph resumes only
for the same caller, and for a conversation that is the same in all that led to the call.
"""

import hashlib
import time
from collections.abc import Hashable, Sequence

import msgspec

from modelyard.gateway.graphs.flow import Result
from modelyard.gateway.graphs.run import GraphRun
from modelyard.protocols.neutral.request import Media, Message, Part, Reasoning, Text, ToolCall, ToolResult

_MOST_PAUSED = 1000


class Paused:
    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._waiting: dict[Hashable, tuple[float, dict[Hashable, Result]]] = {}  # oldest first

    def pause(self, run: GraphRun) -> None:
        if not (run.finished and run.client.tool_call_ids):
            return
        key = _conversation(run, run.call.request.messages), run.client.tool_call_ids[0]
        now = time.monotonic()
        self._waiting.pop(key, None)
        self._waiting[key] = now + self._lifetime, run.finished
        while len(self._waiting) > _MOST_PAUSED or next(iter(self._waiting.values()))[0] < now:
            del self._waiting[next(iter(self._waiting))]

    def resume(self, run: GraphRun) -> dict[Hashable, Result]:
        earlier, answered = list(run.call.request.messages if self._waiting else ()), list[str]()
        while earlier and earlier[-1].role != "assistant":
            answered += [part.call_id for part in earlier.pop().parts if type(part) is ToolResult]
        conversation = _conversation(run, earlier) if answered else None
        for call_id in answered:
            found = self._waiting.get((conversation, call_id))
            if found and found[0] > time.monotonic():
                return dict(found[1])
        return {}


def _conversation(run: GraphRun, messages: Sequence[Message]) -> Hashable:
    """Identifies the caller, the tools, and all that came before the assistant's latest turn."""
    asked = list(messages)
    while asked and asked[-1].role == "assistant":
        asked.pop()
    said = [(it.role, _content(part)) for it in asked for part in it.parts if type(part) is not Reasoning]
    tools = [(it.name, it.description, msgspec.json.encode(it.parameters)) for it in run.call.request.tools]
    digest = hashlib.sha256(msgspec.msgpack.encode([tools, said])).digest()
    return run.call.caller.key_id, run.call.caller.user, digest


def _content(part: Part) -> object:
    """Without its cache directive, which clients move from turn to turn."""
    match part:
        case Text() | Reasoning():
            return part.text
        case Media():
            return part.kind, part.url, part.data
        case ToolCall():
            return part.id, part.name, part.arguments
        case ToolResult():
            return part.call_id, list(map(_content, part.parts))
