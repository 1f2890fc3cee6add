"""Chooses what to try and what to keep, one setting at a time. It knows no engine."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from modelyard.local.engines.llama.speed import AUTOMATIC, SpeedChoices

USUAL_SECONDS = 180
WORKS = {"reading": "Reading a prompt", "writing": "Writing fresh text", "repeating": "Repeating text"}

_LEAST_GAIN = 1.04  # a smaller speed-up is noise
_MOST_DRIFT = 0.15  # in a token's probability; rounding moves it by a few hundredths
_LONGEST_TRIAL = 2.0  # times the first trial's duration; a slower one cannot win


class TrialFailed(Exception):
    pass


@dataclass(frozen=True)
class Speeds:
    """The speeds that one trial measured, in tokens a second."""

    reading: float
    writing: float
    repeating: float
    probabilities: Mapping[int, float]  # of the likeliest tokens after a fixed prompt

    @property
    def seconds(self) -> float:
        """The time that a typical chat or agent turn would take."""
        return 1000 / self.reading + 200 / self.writing + 100 / self.repeating

    def beats(self, other: "Speeds") -> bool:
        return self.seconds * _LEAST_GAIN <= other.seconds

    def answers_like(self, other: "Speeds") -> bool:
        drifts = (abs(self.probabilities.get(token, 0) - p) for token, p in other.probabilities.items())
        return all(drift <= _MOST_DRIFT for drift in drifts)


@dataclass(frozen=True)
class TuningResult:
    choices_before: SpeedChoices
    choices: SpeedChoices
    before: Speeds
    after: Speeds
    untried: tuple[str, ...]  # settings that there was no time to try

    @property
    def speeds(self) -> list[tuple[str, float, float]]:
        """Each kind of work, with its speed before and after."""
        return [(label, getattr(self.before, it), getattr(self.after, it)) for it, label in WORKS.items()]

    @property
    def changes(self) -> list[str]:
        return [f"{name} {new}" for name, new in self.choices.items() if new != self.choices_before.get(name)]


Measure = Callable[[SpeedChoices], Awaitable[Speeds]]
Announce = Callable[[str], None]


async def search(
    start: SpeedChoices,
    options: Mapping[str, Sequence[str]],
    measure: Measure,
    seconds: float,
    report: Announce,
) -> TuningResult:
    """Ends within `seconds`. Raises TrialFailed or TimeoutError if `start` itself cannot be measured."""
    now = asyncio.get_running_loop().time
    began, ends_at = now(), now() + seconds
    report("Measuring the present settings")
    async with asyncio.timeout_at(ends_at):
        before = await measure(start)
    trial_seconds = now() - began
    best, fastest, untried = start, before, []
    for name, values in options.items():
        for value in values:
            if value == start.get(name, AUTOMATIC):
                continue
            time_to_spare = ends_at - now() - 2.5 * trial_seconds  # reserve time for the final check
            if time_to_spare < trial_seconds:
                untried.append(name)
                break
            choices, limit = {**best, name: value}, min(time_to_spare, _LONGEST_TRIAL * trial_seconds + 1)
            speeds, verdict = await _try(measure, choices, limit, before)
            report(f"{name} {value}: {verdict}")
            if speeds and speeds.beats(fastest):
                best, fastest = choices, speeds
    if best is not start:
        # Measure both again: the best of many noisy trials was partly lucky, and the first ran cold.
        report("Checking the best against the present settings")
        after, _ = await _try(measure, best, ends_at - now(), before)
        again, _ = await _try(measure, start, ends_at - now(), before)
        before = min(before, again or before, key=lambda each: each.seconds)
        if after and after.beats(before):
            return TuningResult(start, best, before, after, tuple(untried))
    return TuningResult(start, start, before, before, tuple(untried))


async def _try(
    measure: Measure, choices: SpeedChoices, seconds: float, before: Speeds
) -> tuple[Speeds | None, str]:
    try:
        async with asyncio.timeout(seconds):
            speeds = await measure(choices)
    except TimeoutError:
        return None, "too slow"
    except TrialFailed:
        return None, "does not run"
    if not speeds.answers_like(before):
        return None, "changes the answers"
    return speeds, f"{before.seconds / speeds.seconds:.2f} times the present speed"
