"""Speech and music."""

from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.kobold.dialect import KoboldDialect
from modelyard.protocols.model_field import Operation, SelectingRelay
from modelyard.protocols.quirks.target import Target


class Sound(Operation):
    def relay(self, call: Call, target: Target) -> Exchange:
        return _SoundRelay(call, target)

    def error_event(self, error: GatewayError) -> bytes:
        return b""  # audio cannot carry an error, so the connection is closed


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

    def translate(self, call: Call, target: Target) -> Exchange:
        if SPEECH.name not in target.dialects or call.body is None:
            return super().translate(call, target)
        relay = _SoundRelay(call, target)
        assert relay.body is not None
        relay.dialect, relay.body["response_format"] = SPEECH, "wav"
        return relay

    def inexpressible(self, call: Call, target: Target) -> list[str]:
        return [] if SPEECH.name in target.dialects else super().inexpressible(call, target)


KOBOLD_SPEECH = KoboldSpeech("kobold_tts", "speech")
XTTS_SPEECH = Sound("xtts_speech", "speech")
XTTS_SPEAKERS = Operation("xtts_speakers", "speech")
VOICES = Operation("voices", "speech")
MUSIC_PREPARE = Operation("music_prepare", "music")
MUSIC_GENERATE = Sound("music_generate", "music")
MUSIC_UI = Operation("music_ui", "music")
