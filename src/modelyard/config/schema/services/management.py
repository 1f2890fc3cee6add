"""`global.services.management_api`. The control API here is on the ordinary listeners, under `auth`."""

from typing import Literal

from modelyard.config.report import Report
from modelyard.config.schema.access import Auth
from modelyard.config.schema.section import EMPTY, Unread


class ManagementAuth(Unread):
    mode: Literal["disabled", "bearer"] = "disabled"
    """`bearer` is an error while `auth.admin_keys` is empty, because the tokens in this block are not
    checked."""


class ManagementApi(Unread):
    auth: ManagementAuth = EMPTY
    """Not used to authenticate anyone. List the tokens under `auth.admin_keys`."""

    def check(self, report: Report) -> None:
        if self.auth.mode == "bearer" and not report.section(Auth).admin_keys:
            report.at("auth").error(
                "these tokens are not checked, which would leave the control API less guarded",
                "List them under auth.admin_keys.",
            )
        else:
            report.warning(
                "this has no effect: the control API is at /router/v1/ on the ordinary listeners",
                "Remove it.",
            )
