"""The gateway's own questions to llama-server, and how much of its context a request takes."""

import math
import re
from typing import Any

from modelyard.protocols.body import Body, decode_json, encode_json
from modelyard.protocols.errors import GatewayError

SUCCESS = {"success": True}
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
    return encode_json(to_tokenize(text.decode())), media


def to_tokenize(text: str) -> dict[str, Any]:
    return {"content": text}


def read_tokens(reply: Any) -> list[int]:
    return list(reply["tokens"])


def to_detokenize(tokens: list[int]) -> dict[str, Any]:
    return {"tokens": tokens}


def read_text(reply: Any) -> str:
    return str(reply["content"])


def trial_request(
    prompt: list[int], length: int, *, reads_afresh: bool = False, samples: bool = False
) -> bytes:
    """For `/completion`: exactly `length` tokens, the same ones each time."""
    body = {
        "prompt": prompt,
        "n_predict": length,
        "ignore_eos": True,
        "temperature": float(samples),
        "seed": 1,
    }
    return encode_json(
        body | {"id_slot": 0} | ({"n_probs": 8, "cache_prompt": False} if reads_afresh else {})
    )


def read_speeds(reply: Any) -> tuple[float, float]:
    """The tokens that were read, and written, in a second."""
    return reply["timings"]["prompt_per_second"], reply["timings"]["predicted_per_second"]


def read_likeliest(reply: Any) -> dict[int, float]:
    """The likeliest first tokens of a trial that read afresh, with their probabilities."""
    return {it["id"]: math.exp(it["logprob"]) for it in reply["completion_probabilities"][0]["top_logprobs"]}


def write_properties(
    name: str, context: int | None, engines_own: bytes | None, *, has_vision: bool
) -> object:
    """The reply to `/props`. The name replaces the path of the model's file."""
    return {
        "default_generation_settings": {"n_ctx": context},
        "chat_template": "",
        "modalities": {"vision": has_vision},
        **(Body.parse(engines_own).members if engines_own else {}),
        "model_alias": name,
        "model_path": name,
    }


def is_streamed(body: Body) -> bool:
    return bool(body.get("stream"))


def read_context_size(properties: Any) -> int:
    return int(properties["default_generation_settings"]["n_ctx"])


def is_context_full(error: GatewayError) -> bool:
    return error.status == 500 and "Context size has been exceeded" in error.message


def _number(body: Body, *keys: str) -> int | None:
    return next((int(value) for value in map(body.get, keys) if isinstance(value, int | float)), None)
