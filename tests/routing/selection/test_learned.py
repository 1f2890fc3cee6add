import asyncio
import json
from statistics import fmean

import pytest

from modelyard.base.problems import UserError
from modelyard.config.load import load_config_text
from modelyard.routing.explain import preview
from tests.support.gateway import provider_model
from tests.support.outcomes import EASY, HARD, fitted_file, graded_lines
from tests.support.routing import decision, routes, routing_document, turns

MODELS = ["small", "big"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    lines = list(graded_lines())
    for line in lines:
        line["outcomes"]["free"] = {"score": int(line["prompt"].startswith(EASY)) * 0.96, "cost": 0}
    return str(fitted_file(tmp_path_factory.mktemp("learned"), lines))


def using(file, models=MODELS, **aim):
    offered = decision("d", models=models, algorithm={"type": "learned", "learned": {"file": file, **aim}})
    return routes(offered, models=[*MODELS, "free", "other"], default="big")


async def on_new_prompts(router):
    """The quality and the cost as shares of big's, and big's share of the calls."""
    lines = list(graded_lines(600, seed=1))
    chosen = [(await router.ranked(line["prompt"]))[0] for line in lines]
    got = [line["outcomes"][name] for line, name in zip(lines, chosen, strict=True)]
    best = fmean(line["outcomes"]["big"]["score"] for line in lines)
    quality, cost = fmean(it["score"] for it in got) / best, fmean(it["cost"] for it in got) / 0.01
    return {"keep_quality": quality, "cost": cost, "share": chosen.count("big") / len(lines)}


@pytest.mark.parametrize("asked", [0.99, 0.9])
async def test_the_quality_asked_for_is_delivered_on_new_prompts(file, asked):
    got = await on_new_prompts(await using(file, keep_quality=asked))
    assert asked - 0.01 <= got["keep_quality"] <= asked + 0.04
    assert got["cost"] < 0.45


@pytest.mark.parametrize(("aim", "asked"), [("cost", 0.25), *(("share", it) for it in (0, 0.15, 0.7, 1))])
async def test_a_share_or_a_cost_is_met_on_new_prompts(file, aim, asked):
    assert (await on_new_prompts(await using(file, **{aim: asked})))[aim] == pytest.approx(asked, abs=0.06)


async def test_with_too_little_data_for_a_margin_the_best_model_answers(tmp_path):
    router = await using(str(fitted_file(tmp_path, graded_lines(30))))
    assert await router.ranked(EASY) == ["big", "small"]


async def test_it_ranks_the_decisions_models_and_leaves_later_tiers(file):
    router = await using(file, [*MODELS, "free", {"model": "other", "tier": 1}])
    assert await router.ranked(f"{EASY}: red") == ["free", "small", "big", "other"]
    assert (await router.ranked(turns(f"{HARD}: red", "So.", "go on")))[0] == "big"


async def test_a_preview_shows_each_prediction(file):
    seen = await preview((await using(file)).router, {"text": f"{HARD}: red river 0-5"})
    big, small = (each["prediction"] for each in seen["candidates"])
    assert big == {"score": pytest.approx(0.95, abs=0.1), "cost": pytest.approx(0.01, rel=0.01)}
    assert small == {"score": pytest.approx(0.2, abs=0.15), "cost": pytest.approx(0.001, rel=0.01)}
    assert seen["candidates"][0]["reason"].startswith("predicted to score")


async def test_what_the_file_cannot_do_is_refused(file):
    with pytest.raises(UserError, match='knows big, free, small, but not "other"'):
        await using(file, ["small", "other"])
    with pytest.raises(UserError, match=r"Set cost to 0\.1"):
        await using(file, cost=0.01)


def test_faulty_settings_are_reported(file):
    for group, words in (
        ({"algorithm": "learned"}, "needs a fitted router"),
        ({"learned": "absent"}, "learned.file: there is no file"),
        ({"learned": {"file": file, "share": 0.5, "cost": 0.5}}, "cannot both be met"),
        ({"learned": file, "algorithm": "automix"}, "also has an algorithm"),
    ):
        document = routing_document(top={"model_groups": {"smart": {"models": ["a", "b"], **group}}})
        with pytest.raises(UserError, match=words):
            load_config_text(json.dumps(document))


def group_document(backend, file):
    providers = {"models": [provider_model(name, backend) for name in MODELS]}
    return {"providers": providers, "model_groups": {"smart": {"models": MODELS, "learned": file}}}


async def answerer(gateway, *said):
    reply = await gateway.http.post("/v1/chat/completions", json={"model": "smart", "messages": turns(*said)})
    return reply.raise_for_status().headers["x-vsr-selected-model"]


async def test_a_conversation_moves_up_when_it_turns_hard_and_stays_there(serve, backend, file):
    gateway, said, chosen = await serve(group_document(backend, file)), [], []
    for text in (EASY, HARD, EASY):
        said.append(f"{text}: red river")
        chosen.append(await answerer(gateway, *said))
        said.append("Done.")
    assert chosen == ["small", "big", "big"]


async def test_a_router_that_is_fitted_again_is_taken_up(serve, backend, tmp_path):
    gateway = await serve(group_document(backend, str(fitted_file(tmp_path, graded_lines(30)))))
    assert await answerer(gateway, EASY) == "big"
    fitted_file(tmp_path, graded_lines(300, small_on_easy=1, small_on_hard=1))
    async with asyncio.timeout(60):
        while await answerer(gateway, f"{HARD}: red") != "small":
            await asyncio.sleep(0.1)
