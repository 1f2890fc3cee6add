"""Makes a relayed Messages stream follow the protocol, in place. Unknown members stay."""

from typing import Any

from modelyard.protocols.anthropic.read_reply import restarted

Json = dict[str, Any]

# llama-server opens a block without the member that its deltas will fill.
_REQUIRED: dict[str, Json] = {"tool_use": {"input": {}}, "thinking": {"signature": ""}, "text": {"text": ""}}
_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}


class MessagesRepair:
    _message: Json | None = None
    _has_blocks = _has_calls = False

    def is_repeated(self, event: Json) -> bool:
        """Whether it opens the message a second time. Raises GatewayError if it starts another midway."""
        if event.get("type") != "message_start" or type(message := event.get("message")) is not dict:
            return False
        if self._message is None:
            self._message = message
            return False
        if self._has_blocks and message.get("id") != self._message.get("id"):
            raise restarted()
        return True

    def repair(self, event: Json) -> bool:
        """Whether the event was changed."""
        kind = event.get("type")
        if kind == "message_start" and type(message := event.get("message")) is dict:
            return _fill(message, {"content": [], "usage": _NO_TOKENS})
        if kind == "content_block_start" and type(block := event.get("content_block")) is dict:
            self._has_blocks = True
            self._has_calls |= block.get("type") == "tool_use"
            return _fill(block, _REQUIRED.get(str(block.get("type")), {}))
        if kind == "message_delta" and type(delta := event.get("delta")) is dict:
            has_changed = _fill(event, {"usage": {"output_tokens": 0}})
            return (self._has_calls and end_in_tool_use(delta)) or has_changed
        return False


def end_in_tool_use(ending: Json) -> bool:
    """For a message that called a tool, since agents run it only then. Whether it was changed."""
    if ending.get("stop_reason") != "end_turn":
        return False
    ending["stop_reason"] = "tool_use"
    return True


def _fill(members: Json, required: Json) -> bool:
    missing = {key: value for key, value in required.items() if members.get(key) is None}
    members |= missing
    return bool(missing)
