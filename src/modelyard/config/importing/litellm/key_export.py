"""Reads saved replies of LiteLLM's `/team/list`, `/key/list` and `/model/info`."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from modelyard.base.problems import UserError

T = TypeVar("T")

_SPACE = re.compile(r"\s*")
_HOW = "docs/guides/from-litellm.md shows how to save it."
_Amount = Annotated[float, Meta(ge=0, le=1e12)]


class Limits(Struct, kw_only=True):
    """What keys, teams, users and named budgets have in common."""

    max_budget: _Amount | None = None
    budget_duration: str | None = None
    budget_reset_at: datetime | None = None
    rpm_limit: Annotated[int, Meta(ge=0)] | None = None
    tpm_limit: Annotated[int, Meta(ge=0)] | None = None
    tpd_limit: Any = None
    max_parallel_requests: Any = None
    model_max_budget: Any = None
    budget_limits: Any = None


class Holder(Limits, kw_only=True):
    spend: float | None = None
    models: list[str] | None = None
    blocked: bool | None = None
    access_group_ids: list[str] | None = None
    organization_id: str | None = None
    metadata: dict[str, Any] | None = None


class Membership(Struct):
    litellm_budget_table: Limits | None = None


class _Aliases(Struct):
    model_aliases: Any = None


class Team(Holder, kw_only=True):
    team_id: str
    litellm_model_table: _Aliases | None = None
    team_alias: str | None = None
    team_memberships: list[Membership] | None = None


class Key(Holder, kw_only=True):
    token: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]  # the key's SHA-256
    key_name: str | None = None  # such as sk-...Ab12
    key_alias: str | None = None
    user_id: str | None = None
    user: Holder | None = None
    team_id: str | None = None
    expires: datetime | None = None
    deleted_at: Any = None
    aliases: Any = None
    allowed_ips: list[str] | None = None
    allowed_routes: list[str] | None = None
    litellm_budget_table: Limits | None = None


class _ModelInfo(Struct):
    id: str | int | None = None
    access_groups: list[str] | None = None


class _Params(Struct):
    model: str = ""
    custom_llm_provider: str | None = None


class ListedDeployment(Struct):
    """An alias is listed too, as a copy of its target's deployments."""

    model_name: str
    litellm_params: _Params = msgspec.field(default_factory=_Params)
    model_info: _ModelInfo | None = None


@dataclass
class Export:
    teams: dict[str, Team] = field(default_factory=dict)  # by ID
    keys: dict[str, Key] = field(default_factory=dict)  # by digest
    deployments: list[ListedDeployment] = field(default_factory=list)
    key_count: int = 0  # as LiteLLM stated it


def read_export(files: Sequence[Path]) -> Export:
    """Raises UserError. No message quotes a reply's values, which may be secrets."""
    export = Export()
    for file in files:
        for reply in _replies(file):
            _add(export, reply, file)
    if len(export.keys) < export.key_count:
        raise UserError(
            f"LiteLLM has {export.key_count} keys, and only {len(export.keys)} are here. "
            "Save every page of /key/list."
        )
    if not (export.keys or export.teams):
        raise UserError(f"There are no keys or teams in {', '.join(map(str, files))}. {_HOW}")
    return export


def _replies(file: Path) -> Iterator[Any]:
    """One after another, as curl writes them when it is given several addresses."""
    try:
        content = file.read_bytes()
        text, end, decoder = content.decode(json.detect_encoding(content)), 0, json.JSONDecoder()
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            reply, end = decoder.raw_decode(text, space.end())
            yield reply
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror}. Check its name.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not JSON from LiteLLM: {error}. {_HOW}") from None


def _add(export: Export, reply: Any, file: Path) -> None:
    def listed(entries: object, shape: type[list[T]], what: str) -> list[T]:
        try:
            return msgspec.convert(entries, shape, strict=False)
        except msgspec.ValidationError as error:
            raise UserError(f"{file} has a list of {what} that cannot be read: {error}. {_HOW}") from None

    match reply:
        case {"keys": [str(), *_]}:
            raise UserError(f"{file} lists keys without their limits. Add return_full_object=true.")
        case {"keys": keys, **rest} if "team_id" not in rest:
            export.keys |= {each.token: each for each in listed(keys, list[Key], "keys")}
            if isinstance(count := rest.get("total_count"), int):
                export.key_count = max(export.key_count, count)
        case {"teams": teams} | (list() as teams):
            if isinstance(teams, list) and any(isinstance(it, dict) and "token" in it for it in teams):
                return _add(export, {"keys": teams}, file)  # taken out of their pages, as with jq
            export.teams |= {each.team_id: each for each in listed(teams, list[Team], "teams")}
        case {"data": models}:
            export.deployments += listed(models, list[ListedDeployment], "models")
        case {"error": _} | {"detail": _}:
            raise UserError(
                f"{file} holds an error from LiteLLM. Read it, and ask again with the master key."
            )
        case _:
            raise UserError(f"{file} is not a reply of /team/list, /key/list or /model/info. {_HOW}")
    return None
