"""A Messages client on a Messages backend. Only what one of them would refuse is changed."""

from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.anthropic.draft import MessagesDraft, drop_budget_in_a_foreign_turn
from modelyard.protocols.anthropic.read_request import BILLING_HEADER
from modelyard.protocols.body import BAD_JSON, Body, encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import ConversationRelay
from modelyard.protocols.json_fields import decoder, named_event, raw_member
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
        try:
            self._drop_unsigned_thinking(raw_member(self.body, "messages"))
        except BAD_JSON:
            return  # the backend will say what is wrong with it

    def feed(self, data: bytes) -> bytes:
        events = super().feed(data)
        if events.find(b'"content_block_start"') < 0:
            return events
        return b"\n\n".join(map(_with_required_members, events.split(b"\n\n")))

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
        self.body["messages"] = Raw(encode_json([message for message in messages if message is not None]))
        drop_budget_in_a_foreign_turn(MessagesDraft(self.body, self.target, {}))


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
