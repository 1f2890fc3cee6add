"""The bodies and progress lines of `/api/pull`, `/api/create` and `/api/copy`."""

import hashlib
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.model_field import member

_LONGEST_SYSTEM_PROMPT = 2**18
_UNSUPPORTED = {
    "files": "Weights cannot be uploaded. Run `modelyard add FILE`, then write its ID after FROM.",
    "adapters": 'ADAPTER is not supported. Name the file under "lora" in the model\'s .kcpps.',
    "template": "TEMPLATE is not supported: the model's own chat template is used. Leave it out.",
    "messages": "MESSAGE is not supported. Put the examples into SYSTEM.",
    "quantize": "Quantizing is not supported. Pull the quant that you want.",
    "modelfile": 'A Modelfile is not read here. Send "from", "system" and "parameters".',
}


class CopyRequest(Struct):
    source: str
    destination: str


class CreateRequest(Struct):
    base: str = field(default="", name="from")
    system: Annotated[str, Meta(max_length=_LONGEST_SYSTEM_PROMPT)] | None = None
    parameters: dict[str, Any] = {}
    files: Any = None
    adapters: Any = None
    template: Any = None
    messages: Any = None
    quantize: Any = None
    modelfile: Any = None

    def check(self) -> None:
        for name, message in _UNSUPPORTED.items():
            if getattr(self, name):
                raise invalid_request(message, name)
        if not self.base:
            raise invalid_request("from is required: the model to start from.", "from")
        if len(encode_json(self.parameters)) > _LONGEST_SYSTEM_PROMPT:
            raise invalid_request("The parameters are too long.", "parameters")


def progress(step: str, done: int = 0, total: int | None = None) -> dict[str, Any]:
    """Clients draw one bar for each digest."""
    if not total:
        return {"status": step}
    digest = f"sha256:{hashlib.sha256(step.encode()).hexdigest()}"
    return {"status": step, "digest": digest, "total": total, "completed": done}


def wants_progress(call: Call) -> bool:
    return call.body is None or member(call.body, "stream") is not False


def remedy_for(path: str) -> str:
    """What to do in place of a route of Ollama's that is not served. Empty for any other path."""
    if path.startswith("/api/blobs/"):
        return _UNSUPPORTED["files"]
    return "To share a model, run `modelyard export`." if path.startswith("/api/push") else ""
