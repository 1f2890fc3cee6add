"""`modelyard route collect`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.base.problems import UserError, did_you_mean
from modelyard.cli.options import USUAL_FILE, ConfigOption, ModelsOption
from modelyard.cli.output import print_table, remark

if TYPE_CHECKING:
    from modelyard.delivery.plan import Candidate
    from modelyard.gateway.collecting.asking import Asker
    from modelyard.gateway.collecting.collection import Collection, CollectionSettings
    from modelyard.gateway.collecting.journal import OutcomeJournal
    from modelyard.gateway.collecting.prompts import PromptToCollect

_SECONDS_BETWEEN_REPORTS = 15


def collect(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="PROMPTS", help="JSON Lines with prompt and expected, or a .txt of prompts."),
    ] = None,
    kept: Annotated[bool, typer.Option("--kept", help="Use the prompts kept by logging.prompts.")] = False,
    model: Annotated[
        list[str] | None, typer.Option("--model", "-m", help="A model to ask. Repeat it.")
    ] = None,
    decision: Annotated[str | None, typer.Option(help="Ask the models of this decision or group.")] = None,
    judge: Annotated[str | None, typer.Option(help="The model that grades where none is expected.")] = None,
    always_judge: Annotated[
        bool, typer.Option("--always-judge", help="Have the judge compare with expected answers too.")
    ] = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The outcomes file. If it exists, the run resumes.")
    ] = Path("outcomes.jsonl"),
    max_cost: Annotated[float, typer.Option(min=0, help="The most that this run may spend.")] = 5.0,
    max_tokens: Annotated[int, typer.Option(min=1, help="The longest answer.")] = 4096,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only a sample of this many prompts.")] = None,
    parallel: Annotated[int, typer.Option(min=1, max=100, help="How many calls are made at once.")] = 4,
    private: Annotated[bool, typer.Option("--private", help="Treat every prompt as private.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the likely cost, and stop.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Spend without asking first.")] = False,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """Put prompts to several models, and grade the answers into an outcomes file for `route fit`."""
    import asyncio

    from modelyard.config.load import load_config
    from modelyard.gateway.collecting.asking import started_asker
    from modelyard.gateway.collecting.collection import Collection, CollectionSettings
    from modelyard.gateway.collecting.journal import opened_journal
    from modelyard.gateway.collecting.prompts import in_asking_order, kept_prompts, read_prompts

    if kept == (file is not None):
        raise UserError("Give either a file of prompts or --kept.")
    loaded = load_config(config or (USUAL_FILE if USUAL_FILE.exists() else None), models_dir=models)

    async def run(journal: OutcomeJournal) -> None:
        prompts = in_asking_order(read_prompts(file) if file else await kept_prompts(decision))[:limit]
        _check_gradable(prompts, judge, always_judge)
        async with started_asker(loaded) as asker:
            candidates, is_private = _candidates(asker, model or [], decision)
            for each in prompts:
                each.is_private |= private or is_private
            grader = asker.find(judge) if judge else None
            settings = CollectionSettings(candidates, grader, always_judge, max_tokens, parallel)
            collection = Collection(asker, journal, settings)
            await collection.prepare(prompts)
            likely = _show_estimate(collection, settings, len(prompts), max_cost)
            if dry_run:
                return
            if likely and not yes:
                _confirm()
            total = len(collection.waiting)
            showing = asyncio.create_task(_show_progress(collection, asker))
            try:
                await collection.run(max_cost)
            finally:
                showing.cancel()
                _show_results(collection, settings, journal, asker.spent)
            _conclude(collection, output, max_cost, has_asked=len(collection.waiting) < total)

    with opened_journal(output) as journal:
        try:
            asyncio.run(run(journal))
        except KeyboardInterrupt:
            remark("Interrupted. Run the command again to resume.")
            raise typer.Exit(130) from None


def _check_gradable(prompts: list[PromptToCollect], judge: str | None, always_judge: bool) -> None:
    if not prompts:
        raise UserError("The file holds no prompt.")
    if always_judge and not judge:
        raise UserError("--always-judge needs a judge. Name one with --judge MODEL.")
    if not judge and (unchecked := sum(not each.right_answers for each in prompts)):
        raise UserError(
            f'{unchecked:,} of the {len(prompts):,} prompts have no "expected" answer. '
            "Add those, or have a model grade them with --judge MODEL."
        )


def _candidates(asker: Asker, names: list[str], wanted: str | None) -> tuple[dict[str, Candidate], bool]:
    """By name, and whether they are those of a private decision."""
    decisions = asker.decisions()
    if wanted is not None:
        hint = did_you_mean(
            wanted, [it.settings.name for it in decisions], "Name its document with --config."
        )
        decisions = [each for each in decisions if each.settings.name == wanted]
        if not decisions:
            raise UserError(f'There is no decision or group "{wanted}". {hint}')
    is_private = wanted is not None and any(each.settings.private_only for each in decisions)
    refs = {ref.model: ref for each in reversed(decisions) for ref in each.refs}
    if not (names := names or [ref.model for each in decisions for ref in each.refs]):
        raise UserError("No decision names a model. Name those to compare: --model small --model big.")
    return {name: asker.find(name, refs.get(name) if wanted else None) for name in names}, is_private


def _show_estimate(collection: Collection, settings: CollectionSettings, prompts: int, cap: float) -> float:
    """Returns the likely cost."""
    estimates, tally = list(collection.answering.items()), collection.tally
    if settings.judge:
        estimates.append((f"{settings.judge.name} (judge)", collection.judging))
    print(f"{len(collection.waiting):,} of {prompts:,} distinct prompts are to be asked.\n")
    print_table(
        ("MODEL", "CALLS", "LIKELY COST", "AT MOST"),
        [
            (name, f"{it.calls:,}", _money(it.likely_cost, collection), _money(it.most_cost, collection))
            for name, it in estimates
        ],
    )
    likely = sum(each.likely_cost for _, each in estimates)
    print(f"\nThe likely cost is {_money(likely, collection)}, and the cap is {_money(cap, collection)}.")
    for name, count in tally.withheld.items():
        print(f'Private prompts that "{name}" is not sent, as it is not private: {count:,}.')
    if tally.withheld_from_judge:
        print(f"Private prompts left out, as the judge is not private: {tally.withheld_from_judge:,}.")
    sys.stdout.flush()
    return likely


def _confirm() -> None:
    if not sys.stdin.isatty():
        raise UserError("Nothing was asked. Add --yes to spend that.")
    typer.confirm("Go ahead?", abort=True)


async def _show_progress(collection: Collection, asker: Asker) -> None:
    import asyncio

    total = sum(each.calls for each in collection.answering.values())
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)
        remark(f"{collection.tally.answers:,} of {total:,} answers, for {_money(asker.spent, collection)}.")


def _show_results(
    collection: Collection, settings: CollectionSettings, journal: OutcomeJournal, spent: float
) -> None:
    rows, tally = [], collection.tally
    for name in settings.models:
        graded = journal.graded(name)
        score = f"{sum(each['score'] for each in graded) / len(graded):.3f}" if graded else "-"
        cost = sum(each.get("cost") or 0 for each in graded)
        rows.append((name, f"{len(graded):,}", score, _money(cost, collection)))
    print()
    print_table(("MODEL", "GRADED", "MEAN SCORE", "COST"), rows)
    print(f"\nThis run spent {_money(spent, collection)}.", flush=True)
    for name, count in (+tally.cut_short).items():
        remark(f'Answers of "{name}" that reached --max-tokens, and were graded as they stood: {count:,}.')
    if tally.answers_withheld:
        remark(f"Private answers left ungraded, as the judge is not private: {tally.answers_withheld:,}.")


def _conclude(collection: Collection, output: Path, cap: float, *, has_asked: bool) -> None:
    tally = collection.tally
    for name, count in tally.failures.items():
        remark(f'Calls to "{name}" that failed: {count:,}. The last: {tally.last_failure[name]}')
    if collection.waiting and not has_asked:
        most = _money(collection.waiting[0].most_cost, collection)
        raise UserError(f"One prompt can cost {most}. Raise --max-cost, or lower --max-tokens.")
    if collection.waiting:
        print(
            f"Stopped at the cap of {_money(cap, collection)}, with {len(collection.waiting):,} prompts left."
        )
    if collection.waiting or tally.failures:
        print("Run the command again to resume.")
    if output.exists():
        print(f"The outcomes are in {output}, for `modelyard route fit`.")
    if tally.failures:
        raise typer.Exit(1)


def _money(amount: float, collection: Collection) -> str:
    digits = f"{amount:.6f}" if 0 < amount < 0.001 else f"{amount:,.4f}"
    return f"{digits} {collection.currency}"
