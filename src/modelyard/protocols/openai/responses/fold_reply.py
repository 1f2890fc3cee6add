"""Folds a stream of Responses into its whole reply."""

import time

from modelyard.protocols.body import Body
from modelyard.protocols.openai.responses.read_reply import CLOSING_EVENTS
from modelyard.protocols.streams.folding import Folder, Json, reported


class ResponsesFolder(Folder):
    """The closing event holds the whole response."""

    def __init__(self, request: Body) -> None:
        super().__init__(request, {"stream": True})
        self._items: list[Json] = []

    def add(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in CLOSING_EVENTS:
            self.document = dict(event["response"])
            if kind == "response.failed":
                raise reported(
                    self.document if self.document.get("error") else {"error": "The backend gave up."}
                )
            # Some servers do not repeat the items that they have streamed.
            self.document["output"] = self.document.get("output") or self._items
            if kind == "response.completed":  # llama-server gives it only in a whole reply
                self.document.setdefault("completed_at", int(time.time()))
            self.is_complete = True
