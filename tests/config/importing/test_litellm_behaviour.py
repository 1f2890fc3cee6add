"""Settings of a LiteLLM file that keep their effect once it is served."""

import json

import pytest

from modelyard.config.importing.conversion import convert_file
from tests.support.backend import after, says


@pytest.fixture
def converted(tmp_path):
    def convert(*models, **sections):
        (file := tmp_path / "litellm.json").write_text(json.dumps({"model_list": models, **sections}))
        return convert_file(file).text

    return convert


def deployment(name, backend, **params):
    address = f"http://{backend.endpoint}/v1"
    return {"model_name": name, "litellm_params": {"model": "hosted_vllm/m", "api_base": address, **params}}


async def test_only_a_stream_leaves_a_silent_model_at_its_stream_timeout(serve, start_backend, converted):
    slow, spare = await start_backend(after(0.5, says("slow"))), await start_backend(says("spare"))
    models = deployment("slow", slow, stream_timeout=0.1, timeout=60), deployment("spare", spare)
    gateway = await serve(converted(*models, router_settings={"fallbacks": [{"slow": ["spare"]}]}))
    replies = [await gateway.chat("slow", stream=each) for each in (False, True)]
    assert [each.headers["x-vsr-selected-model"] for each in replies] == ["slow", "spare"]


@pytest.mark.parametrize(
    ("details", "sent"), [({"ttl": 600}, 1), ({"mode": "default_off"}, 2), ({"supported_call_types": []}, 2)]
)
async def test_answers_are_cached_where_litellm_cached_them(serve, backend, converted, details, sent):
    settings = {"cache": True, "cache_params": {"type": "redis", **details}}
    gateway = await serve(converted(deployment("chat", backend), litellm_settings=settings))
    statuses = [(await gateway.chat("chat")).status_code for _ in range(2)]
    assert (statuses, len(backend.requests)) == ([200, 200], sent)


async def test_its_probes_need_no_key(serve, backend, converted):
    gateway = await serve(
        converted(deployment("chat", backend), general_settings={"master_key": "sk-master"})
    )
    for probe in ("liveliness", "liveness", "readiness"):
        assert (await gateway.http.get(f"/health/{probe}")).status_code == 200


async def test_its_key_header_is_accepted_and_not_passed_on(serve, backend, converted):
    gateway = await serve(
        converted(deployment("chat", backend), general_settings={"master_key": "sk-master"})
    )
    response = await gateway.chat("chat", headers={"x-litellm-api-key": "Bearer sk-master"})
    assert (response.status_code, "sk-master" in str(backend.requests[0].headers)) == (200, False)
