"""A Messages client on a Messages backend. Only what one of them would refuse is changed."""

import re
from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.anthropic.draft import MessagesDraft, drop_budget_in_a_foreign_turn
from modelyard.protocols.anthropic.read_request import BILLING_HEADER
from modelyard.protocols.anthropic.repair import MessagesRepair, end_in_tool_use
from modelyard.protocols.body import BAD_JSON, Body, encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import ConversationRelay
from modelyard.protocols.editing.members import searchable
from modelyard.protocols.json_fields import ABSENT, decoder, raw_member
from modelyard.protocols.quirks.signatures import TAG_PREFIX
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.relay import EVERY_EVENT
from modelyard.protocols.streams.sse import framed

VERSION_HEADER = (b"anthropic-version", b"2023-06-01")
_OUR_CITATION = re.compile(rb'"encrypted_index":\s*"%b"' % TAG_PREFIX.encode())


class _Block(Struct, gc=False):
    type: str = ""
    signature: str | None = None
    citations: Raw = ABSENT


class _Turn(Struct, gc=False):
    role: str = ""
    content: str | list[_Block] | None = None


_decode_turns = decoder(list[_Turn]).decode


class MessagesRelay(ConversationRelay):
    body: Body

    def __init__(self, call: Call, target: Target) -> None:
        super().__init__(call, target)
        self._repairer = MessagesRepair()
        name, default = VERSION_HEADER
        self.dialect_headers = [(name, call.headers.get(name, default))]
        if beta := call.headers.get(b"anthropic-beta"):
            self.dialect_headers.append((b"anthropic-beta", beta))
        if not self.target.has("reads_billing_header"):
            self._drop_billing_header()
        history = searchable(self.body, "messages")
        if '"thinking"' not in history and TAG_PREFIX not in history:
            return
        try:
            self._drop_unsigned_thinking(raw_member(self.body, "messages"))
        except BAD_JSON:
            return  # the backend will say what is wrong with it

    def _repair_whole(self, reply: Body, data: bytes) -> None:
        if data.find(b'"tool_use"') < 0:
            return
        try:
            ending = {"stop_reason": reply.get("stop_reason")}
            if end_in_tool_use(ending) and any(
                block.type == "tool_use"
                for block in decoder(list[_Block]).decode(raw_member(reply, "content"))
            ):
                reply.members |= ending
        except BAD_JSON:
            return

    def _repair(self, event: bytes, document: dict[str, Any]) -> bytes:
        if self._repairer.is_repeated(document):
            return b""
        is_named = b"event:" in event.partition(b"data:")[0]
        if not is_named:
            self._marks = EVERY_EVENT  # the SDKs skip an event that has no name
        return framed(document) if self._repairer.repair(document) or not is_named else event

    def _drop_billing_header(self) -> None:
        system = self.body.get("system")
        first = system[0] if isinstance(system, list) and system else None
        if isinstance(first, dict) and str(first.get("text")).startswith(BILLING_HEADER):
            self.body["system"] = system[1:]

    def _drop_unsigned_thinking(self, array: bytes | Raw) -> None:
        """Another model wrote it, and Anthropic refuses a signature or a citation that is not its own."""
        replies = {
            place: turn.content
            for place, turn in enumerate(_decode_turns(array))
            if turn.role == "assistant" and type(turn.content) is list
        }
        unsigned = {
            place
            for place, blocks in replies.items()
            for block in blocks
            if (block.type == "thinking" and _is_unsigned(block))
            or (block.citations is not ABSENT and _OUR_CITATION.search(block.citations))
        }
        if not unsigned:
            return
        messages: list[Any] = decoder(list[Raw]).decode(array)
        for place in unsigned:
            members = Body.parse(bytes(messages[place])).members
            blocks = zip(replies[place], decoder(list[Raw]).decode(members["content"]), strict=True)
            signed = [_without_our_citations(raw) for block, raw in blocks if not _is_unsigned(block)]
            messages[place] = members | {"content": signed} if signed else None
        self.body["messages"] = Raw(encode_json([message for message in messages if message is not None]))
        drop_budget_in_a_foreign_turn(MessagesDraft(self.body, self.target, {}))


def _without_our_citations(block: Raw) -> Raw | dict[str, Any]:
    if _OUR_CITATION.search(block) is None:
        return block
    members = Body.parse(bytes(block))
    members.remove("citations")
    return members.members


def _is_unsigned(block: _Block) -> bool:
    return block.type == "thinking" and (not block.signature or block.signature.startswith(TAG_PREFIX))
