"""LiteLLM's keys and teams as ours. Both store a key's SHA-256, so clients keep their secrets."""

import re
import unicodedata
from collections import Counter
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from modelyard.config.importing.litellm.allowed_models import AllowedModels
from modelyard.config.importing.litellm.key_export import Export, Holder, Key, Limits, Team

_SESSIONS_TEAM = "litellm-dashboard"
_ANY_MODEL = {"*", "all-proxy-models", "all-team-models"}
_MODEL_ROUTES = {"llm_api_routes", "openai_routes"}
_DURATION_WORDS = {"hourly": "1h", "daily": "1d", "weekly": "7d", "monthly": "30d"}
_DAYS_PER = {"s": 1 / 86400, "m": 1 / 1440, "h": 1 / 24, "d": 1, "w": 7, "mo": 30}
# LiteLLM also resets these at midnight, on Monday and on the first of the month.
_PERIODS = {30: "month", 7: "week", 1: "day"}
_OTHER_LIMITS = ("tpd_limit", "max_parallel_requests", "model_max_budget", "budget_limits")
_IN_METADATA = ("guardrails", "model_rpm_limit", "model_tpm_limit")


class RosterConversion:
    """`teams` and `keys` are as the control API imports them. `notes` lists names by what befell them."""

    def __init__(self, export: Export) -> None:
        self._allowed, self._now = AllowedModels(export.deployments), datetime.now(UTC)
        self.notes: dict[str, list[str]] = {}
        self._team_names = _team_names(export)
        self._teams = {
            team_id: converted
            for team_id, team in export.teams.items()
            if team_id != _SESSIONS_TEAM and (converted := self._team(team))
        }
        self.teams = [*self._teams.values()]
        keys = (each for each in export.keys.values() if each.team_id != _SESSIONS_TEAM)
        self.keys = [converted for each in keys if (converted := self._key(each))]

    def _note(self, message: str, name: str) -> None:
        self.notes.setdefault(message, []).append(name)

    def _team(self, team: Team) -> dict[str, Any] | None:
        name = self._team_names[team.team_id]
        if reason := _why_not_imported(team):
            self._note(f"Teams left out, {reason}", name)
            return None
        if any(_has_limits(each.litellm_budget_table) for each in team.team_memberships or ()):
            self._note("NOT ENFORCED: the limits of each member. Give their keys a budget", name)
        if team.litellm_model_table and team.litellm_model_table.model_aliases not in (None, {}, "{}"):
            self._note("Not carried over: the team's own model aliases. Add them to model_groups", name)
        return self._with_terms(name, team, Limits())

    def _key(self, key: Key) -> dict[str, Any] | None:
        name = _as_name(key.key_alias) or _as_name(key.user_id) or f"key-{key.token[:12]}"
        if reason := _why_not_imported(key) or self._why_key_is_not_imported(key):
            self._note(f"Keys left out, {reason}", name)
            return None
        if _has_limits(key.user) or (key.user and self._models(key.user) and not key.team_id):
            self._note("NOT ENFORCED: the limits of the key's user. Give the key its own", name)
        if key.aliases:
            self._note("Not carried over: the key's own model aliases. Add them to model_groups", name)
        converted = self._with_terms(name, key, key.litellm_budget_table or Limits())
        converted["terms"] |= {
            "team": self._team_names[key.team_id] if key.team_id else None,
            "expires_at": int(_in_utc(key.expires).timestamp()) if key.expires else None,
        }
        return converted | {"sha256": key.token, "hint": (key.key_name or "").rpartition("...")[2][-4:]}

    def _why_key_is_not_imported(self, key: Key) -> str | None:
        """A key is never let in without a restriction on who may use it, or for what."""
        if key.deleted_at or (key.expires and _in_utc(key.expires) <= self._now):
            return "as they are expired or deleted"
        if key.team_id and key.team_id not in self._teams:
            return "as their team is left out, or is not in these files"
        if key.allowed_ips:
            return "as a key cannot be limited to addresses here"
        if key.allowed_routes and _MODEL_ROUTES.isdisjoint(key.allowed_routes):
            return "as a key cannot be limited to routes here"
        if key.litellm_budget_table and _allows_nothing(key.litellm_budget_table):
            return "as their rate limit is 0"
        return None

    def _with_terms(self, name: str, holder: Holder, named_budget: Limits) -> dict[str, Any]:
        lost = [it for it in _OTHER_LIMITS if getattr(holder, it) or getattr(named_budget, it)]
        lost += [it for it in _IN_METADATA if (holder.metadata or {}).get(it)]
        lost += ["the organization's limits"] * bool(holder.organization_id)
        for setting in lost:
            self._note(f"NOT ENFORCED: {setting}", name)
        budget, spent = self._budget(name, holder, named_budget)
        terms = {
            "name": name,
            "models": self._models(holder),
            "requests_per_minute": holder.rpm_limit or named_budget.rpm_limit or 0,
            "tokens_per_minute": holder.tpm_limit or named_budget.tpm_limit or 0,
        }
        return {"terms": terms | budget, "spent": spent}

    def _models(self, holder: Holder) -> list[str] | None:
        if not holder.models or not _ANY_MODEL.isdisjoint(holder.models):
            return None
        return self._allowed.of(holder.models)

    def _budget(self, name: str, holder: Holder, named: Limits) -> tuple[dict[str, Any], float]:
        """The budget's terms, and what has been spent in its present period."""
        amount = named.max_budget if holder.max_budget is None else holder.max_budget
        duration = holder.budget_duration or named.budget_duration
        if amount is None:
            return {}, 0.0
        resets_at = holder.budget_reset_at or named.budget_reset_at
        is_past = duration and resets_at and _in_utc(resets_at) <= self._now
        spent = 0.0 if is_past else max(holder.spend or 0.0, 0.0)
        if not duration:
            return {"budget": amount, "budget_period": "total"}, spent
        days = _days_in(duration)
        if days in _PERIODS:
            return {"budget": amount, "budget_period": _PERIODS[int(days)]}, spent
        ours = next((each for each in _PERIODS if each < days), 1)
        self._note(f"Changed: a budget for {duration[:20]} is now its share of each {_PERIODS[ours]}", name)
        return {"budget": round(amount * ours / days, 6), "budget_period": _PERIODS[ours]}, 0.0


def _why_not_imported(holder: Holder) -> str | None:
    if holder.blocked:
        return "as they are blocked"
    if _allows_nothing(holder):
        return "as their rate limit is 0"
    if holder.access_group_ids and not holder.models:
        return "as their models are given by access_group_ids. List their models in LiteLLM first"
    return None


def _allows_nothing(limits: Limits) -> bool:
    """Here a limit of 0 would be no limit."""
    return 0 in (limits.rpm_limit, limits.tpm_limit)


def _has_limits(limits: Limits | None) -> bool:
    return limits is not None and (limits.max_budget, limits.rpm_limit, limits.tpm_limit) != (None,) * 3


def _days_in(duration: str) -> float:
    """LiteLLM takes a duration that it cannot read as one day."""
    text = duration.strip().lower()
    match = re.match(r"([0-9]{1,9})(mo|[smhdw])", _DURATION_WORDS.get(text, text))
    return (round(int(match[1]) * _DAYS_PER[match[2]], 9) or 1) if match else 1


def _team_names(export: Export) -> dict[str, str]:
    """By ID. Aliases need not be unique, and teams that share one must not share a budget."""
    names = {it: _as_name(team.team_alias) or _as_name(it) or "team" for it, team in export.teams.items()}
    counts = Counter(names.values())
    return {
        it: name if counts[name] == 1 else f"{name[:55]}-{sha256(it.encode()).hexdigest()[:8]}"
        for it, name in names.items()
    }


def _as_name(text: str | None) -> str:
    return re.sub(r"[^\w.@+]+", "-", unicodedata.normalize("NFC", text or "")).lstrip(".@+-")[:64].rstrip("-")


def _in_utc(moment: datetime) -> datetime:
    return moment.replace(tzinfo=moment.tzinfo or UTC)
