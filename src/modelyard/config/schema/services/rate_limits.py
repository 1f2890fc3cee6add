"""`global.services.ratelimit`."""

from typing import Annotated, Literal

from pydantic import Field

from modelyard.base.limits import Quota
from modelyard.config.report import Report
from modelyard.config.schema.access import Listener
from modelyard.config.schema.section import EMPTY, Name, NoEffect, Section, check_unique

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


class Allowance(Section):
    """What may be used in each unit of time. 0 is no limit."""

    refuses_unknown_keys = True

    requests_per_unit: int = Field(default=0, ge=0)
    """The most requests in each `unit`; 0 is no limit."""
    tokens_per_unit: int = Field(default=0, ge=0)
    """The most input and output tokens in each `unit`; 0 is no limit. The request that crosses the limit is
    served whole, and the next gets 429."""
    unit: Literal["second", "minute", "hour", "day"] = "minute"
    """The length of the window, which opens with its first request and outlives restarts."""

    def quota(self, name: str) -> Quota:
        return Quota(name, self.requests_per_unit, self.tokens_per_unit, _SECONDS[self.unit])

    def check(self, report: Report) -> None:
        if not (self.requests_per_unit or self.tokens_per_unit):
            report.warning("this limits nothing", "Set requests_per_unit or tokens_per_unit above 0.")


class Match(Section):
    """Every field that is set must match. `*` stands for any text."""

    user: str = ""
    """The user's ID, from a listener with `identity.trust_headers`. Unset, any user matches."""
    group: str = ""
    """One of the user's groups, from a listener with `identity.trust_headers`. Unset, any matches."""
    model: str = ""
    """The requested name, or any model that routing, fallback or a graph calls. Unset, any model matches."""


class RateLimitRule(Allowance):
    name: Name
    """A unique name, under which the rule's counts are stored."""
    match: Match = EMPTY
    """The requests that the rule applies to. Every key that is set must match, and `*` stands for any text.
    Unset, the rule applies to all."""

    def check(self, report: Report) -> None:
        super().check(report)
        knows_users = any(each.knows_users for each in report.sections(Listener))
        if {self.match.user, self.match.group} - {"", "*"} and not knows_users:
            report.at("match").warning(
                "no listener trusts identity headers, so this matches nobody", "Set identity.trust_headers."
            )


class Limiter(Section):
    type: Literal["local-limiter", "envoy-ratelimit"] = "local-limiter"
    """`local-limiter` enforces `rules`. `envoy-ratelimit` is not supported: it is an error, or a warning with
    `fail_open`."""
    rules: tuple[RateLimitRule, ...] = ()
    """Every rule that matches applies. Each counts separately for each user, or for each key where no user is
    known."""
    address: Annotated[str, NoEffect()] = ""
    """The address of an Envoy rate limit service. Has no effect, and gives a warning."""
    domain: Annotated[str, NoEffect()] = ""
    """The domain of an Envoy rate limit service. Has no effect, and gives a warning."""

    def check(self, report: Report) -> None:
        check_unique([rule.name for rule in self.rules], report.at("rules"))


class RateLimits(Section):
    refuses_unknown_keys = True

    fail_open: bool = False
    """While Valkey is unreachable, serve requests without rate limits, and hold budgets to what this process
    knows. Otherwise such requests get 503."""
    providers: tuple[Limiter, ...] = ()
    """The limiters, each with its rules."""

    def check(self, report: Report) -> None:
        for index, provider in enumerate(self.providers):
            if provider.type == "envoy-ratelimit":
                place = report.at("providers", index)
                (place.warning if self.fail_open else place.strict)(
                    "an Envoy rate limit service is not supported, so its limits would not be kept",
                    "Write them as the rules of a local-limiter.",
                )
