"""Judges an edit as a reload would. Previewing and applying both go through `review`."""

import asyncio
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Literal

from pydantic import BaseModel, Field

from modelyard.base.problems import InvalidFile, Problem, UserError
from modelyard.config.editing.consequences import consequences
from modelyard.config.editing.document_file import DocumentFile, Proposal
from modelyard.config.editing.hiding import scrub, secrets_in
from modelyard.config.specs import Config
from modelyard.gateway.trial import trial_router
from modelyard.protocols.errors import GatewayError
from modelyard.routing.explain import preview
from modelyard.routing.router import Router
from modelyard.server.control.config.edits import Edit, Sample, propose, read_for, served_text
from modelyard.server.control.controlled import Controlled


class Finding(BaseModel):
    severity: Literal["error", "warning"]
    message: str
    remedy: str
    line: int | None
    key: str


class Destination(BaseModel):
    decision: str | None = None
    models: list[str] = Field(default=[], description="Best first.")
    shares: dict[str, float] = Field(default={}, description="Of the requests, where weights share them out.")
    is_private: bool = False
    error: str | None = None
    unknown_signals: dict[str, str] = Field(default={}, description="Those that could not be read, and why.")


class RoutedSample(BaseModel):
    text: str
    before: Destination
    after: Destination


class Review(BaseModel):
    summary: str
    revision: str = Field(description="Of the file that the edit was made to.")
    diff: str = ""
    stored_keys: list[str] = Field(
        default=[], description="The names under which typed keys go to the key file."
    )
    problems: list[Finding]
    samples: list[RoutedSample] = []


async def review(edit: Edit, service: Controlled, file: DocumentFile) -> tuple[Review, Proposal | None]:
    """The proposal is None if there is an error."""
    verdict, proposal, config = await asyncio.to_thread(check, edit, service, file)
    if proposal is None:
        return verdict, None
    served = served_text(service).legible
    verdict.diff = await asyncio.to_thread(lambda: proposal.diff(secrets_in(served)))
    if config is not None:
        try:
            async with trial_router(service.gateway, config) as router:
                problems = list(_unusable_signals(router))
                verdict.samples = await _routed(edit.samples, service, router)
        except UserError as error:
            problems = problems_of(error)
        verdict.problems += await asyncio.to_thread(findings, problems, proposal.text)
    return verdict, None if any(each.severity == "error" for each in verdict.problems) else proposal


def check(
    edit: Edit, service: Controlled, file: DocumentFile
) -> tuple[Review, Proposal | None, Config | None]:
    """The first half of a review, which loads no model and contacts nothing. Blocks."""
    before = read_for(edit, service, file)
    try:
        proposal = propose(edit, service, file, before)
    except UserError as error:
        if edit.text is None:
            raise
        found = findings(problems_of(error), before.legible)
        return Review(summary="Edit the document", revision=before.revision, problems=found), None, None
    problems: list[Problem] = []
    try:
        if not proposal.text.strip():
            raise UserError("The document is empty. Keep at least `version: v0.3`.")
        config = service.options.load_text(proposal.text, proposal.new_keys)
        problems += [
            *consequences(service.config, config, service.gateway.yard.catalog.names),
            *config.warnings,
        ]
        if config.is_wrapped:
            raise UserError("This is a ConfigMap or Helm values. Give the document that is inside it.")
        service.check_reloadable(config)
    except UserError as error:
        config, problems = None, [*problems_of(error), *problems]
    found, keys = findings(problems, proposal.text), list(proposal.new_keys)
    verdict = Review(summary=proposal.summary, revision=before.revision, stored_keys=keys, problems=found)
    return verdict, proposal, config


def problems_of(error: Exception) -> list[Problem]:
    return list(error.problems) if isinstance(error, InvalidFile) else [Problem("error", str(error))]


def findings(problems: Iterable[Problem], *texts: str) -> list[Finding]:
    """Without the secrets of the `texts`. Blocks."""
    return [
        Finding(
            severity=each.severity,
            message=reduce(scrub, texts, each.message.rstrip(".")),
            remedy=reduce(scrub, texts, each.remedy),
            line=each.line,
            key=reduce(scrub, texts, each.key),
        )
        for each in problems
    ]


def _unusable_signals(router: Router) -> Iterator[Problem]:
    for recipe in router.recipes.values():
        for kind, signal in recipe.signals.items():
            if signal and signal.unavailable:
                yield Problem("warning", f"The {kind} signal will always be unknown", signal.unavailable)


async def _routed(samples: list[Sample], service: Controlled, after: Router) -> list[RoutedSample]:
    if not samples:
        return []
    # Not the running router, which would show a sample to any remote classifier.
    async with trial_router(service.gateway, service.config) as before:
        return [
            RoutedSample(
                text=it.text, before=await _destination(before, it), after=await _destination(after, it)
            )
            for it in samples
        ]


async def _destination(router: Router, sample: Sample) -> Destination:
    try:
        routed = await preview(router, sample.model_dump())
    except GatewayError as error:
        return Destination(error=error.message)
    name, recipe = routed["routing_decision"], router.recipes.get(routed["recipe"])
    decisions = (each.settings for each in recipe.decisions) if recipe else ()
    return Destination(
        decision=name,
        models=routed["recommended_models"],
        shares={it["model"]: it["share"] for it in routed["candidates"] if "share" in it},
        is_private=any(each.private_only for each in decisions if each.name == name),
        error=routed["error"] and routed["error"]["message"],
        unknown_signals=routed.get("signal_errors", {}),
    )
