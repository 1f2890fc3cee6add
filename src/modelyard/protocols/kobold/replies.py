"""The Kobold API's replies that the gateway gives by itself."""

from collections.abc import Callable

from msgspec import Struct

from modelyard.base.task import Task
from modelyard.protocols.call import Call
from modelyard.protocols.kobold.generation import DEFAULT_LENGTH
from modelyard.protocols.model_field import read_as
from modelyard.protocols.neutral.request import Text
from modelyard.protocols.neutral.tokens import estimate_tokens

NAME_PREFIX = "koboldcpp/"
# Front ends turn features on by these. The first is KoboldAI's API, the second KoboldCpp's, whose
# routes are served for other engines too.
API_VERSION = {"result": "1.2.5"}
_KOBOLDCPP_VERSION = "1.117"
MAX_LENGTH = {"value": DEFAULT_LENGTH}
_CONTEXT_IF_UNKNOWN = 8192
_FEATURES: dict[str, Task] = {
    "llm": "text",
    "txt2img": "image",
    "transcribe": "transcription",
    "tts": "speech",
    "embeddings": "embeddings",
    "music": "music",
}


class _Counted(Struct):
    prompt: str


def text_so_far(text: str) -> object:
    return {"results": [{"text": text}]}


def aborted(was_running: bool) -> object:
    return dict.fromkeys(("success", "done"), "true" if was_running else "false")


def estimated_count(call: Call) -> object:
    return {"value": estimate_tokens([Text(read_as(_Counted, call).prompt)]), "ids": []}


def performance(in_flight: int) -> object:
    return {"idle": int(not in_flight), "queue": max(in_flight - 1, 0)}


def version(own: str | None, serves: Callable[[Task], bool], *, has_keys: bool, has_vision: bool) -> object:
    features = {flag: serves(task) for flag, task in _FEATURES.items()}
    return {
        "result": "KoboldCpp",
        "version": own or _KOBOLDCPP_VERSION,
        "protected": has_keys,
        "vision": has_vision,
        **features,
    }


def model_name(name: str | None) -> object:
    return {"result": NAME_PREFIX + name if name else "inactive"}


def context_size(tokens: int | None) -> object:
    return {"value": tokens or _CONTEXT_IF_UNKNOWN}
