"""Makes a relayed Responses stream follow the protocol, in place. Unknown members stay."""

from typing import Any

from modelyard.protocols.openai.responses.read_reply import CLOSING_EVENTS

Json = dict[str, Any]


class ResponsesRepair:
    """Copilot gives the response and its items a new id in every event, and ChatGPT closes with no output."""

    needs_every_event = False

    def __init__(self) -> None:
        self._ids: dict[int | None, Any] = {}  # the first, by output index; the response's is under None
        self._done: dict[int, Json] = {}
        self._has_changed = False

    def repair(self, event: Json) -> bool:
        """Whether the event was changed."""
        self._has_changed = False
        kind, index = event.get("type"), event.get("output_index")
        if type(response := event.get("response")) is dict:
            self._keep_first_id(None, response, "id")
            if kind in CLOSING_EVENTS:
                self._repair_output(response)
        elif type(index) is int and type(item := event.get("item")) is dict:
            if kind == "response.output_item.added":
                self._ids.pop(index, None)
            self._keep_first_id(index, item, "id")
            if kind == "response.output_item.done":
                self._done[index] = item
        elif type(index) is int and index in self._ids:
            self._keep_first_id(index, event, "item_id")
        return self._has_changed

    def _keep_first_id(self, index: int | None, members: Json, key: str) -> None:
        if members.get(key) and members[key] != self._ids.setdefault(index, members[key]):
            members[key] = self._ids[index]
            self.needs_every_event = self._has_changed = True

    def _repair_output(self, response: Json) -> None:
        output = response.get("output")
        if self._done and not output:
            response["output"], self._has_changed = [self._done[each] for each in sorted(self._done)], True
        elif self.needs_every_event and type(output) is list:
            for index, item in enumerate(output):
                if (
                    type(item) is dict
                    and index in self._done
                    and item.get("type") == self._done[index].get("type")
                ):
                    self._keep_first_id(index, item, "id")
