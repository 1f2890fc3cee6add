import base64
import json

import pytest

from modelyard.protocols.anthropic.dialect import MESSAGES
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.protocols.openai.responses.dialect import RESPONSES
from tests.support.routing import IMAGE, decision, leaf, routes, turns

NAMES = ["PERSON", "GPE", "ORGANIZATION"]
BINARY = base64.b64encode(bytes(range(256))).decode()


def private_if_personal(allowed=(), rules=None, *, private_only=True, **routing):
    own = decision("own", rules or leaf("pii", "p"), "b", private_only=private_only)
    return routes(own, signals={"pii": [{"name": "p", "pii_types_allowed": [*NAMES, *allowed]}]}, **routing)


async def matches(router, dialect, **body):
    call = dialect.read_call("POST", "/", {}, json.dumps({"model": "auto", "max_tokens": 9, **body}).encode())
    plan = await router.router.begin(router.router.first_recipe(), call)
    return await plan.evaluation.settle(plan.recipe.decisions[0].tree)


def said(*parts, role="user"):
    return {"messages": [{"role": role, "content": list(parts)}, *turns("And what of that?")]}


def file(content, media_type):
    data = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
    return said({"type": "file", "file": {"file_data": data}})


def screenshot(**source):
    output = {"type": "computer_screenshot", **source}
    return {"input": [{"type": "computer_call_output", "call_id": "1", "output": output}]}


PICTURE = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1/a.png"}}
UNREADABLE = {
    "picture": (CHAT, said(IMAGE)),
    "sound": (CHAT, said({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}})),
    "pdf": (CHAT, file(b"%PDF-1.4 plain ASCII", "application/pdf")),
    "binary file": (CHAT, file(b"PK\xff\xfe", "application/zip")),
    "utf-16": (CHAT, file("a table".encode("utf-16"), "text/csv")),
    "stored file": (CHAT, said({"type": "file", "file": {"file_id": "file-1"}})),
    "engine's own member": (CHAT, {**said(), "images": [BINARY]}),
    "tool result": (MESSAGES, said({"type": "tool_result", "tool_use_id": "1", "content": [PICTURE]})),
    "screenshot": (RESPONSES, screenshot(image_url=f"data:image/png;base64,{BINARY}")),
    "linked screenshot": (RESPONSES, screenshot(image_url="http://127.0.0.1/a.png")),
    "stored screenshot": (RESPONSES, screenshot(file_id="file-1")),
    "linked document": (CHAT, said({"type": "document_url", "document_url": "http://127.0.0.1/a.pdf"})),
    "upload": (MESSAGES, said({"type": "container_upload", "file_id": "file-1"})),
}
READABLE = {
    "text file": (CHAT, file("Grüße".encode(), "text/plain")),
    "tool's arguments": (
        MESSAGES,
        said({"type": "tool_use", "id": "t", "name": "get", "input": {"file_id": "a"}}, role="assistant"),
    ),
    "short words": (CHAT, {**said(), "metadata": {"data": "none", "result": "good"}}),
    "signature": (
        MESSAGES,
        said({"type": "thinking", "thinking": "Hm", "signature": BINARY}, role="assistant"),
    ),
    "redacted": (MESSAGES, said({"type": "redacted_thinking", "data": BINARY}, role="assistant")),
    "encrypted": (RESPONSES, {"input": [{"type": "reasoning", "encrypted_content": BINARY}]}),
}


@pytest.mark.parametrize("case", UNREADABLE | READABLE)
async def test_what_cannot_be_read_stays_private(case):
    dialect, body = (UNREADABLE | READABLE)[case]
    assert await matches(await private_if_personal(), dialect, **body) == (case in UNREADABLE)


async def test_attachments_pass_if_allowed_or_where_nothing_is_kept_private():
    assert not await matches(await private_if_personal(["ATTACHMENT"]), CHAT, **said(IMAGE))
    assert not await matches(await private_if_personal(private_only=False), CHAT, **said(IMAGE))


async def test_attachments_count_through_a_projection():
    projections = {
        "scores": [{"name": "s", "inputs": [{"type": "pii", "name": "p", "weight": 1}]}],
        "mappings": [{"name": "m", "source": "s", "outputs": [{"name": "risky", "gte": 1}]}],
    }
    router = await private_if_personal(rules=leaf("projection", "risky"), projections=projections)
    assert await matches(router, CHAT, **said(IMAGE))


async def test_a_condition_on_one_type_has_the_text_read_past_other_findings():
    text = "Write to ann@example.org. " + "It rained all day. " * 1000 + "Her number is 219-09-9999."
    router = await private_if_personal(rules=leaf("pii", "p", label="US_SSN"))
    assert await matches(router, CHAT, messages=turns(text))
