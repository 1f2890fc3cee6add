"""The log probabilities of an answer's tokens, which only Chat Completions gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from modelyard.protocols.body import BAD_JSON, Body
from modelyard.protocols.json_fields import decoder


class Token(NamedTuple):
    text: str
    logprob: float
    margin: float | None  # between the two likeliest, where the backend gave both


class _Rival(Struct, gc=False):
    logprob: float | None = None


class _Token(Struct, gc=False):
    token: str = ""
    logprob: float | None = None
    top_logprobs: list[_Rival] | None = None


class _Logprobs(Struct, gc=False):
    content: list[_Token] | None = None


class _Choice(Struct, gc=False):
    logprobs: _Logprobs | None = None


class _Reply(Struct, gc=False):
    choices: list[_Choice]


_decode: Callable[[bytes], Any] = decoder(_Reply).decode


def ask_for_tokens(request: Body) -> None:
    request.members |= {"logprobs": True, "top_logprobs": 2}


def read_tokens(data: bytes) -> list[Token]:
    try:
        choices = _decode(data).choices
    except BAD_JSON:
        return []  # the answer may still be readable, and then its confidence is unknown
    tokens = []
    for each in (choices and choices[0].logprobs and choices[0].logprobs.content) or ():
        top = sorted(it.logprob for it in each.top_logprobs or () if it.logprob is not None)
        if each.logprob is not None:
            tokens.append(Token(each.token, each.logprob, top[-1] - top[-2] if len(top) > 1 else None))
    return tokens
