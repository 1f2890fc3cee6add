import pytest

from modelyard.config.editing.hiding import hide_text, hide_values, scrub
from modelyard.config.editing.spans import parse

SECRET_TEXTS = [
    "api_key: hunter2",
    "apiKey: 'hunter2'",
    "auth: {admin_keys: [hunter2, {key: hunter2}]}",
    "listeners:\n- api_keys:\n  - hunter2\n",
    "cluster:\n  token: >-\n    hunter2\nnext: 1",
    'token: "hunt\n  er2 hunter2"',
    "api_key: ${KEY:-hunter2}",
    "extra_headers: {X-Anything: hunter2}",
    "headers: {session: x-session-id, other: hunter2}",
    "add: [{name: X-Anything, value: hunter2}]",
    "x-mine: &mine hunter2\napi_key: *mine",
    "x-mine: &mine [hunter2]\napi_keys: *mine",
    "url: redis://user:hunter2@127.0.0.1",
    "url: http://127.0.0.1/?api_key=hunter2&x=1",
    "url: postgres://user:a/b@c+hunter2@127.0.0.1/db",
    "endpoint: user:hunter2@127.0.0.1:8000",
    "password: #hunter2",
    "password: {hunter2}",
    "a: 1\n# api_key: |\n#   hunter2\n",
    "command: [vllm, serve, --api-key, hunter2]",
    "command: vllm serve --api-key hunter2 --port 1",
    "env: {HF_TOKEN: hunter2}",
    "redis: {password: hunter2}",
    "a: 1\n# api_key: hunter2",
    "a: 1\n# api_keys:\n#   - hunter2\n",
    "a: 1 # was sk-hunter2hunter2hunter2",
    "api_key: long-hunter2\nnote: the same long-hunter2",
]


@pytest.mark.parametrize("text", SECRET_TEXTS)
def test_a_secret_is_hidden_wherever_it_is_written(text):
    shown = hide_text(text)
    assert "hunter2" not in shown
    assert shown.count("\n") == text.count("\n")
    assert parse(shown)[0].value.keys() == parse(text)[0].value.keys()


@pytest.mark.parametrize(
    "text", [*SECRET_TEXTS, "a: &a hunter2\nb: &b\n  X-Any: *a\nextra_headers: {<<: *b}"]
)
def test_a_secret_stays_hidden_when_the_text_is_no_longer_yaml(text):
    assert "hunter2" not in hide_text(text + "\noops: [")


def test_a_message_that_quotes_a_url_loses_its_password():
    url = "htp://me:pw@127.0.0.1"
    assert scrub(f'"{url}" is no URL', f"base_url: {url}") == '"htp://${HIDDEN}@127.0.0.1" is no URL'


def test_a_form_gets_no_password_from_an_address_without_a_scheme():
    assert hide_values({"endpoint": "me:hunter2@127.0.0.1:8000"}) == {"endpoint": "${HIDDEN}"}


def test_what_is_no_secret_stays():
    text = (
        "api_key: ${KEY} # from the vault\napi_key_env: MY_KEY\napi_key_stored: openai\n"
        "max_tokens: 5\nkeywords: [token, password]\nextra_headers: {Authorization: 'Bearer ${KEY}'}\n"
        '# api_keys: ["${KEY}"]\nidentity: {trust_headers: true}\n'
        "base_url: http://127.0.0.1:8000/run/@cf/model\nfrom: hf://owner/repo@main/a.gguf\n"
        "headers: {session: x-session-id}\nmetadata: [{name: a, key: consent, predicate: {equals: b}}]\n"
    )
    assert hide_text(text) == text
    assert hide_values(parse(text)[0].value) == parse(text)[0].value
