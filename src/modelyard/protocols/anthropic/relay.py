"""A Messages client on a Messages backend. Only what one of them would refuse is changed."""

from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.anthropic.read_request import BILLING_HEADER
from modelyard.protocols.body import BAD_JSON, Body
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import ConversationRelay
from modelyard.protocols.errors import Headers
from modelyard.protocols.json_fields import decoder, named_event, present, raw_member
from modelyard.protocols.quirks.signatures import TAG_PREFIX
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.sse import event_data

VERSION_HEADER = (b"anthropic-version", b"2023-06-01")

_REQUIRED: dict[str, dict[str, Any]] = {"tool_use": {"input": {}}, "thinking": {"signature": ""}}


class _Block(Struct, gc=False):
    type: str = ""
    signature: str | None = None


class _Turn(Struct, gc=False):
    role: str = ""
    content: str | list[_Block] | None = None


_decode_turns = decoder(list[_Turn]).decode


class _Opening(Struct, gc=False):
    index: int
    content_block: dict[str, Any]


class MessagesRelay(ConversationRelay):
    body: Body

    def __init__(self, call: Call, target: Target) -> None:
        super().__init__(call, target)
        name, default = VERSION_HEADER
        self.dialect_headers = [(name, call.headers.get(name, default))]
        if beta := call.headers.get(b"anthropic-beta"):
            self.dialect_headers.append((b"anthropic-beta", beta))
        if not self.target.has("reads_billing_header"):
            self._drop_billing_header()
        if not self.target.takes_effort:
            self._drop_effort()
        if "thinking" in self.body:
            self._fit_thinking()
        try:
            self._drop_unsigned_thinking(raw_member(self.body, "messages"))
        except BAD_JSON:
            return  # the backend will say what is wrong with it

    def reply_headers(self) -> Headers:
        return self.target.warnings()

    def feed(self, data: bytes) -> bytes:
        events = super().feed(data)
        if events.find(b'"content_block_start"') < 0:
            return events
        return b"\n\n".join(map(_with_required_members, events.split(b"\n\n")))

    def _drop_effort(self) -> None:
        config = self.body.get("output_config")
        if isinstance(config, dict) and "effort" in config:
            self.body["output_config"] = {key: value for key, value in config.items() if key != "effort"}
            self.target.dropped.append("effort")

    def _fit_thinking(self) -> None:
        """A client that knows the model only by its alias cannot tell which kinds it takes."""
        thinking = self.body.get("thinking")
        kind = thinking.get("type") if isinstance(thinking, dict) else None
        if self.target.reasons and kind not in self.target.refused_thinking:
            return
        if self.target.reasons and kind == "enabled":
            self.body["thinking"] = present(type="adaptive", display=thinking.get("display"))
            self.target.adjusted.append("thinking")
        else:
            self._drop_thinking()

    def _drop_thinking(self) -> None:
        self.body.remove("thinking")
        self.body.remove("context_management")  # its edits of past thinking are refused while thinking is off
        self.target.dropped.append("thinking")

    def _drop_billing_header(self) -> None:
        system = self.body.get("system")
        first = system[0] if isinstance(system, list) and system else None
        if isinstance(first, dict) and str(first.get("text")).startswith(BILLING_HEADER):
            self.body["system"] = system[1:]

    def _drop_unsigned_thinking(self, array: bytes | Raw) -> None:
        """Another model wrote it, and Anthropic refuses a signature that is not its own."""
        replies = {
            place: turn.content
            for place, turn in enumerate(_decode_turns(array))
            if turn.role == "assistant" and type(turn.content) is list
        }
        unsigned = {
            place
            for place, blocks in replies.items()
            for block in blocks
            if block.type == "thinking" and _is_unsigned(block)
        }
        if not unsigned:
            return
        messages: list[Any] = decoder(list[Raw]).decode(array)
        for place in unsigned:
            members = Body.parse(bytes(messages[place])).members
            blocks = zip(replies[place], decoder(list[Raw]).decode(members["content"]), strict=True)
            signed = [raw for block, raw in blocks if not _is_unsigned(block)]
            messages[place] = members | {"content": signed} if signed else None
        self.body["messages"] = [message for message in messages if message is not None]
        # With a budget, a turn that is still calling tools must have begun with signed thinking.
        latest, thinking = max(replies), self.body.get("thinking")
        is_calling = latest in unsigned and any(block.type == "tool_use" for block in replies[latest])
        if is_calling and isinstance(thinking, dict) and "budget_tokens" in thinking:
            self._drop_thinking()


def _with_required_members(event: bytes) -> bytes:
    """llama-server opens a block without the member that its deltas will fill."""
    try:
        opening = decoder(_Opening).decode(event_data(event))
    except BAD_JSON:
        return event
    block = opening.content_block
    required = _REQUIRED.get(str(block.get("type")), {})
    if required.keys() <= block.keys():
        return event
    return named_event("content_block_start", index=opening.index, content_block=required | block).rstrip()


def _is_unsigned(block: _Block) -> bool:
    return block.type == "thinking" and (not block.signature or block.signature.startswith(TAG_PREFIX))
