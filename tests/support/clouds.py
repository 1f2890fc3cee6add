"""The clouds' sides of authentication, on loopback. The signature is computed from AWS's specification."""

import hashlib
import hmac
import json
import re
import time
from urllib.parse import parse_qsl, quote

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.backend import says, sse

AWS_SECRET, AWS_SESSION = "aws-secret-0123456789", "aws/session+token0123456789=="
AWS_VARIABLES = {
    "AWS_ACCESS_KEY_ID": "AKIDEXAMPLE",
    "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
    "AWS_SESSION_TOKEN": AWS_SESSION,
}
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "served",
    "stop_reason": "end_turn",
    "content": [{"type": "text", "text": "Hello"}],
    "usage": {"input_tokens": 5, "output_tokens": 2},
}
_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def signed_for(served, secret=AWS_SECRET):
    """The region and service of a request's signature, or None if AWS would refuse it."""
    if not (match := _AUTHORIZATION.fullmatch(served.headers.get("authorization", ""))):
        return None
    scope, names, signature = match.groups()
    required = {"host", *(name for name in served.headers if name.startswith("x-amz-"))}
    path, _, query = served.path.partition("?")
    canonical = [
        served.method,
        quote(path, safe="/~"),
        "&".join(sorted(f"{name}={quote(value, safe='~')}" for name, value in parse_qsl(query))),
        "".join(f"{name}:{served.headers[name]}\n" for name in names.split(";")),
        names,
        hashlib.sha256(served.raw).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{served.headers['x-amz-date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    is_valid = key.hex() == signature and required <= set(names.split(";"))
    return tuple(scope.split("/")[1:3]) if is_valid else None


async def answers(served):
    """Says Hello, in the dialect of the path."""
    if "anthropic" not in served.path:
        return await says("Hello")(served)
    if "count" in served.path:
        return await served.respond({"input_tokens": 42})
    if not served.json.get("stream"):
        return await served.respond(MESSAGE)
    await served.start_stream()
    for event in (
        {"type": "message_start", "message": {**MESSAGE, "content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ):
        await served.write(sse(event, event["type"]))
    return await served.end_stream()


async def bedrock(served):
    await (answers(served) if signed_for(served) else served.respond({"message": "Bad signature"}, 403))


def issues_tokens(token):
    """As Google's token endpoint does, and the managed identity of Azure's App Service."""
    expiry = {"expires_in": 3600, "expires_on": int(time.time()) + 3600}
    return lambda served: served.respond({"access_token": token, "token_type": "Bearer", **expiry})


def write_service_account(file, issuer):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "own-project", "client_email": "a@example.test"}
    file.write_text(
        json.dumps({**account, "private_key": key.decode(), "token_uri": f"http://{issuer.endpoint}/token"})
    )
    return str(file)


def cloud_model(name, upstream, provider, *backends, reliability=None, **ref):
    refs = [{"provider": provider, "endpoint": it.endpoint, "cloud_auth": True, **ref} for it in backends]
    return {
        "name": name,
        "provider_model_id": upstream,
        "backend_refs": refs,
        "reliability": reliability or {},
    }


def bedrock_model(*backends, upstream="openai.gpt-oss-20b-1:0", **fields):
    return cloud_model("m", upstream, "bedrock", *backends, region="eu-west-1", **fields)
