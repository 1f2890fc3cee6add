import asyncio

from modelyard.local.tuning.search import Speeds, TrialFailed, search

OPTIONS = {"threads": ["2", "8", "auto"], "batch size": ["256", "auto"]}


def speeds(factor=1.0, probability=0.6):
    return Speeds(100 * factor, 10 * factor, 10 * factor, {7: probability})


async def chosen(behave, seconds=60):
    async def measure(choices):
        return behave(choices)

    return await search({}, OPTIONS, measure, seconds, lambda line: None)


async def test_gains_add_up_and_are_shown_against_the_start():
    def behave(choices):
        return speeds(
            {"2": 0.9, "8": 1.5}.get(choices.get("threads"), 1) * (1.2 if "batch size" in choices else 1)
        )

    outcome = await chosen(behave)
    assert outcome.choices == {"threads": "8", "batch size": "256"}
    assert (outcome.before.reading, round(outcome.after.reading)) == (100, 180)


async def test_a_setting_that_fails_or_changes_the_answers_is_not_kept_however_fast():
    def behave(choices):
        if choices.get("threads") == "2":
            raise TrialFailed
        return speeds(5, probability=0.2) if choices else speeds()

    assert (await chosen(behave)).choices == {}


async def test_a_lucky_trial_and_a_cold_start_are_not_taken_for_gains():
    lucky, cold = iter([1, 2, 1, 1, 1, 1]), iter([0.5, 1, 1, 1, 1, 1])
    assert (await chosen(lambda _: speeds(next(lucky)))).choices == {}
    assert (await chosen(lambda _: speeds(next(cold)))).choices == {}


async def test_a_trial_that_hangs_is_cut_at_the_time_limit():
    async def measure(choices):
        if choices:
            await asyncio.Event().wait()
        return speeds()

    outcome = await asyncio.wait_for(search({}, OPTIONS, measure, 0.2, lambda line: None), 30)
    assert (outcome.choices, outcome.untried) == ({}, ("threads", "batch size"))
