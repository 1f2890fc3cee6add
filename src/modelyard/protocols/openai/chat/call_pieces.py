"""Tells which tool call each piece in a Chat Completions stream belongs to.

Servers leave the index out, always send 0 or count from 1. They leave the id out, repeat it or vary it,
repeat the name, and send it after the first arguments.
"""

from msgspec import Struct

from modelyard.protocols.json_fields import is_json_object


class StreamedCall(Struct, eq=False):
    id: str | None
    arguments: list[str] = []
    name: str | None = None
    is_freeform: bool = False
    position: int | None = None  # for whoever numbers the calls, once this one has been passed on

    @property
    def is_whole(self) -> bool:
        pieces = self.arguments
        return bool(pieces) and pieces[-1].rstrip()[-1:] in "}" and is_json_object("".join(pieces))


class CallPieces:
    def __init__(self) -> None:
        self._at_index: dict[int | None, StreamedCall] = {}  # the latest call of all is under None
        self._by_id: dict[str, StreamedCall] = {}

    def add(self, index: int | None, call_id: str | None, name: str | None, arguments: str) -> StreamedCall:
        call = self._at_index.get(index)
        if index is None and call_id:
            call = self._by_id.get(call_id, call)
        if call is None or (name and call.name and _starts_another(call, call_id, arguments)):
            call = self._at_index[index] = self._at_index[None] = StreamedCall(call_id)
        if name and not call.name:
            call.name, call.id = name, call.id or call_id
            self._by_id[call.id or ""] = call
        if arguments:
            call.arguments.append(arguments)
        return call


def _starts_another(call: StreamedCall, call_id: str | None, arguments: str) -> bool:
    if call_id and call_id != call.id:
        return True
    return not call_id and arguments.startswith("{") and call.is_whole
