from tests.support.backend import fails
from tests.support.clouds import AWS_VARIABLES, bedrock, bedrock_model, signed_for
from tests.support.gateway import document, eventually


async def test_behind_envoy_each_try_and_health_check_is_signed(behind_envoy, start_backend, monkeypatch):
    for name, value in AWS_VARIABLES.items():
        monkeypatch.setenv(name, value)
    broken, sound = await start_backend(bedrock), await start_backend(bedrock)
    settings = {"retry_count": 1, "retry_on": "5xx", "health_check_path": "/openai/v1/models"}
    gateway = await behind_envoy(document(bedrock_model(broken, sound, reliability=settings)))
    await eventually(lambda: broken.requests and sound.requests)
    broken.default = fails(500)
    for stream in (False, True, False, True):
        assert "Hello" in (await gateway.chat("m", stream=stream)).text
    assert all(map(signed_for, broken.requests + sound.requests))
