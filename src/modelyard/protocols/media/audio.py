"""Turns a recording in any common format into the WAV that every engine reads."""

import io
import struct
import wave

from modelyard.protocols.errors import GatewayError, invalid_request

SAMPLE_RATE = 16_000
LONGEST_SECONDS = 2 * 60 * 60
_LONGEST_WAV_HEADER = 64 * 1024
_HIGHEST_RATE = 384_000
_PLAIN_SAMPLES = {(1, 8), (1, 16), (1, 24), (1, 32), (3, 32)}  # integer or float, and bits
# FFmpeg also knows playlists, which would make it open the files and addresses that an upload names.
_OPTIONS = {
    "format_whitelist": "wav,mp3,mov,matroska,ogg,flac,aac,aiff,caf,amr,mpeg",
    "protocol_whitelist": "none",
}


def is_in_container(audio: bytes | memoryview) -> bool:
    """Whether it is m4a, webm or ogg, as phones and browsers record."""
    return audio[4:8] == b"ftyp" or audio[:4] in (b"\x1a\x45\xdf\xa3", b"OggS")


def to_wav(audio: bytes | memoryview) -> bytes | memoryview:
    """Slow: call it off the event loop."""
    if seconds := plain_wav_seconds(audio):
        _check_length(seconds)
        return audio
    try:
        import av
    except ImportError as error:
        message = 'Audio other than plain WAV needs PyAV. Send WAV, or install modelyard as ".[audio]".'
        raise GatewayError(400, "unsupported_audio_format", message, param="file") from error
    try:
        return _decode(audio)
    except (av.FFmpegError, ValueError) as error:
        raise _unreadable(getattr(error, "strerror", None) or str(error)) from error


def plain_wav_seconds(audio: bytes | memoryview) -> float:
    """0 unless an engine is sure to read it.

    After audio that it cannot read, whisper-server keeps that request's prompt and language for the next.
    """
    if audio[:4] != b"RIFF" or audio[8:12] != b"WAVE":
        return 0
    at, bytes_per_second = 12, 0
    while at + 24 <= min(len(audio), _LONGEST_WAV_HEADER):
        name, size, encoding, channels, rate, _, block, bits = struct.unpack_from("<4sIHHIIHH", audio, at)
        if name == b"data":
            return min(size, len(audio) - at - 8) / bytes_per_second if bytes_per_second else 0
        if name == b"fmt " and size >= 16 and (encoding, bits) in _PLAIN_SAMPLES and channels in (1, 2):
            bytes_per_second = rate * block if block == channels * bits // 8 and rate <= _HIGHEST_RATE else 0
        at += 8 + size + size % 2
    return 0


def _check_length(seconds: float) -> None:
    if seconds > LONGEST_SECONDS:
        message = f"The recording is over {LONGEST_SECONDS / 3600:g} hours long. Send it in parts."
        raise GatewayError(413, "audio_too_long", message, param="file")


def _decode(audio: bytes | memoryview) -> bytes:
    import av

    output = io.BytesIO()
    resampler = av.AudioResampler(format="s16", layout="mono", rate=SAMPLE_RATE)
    with (
        av.open(io.BytesIO(audio), "r", container_options=_OPTIONS, metadata_errors="replace") as source,
        wave.open(output, "wb") as wav,
    ):
        wav.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        if not source.streams.audio:
            raise _unreadable("it has no sound track")

        def write(frame: av.AudioFrame | None) -> None:
            for piece in resampler.resample(frame):
                wav.writeframesraw(memoryview(piece.planes[0])[: 2 * piece.samples])
            _check_length(wav.tell() / SAMPLE_RATE)

        for frame in source.decode(audio=0):
            write(frame)
        write(None)
        if not wav.tell():
            raise _unreadable("it is empty")
    return output.getvalue()


def _unreadable(reason: str) -> GatewayError:
    message = f"The file is not audio that can be read: {reason}. Send wav, mp3, m4a, webm, ogg or flac."
    return invalid_request(message, "file", "unsupported_audio_format")
