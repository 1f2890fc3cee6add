import openai
import pytest

from tests.support.gateway import HELLO, document, provider_model


@pytest.fixture
async def gateway(serve, backend):
    return await serve(document(provider_model("m", backend)))


async def test_openais_sdk_works_without_v1(gateway, backend):
    async with openai.AsyncOpenAI(base_url=gateway.url, api_key="none") as client:
        assert [model.id async for model in client.models.list()] == [(await client.models.retrieve("m")).id]
        assert (await client.chat.completions.create(model="m", messages=HELLO)).choices
        assert (await client.completions.create(model="m", prompt="Hi")).choices
        assert (await client.responses.create(model="m", input="Hi")).output_text
    await gateway.http.post("/embeddings", json={"model": "m", "input": "Hi"})
    assert backend.requests[-1].path == "/v1/embeddings"
    assert "content" in (await gateway.http.post("/completions", json={"model": "m", "prompt": "Hi"})).json()


@pytest.mark.parametrize(
    ("path", "blames_the_base_url"),
    [("/slots", False), ("/v1/assistants", False), ("/v1/v1/messages", True), ("/v1/api/chat", True)],
)
async def test_a_route_that_is_not_served_says_so(gateway, path, blames_the_base_url):
    reply = await gateway.http.post(path, json={})
    assert (reply.status_code, f"does not serve POST {path}." in reply.text) == (404, True)
    assert ("base URL" in reply.text) == blames_the_base_url


async def test_the_root_answers_connection_tests_and_sends_browsers_on(gateway):
    assert (await gateway.http.get("/")).text == "Ollama is running"
    page = await gateway.http.get("/", headers={"accept": "text/html,*/*;q=0.8"}, follow_redirects=True)
    assert (page.status_code, page.url.path) == (200, "/dashboard/")


async def test_a_local_app_can_read_answers_but_not_the_control_api(gateway):
    origin = {"origin": "app://obsidian.md"}
    preflight = await gateway.http.options(
        "/api/chat", headers=origin | {"access-control-request-method": "POST"}
    )
    for reply in (preflight, await gateway.chat("m", headers=origin)):
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, origin["origin"])
    control = await gateway.http.get("/router/v1/models", headers=origin, auth=None)
    assert (control.status_code, "access-control-allow-origin" in control.headers) == (403, False)
