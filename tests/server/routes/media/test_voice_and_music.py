import asyncio
import base64
import shutil
import subprocess

import httpx
import openai
import pytest

from tests.support.backend import responds
from tests.support.gateway import document, provider_model
from tests.support.needs import unavailable
from tests.support.sounds import encoded, silence
from tests.support.stand_ins import write_kcpps

TRANSCRIPTIONS = "/v1/audio/transcriptions"
SENTENCE = "This is a test. Thank you very much."


@pytest.fixture
def spoken(tmp_path):
    if not shutil.which("espeak-ng"):
        unavailable("espeak-ng is not installed")
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "130", "-w", tmp_path / "a.wav", SENTENCE], check=True)
    return (tmp_path / "a.wav").read_bytes()


@pytest.mark.engine
async def test_every_shape_is_transcribed_by_a_real_whisper_server(
    serve, tmp_path, whisper_server, whisper_model, spoken
):
    quick = {"whispercpp_audio_ctx": 256, "whispercpp_no_fallback": True}
    quick["whispercpp_language_probabilities"] = False
    write_kcpps(tmp_path / "kcpps", "ears", whispermodel=whisper_model, threads=1, **quick)
    gateway = await serve(
        {"backend": {"mode": "llama_sdcpp"}, "whispercpp": {"binary_path": str(whisper_server)}}
    )
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as client:
        transcribe = client.audio.transcriptions.create
        with pytest.raises(openai.BadRequestError, match="not audio"):
            await transcribe(model="ears", file=b"RIFF0000WAVEjunk", language="de", response_format="srt")
        detailed = await transcribe(
            model="whisper-1",
            file=encoded(spoken, "webm", "libopus"),
            language="en-US",
            response_format="verbose_json",
            timestamp_granularities=["word"],
        )
        assert detailed.text.startswith("This is a test.")
        assert [word.word for word in detailed.words[:4]] == ["This", "is", "a", "test."]
    fields = {"response_format": "vtt", "language": "en"}
    subtitles = await gateway.http.post("/v1/audio/translations", files={"file": spoken}, data=fields)
    assert (subtitles.text.startswith("WEBVTT"), "This is a test" in subtitles.text) == (True, True)
    audio_data = "data:audio/wav;base64," + base64.b64encode(spoken).decode()
    reply = await gateway.http.post("/api/extra/transcribe", json={"audio_data": audio_data})
    assert reply.json() == {"text": SENTENCE}


@pytest.fixture
async def kobold(machine):
    machine.add("ears", "whispermodel")
    machine.add("voice", "ttsmodel")
    machine.add("band", "musicdiffusion")
    return await machine.serve("kobold")


async def test_koboldcpp_is_given_what_it_can_read_and_answers_as_asked(kobold, machine):
    async def transcribe(audio, **fields):
        return await kobold.http.post(TRANSCRIPTIONS, files={"file": audio}, data=fields)

    assert (await transcribe(silence(), model="whisper-1")).json() == {"text": "This is a test."}
    reply = await transcribe(encoded(silence(), "ipod", "aac"), response_format="text")
    assert reply.text == "This is a test.\n"
    relayed, converted = machine.requests("koboldcpp")
    assert (relayed["path"], converted["path"]) == (TRANSCRIPTIONS, "/api/extra/transcribe")
    assert base64.b64decode(converted["body"]["audio_data"]).startswith(b"RIFF")
    assert '"transcript.text.done"' in (await transcribe(silence(), stream="true")).text
    for fields in ({"response_format": "srt"}, {"response_format": "xml"}, {"temperature": "nan"}):
        assert (await transcribe(silence(), **fields)).status_code == 400


async def test_speech_and_music_find_their_model_whatever_name_is_hard_coded(kobold, machine):
    speech = await kobold.http.post(
        "/v1/audio/speech", json={"model": "tts-1", "input": "Hi", "stream": True}
    )
    assert (speech.headers["content-type"], speech.content) == ("audio/wav", b"RIFF\0\0\0\0WAVE")
    assert (await kobold.http.get("/speakers_list")).json() == ["kobo"]
    assert (await kobold.http.post("/api/extra/music/generate", json={"caption": "x"})).content[:4] == b"RIFF"
    assert (await kobold.http.get("/musicui")).headers["content-type"] == "text/html"
    assert machine.starts == ["voice", "band"]


async def test_a_provider_gets_its_own_name_even_after_the_file(serve, backend):
    backend.default = responds({"text": "Hello"})
    gateway = await serve(document(provider_model("alias", backend, provider_model_id="served")))
    parts = [("file", ("a.mp3", b"\xff\xfb sound")), ("model", (None, "alias"))]
    assert (await gateway.http.post(TRANSCRIPTIONS, files=parts)).json() == {"text": "Hello"}
    sent = backend.requests[0].raw
    assert b'filename="a.mp3"' in sent
    assert (b"\xff\xfb sound" in sent, b"\r\n\r\nserved\r\n" in sent, b"alias" in sent) == (True, True, False)


async def test_kobold_voice_calls_work_on_a_provider(serve, backend):
    backend.script(responds({"text": "Hello"}), responds(b"RIFF", headers={"content-type": "audio/wav"}))
    gateway = await serve(document(provider_model("m", backend)))
    recording = {"model": "m", "audio_data": base64.b64encode(silence()).decode()}
    assert (await gateway.http.post("/api/extra/transcribe", json=recording)).json() == {"text": "Hello"}
    assert (await gateway.http.post("/api/extra/tts", json={"model": "m", "input": "Hi"})).content == b"RIFF"
    assert [each.path for each in backend.requests] == [TRANSCRIPTIONS, "/v1/audio/speech"]
    assert backend.requests[1].json["response_format"] == "wav"


@pytest.mark.parametrize("breaks", [False, True])
async def test_speech_is_heard_while_it_is_made_and_a_break_is_not_taken_for_its_end(serve, backend, breaks):
    was_heard = asyncio.Event()

    async def speak(served):
        await served.start_stream("audio/mpeg")
        await served.write(b"first")
        await was_heard.wait()
        if breaks:
            return served.reset()
        await served.write(b" second")
        return await served.end_stream()

    backend.default = speak
    gateway = await serve(document(provider_model("voice", backend)))
    async with gateway.http.stream(
        "POST", "/v1/audio/speech", json={"model": "voice", "input": "Hi"}
    ) as reply:
        pieces = reply.aiter_raw()
        assert (reply.headers["content-type"], await anext(pieces)) == ("audio/mpeg", b"first")
        was_heard.set()
        if breaks:
            with pytest.raises(httpx.RemoteProtocolError):
                await anext(pieces)
        else:
            assert [piece async for piece in pieces] == [b" second"]
