"""What a SemanticRouter's pod tells the operator: whether the mounted config and Secrets are in force.

Every gateway imports this, so it imports no other module of this package.
"""

import asyncio
import contextlib
import hashlib
import hmac
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from modelyard.base.problems import UserError
from modelyard.config.yaml.environment import REFERENCE

REPORT_PATH = "/ready/config"
TOKEN_VARIABLE = "MODELYARD_OPERATOR_TOKEN"  # lets the operator, which has no key, read the report
SECRETS_VARIABLE = "MODELYARD_SECRETS_FOLDER"  # holds the present value of each variable that a Secret fills


class PodReport(NamedTuple):
    config: str = ""  # the mounted file's digest, once the gateway has taken or refused it
    refusal: str = ""
    has_old_secrets: bool = False


def digest_of(config: bytes) -> str:
    return hashlib.sha256(config).hexdigest()


class PodReporter:
    """Does nothing in a gateway that the operator did not start."""

    def __init__(self) -> None:
        self._token, self._secrets = os.environ.get(TOKEN_VARIABLE, ""), os.environ.get(SECRETS_VARIABLE)
        self._file: Path | None = None
        self._outcome = PodReport()

    @contextlib.asynccontextmanager
    async def loading(self, file: Path | None) -> AsyncIterator[None]:
        """Notes how the block, which puts `file` in force, ends."""
        if not (self._token and file):
            yield
            return
        is_reload, self._file, self._outcome = self._file is not None, file, PodReport()
        content = await asyncio.to_thread(file.read_bytes)
        # An old pod shares the file with its successors, and must not serve it with a secret left empty.
        names = {each["name"] for each in REFERENCE.finditer(content.decode(errors="replace"))}
        if is_reload and any(name and name not in os.environ for name in names):
            raise UserError("It needs a secret that only new pods have.")
        try:
            yield
        except Exception as error:
            self._outcome = PodReport(digest_of(content), str(error) or repr(error))
            raise
        self._outcome = PodReport(digest_of(content))

    def admits(self, authorization: bytes) -> bool:
        return bool(self._token) and hmac.compare_digest(authorization, f"Bearer {self._token}".encode())

    def report(self) -> PodReport:
        """Reads files, so call it in a thread."""
        outcome = self._outcome
        if self._file is None or digest_of(self._file.read_bytes()) != outcome.config:
            outcome = PodReport()
        entries = Path(self._secrets).glob("MODELYARD_*") if self._secrets else ()
        is_old = any(os.fsdecode(each.read_bytes()) != os.environ.get(each.name) for each in entries)
        return outcome._replace(has_old_secrets=is_old)
