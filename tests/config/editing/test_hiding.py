import pytest

from modelyard.config.editing.hiding import hide_text, hide_values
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


def test_what_is_no_secret_stays():
    text = (
        "api_key: ${KEY} # from the vault\napi_key_env: MY_KEY\napi_key_stored: openai\n"
        "max_tokens: 5\nkeywords: [token, password]\nextra_headers: {Authorization: 'Bearer ${KEY}'}\n"
        '# api_keys: ["${KEY}"]\nidentity: {trust_headers: true}\n'
        "headers: {session: x-session-id}\nmetadata: [{name: a, key: consent, predicate: {equals: b}}]\n"
    )
    assert hide_text(text) == text
    assert hide_values(parse(text)[0].value) == parse(text)[0].value
