import io
import json
import wave

import numpy as np
import pytest

from modelyard.base.problems import UserError
from modelyard.config.load import load_config
from modelyard.local.install.installer import Installer
from modelyard.local.install.needed import missing_engine
from modelyard.local.weights.configs import ConfigFolder
from modelyard.local.weights.getting.pull import pull_model
from tests.support.needs import unavailable

WHISPER = b"lmgg\0\0\0\0" + (1500).to_bytes(4, "little")


def pull(reference):
    return ConfigFolder.of(load_config(None).document).add(pull_model(reference))


def pull_for_real(reference):
    try:
        added = pull(reference)
        if engine := missing_engine(added, load_config(None).document):
            Installer(engine).install()
    except UserError as error:
        unavailable(f"{reference} cannot be had: {error}")
    return added


@pytest.mark.parametrize(
    ("reference", "name", "file"),
    [
        ("ggerganov/whisper.cpp", "whisper-base", "ggml-base.bin"),
        ("ggerganov/whisper.cpp:ggml-base.en.bin", "whisper-base.en", "ggml-base.en.bin"),
        ("ggerganov/whisper.cpp:base-q5_1", "whisper-base-q5_1", "ggml-base-q5_1.bin"),
        ("hf.co/ggerganov/whisper.cpp/blob/main/ggml-base.bin", "whisper-base", "ggml-base.bin"),
    ],
)
def test_whisper_cpps_files_are_pulled(hub, reference, name, file):
    hub.repositories["ggerganov/whisper.cpp"] = {
        f"ggml-{size}.bin": WHISPER + size.encode() for size in ("base", "base.en", "base-q5_1")
    }
    added = pull(reference)
    assert (added.id, added.kind) == (name, "transcription")
    assert json.loads(added.file.read_bytes())["whispermodel"].endswith(file)
    with pytest.raises(UserError, match=r"has no huge\. Name one"):
        pull("whisper:huge")


@pytest.mark.engine
async def test_a_cross_encoder_gives_the_scores_on_its_model_card(serve):
    model = pull_for_real("cross-encoder/ms-marco-MiniLM-L6-v2").id
    documents = [
        "Berlin is well known for its museums.",
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    ]
    gateway = await serve({})
    asked = {"model": model, "query": "How many people live in Berlin?", "documents": documents}
    results = (await gateway.http.post("/v1/rerank", json=asked, timeout=120)).json()["results"]
    assert [each["index"] for each in results] == [1, 0]
    assert [each["relevance_score"] for each in results] == pytest.approx([8.607, -4.320], abs=0.005)


@pytest.mark.engine
async def test_a_pulled_voice_speaks(serve):
    pull_for_real("piper:john")
    gateway = await serve({})
    asked = {"model": "tts-1", "voice": "alloy", "input": "Hello there, my friend.", "response_format": "wav"}
    reply = await gateway.http.post("/v1/audio/speech", json=asked, timeout=120)
    with wave.open(io.BytesIO(reply.content)) as sound:
        assert 0.5 < sound.getnframes() / sound.getframerate() < 5
        assert np.frombuffer(sound.readframes(10**6), np.int16).std() > 500
