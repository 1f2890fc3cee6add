"""`modelyard route collect`, and the prompts that a gateway keeps for it."""

import asyncio
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from modelyard.base.folders import state_folder
from modelyard.cli.main import app
from modelyard.routing.learning.outcomes import read_outcomes
from modelyard.stores.backup import back_up
from modelyard.stores.prompts import KeptPrompt, PromptStore
from tests.support.accounts import priced
from tests.support.backend import completion, fails, responds, says
from tests.support.gateway import document, write_config
from tests.support.routing import decision, keywords, leaf, turns

BOTH = ("-m", "small", "-m", "big")
SUMS = [{"prompt": f"What is {n} + {4 - n}?", "expected": 4} for n in range(20)]


class Yard:
    """`small` is private and wrong, `big` is right, and `judge` gives 8 of 10. Each call costs 0.009."""

    def __init__(self, small, big, judge):
        self.small, self.big, self.judge = small, big, judge
        models = priced("small", small) | {"private": True}, priced("big", big), priced("judge", judge)
        secrets = decision("secrets", leaf("keyword", "salary"), ["small"], private_only=True, priority=9)
        decisions = [secrets, decision("rest", models=["big", "small"])]
        self.document = document(*models, routing={"signals": keywords("salary"), "decisions": decisions})

    async def collect(self, prompts, *options):
        write_config(Path("config.yaml"), self.document)
        Path("prompts.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in prompts or ()))
        source = "prompts.jsonl" if prompts else "--kept"
        arguments = ["route", "collect", source, "--max-tokens", "2", "--max-cost", "99", *map(str, options)]
        return await asyncio.to_thread(CliRunner().invoke, app, arguments)


@pytest.fixture
async def yard(start_backend, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return Yard(*[await start_backend(says(each)) for each in ("5", "It is 4.", "Fair. Score: 8")])


def scores():
    lines = read_outcomes(Path("outcomes.jsonl"))
    return {each.prompt: {name: it.score for name, it in each.outcomes.items()} for each in lines}


def heard(backend):
    return " ".join(each.raw.decode() for each in backend.requests)


async def test_answers_are_graded_as_expected_or_else_by_the_judge(yard):
    prompts = [SUMS[0], SUMS[0], {"prompt": "A poem", "system": "Be brief."}]
    result = await yard.collect(prompts, "--decision", "rest", "--judge", "judge", "-y")
    assert result.exit_code == 0, result.exception
    assert scores() == {"What is 0 + 4?": {"small": 0, "big": 1}, "A poem": {"small": 0.8, "big": 0.8}}
    assert [each.outcomes["big"].cost for each in read_outcomes(Path("outcomes.jsonl"))] == [0.009, 0.009]
    assert ("Be brief." in heard(yard.big), len(yard.judge.requests)) == (True, 2)
    assert "This run spent 0.0540 USD" in result.stdout


@pytest.mark.parametrize("options", [["--dry-run", "-y"], []])
async def test_the_cost_is_shown_before_anything_is_spent(yard, options):
    result = await yard.collect(SUMS, *BOTH, *options)
    assert "The likely cost is 1.2800 USD" in result.stdout
    assert (yard.small.requests, yard.big.requests, Path("outcomes.jsonl").exists()) == ([], [], False)


async def test_a_run_stops_at_the_cap_with_whole_lines_and_the_next_resumes(yard):
    result = await yard.collect(SUMS, *BOTH, "-y", "--max-cost", 0.5)
    assert "Stopped at the cap" in result.stdout
    assert 0.1 < 0.009 * len(yard.small.requests + yard.big.requests) <= 0.5
    assert all(each == {"small": 0, "big": 1} for each in scores().values())
    with Path("outcomes.jsonl").open("a") as file:
        file.write('{"prompt":"torn by a cra')
    await yard.collect(SUMS, *BOTH, "-y")
    assert (len(scores()), len(yard.small.requests), len(yard.big.requests)) == (20, 20, 20)


async def test_the_cap_holds_where_a_backend_bills_its_own_template(yard):
    usage = {"prompt_tokens": 90, "completion_tokens": 2}
    yard.big.default = responds(completion("4") | {"usage": usage})
    await yard.collect(SUMS, "-m", "big", "-y", "--max-cost", 0.5)
    assert 0 < 0.094 * len(yard.big.requests) <= 0.5


async def test_a_failure_is_no_wrong_answer_and_what_was_paid_for_is_not_asked_again(yard):
    yard.judge.script(says("Hmm."))
    yard.small.script(fails(400))
    options = (*BOTH, "--judge", "judge", "-y")
    assert (await yard.collect([{"prompt": "A poem"}], *options)).exit_code == 1
    assert scores() == {"A poem": {"big": None}}
    assert (await yard.collect([{"prompt": "A poem"}], *options)).exit_code == 0
    assert (scores(), len(yard.big.requests)) == ({"A poem": {"big": 0.8, "small": 0.8}}, 1)


async def test_a_model_that_keeps_failing_stops_the_run(yard):
    yard.big.default = fails(401, "bad key")
    result = await yard.collect(SUMS, "-m", "big", "-m", "small", "-y")
    assert '"big" keeps failing' in str(result.exception)
    assert yard.small.requests == []


@pytest.mark.parametrize(
    ("prompt", "options"),
    [
        ({"prompt": "My pay", "private": True}, []),
        ({"prompt": "My pay"}, ["--private"]),
        ({"prompt": "My pay"}, ["--decision", "secrets"]),
        ({"prompt": "My salary"}, []),
        ({"prompt": "My pay", "system": "You know each salary."}, []),
    ],
)
async def test_a_private_prompt_reaches_only_private_models_and_judges(yard, prompt, options):
    prompts = [prompt | {"expected": 5}, prompt | {"prompt": f"{prompt['prompt']}, judged"}]
    result = await yard.collect(prompts, *BOTH, "--judge", "judge", "-y", *options)
    assert result.exit_code == 0, result.exception
    assert (yard.big.requests, yard.judge.requests) == ([], [])
    assert scores() == {prompt["prompt"]: {"small": 1}}
    assert json.loads(Path("outcomes.jsonl").read_text())["private"] is True


async def test_an_answer_that_a_private_decision_matches_is_kept_from_the_judge(yard):
    yard.small.default = says("Her salary is high.")
    await yard.collect([{"prompt": "Gossip"}], *BOTH, "--judge", "judge", "-y")
    assert (scores(), "salary" in heard(yard.judge)) == ({"Gossip": {"small": None, "big": 0.8}}, False)


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        ({"prompt": "Hi"}, BOTH, "--judge MODEL"),
        ({"question": "Hi"}, BOTH, "prompts.jsonl:1"),
        (SUMS[0] | {"private_only": True}, BOTH, "would not keep this prompt private"),
        (SUMS[0], ["-m", "bigg"], 'Did you mean "big"?'),
        (SUMS[0], ["--decision", "rests"], 'Did you mean "rest"?'),
        (SUMS[0], [*BOTH, "-o", "prompts.jsonl"], "not an outcomes file"),
        (SUMS[0], [*BOTH, "--max-cost", 0.001], "Raise --max-cost"),
        (SUMS[0], ["-m", "unpriced"], "no known price"),
    ],
)
async def test_slips_are_explained_before_any_call(yard, prompt, options, words):
    ref = {"provider": "openai", "base_url": f"http://{yard.big.endpoint}/v1", "api_key": "k"}
    yard.document["providers"]["models"].append({"name": "unpriced", "backend_refs": [ref]})
    assert words in str((await yard.collect([prompt], *options, "-y")).exception)
    assert yard.big.requests == []


async def test_no_prompt_is_kept_by_default(yard, serve):
    gateway = await serve(yard.document)
    await gateway.chat("auto")
    await gateway.service.drain()
    assert "No prompts are kept" in str((await yard.collect(None, *BOTH)).exception)
    assert not (state_folder() / "prompts").exists()


async def test_kept_traffic_is_collected_and_stays_as_private_as_it_was(yard, serve):
    keys = {"inference_keys": [{"key": "open-key"}, {"key": "private-key", "private_only": True}]}
    settings = {
        "logging": {"prompts": {"enabled": True}},
        "auth": keys,
        "model_groups": {"own": {"models": ["small"]}},
    }
    gateway = await serve(yard.document | settings)
    for key, model, said in [
        ("private-key", "auto", ["secret by key"]),
        ("open-key", "auto", ["secret by key"]),
        ("open-key", "small", ["secret by model"]),
        ("open-key", "own", ["secret by group"]),
        ("open-key", "auto", ["secret salary"]),
        ("open-key", "auto", ["An opening", "An answer", "a later turn, which cannot be asked by itself"]),
        ("open-key", "big", ["Named"]),
        ("open-key", "auto", ["Routed"]),
    ]:
        response = await gateway.chat(model, messages=turns(*said), headers={"x-api-key": key})
        assert response.status_code == 200
    store = PromptStore()
    async with asyncio.timeout(20):
        while len(await store.newest_first()) < 6:
            await asyncio.sleep(0.05)
    await store.close()
    yard.big.requests.clear()
    await yard.collect(None, *BOTH, "--judge", "judge", "-y")
    assert set(scores()) == {"Named", "Routed"}
    assert "secret" not in heard(yard.big) + heard(yard.judge)


async def test_a_gateway_erases_expired_prompts_after_keeping_was_switched_off(serve):
    store = PromptStore(lambda: 0)
    await store.add([KeptPrompt(False, "", "long ago", "")], lifetime=10, most=1)
    await serve({})
    async with asyncio.timeout(20):
        while await store.newest_first():
            await asyncio.sleep(0.05)
    await store.close()


async def test_kept_prompts_expire_from_the_disk_and_the_oldest_make_room(tmp_path):
    now = 1000.0
    store = PromptStore(lambda: now)
    for text, lifetime in (("crowded out", 99), ("short-lived", 10), ("lasting", 99)):
        await store.add([KeptPrompt(False, "", text, "")], lifetime, most=2)
        now += 1
    assert [each.text for each in await store.newest_first()] == ["lasting", "short-lived"]
    now += 10
    assert [each.text for each in await store.newest_first()] == ["lasting"]
    await store.close()
    on_disk = b"".join(file.read_bytes() for file in state_folder().glob("prompts/*"))
    assert (b"lasting" in on_disk, b"short-lived" in on_disk) == (True, False)
    (state_folder() / "other.json").write_text("{}")
    assert back_up(state_folder(), tmp_path / "saved.zip") == [Path("other.json")]
