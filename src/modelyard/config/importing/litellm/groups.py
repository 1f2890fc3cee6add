"""LiteLLM's groups, aliases and fallbacks as `model_groups`. A name that needs no group gets none."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from modelyard.base.patterns import closest_pattern
from modelyard.config.importing.litellm.deployments import LiteLLMDeployment
from modelyard.config.importing.litellm.variables import escaped
from modelyard.config.importing.source import Settings

# None spreads by weight.
_ALGORITHMS: dict[str, dict[str, Any] | None] = {
    "simple-shuffle": None,
    "least-busy": {"type": "multi_factor", "multi_factor": {"weights": {"load": 1}}},
    "cost-based-routing": {"type": "multi_factor", "multi_factor": {"weights": {"cost": 1}}},
    "latency-based-routing": {"type": "multi_factor", "multi_factor": {"weights": {"latency": 1}}},
    "usage-based-routing": None,
    "usage-based-routing-v2": None,
}


class _Chain(NamedTuple):
    """A name's fallbacks, and where they were written."""

    targets: list[str]
    holder: Settings
    key: str


def name_models(deployments: list[LiteLLMDeployment]) -> dict[str, list[LiteLLMDeployment]]:
    """Gives each deployment a name of its own, and returns them by group."""
    groups: dict[str, list[LiteLLMDeployment]] = {}
    for each in deployments:
        if "*" in each.group and each.group in groups:
            each.entry.lose(
                "model_name", "a pattern has one deployment here, so only its first is carried over"
            )
        else:
            groups.setdefault(each.group, []).append(each)
    taken = set(groups)
    for group, members in groups.items():
        providers = Counter(each.backend["provider"] for each in members)
        for number, each in enumerate(members, 1):
            provider = each.backend["provider"]
            is_telling = providers[provider] == 1 and not provider.endswith("-compatible")
            label = provider if is_telling else number
            each.name = group if len(members) == 1 else _unused(f"{group}-{label}", taken)
    return groups


def _unused(name: str, taken: set[str]) -> str:
    candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    taken.add(free := next(each for each in candidates if each not in taken))
    return free


class Groups:
    def __init__(
        self, members: dict[str, list[LiteLLMDeployment]], router: Settings, module: Settings
    ) -> None:
        self._members = members
        self._patterns = [name for name in members if "*" in name]
        self._algorithm = _algorithm(router)
        self._cooldown = _first_holder("cooldown_time", router, module).number("cooldown_time")
        self._aliases = self._read_aliases(router, module)
        self._chains = self._read_chains(router, module)
        self._taken = {*members, *self._aliases, *(each.name for group in members.values() for each in group)}

    def convert(self, cache: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
        groups: dict[str, dict[str, Any]] = {}
        later_tiers: dict[str, list[str]] = {}
        names = dict.fromkeys([*self._members, *self._aliases, *self._chains])
        for name in (each for each in names if "*" not in each):
            target = self._aliases.get(name, name)
            if target not in self._members:  # a pattern serves it
                groups[name], later_tiers[name] = {"models": [target]}, []
                continue
            first, *later = _tiers(self._members[target])
            groups[name] = self._group(first)
            later_tiers[name] = [
                tier[0].name if len(tier) == 1 else self._subgroup(name, tier, groups) for tier in later
            ]
        steps = {name: [*tiers, *self._fallbacks(name)] for name, tiers in later_tiers.items()}
        for name in steps:
            groups[name]["fallbacks"] = _in_litellms_order(name, steps)
        return {
            name: {key: group.get(key) for key in ("models", "fallbacks", "algorithm", "cooldown")}
            | {"response_cache": cache}
            for name, group in groups.items()
            if group["models"] != [name] or group["fallbacks"] or cache
        }

    def _group(self, members: list[LiteLLMDeployment]) -> dict[str, Any]:
        algorithm = self._algorithm if len(members) > 1 else None
        weights = [1] * len(members) if algorithm else _weights(members)
        cooldown = max(
            (each.cooldown for each in members if each.cooldown is not None), default=self._cooldown
        )
        return {
            "models": [
                each.name if weight == 1 else {"model": each.name, "weight": weight}
                for each, weight in zip(members, weights, strict=True)
            ],
            "algorithm": algorithm,
            "cooldown": None if cooldown is None else f"{cooldown:g}s",
        }

    def _subgroup(self, name: str, tier: list[LiteLLMDeployment], groups: dict[str, dict[str, Any]]) -> str:
        subgroup = _unused(f"{name}-order-{tier[0].order or 0:g}", self._taken)
        groups[subgroup] = self._group(tier)
        return subgroup

    def _fallbacks(self, name: str) -> list[str]:
        chains = (self._chains.get(each) for each in (name, self._aliases.get(name, name), "*"))
        return next((chain for chain in chains if chain is not None), [])

    def _is_served(self, name: str) -> bool:
        return "*" not in name and (
            name in self._members or closest_pattern(name, self._patterns) is not None
        )

    def _read_aliases(self, router: Settings, module: Settings) -> dict[str, str]:
        aliases: dict[str, str] = {}
        for section in (module.section("model_alias_map"), router.section("model_group_alias")):
            for alias in section:
                is_long = isinstance(section.take(alias), dict)
                written = section.section(alias).text("model") if is_long else section.text(alias)
                target = escaped(written or "")
                if "*" in alias or not self._is_served(target):
                    section.lose(alias, f'its target "{target}" is not one model of this file')
                elif alias in self._members and alias != target:
                    section.lose(alias, "a model has this alias's name too", "Rename one.")
                else:
                    aliases[escaped(alias)] = target
        return aliases

    def _read_chains(self, router: Settings, module: Settings) -> dict[str, list[str]]:
        chains: dict[str, list[str]] = {}
        for name, chain in _written_chains(_first_holder("fallbacks", router, module), "fallbacks"):
            if self._has_a_model(name, chain):
                chains.setdefault(name, self._known_targets(chain))
        holder = _first_holder("default_fallbacks", router, module)
        if targets := [*map(escaped, holder.texts("default_fallbacks"))]:
            chains.setdefault("*", self._known_targets(_Chain(targets, holder, "default_fallbacks")))
        holder = _first_holder("context_window_fallbacks", router, module)
        for name, chain in _written_chains(holder, "context_window_fallbacks"):
            if self._has_a_model(name, chain):
                chains[name] = [*chains.get(name, chains.get("*", [])), *self._known_targets(chain)]
                holder.lose(
                    "context_window_fallbacks",
                    "these became ordinary fallbacks, which also answer when a model fails otherwise",
                )
        if chains.get("*"):
            for pattern in self._patterns:
                self._members[pattern][0].entry.lose(
                    "model_name", "a pattern does not take the default fallbacks"
                )
        return chains

    def _has_a_model(self, name: str, chain: _Chain) -> bool:
        if name == "*" or name in self._aliases or self._is_served(name):
            return True
        chain.holder.lose(chain.key, f'these fallbacks are left out: "{name}" is not one model of this file')
        return False

    def _known_targets(self, chain: _Chain) -> list[str]:
        known = []
        for target in chain.targets:
            if target in self._aliases or self._is_served(target):
                known.append(target)
            else:
                chain.holder.lose(chain.key, f'the fallback "{target}" is not one model of this file')
        return known


def _first_holder(key: str, first: Settings, second: Settings) -> Settings:
    if key in first and key in second:
        second.lose(key, "router_settings has this too, and only that one is carried over")
    return first if key in first else second


def _written_chains(holder: Settings, key: str) -> Iterator[tuple[str, _Chain]]:
    written = holder.take(key)
    if isinstance(written, list) and all(isinstance(each, str) for each in written):
        yield "*", _Chain([*map(escaped, written)], holder, key)
        return
    for entry in [holder.section(key)] if isinstance(written, dict) else holder.sections(key):
        for name in entry:
            yield escaped(name), _Chain([*map(escaped, entry.texts(name))], entry, name)


def _algorithm(router: Settings) -> dict[str, Any] | None:
    strategy = router.text("routing_strategy") or "simple-shuffle"
    if strategy not in _ALGORITHMS or strategy.startswith("usage-based"):
        router.lose("routing_strategy", "requests are spread by weight instead, within each model's limits")
    return _ALGORITHMS.get(strategy)


def _tiers(members: list[LiteLLMDeployment]) -> list[list[LiteLLMDeployment]]:
    def rank(deployment: LiteLLMDeployment) -> float:
        return math.inf if deployment.order is None else deployment.order

    return [[*tier] for _, tier in itertools.groupby(sorted(members, key=rank), rank)]


def _weights(members: list[LiteLLMDeployment]) -> list[float]:
    """A deployment that lacks what the others are weighed by gets no share, as in LiteLLM."""
    for measure in ("weight", "rpm", "tpm"):
        shares = [each.shares[measure] for each in members if measure in each.shares]
        if any(shares) and len(shares) == len(members) > 1:
            divisor = math.gcd(*map(int, shares)) if all(each == int(each) for each in shares) else 1
            return [each / divisor for each in shares]
    return [1] * len(members)


def _in_litellms_order(name: str, steps: dict[str, list[str]]) -> list[str]:
    """LiteLLM tries a fallback's own fallbacks next. A group tries them last, unless it lists them."""
    seen, waiting = {name: None}, steps[name][::-1]
    while waiting:
        if (step := waiting.pop()) not in seen:
            seen[step] = None
            waiting += steps.get(step, [])[::-1]
    whole, own = [*seen][1:], [each for each in dict.fromkeys(steps[name]) if each != name]
    return own if whole[: len(own)] == own and (len(own) == len(whole) or len(own) == 1) else whole
