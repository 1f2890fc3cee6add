import pytest

from modelyard.config.schema.access import Listener
from modelyard.config.schema.document import Document
from modelyard.protocols.errors import GatewayError
from modelyard.server.access.guard import Guard
from modelyard.server.route import Need
from tests.support.gateway import document, provider_model

HERE, LAN, OUTSIDE = "127.0.0.1", "192.168.1.7", "203.0.113.9"
KEYS = {"auth": {"inference_keys": ["client-key"], "admin_keys": ["admin-key"]}}
CLIENT_KEY_ONLY = {"auth": {"inference_keys": ["client-key"]}}
TRUSTED = {"security": {"profile": "trusted_lan"}}
CLIENT, ADMIN = {"authorization": "Bearer client-key"}, {"authorization": "Bearer admin-key"}
OWNER = {"authorization": "Bearer token"}


def admit(config, peer, need, headers, **listener):
    guard = Guard(Document.model_validate(config), Listener(port=0, **listener), owner_token="token")
    return guard.admit(peer, {name.encode(): value.encode() for name, value in headers.items()}, need)


def verdict(*args, **kwargs):
    try:
        admit(*args, **kwargs)
    except GatewayError as error:
        return error.status
    return 200


@pytest.mark.parametrize(
    ("config", "peer", "headers", "infer", "operate", "configure"),
    [
        ({}, HERE, {}, 200, 200, 401),
        ({}, "::1", {"host": "[::1]:8080"}, 200, 200, 401),
        ({}, "::ffff:127.0.0.1", {"host": "LOCALHOST:8080"}, 200, 200, 401),
        ({}, HERE, {"authorization": "Bearer what-an-sdk-made-up"}, 200, 200, 401),
        ({}, LAN, {}, 403, 403, 403),
        ({}, HERE, {"x-forwarded-for": HERE}, 403, 403, 403),
        ({}, HERE, {"host": "other.example"}, 403, 403, 401),
        ({"server": {"allowed_hosts": ["Box.lan"]}}, HERE, {"host": "box.lan:8080"}, 200, 200, 401),
        ({}, HERE, {"host": "localhost:8080", "origin": "http://localhost:8080"}, 200, 200, 401),
        ({}, HERE, {"host": "localhost:8080", "origin": "http://localhost:3000"}, 200, 403, 401),
        ({}, HERE, {"origin": "app://obsidian.md"}, 200, 403, 401),
        ({}, HERE, {"origin": "vscode-file://vscode-app"}, 200, 403, 401),
        ({}, HERE, {"origin": "http://localhost.example"}, 403, 403, 401),
        ({}, HERE, {"origin": "https://127.0.0.1.example"}, 403, 403, 401),
        (KEYS, HERE, {"origin": "app://obsidian.md"}, 401, 401, 401),
        ({}, HERE, {"origin": "null"}, 403, 403, 401),
        (
            {"server": {"allowed_origins": ["https://ui.example/"]}},
            HERE,
            {"origin": "https://ui.example"},
            200,
            403,
            401,
        ),
        ({}, HERE, OWNER, 200, 200, 200),
        (KEYS, HERE, OWNER, 200, 200, 200),
        (KEYS, HERE, OWNER | {"x-forwarded-for": OUTSIDE}, 401, 401, 401),
        (TRUSTED, HERE, {}, 200, 200, 401),
        (TRUSTED, LAN, OWNER, 200, 200, 403),
        ({}, LAN, OWNER, 403, 403, 403),
        (KEYS, HERE, {}, 401, 401, 401),
        (KEYS, OUTSIDE, {"authorization": "Bearer wrong"}, 401, 401, 401),
        (KEYS, OUTSIDE, CLIENT | {"host": "api.example"}, 200, 401, 401),
        (KEYS, OUTSIDE, {"x-api-key": "client-key"}, 200, 401, 401),
        (KEYS, OUTSIDE, {"api-key": "client-key"}, 200, 401, 401),
        (KEYS, OUTSIDE, {"x-api-key": "client-key", "authorization": "Bearer a-stale-token"}, 200, 401, 401),
        (KEYS, OUTSIDE, ADMIN, 200, 200, 200),
        (CLIENT_KEY_ONLY, HERE, CLIENT, 200, 401, 401),
        ({"auth": {"bearer_keys": ["client-key"]}}, HERE, {}, 401, 401, 401),
        ({"auth": {"admin_keys": ["admin-key"]}}, LAN, {}, 403, 401, 401),
        (TRUSTED, LAN, {"host": "192.168.1.2:8080"}, 200, 200, 403),
        (TRUSTED, LAN, {"host": "rebound.example"}, 403, 403, 403),
        (TRUSTED, OUTSIDE, {}, 403, 403, 403),
        (TRUSTED, HERE, {"x-forwarded-for": OUTSIDE}, 403, 403, 403),
        (TRUSTED | KEYS, LAN, {}, 200, 200, 401),
        (KEYS | {"server": {"allowed_cidrs": ["192.168.0.0/16"]}}, OUTSIDE, ADMIN, 403, 403, 403),
    ],
)
def test_who_may_do_what(config, peer, headers, infer, operate, configure):
    needs = (Need.INFER, Need.OPERATE, Need.CONFIGURE)
    assert [verdict(config, peer, need, headers) for need in needs] == [infer, operate, configure]
    assert verdict(config, peer, Need.NODE, headers) != 200


def test_a_listeners_own_keys_hold_on_a_trusted_lan():
    assert verdict(TRUSTED, LAN, Need.INFER, {}, api_keys=["client-key"]) == 401
    assert verdict(TRUSTED, LAN, Need.INFER, CLIENT, api_keys=["client-key"]) == 200


def test_another_machine_is_told_how_to_be_let_in():
    with pytest.raises(GatewayError, match=r"--lan.*inference_keys.*trusted_lan"):
        admit({}, LAN, Need.INFER, {})


@pytest.mark.parametrize(
    ("identity", "peer", "user"),
    [
        (None, HERE, None),
        ({"trust_headers": True}, HERE, "ada"),
        ({"trust_headers": True}, LAN, None),
        ({"trust_headers": True, "trusted_peers": ["192.168.1.0/24"]}, LAN, "ada"),
        ({"trusted_peers": ["192.168.1.0/24"]}, LAN, None),
    ],
)
def test_identity_headers_count_only_from_a_trusted_peer(identity, peer, user):
    headers = CLIENT | {"x-authz-user-id": "ada", "x-authz-user-groups": "a, b"}
    caller = admit(KEYS, peer, Need.INFER, headers, identity=identity)
    assert (caller.user, caller.groups) == (user, {"a", "b"} if user else set())


@pytest.mark.parametrize("credential", [CLIENT, {"x-api-key": "client-key"}, {"api-key": "client-key"}])
async def test_nothing_that_identifies_a_client_goes_upstream(serve, backend, credential):
    gateway = await serve(document(provider_model("m", backend, private=True), **KEYS))
    private = {"cookie": "s=1", "x-goog-api-key": "k", "x-authz-user-id": "u", "x-envoy-max-retries": "9"}
    reply = await gateway.chat("m", headers=credential | private | {"x-tenant": "acme"})
    sent = backend.requests[0].headers
    assert not sent.keys() & (credential | private).keys()
    assert (sent["x-tenant"], sent["x-request-id"]) == ("acme", reply.headers["x-request-id"])


async def test_probes_answer_anyone_and_nothing_else_does(serve):
    gateway = await serve(KEYS)
    paths = ("/health", "/ready", "/v1/models", "/router/v1/models", "/nowhere")
    replies = [await gateway.http.get(path, headers={"host": "other.example"}) for path in paths]
    assert [reply.status_code for reply in replies] == [200, 200, 401, 401, 401]
    assert replies[2].headers["www-authenticate"] == "Bearer"


async def test_a_listed_origin_may_preflight_without_a_key_and_read_errors(serve):
    gateway = await serve(KEYS | {"server": {"allowed_origins": ["https://ui.example"]}})
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "x-stainless-os"}
    listed, unlisted = [
        await gateway.http.options("/v1/chat/completions", headers=asking | {"origin": origin})
        for origin in ("https://ui.example", "https://other.example")
    ]
    assert listed.is_success
    assert listed.headers["access-control-allow-headers"] == "x-stainless-os"
    assert (unlisted.status_code, "access-control-allow-origin" in unlisted.headers) == (403, False)
    refused = await gateway.chat("m", headers={"origin": "https://ui.example"})
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (
        401,
        "https://ui.example",
    )


async def test_a_listener_serves_and_lists_only_its_own_models(serve, backend):
    models = provider_model("open", backend), provider_model("closed", backend)
    gateway = await serve(document(*models, listeners=[{"port": 0, "models": ["open"]}]))
    assert (await gateway.chat("open")).status_code == 200
    assert (await gateway.chat("closed")).json()["error"]["code"] == "model_not_allowed"
    assert [each["id"] for each in (await gateway.http.get("/v1/models")).json()["data"]] == ["open"]
    assert (await gateway.http.get("/v1/models/closed")).status_code == 404


@pytest.mark.parametrize(
    ("config", "peer", "headers", "status"),
    [
        ({}, HERE, {}, 200),
        ({}, HERE, {"x-forwarded-for": OUTSIDE}, 403),
        ({}, HERE, {"host": "rebound.example"}, 403),
        (TRUSTED, LAN, {"host": "192.168.1.2:8080"}, 403),
        (KEYS, HERE, CLIENT, 401),
        (KEYS, OUTSIDE, ADMIN, 200),
    ],
)
def test_only_this_machine_manages_models_without_a_key(config, peer, headers, status):
    assert verdict(config, peer, Need.MANAGE_MODELS, headers) == status
