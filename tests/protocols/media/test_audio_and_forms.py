import io
import sys
import wave

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.media import audio
from modelyard.protocols.media.form import Form
from modelyard.protocols.media.transcription import TRANSCRIPTIONS
from tests.support.sounds import encoded, form_with, silence

FORMATS = [("mp3", "libmp3lame"), ("ipod", "aac"), ("webm", "libopus"), ("ogg", "libopus"), ("flac", "flac")]


@pytest.mark.parametrize(("container", "codec"), [*FORMATS, ("wav", "pcm_mulaw")])
def test_common_formats_become_mono_wav_of_the_same_length(container, codec):
    with wave.open(io.BytesIO(audio.to_wav(encoded(silence(2), container, codec)))) as wav:
        assert (wav.getnchannels(), wav.getframerate()) == (1, 16_000)
        assert wav.getnframes() == pytest.approx(32_000, rel=0.05)


def test_only_wav_works_without_the_extra(monkeypatch):
    mp3 = encoded(silence(), "mp3", "libmp3lame")
    monkeypatch.setitem(sys.modules, "av", None)
    assert audio.to_wav(silence()) == silence()
    with pytest.raises(GatewayError, match=r"\[audio\]"):
        audio.to_wav(mp3)


@pytest.mark.parametrize("recording", [silence(3, rate=10), encoded(silence(3), "flac", "flac")], ids=len)
def test_a_small_file_cannot_unfold_past_the_limit(recording, monkeypatch):
    monkeypatch.setattr(audio, "LONGEST_SECONDS", 2)
    with pytest.raises(GatewayError, match="Send it in parts"):
        audio.to_wav(recording)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    (tmp_path / "private.wav").write_bytes(silence())
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GatewayError, match="not audio"):
        audio.to_wav(b"ffconcat version 1.0\nfile private.wav\n")


@pytest.mark.parametrize(
    "recording", [b"", b"a.wav", b"RIFF0000WAVEjunk", silence(0), silence()[:40]], ids=len
)
def test_what_holds_no_sound_is_refused(recording):
    with pytest.raises(GatewayError) as refusal:
        audio.to_wav(recording)
    assert refusal.value.status == 400


def test_an_error_that_whisper_server_sends_as_200_is_a_400():
    media_type, raw = form_with({"response_format": "srt"}, "file", silence())
    call = TRANSCRIPTIONS.read_call("POST", "/", {b"content-type": media_type}, raw)
    exchange = TRANSCRIPTIONS.open_exchange(call, target_for("ears", ["whisper_inference"]))
    with pytest.raises(GatewayError, match="failed to read audio data") as refusal:
        exchange.whole_reply(b"application/json", b'{"error":"failed to read audio data"}')
    assert refusal.value.status == 400


@settings(deadline=None)
@given(st.lists(st.sampled_from([b"\r\n", b"--", b"\r", b"a", b"\xff"])).map(b"".join), st.text())
def test_a_form_survives_being_written_and_read(file, text):
    form = Form.parse(*form_with({"prompt": text}, "file", file))
    assert (form.data("file"), form.text("prompt")) == (file, text)


def test_a_form_that_is_cut_anywhere_is_refused():
    media_type, raw = form_with({"model": "m"}, "file", b"sound")
    for end in range(len(raw) - len("\r\n")):
        with pytest.raises(GatewayError, match="multipart"):
            Form.parse(media_type, raw[:end])
