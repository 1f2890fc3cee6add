"""Piper's voices, and their sound in the formats of OpenAI's speech API."""

import importlib
import io
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from modelyard.base.problems import UserError

Samples = NDArray[np.int16]

_OPENAI_RATE = 24_000  # raw PCM has no header, so its clients assume this
# The container, codec and media type of each format that needs PyAV.
_COMPRESSED = {
    "mp3": ("mp3", "mp3", "audio/mpeg"),
    "opus": ("ogg", "libopus", "audio/ogg"),
    "aac": ("adts", "aac", "audio/aac"),
    "flac": ("flac", "flac", "audio/flac"),
}


class Voice:
    def __init__(self, model: Path, settings: Path) -> None:
        self._piper = importlib.import_module("piper")  # installed as an engine, not as a dependency
        self._voice = self._piper.PiperVoice.load(model, settings)

    def speak(self, text: str, speaker: object, speed: float, wanted: str | None) -> tuple[bytes, str]:
        """The sound, and its media type. A speaker that the voice lacks, such as `alloy`, means its first."""
        if wanted not in (None, "wav", "pcm", *_COMPRESSED):
            raise UserError(f"response_format must be wav, pcm or one of {', '.join(_COMPRESSED)}.")
        config = self._voice.config
        settings = self._piper.SynthesisConfig(
            speaker_id=config.speaker_id_map.get(str(speaker)), length_scale=config.length_scale / speed
        )
        sentences = [each.audio_int16_array for each in self._voice.synthesize(text, settings)]
        samples = np.concatenate(sentences or [np.zeros(config.sample_rate // 10, np.int16)])
        return encode_sound(samples, config.sample_rate, wanted)


def encode_sound(samples: Samples, rate: int, wanted: str | None) -> tuple[bytes, str]:
    """With no format asked for, it is MP3 as at OpenAI, or WAV if PyAV is missing."""
    if wanted == "pcm":
        moments = np.arange(len(samples) * _OPENAI_RATE // rate) * (rate / _OPENAI_RATE)
        return np.interp(moments, np.arange(len(samples)), samples).astype("<i2").tobytes(), "audio/pcm"
    if wanted != "wav":
        try:
            return _compressed(samples, rate, wanted or "mp3")
        except ImportError:
            if wanted:
                raise UserError(f"For {wanted}, install modelyard[audio]. Or ask for wav or pcm.") from None
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, rate, len(samples), "NONE", ""))
        file.writeframes(samples.tobytes())
    return sound.getvalue(), "audio/wav"


def _compressed(samples: Samples, rate: int, wanted: str) -> tuple[bytes, str]:
    import av

    container, codec, media_type = _COMPRESSED[wanted]
    frame = av.AudioFrame.from_ndarray(samples[None, :], format="s16", layout="mono")
    frame.sample_rate, sound = rate, io.BytesIO()
    with av.open(sound, "w", container) as file:
        stream = file.add_stream(codec, _OPENAI_RATE, layout="mono")
        assert isinstance(stream, av.AudioStream)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return sound.getvalue(), media_type
