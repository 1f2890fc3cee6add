import pytest

from tests.support.backend import responds
from tests.support.gateway import document, provider_model

DRAWING = "/v1/images/generations", {"json": {"model": "m", "prompt": "A cat"}}
SPEAKING = "/v1/audio/speech", {"json": {"model": "m", "input": "Hi", "voice": "alloy"}}
HEARING = "/v1/audio/transcriptions", {"data": {"model": "m"}, "files": {"file": ("a.wav", b"RIFF")}}


@pytest.mark.parametrize(
    ("route", "needed"), [(DRAWING, "image_generation"), (SPEAKING, "audio_output"), (HEARING, "audio_input")]
)
async def test_an_annotated_card_must_declare_the_task_of_a_media_route(serve, backend, route, needed):
    backend.default = responds({"text": "Hi", "data": []})
    path, request = route

    async def ask(*capabilities):
        cards = [{"name": "m", "capabilities": list(capabilities)}]
        gateway = await serve(document(provider_model("m", backend), routing={"modelCards": cards}))
        return await gateway.http.post(path, **request)

    refused = await ask("vision", "tools")
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "unsupported_capability")
    assert needed in refused.text and not backend.requests
    for declared in ([needed], ["coding"], []):
        assert (await ask(*declared)).status_code == 200
