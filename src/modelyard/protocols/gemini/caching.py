"""What a response cache must know of Gemini's requests and replies."""

import re

from modelyard.protocols.body import Body
from modelyard.protocols.caching.identifiers import refreshed
from modelyard.protocols.caching.rules import CacheRules, SplitQuestion
from modelyard.protocols.editing.members import fields
from modelyard.protocols.gemini.shapes import listed
from modelyard.protocols.json_fields import new_id

# Every reply in this dialect is written here, so its layout is known.
_CALL_ID = re.compile(rb'\{"functionCall":\{"id":"([\w-]{9,200})"')
_RESPONSE_ID = re.compile(rb'"responseId":"gen_\w+"')


class GeminiCacheRules(CacheRules):
    @staticmethod
    def identifiers(reply: bytes, *, is_stream: bool) -> list[bytes]:
        return _CALL_ID.findall(reply)

    @staticmethod
    def refreshed(reply: bytes, ids: list[bytes]) -> bytes:
        return _RESPONSE_ID.sub(b'"responseId":"%b"' % new_id("gen").encode(), refreshed(reply, ids))

    def last_question(self, body: Body) -> SplitQuestion | None:
        *earlier, last = map(fields, listed(body.get("contents")) or [None])
        *parts, part = map(fields, listed(last.get("parts")) or [None])
        text = part.pop("text", None)
        if last.get("role") not in (None, "user") or not text or not isinstance(text, str):
            return None
        rest = body.copy()
        rest["contents"] = [*earlier, last | {"parts": [*parts, part]}]
        return SplitQuestion(text, rest.encode())
