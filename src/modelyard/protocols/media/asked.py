"""What a request is billed by, where its reply may not say: images, audio, rankings and the tier."""

import math
from typing import Any

from modelyard.protocols.billing import image_tokens
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.media.audio import plain_wav_seconds
from modelyard.protocols.media.form import Form
from modelyard.protocols.model_field import form_of
from modelyard.protocols.neutral.events import Billing, Usage

_CHARACTERS_PER_TOKEN = 4
_AUDIO_TOKENS_PER_CHARACTER = 1.4  # OpenAI's voices: about 1,250 tokens and 900 characters a minute
_AUDIO_TOKENS_PER_SECOND = 17
_SPOKEN_TOKENS_PER_SECOND = 3
_COMPRESSED_BYTES_PER_SECOND = 16_000
_DOCUMENTS_PER_RERANK = 100
_MOST_IMAGES = 100


def asked_usage(call: Call) -> Usage:
    """The units are exact, but for the length of compressed audio. The tokens are estimates."""
    task, form = call.dialect.task, form_of(call)
    if task == "image":
        written = str(_field(call, form, "n") or "")
        images = min(int(written[:9]), _MOST_IMAGES) if written.isdecimal() else 1
        made = images * image_tokens(_field(call, form, "quality"), _field(call, form, "size"))
        given = len(str(_field(call, form, "prompt") or "")) // _CHARACTERS_PER_TOKEN
        return Usage(given, made, billing=Billing({"images": images, "image_output_tokens": made}))
    if task == "speech":
        characters = len(str(_field(call, form, "input") or _field(call, form, "text") or ""))
        made = round(characters * _AUDIO_TOKENS_PER_CHARACTER)
        billing = Billing({"characters": characters, "audio_output_tokens": made})
        return Usage(characters // _CHARACTERS_PER_TOKEN, made, billing=billing)
    if task == "transcription":
        audio = form.data("file") if form else call.raw
        seconds = plain_wav_seconds(audio) or len(audio) / _COMPRESSED_BYTES_PER_SECOND
        given = round(seconds * _AUDIO_TOKENS_PER_SECOND)
        billing = Billing({"audio_seconds": seconds, "audio_input_tokens": given})
        return Usage(given, round(seconds * _SPOKEN_TOKENS_PER_SECOND), billing=billing)
    if call.dialect.name == "rerank":
        documents = _field(call, form, "documents")
        searches = math.ceil(len(documents) / _DOCUMENTS_PER_RERANK) if type(documents) is list else 1
        return Usage(billing=Billing({"reranks": searches}))
    return Usage()


def asked_tier(call: Call) -> object:
    return call.body.get("service_tier") if call.body is not None else None


def _field(call: Call, form: Form | None, name: str) -> Any:
    try:
        return form.text(name) if form else call.body.get(name) if call.body else None
    except GatewayError:
        return None
