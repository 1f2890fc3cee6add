"""Text to tokens and back, in the shapes of llama.cpp, vLLM and KoboldCpp, each served by all three."""

from typing import Any, NamedTuple

from msgspec import Raw

from modelyard.base.task import Task
from modelyard.protocols.body import Body
from modelyard.protocols.call import Call
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import raw_member
from modelyard.protocols.kobold.dialect import KoboldDialect
from modelyard.protocols.model_field import Operation, member
from modelyard.protocols.one_shot import OneShot, as_json
from modelyard.protocols.quirks.target import Target


class _Members(NamedTuple):
    """What one API calls the members of a request and its reply."""

    given: str
    returned: str
    adds_special: str | None = None
    adds_special_by_default: bool = True


_TOKENIZERS = {
    "llama_tokenize": _Members("content", "tokens", "add_special", adds_special_by_default=False),
    "vllm_tokenize": _Members("prompt", "tokens", "add_special_tokens"),
    "kobold_tokencount": _Members("prompt", "ids", "special"),
}
_DETOKENIZERS = {
    "llama_detokenize": _Members("tokens", "content"),
    "vllm_detokenize": _Members("tokens", "prompt"),
    "kobold_detokenize": _Members("ids", "result"),
}


class Tokenizing(Operation):
    def __init__(self, name: str, task: Task = "text") -> None:
        super().__init__(name, task)
        self.peers = _TOKENIZERS if name in _TOKENIZERS else _DETOKENIZERS

    def given(self, call: Call) -> bytes:
        """The text or the tokens, as JSON. Both can be long, and pass through without being decoded."""
        key = self.peers[self.name].given
        value = b"" if call.body is None else bytes(raw_member(call.body, key))
        if self.peers is _TOKENIZERS:
            if not _is_text(value):
                raise invalid_request(f"{key} must be a string.", key)
        elif not _is_tokens(value):
            raise invalid_request(f"{key} must be a list of token IDs.", key)
        return value

    def relay(self, call: Call, target: Target) -> Exchange:
        # llama.cpp's and vLLM's clients ask /detokenize alike, so its reply must suit both.
        if self.name == "llama_detokenize":
            return self.translate(call, target)
        return super().relay(call, target)

    def translate(self, call: Call, target: Target) -> Exchange:
        name = next((name for name in self.peers if name in target.dialects), None)
        if name is None:
            return super().translate(call, target)
        return _Translated(call, self, Tokenizing(name), target.model)

    def inexpressible(self, call: Call, target: Target) -> list[str]:
        return [] if any(name in target.dialects for name in self.peers) else [self.name]

    def reply(self, value: bytes) -> dict[str, Any]:
        if self.peers is _TOKENIZERS:
            return {"tokens": Raw(value), "count": _count(value)}
        return {"content": Raw(value), "prompt": Raw(value)}


class _LlamaOrVllm(Tokenizing):
    """Both have `/tokenize`, so the body says which is meant."""

    def read_call(self, method: str, target: str, headers: dict[bytes, bytes], raw: bytes) -> Call:
        call = super().read_call(method, target, headers, raw)
        if call.body is not None and "content" not in call.body:
            call.dialect = Tokenizing("vllm_tokenize")
        return call


class KoboldTokenizing(KoboldDialect, Tokenizing):
    def reply(self, value: bytes) -> dict[str, Any]:
        if self.peers is _TOKENIZERS:
            return {"value": _count(value), "ids": Raw(value)}
        return {"result": Raw(value), "success": True}


class _Translated(OneShot):
    def __init__(self, call: Call, client: Tokenizing, backend: Tokenizing, backend_model: str) -> None:
        ours, theirs = client.peers[client.name], client.peers[backend.name]
        body: dict[str, Any] = {"model": backend_model, theirs.given: Raw(client.given(call))}
        if ours.adds_special and theirs.adds_special and call.body is not None:
            asked = member(call.body, ours.adds_special)
            body[theirs.adds_special] = ours.adds_special_by_default if asked is None else bool(asked)
        super().__init__(call, backend, body)
        self._client = client
        self._returned = theirs.returned

    def answer(self, reply: Body) -> tuple[bytes, bytes]:
        value = bytes(raw_member(reply, self._returned))
        if not (_is_tokens if self._client.peers is _TOKENIZERS else _is_text)(value):
            raise LookupError(f"it has no {self._returned}")
        return as_json(self._client.reply(value))


def _is_text(value: bytes) -> bool:
    return value.startswith(b'"')


def _is_tokens(value: bytes) -> bool:
    return value.translate(None, b"0123456789, \t\r\n") == b"[]"


def _count(tokens: bytes) -> int:
    return tokens.count(b",") + 1 if tokens.strip(b"[] \t\r\n") else 0


LLAMA_TOKENIZE = _LlamaOrVllm("llama_tokenize")
KOBOLD_TOKENCOUNT = KoboldTokenizing("kobold_tokencount")
KOBOLD_DETOKENIZE = KoboldTokenizing("kobold_detokenize")
