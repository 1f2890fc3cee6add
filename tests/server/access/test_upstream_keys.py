import pytest

from tests.support.backend import fails
from tests.support.dialects import answers, speaking
from tests.support.gateway import document

OWN = {"type": "header-injection", "headers": {"vllm": "X-Mine", "anthropic-compatible": "x-other"}}
SHARED = {"type": "static-config"}


def with_keys(backend, *providers, speaks="chat", **authz):
    model = speaking(speaks, backend) | {"private": True}  # which is sent nearly every header
    model["backend_refs"][0]["api_key"] = "the-operators"
    return document(model, **{"global": {"services": {"authz": {"providers": providers, **authz}}}})


@pytest.mark.parametrize(
    ("speaks", "header", "sent", "withheld"),
    [("chat", "authorization", "Bearer sk-one", "sk-two"), ("messages", "x-api-key", "sk-two", "sk-one")],
)
async def test_a_users_key_goes_to_its_provider_alone(serve, start_backend, speaks, header, sent, withheld):
    backend = await start_backend(answers(speaks))
    gateway = await serve(with_keys(backend, OWN, SHARED, speaks=speaks))
    await gateway.chat("m", headers={"x-mine": "sk-one", "x-other": "sk-two"})
    await gateway.chat("m")
    own, shared = (each.headers for each in backend.requests)
    assert (own[header], withheld in str(own), "the-operators" in str(own)) == (sent, False, False)
    assert shared[header].endswith("the-operators")


@pytest.mark.parametrize(("fail_open", "status"), [(False, 401), (True, 200)])
async def test_without_static_config_the_operators_key_is_never_spent(serve, backend, fail_open, status):
    gateway = await serve(with_keys(backend, OWN, fail_open=fail_open))
    assert (await gateway.chat("m")).status_code == status
    assert not any("authorization" in each.headers for each in backend.requests)


async def test_a_users_key_is_hidden_in_errors(serve, start_backend):
    gateway = await serve(with_keys(await start_backend(fails(401, "sk-one is wrong")), OWN))
    assert "[hidden] is wrong" in (await gateway.chat("m", headers={"x-mine": "sk-one"})).text


async def test_identity_headers_of_any_name_stay_here(serve, backend):
    gateway = await serve(with_keys(backend, identity={"user_id_header": "X-Person"}))
    await gateway.chat("m", headers={"x-person": "ann"})
    assert "x-person" not in backend.requests[0].headers
