"""Speech to text, in OpenAI's and Kobold's shapes, on whisper-server, KoboldCpp and OpenAI-style backends."""

import contextlib
import re
from typing import Any, ClassVar

from msgspec import Raw, Struct

from modelyard.protocols.body import Body, decode_json, encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.errors import GatewayError, invalid_request
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.kobold.dialect import KoboldDialect
from modelyard.protocols.media.audio import is_in_container, to_wav
from modelyard.protocols.media.form import Form
from modelyard.protocols.model_field import Operation, form_of, read_as
from modelyard.protocols.neutral.attachments import text_of, unquoted
from modelyard.protocols.one_shot import OneShot, as_json
from modelyard.protocols.quirks.target import Target

WHISPER = Dialect("whisper_inference", "transcription")
_SUBTITLES = {"srt": b"application/x-subrip; charset=utf-8", "vtt": b"text/vtt; charset=utf-8"}
_FORMATS = ("json", "verbose_json", "text", *_SUBTITLES)


class Recording(Struct):
    """A request for a transcript, in no dialect."""

    audio: bytes | memoryview
    language: str = ""
    prompt: str = ""
    temperature: float = 0.0
    response_format: str = "json"
    to_english: bool = False
    wants_words: bool = False
    suppress_non_speech: bool = False


class Transcription(Operation):
    translates_slowly = True
    can_stream = True
    _translates_to: ClassVar[tuple[str, ...]] = (WHISPER.name, "kobold_transcribe")

    def read_recording(self, call: Call) -> Recording:
        form = form_of(call)
        audio = form and form.data("file")
        if form is None or not audio:
            raise invalid_request('Send the audio as the part "file" of a multipart form.', "file")
        response_format = form.text("response_format") or "json"
        if response_format not in _FORMATS:
            raise invalid_request(f"response_format must be one of {', '.join(_FORMATS)}.", "response_format")
        return Recording(
            audio,
            _language(form.text("language")),
            form.text("prompt"),
            _temperature(form.text("temperature")),
            "json" if call.stream else response_format,
            to_english=self is TRANSLATIONS,
            wants_words="word" in form.texts("timestamp_granularities[]"),
        )

    def relay(self, call: Call, target: Target) -> Exchange:
        if target.traits.is_koboldcpp and self._is_beyond_koboldcpp(call):
            return self.translate(call, target)
        return super().relay(call, target)

    def translate(self, call: Call, target: Target) -> Exchange:
        writer = next((_WRITERS[name] for name in self._translates_to if name in target.dialects), None)
        if writer is None:
            return super().translate(call, target)
        return writer(call, self.read_recording(call), target.model)

    def inexpressible(self, call: Call, target: Target) -> list[str]:
        return (
            [] if any(name in target.dialects for name in (self.name, *self._translates_to)) else [self.name]
        )

    def _is_beyond_koboldcpp(self, call: Call) -> bool:
        """KoboldCpp reads no container, and answers in JSON whatever was asked for."""
        recording = self.read_recording(call)
        return call.stream or recording.response_format != "json" or is_in_container(recording.audio)


class TranscriptTranslation(Transcription):
    _translates_to = (WHISPER.name,)


class _KoboldRequest(Struct):
    audio_data: Raw
    langcode: str = ""
    language: str = ""
    prompt: str = ""
    suppress_non_speech: bool = False


class KoboldTranscription(KoboldDialect, Transcription):
    can_stream = False
    _translates_to = (WHISPER.name, "kobold_transcribe", "transcriptions")

    def read_recording(self, call: Call) -> Recording:
        request = read_as(_KoboldRequest, call)
        try:
            audio = _from_base64(unquoted(request.audio_data))
        except ValueError as error:
            raise invalid_request(f"audio_data is not valid base64: {error}.", "audio_data") from error
        language = _language(request.langcode or request.language)
        return Recording(audio, language, request.prompt, suppress_non_speech=request.suppress_non_speech)


def _from_base64(string: memoryview | None) -> bytes:
    """It may be a `data:` URL."""
    import pybase64  # forty times as fast as `base64`, and it lets the event loop run meanwhile

    data = string and string[bytes(string[:256]).find(b",") + 1 :]
    with contextlib.suppress(ValueError):  # only JSON's escapes make it need a copy
        return pybase64.b64decode(data or b"", validate=True)
    return pybase64.b64decode(text_of(data) or "")


def _language(name: str) -> str:
    """Browsers say `en-US`, and engines know only `en`."""
    return re.split("[-_]", name.strip().lower())[0]


def _temperature(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (temperature := float(text or 0)) <= 2:
            return temperature
    raise invalid_request("temperature must be a number from 0 to 2.", "temperature")


class _Transcript(OneShot):
    def __init__(self, call: Call, dialect: Dialect, recording: Recording) -> None:
        super().__init__(call, dialect, None)
        self._format = recording.response_format

    def _send_form(self, fields: dict[str, str], audio: bytes | memoryview) -> None:
        form = Form().with_texts({name: value for name, value in fields.items() if value})
        self.media_type, self.raw = form.with_wav("file", to_wav(audio)).in_pieces()

    def answer(self, reply: Body) -> tuple[bytes, bytes]:
        text = _one_line(reply.get("text"))
        if self.call.stream:
            events = (
                {"type": "transcript.text.delta", "delta": text},
                {"type": "transcript.text.done", "text": text},
            )
            return b"text/event-stream", b"".join(b"data: %b\n\n" % encode_json(event) for event in events)
        if self._format == "text":
            return b"text/plain; charset=utf-8", f"{text}\n".encode()
        return as_json({"text": text})


class _ToWhisperServer(_Transcript):
    failure_status = 400

    def __init__(self, call: Call, recording: Recording, backend_model: str) -> None:
        super().__init__(call, WHISPER, recording)
        self._wants_words = recording.wants_words
        # What is left out comes from the engine's flags, by which it detects the language.
        fields = {
            "response_format": "json" if self._format == "text" else self._format,
            "translate": str(recording.to_english).lower(),
            "language": recording.language,
            "prompt": recording.prompt,
            "temperature": f"{recording.temperature:f}" if recording.temperature else "",
            "suppress_nst": "true" if recording.suppress_non_speech else "",
        }
        self._send_form(fields, recording.audio)

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        if self._format in _SUBTITLES and not data.startswith(b"{"):
            return _SUBTITLES[self._format], data
        return super().whole_reply(media_type, data)

    def answer(self, reply: Body) -> tuple[bytes, bytes]:
        if self._format != "verbose_json":
            return super().answer(reply)
        document = decode_json(reply.encode())
        document["text"] = _one_line(document["text"])
        segments = document.setdefault("segments", [])
        if self._wants_words:
            document["words"] = _words(segments)
        return as_json(document)


class _ToKoboldCpp(_Transcript):
    def __init__(self, call: Call, recording: Recording, backend_model: str) -> None:
        super().__init__(call, KOBOLD_TRANSCRIBE, recording)
        if self._format in _SUBTITLES:
            message = f"KoboldCpp gives no times, so it cannot write {self._format}. Ask for json or text."
            raise GatewayError(400, "unsupported_capability", message, param="response_format")
        audio = recording.audio
        self.body = Body(
            {
                "model": backend_model,
                "audio_data": to_wav(audio) if is_in_container(audio) else audio,
                "langcode": recording.language or "auto",
                "prompt": recording.prompt,
                "suppress_non_speech": recording.suppress_non_speech,
            }
        )


class _ToOpenAi(_Transcript):
    def __init__(self, call: Call, recording: Recording, backend_model: str) -> None:
        super().__init__(call, TRANSCRIPTIONS, recording)
        language = "" if recording.language == "auto" else recording.language
        self._send_form(
            {"model": backend_model, "language": language, "prompt": recording.prompt}, recording.audio
        )


def _one_line(text: str) -> str:
    """whisper-server ends each segment with a line break. Segments bring their own spaces."""
    return text.replace("\n", "").strip()


def _words(segments: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """What whisper-server calls words are tokens. One with no space before it continues a word."""
    words: list[dict[str, Any]] = []
    for segment in segments:
        for index, token in enumerate(segment.get("words") or ()):
            text = token["word"]
            if index and not text.startswith(" "):
                words[-1].update(word=words[-1]["word"] + text, end=token.get("end"))
            else:
                words.append({"word": text.strip(), "start": token.get("start"), "end": token.get("end")})
    return words


TRANSCRIPTIONS = Transcription("transcriptions", "transcription")
TRANSLATIONS = TranscriptTranslation("translations", "transcription")
KOBOLD_TRANSCRIBE = KoboldTranscription("kobold_transcribe", "transcription")
_WRITERS: dict[str, type[_ToWhisperServer | _ToKoboldCpp | _ToOpenAi]] = {
    WHISPER.name: _ToWhisperServer,
    KOBOLD_TRANSCRIBE.name: _ToKoboldCpp,
    TRANSCRIPTIONS.name: _ToOpenAi,
}
