"""How much of llama-server's context a request takes."""

import re
from typing import Any

from modelyard.protocols.body import Body, decode_json, encode_json
from modelyard.protocols.errors import GatewayError

_MEDIA = re.compile(rb';base64,[^"]*')


def output_tokens(body: Body, *, uncapped: int, endless: int) -> int:
    """For all its answers. One with no cap counts as `uncapped`, or as `endless` if it never stops."""
    cap = _number(body, "n_predict", "max_completion_tokens", "max_tokens")
    if cap is None or cap < 0:
        cap = endless if body.get("ignore_eos") else uncapped
    prompts = body.get("prompt")
    is_batch = isinstance(prompts, list) and not any(isinstance(each, int) for each in prompts)
    return cap * max(_number(body, "n_cmpl", "n") or 1, 1) * (len(prompts) if is_batch else 1)


def request_to_count(body: Body) -> tuple[bytes, int]:
    """A request for `/tokenize`, and the number of pictures and recordings that were left out of it.

    It holds the whole body, whose JSON takes about as much room as a chat template's own markers.
    """
    text, media = _MEDIA.subn(b"", encode_json(decode_json(body.encode())))
    return encode_json({"content": text.decode()}), media


def read_token_count(reply: Any) -> int:
    return len(reply["tokens"])


def read_context_size(properties: Any) -> int:
    return int(properties["default_generation_settings"]["n_ctx"])


def is_context_full(error: GatewayError) -> bool:
    return error.status == 500 and "Context size has been exceeded" in error.message


def _number(body: Body, *keys: str) -> int | None:
    return next((int(value) for value in map(body.get, keys) if isinstance(value, int | float)), None)
