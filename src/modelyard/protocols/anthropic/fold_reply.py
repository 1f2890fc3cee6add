"""Folds a Messages stream into the whole message."""

from modelyard.protocols.anthropic.read_reply import merge_usage
from modelyard.protocols.body import BAD_JSON, Body, decode_json, leniently
from modelyard.protocols.errors import unreadable_reply
from modelyard.protocols.streams.folding import Folder, Json, append_text, joined


class MessagesFolder(Folder):
    def __init__(self, request: Body) -> None:
        super().__init__(request, {"stream": True})
        self._blocks: dict[int, Json] = {}

    def add(self, event: Json) -> None:
        kind = event.pop("type", None)
        if kind == "message_start":
            if event["message"].get("id") != self.document.get("id"):
                self._blocks.clear()  # the backend began again
            self.document = dict(event["message"])
        elif kind == "content_block_start":
            self._blocks[event["index"]] = dict(event["content_block"])
        elif kind == "content_block_delta":
            _extend(self._blocks[event["index"]], event["delta"])
        elif kind == "message_delta":
            usage = merge_usage(self.usage or {}, event.pop("usage", None) or {})
            self.document |= (event.pop("delta", None) or {}) | event | {"usage": usage}
            self.is_complete |= bool(self.document.get("stop_reason"))
        elif kind == "message_stop":
            self.is_complete = True

    def whole(self) -> Json:
        blocks = [joined(block) for block in self._blocks.values()]
        for block in blocks:
            if block.get("type") == "tool_use":
                block.setdefault("input", {})
            elif block.get("type") == "thinking":
                block.setdefault("signature", "")
            if (arguments := block.pop("partial_json", "")).strip():
                self._set_input(block, arguments)
        return self.document | {"content": [*(self.document.get("content") or ()), *blocks]}

    def _set_input(self, block: Json, arguments: str) -> None:
        try:
            block["input"] = leniently(decode_json, arguments.encode())
        except BAD_JSON as error:
            # A call that a limit cut off keeps its empty input, and the stop reason says why.
            if self.document.get("stop_reason") == "tool_use":
                raise unreadable_reply(f"a tool's input is not JSON ({error})") from error


def _extend(block: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key == "citation":
            block["citations"] = block.get("citations") or []
            block["citations"].append(value)
        elif key != "type" and type(value) is str:
            append_text(block, key, value)
        elif key != "type" and value is not None:
            block[key] = value
