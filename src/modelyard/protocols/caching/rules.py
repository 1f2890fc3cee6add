"""Which requests repeat one another, and how a stored reply is given again."""

from typing import NamedTuple

from modelyard.protocols.body import Body
from modelyard.protocols.caching.identifiers import identifiers, refreshed
from modelyard.protocols.call import Call
from modelyard.protocols.editing.members import fields, is_list, items


class SplitQuestion(NamedTuple):
    text: str
    rest: bytes  # the request without it


class CacheRules:
    """These suit OpenAI's, Anthropic's and the engines' APIs. A dialect of another shape has its own."""

    identifiers = staticmethod(identifiers)
    refreshed = staticmethod(refreshed)

    def key_body(self, call: Call) -> Body | None:
        """The members that decide the answer. None if the request must not be cached."""
        body = call.body
        if body is None or "conversation" in body:
            return None  # a provider's own conversation moves on with every request
        if "genkey" in body:  # Kobold's ID for one request
            return Body({name: value for name, value in body.members.items() if name != "genkey"})
        return body

    def key_header(self, call: Call) -> bytes | None:
        """What decides the answer, among the headers."""
        return call.headers.get(b"anthropic-beta")

    def last_question(self, body: Body) -> SplitQuestion | None:
        """None unless the request ends in a text from the user."""
        key = next((key for key in ("messages", "input", "prompt") if key in body), None)
        if key is None:
            return None
        rest = body.copy()
        if is_list(body, key):
            turns = items(body, key)
            last = fields(turns[-1]) if turns else {}
            text = last.pop("content", None) if last.get("role") == "user" else None
            if isinstance(text, list) and text:
                part = fields(text[-1])
                last["content"], text = [*text[:-1], part], part.pop("text", None)
            rest[key] = [*turns[:-1], last]
        else:
            text, rest[key] = body.get(key), None
        return SplitQuestion(text, rest.encode()) if text and isinstance(text, str) else None
