"""`global.services.ratelimit`."""

from typing import Literal

from pydantic import Field

from modelyard.base.limits import Quota
from modelyard.config.report import Report
from modelyard.config.schema.access import Listener
from modelyard.config.schema.section import EMPTY, Name, Section, check_unique

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


class Allowance(Section):
    """What may be used in each unit of time. 0 is no limit."""

    refuses_unknown_keys = True

    requests_per_unit: int = Field(default=0, ge=0)
    tokens_per_unit: int = Field(default=0, ge=0)
    unit: Literal["second", "minute", "hour", "day"] = "minute"

    def quota(self, name: str) -> Quota:
        return Quota(name, self.requests_per_unit, self.tokens_per_unit, _SECONDS[self.unit])

    def check(self, report: Report) -> None:
        if not (self.requests_per_unit or self.tokens_per_unit):
            report.warning("this limits nothing", "Set requests_per_unit or tokens_per_unit above 0.")


class Match(Section):
    """Every field that is set must match. `*` stands for any text."""

    user: str = ""
    group: str = ""
    model: str = ""


class RateLimitRule(Allowance):
    name: Name
    match: Match = EMPTY

    def check(self, report: Report) -> None:
        super().check(report)
        knows_users = any(each.knows_users for each in report.sections(Listener))
        if {self.match.user, self.match.group} - {"", "*"} and not knows_users:
            report.at("match").warning(
                "no listener trusts identity headers, so this matches nobody", "Set identity.trust_headers."
            )


class Limiter(Section):
    type: Literal["local-limiter", "envoy-ratelimit"] = "local-limiter"
    rules: tuple[RateLimitRule, ...] = ()
    # Settings of an Envoy rate limit service.
    address: str = ""
    domain: str = ""

    def check(self, report: Report) -> None:
        check_unique([rule.name for rule in self.rules], report.at("rules"))


class RateLimits(Section):
    refuses_unknown_keys = True

    fail_open: bool = False
    providers: tuple[Limiter, ...] = ()

    def check(self, report: Report) -> None:
        for index, provider in enumerate(self.providers):
            if provider.type == "envoy-ratelimit":
                place = report.at("providers", index)
                (place.warning if self.fail_open else place.strict)(
                    "an Envoy rate limit service is not supported, so its limits would not be kept",
                    "Write them as the rules of a local-limiter.",
                )
