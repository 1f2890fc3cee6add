"""Which of a client's headers reach a backend, through either door."""

import json

import pytest

from modelyard.base.problems import UserError
from modelyard.config.load import load_config_text
from tests.support.dialects import answers, speaking
from tests.support.envoy import envoy, running_behind_envoy  # noqa: F401
from tests.support.gateway import document
from tests.support.plugins import ask
from tests.support.routing import model

OURS = {"host", "content-type", "content-length", "accept-encoding", "x-request-id", "anthropic-version"}
NEEDED = {"user-agent": "claude-cli/2", "accept": "*/*", "anthropic-beta": "a,b", "x-app": "cli"}
TELLING = dict.fromkeys(
    ("x-openwebui-user-email", "true-client-ip", "baggage", "x-codex-turn-metadata", "x-brand-new"), "ann"
)
LISTED = {"x-tenant": "ours", "idempotency-key": "1"}


@pytest.fixture(params=["standalone", "envoy"])
def start(request, serve, cleanup, tmp_path):
    if request.param == "standalone":
        return serve
    request.getfixturevalue("envoy")
    return lambda config: cleanup.enter_async_context(running_behind_envoy(tmp_path / "config.yaml", config))


async def test_an_outside_backend_gets_only_what_is_needed_or_listed(start, start_backend):
    backend = await start_backend(answers("messages"))
    outside, inside = (speaking("messages", backend, name=name) for name in ("outside", "inside"))
    for each in (outside, inside):
        each["backend_refs"][0]["forward_headers"] = ["X-Tenant", "Idempotency-Key"]
    gateway = await start(document(outside, inside | {"private": True}))
    for name, expected in (("outside", NEEDED | LISTED), ("inside", NEEDED | LISTED | TELLING)):
        for client in ("messages", "chat"):
            headers = NEEDED | LISTED | TELLING | {"cookie": "a=b", "authorization": "Bearer mine"}
            assert (await ask(gateway, client, model=name, headers=headers)).status_code == 200
            sent = backend.requests[-1].headers
            assert {key: value for key, value in sent.items() if key not in OURS} == expected


@pytest.mark.parametrize(
    "name", ["Authorization", "x-api-key", "host", "x-envoy-max-retries", "x-openwebui-*"]
)
def test_some_headers_cannot_be_listed(name):
    listing = model("m")
    listing["backend_refs"][0]["forward_headers"] = [name]
    with pytest.raises(UserError, match="forward_headers"):
        load_config_text(json.dumps(document(listing)))
