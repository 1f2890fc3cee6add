"""Speech and music."""

from collections.abc import Collection

from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.kobold.dialect import KoboldDialect
from modelyard.protocols.model_field import Operation, SelectingRelay


class Sound(Operation):
    def open_exchange(self, call: Call, offered: Collection[str], backend_model: str) -> Exchange:
        if self.name in offered:
            return _SoundRelay(call, backend_model)
        return self.translate(call, offered, backend_model)

    def error_event(self, error: GatewayError) -> bytes:
        return b""  # audio has no way to say it, so the client is hung up on


class _SoundRelay(SelectingRelay):
    """Passes audio on while it is being made. Audio whose length is known is sent whole."""

    def starts_flowing(self, headers: dict[bytes, bytes]) -> bool:
        media_type = headers.get(b"content-type", b"application/octet-stream")
        if b"content-length" not in headers and not media_type.startswith(b"application/json"):
            self.flowing_type = media_type
        return self.flowing_type is not None

    def feed(self, data: bytes) -> bytes:
        self.has_output = True
        return data

    def finish(self) -> bytes:
        return b""

    def fail(self, error: GatewayError) -> bytes:
        raise error


SPEECH = Sound("speech", "speech")


class KoboldSpeech(Sound, KoboldDialect):
    """Has OpenAI's fields, but its clients expect WAV."""

    def translate(self, call: Call, offered: Collection[str], backend_model: str) -> Exchange:
        if SPEECH.name not in offered or call.body is None:
            return super().translate(call, offered, backend_model)
        relay = _SoundRelay(call, backend_model)
        assert relay.body is not None
        relay.dialect, relay.body["response_format"] = SPEECH, "wav"
        return relay

    def inexpressible(self, call: Call, offered: Collection[str]) -> list[str]:
        return [] if SPEECH.name in offered else super().inexpressible(call, offered)


KOBOLD_SPEECH = KoboldSpeech("kobold_tts", "speech")
XTTS_SPEECH = Sound("xtts_speech", "speech")
XTTS_SPEAKERS = Operation("xtts_speakers", "speech")
VOICES = Operation("voices", "speech")
MUSIC_PREPARE = Operation("music_prepare", "music")
MUSIC_GENERATE = Sound("music_generate", "music")
MUSIC_UI = Operation("music_ui", "music")
