"""Gemini's clients behind a real Envoy. Their paths hold the model's name, and may hold their key."""

from tests.support.gateway import document, provider_model
from tests.support.gemini import OPERATIONS, post

KEY = "a-key-that-is-secret"


async def test_envoy_carries_the_request_without_the_key(behind_envoy, backend):
    gateway = await behind_envoy(document(provider_model("m", backend), auth={"inference_keys": [KEY]}))
    for operation in OPERATIONS:
        in_query = f"{operation}{'&' if '?' in operation else '?'}key={KEY}"
        for asked, headers in ((operation, {"x-goog-api-key": KEY}), (in_query, None)):
            assert '"STOP"' in (await post(gateway.http, "m", asked, headers)).text
    assert await gateway.sent_by_envoy("m") == 6
    assert KEY not in str([(each.path, each.headers) for each in backend.requests])


async def test_envoys_own_error_has_googles_shape(behind_envoy, backend):
    gateway = await behind_envoy(document(provider_model("m", backend)))
    await gateway.service.front._server.stop(None)
    assert (await post(gateway.http, "m", OPERATIONS[1])).json()["error"]["status"] == "UNAVAILABLE"
