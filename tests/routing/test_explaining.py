import asyncio
import json
import subprocess
import sys

import pytest

from modelyard.base.problems import UserError
from modelyard.config.load import load_config
from modelyard.routing.probes import read_probes, run_probes
from modelyard.routing.signals.signal import Reading
from modelyard.routing.signals.table import SIGNAL_CLASSES
from tests.support.gateway import provider_model
from tests.support.needs import samples
from tests.support.routing import (
    IMAGE,
    decision,
    keywords,
    leaf,
    routes_for,
    routing_document,
    script_signals,
    turns,
)


def document(backend):
    return routing_document(
        decision("code", leaf("keyword", "python"), models="ab", priority=2),
        decision("long", leaf("context", "long"), models="b", priority=3),
        decision("rest", priority=9),
        models=[provider_model(name, backend, reliability={"health_check_path": "/health"}) for name in "ab"],
        signals=keywords("python") | {"context": [{"name": "long", "min_tokens": "2K"}]},
        modelCards=[{"name": "a", "capabilities": ["chat"]}],
    )


@pytest.fixture
def route(tmp_path, backend):
    (tmp_path / "config.yaml").write_text(json.dumps(document(backend)))

    def run(*arguments, **files):
        for name, content in files.items():
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        command = [sys.executable, "-m", "modelyard", "route", *arguments]
        return asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True)

    return run


async def test_a_preview_gives_every_reason(serve, backend):
    gateway = await serve(document(backend))
    messages = turns([{"type": "text", "text": "python"}, IMAGE])
    seen = (await gateway.http.post("/router/v1/route/preview", json={"messages": messages})).json()
    assert (seen["routing_decision"], seen["selected_model"], seen["selection_status"]) == (
        "code",
        "b",
        "selected",
    )
    assert seen["decision_result"]["matched_signals"] == {"keywords": ["python"]}
    assert seen["decision_result"]["unmatched_signals"] == {"context": ["long"]}
    assert seen["signal_values"]["context:long"] == seen["input_tokens"] > 0
    assert [(it["name"], it["outcome"], it["reason"]) for it in seen["decisions"]] == [
        ("long", "no_match", "context:long did not match"),
        ("code", "won", "keyword:python matched"),
        ("rest", "outranked", 'it takes every request, but "code" is no catch-all'),
    ]
    assert [(it["model"], it["kept"], it["reason"]) for it in seen["candidates"]] == [
        ("b", True, ""),
        ("a", False, "lacks image_input"),
    ]
    assert {each.method for each in backend.requests} <= {"GET"}


@pytest.mark.parametrize(
    ("body", "status"), [({}, 400), ([], 400), ({"messages": 3}, 400), ({"text": "hi", "model": "nope"}, 404)]
)
async def test_a_bad_preview_is_refused(serve, backend, body, status):
    response = await (await serve(document(backend))).http.post("/router/v1/route/preview", json=body)
    assert (response.status_code, bool(response.json()["error"]["message"])) == (status, True)


async def test_the_command_previews_and_contacts_nothing(route, backend):
    printed = (await route("preview", "some python")).stdout
    assert "Decision: code (static)\nModel:    a\n" in printed
    refused = await route(
        "preview", "--request", "r", "--json", r={"model": "auto", "messages": turns([IMAGE])}
    )
    assert (refused.returncode, json.loads(refused.stdout)["error"]["code"]) == (1, "unsupported_capability")
    assert backend.requests == []


async def test_probes_fail_on_a_wrong_decision(route):
    long = [
        {"id": "repeated", "query": "word", "repeat": 2000},
        {
            "id": "padded",
            "query": "python",
            "padding": {"text": "word", "repeat": 2000, "placement": "around"},
        },
        {"id": "filled", "query": "hi", "generated_text": {"target_text_bytes": 9000}},
    ]
    groups = [{"expected_decision": "long", "variants": long}]
    assert (await route("probe", "p", p={"decisions": groups})).returncode == 0
    groups.append({"expected_decision": "code", "variants": [{"id": "java", "query": "java"}]})
    result = await route("probe", "p", "--json", p={"decisions": groups})
    report, miss = (
        json.loads(result.stdout),
        {"id": "code:java", "expected": "code", "actual": "rest", "differences": []},
    )
    assert (result.returncode, report["passed"], report["total"], report["misses"]) == (1, 3, 4, [miss])


async def test_a_file_that_holds_no_probes_is_named(route):
    result = await route("probe", "p", p="decisions: []")
    assert (result.returncode, result.stderr.startswith("p is not a probes file")) == (1, True)


NEED_A_MODEL = {
    "agent": "arithmetic percentage distributed_debugging architecture_tradeoffs api_refactor "
    "physics_evidence pricing market_entry concept_explanation followup",
    "feedback": "react_render_bug repeated_python_type_error repeated_javascript_type_error "
    "repeated_inflation_retry repeated_pythagorean_retry",
    "privacy": "internal_runbook_summary pii_sheet_review filtered_tool_scope deep_root_cause_memo "
    "cn_strategy_tradeoffs",
}


@pytest.mark.parametrize("name", NEED_A_MODEL)
async def test_sample_probes_that_need_no_model_pass(monkeypatch, name):
    learned = [kind for kind, path in SIGNAL_CLASSES.items() if path and path.startswith("learned.")]
    script_signals(monkeypatch, **dict.fromkeys(learned, Reading()))
    router = (await routes_for(load_config(samples(f"v0.3/{name}.yaml")))).router
    results = await run_probes(router, read_probes(samples(f"v0.3/{name}.probes.yaml")))
    missed = {each.id.partition(":")[2] for each in results if not each.passed}
    assert missed == set(NEED_A_MODEL[name].split())


def test_a_probes_file_is_read_as_a_document_is(tmp_path):
    file, group = tmp_path / "probes.yaml", "decisions:\n- variants: [{id: 007, query: 2024-13-01}]\n"
    file.write_text(group + "  expected_decision: null\n")
    (read,) = read_probes(file).decisions
    assert (read.expected_decision, read.variants[0].id, read.variants[0].query) == (
        None,
        "007",
        "2024-13-01",
    )
    for text, words in (
        (group, "expected_decision: Field required"),
        (group + "  expected_decision: a\n" * 2, "probes.yaml:4.*written twice"),
        (group + "\texpected_decision: a\n", "probes.yaml:3.*not tabs"),
        ("", "not a probes file"),
    ):
        file.write_text(text)
        with pytest.raises(UserError, match=words):
            read_probes(file)
