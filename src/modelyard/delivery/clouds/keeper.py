"""Keeps one identity's credential fresh.

Invariants:
- The vendor's library is imported and called in a thread, one call at a time, however many requests wait.
- A credential is renewed in the background once half of its life is over. Only a request that has no
  usable one waits.
- The libraries' messages may quote tokens and secrets, so only an error's class and code are passed on.
"""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from functools import partial

from modelyard.config.identity import Cloud, CloudIdentity, how_to_install
from modelyard.delivery.clouds.credential import Credential, CredentialSource, NoCredential
from modelyard.protocols.errors import GatewayError

log = logging.getLogger(__name__)

_LONGEST_WAIT = 30.0
_PAUSE = 5.0  # between fetches, after a failure or a refusal
_MARGIN = 10.0  # for the request's journey
_NAMES: dict[Cloud, str] = {"aws": "AWS", "google": "Google", "azure": "Azure"}
_LIBRARY_LOGS = ("botocore", "google.auth", "google.oauth2", "azure", "msal")
_ERROR_CODE = re.compile(r"AADSTS\d+|\binvalid_(?:grant|client|scope|rapt)\b|(?<=error occurred \()\w+(?=\))")


def open_source(identity: CloudIdentity) -> CredentialSource:
    for name in _LIBRARY_LOGS:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if identity.cloud == "aws":
        from modelyard.delivery.clouds.aws import AwsSource

        return AwsSource(identity)
    if identity.cloud == "google":
        from modelyard.delivery.clouds.google import GoogleSource

        return GoogleSource(identity)
    from modelyard.delivery.clouds.azure import AzureSource

    return AzureSource(identity)


class Keeper:
    def __init__(
        self,
        identity: CloudIdentity,
        open_source: Callable[[CloudIdentity], CredentialSource] = open_source,
        now: Callable[[], float] = time.time,  # the monotonic clock stops while a laptop sleeps
    ) -> None:
        self._cloud = identity.cloud
        self._open_source = partial(open_source, identity)
        self._now = now
        self._source: CredentialSource | None = None
        self._credential: Credential | None = None
        self._failure = ""
        self._fetched_at = self._renew_at = self._expires_at = 0.0
        self._renewal: asyncio.Task[None] | None = None

    async def credential(self) -> Credential:
        """Raises GatewayError."""
        now = self._now()
        if self._renewal is None and now >= self._renew_at:
            self._renewal = asyncio.create_task(self._renew())
        if self._credential is not None and now < self._expires_at:
            return self._credential
        if self._renewal is not None:
            _, pending = await asyncio.wait([self._renewal], timeout=_LONGEST_WAIT)
            if pending:
                raise _unavailable(self._explain(f"there was no answer within {_LONGEST_WAIT:g} seconds"))
        if self._failure or self._credential is None:
            raise _unavailable(self._failure)
        return self._credential

    def note_refusal(self) -> None:
        """The credential may have been revoked, or replaced by a new login."""
        if not self._failure and self._now() >= self._fetched_at + _PAUSE:
            self._renew_at = 0.0

    async def _renew(self) -> None:
        try:
            fetched = await asyncio.to_thread(self._fetch)
        finally:
            self._renewal = None
        now = self._now()
        if isinstance(fetched, str):
            if fetched != self._failure:
                log.warning("%s", fetched)
            self._failure, self._renew_at = fetched, now + _PAUSE
        else:
            self._credential, self._failure, self._fetched_at = fetched, "", now
            self._expires_at = now + fetched.lifetime - _MARGIN
            self._renew_at = min(now + fetched.lifetime / 2, self._expires_at)

    def _fetch(self) -> Credential | str:
        """The credential, or why there is none."""
        try:
            self._source = self._source or self._open_source()
        except ImportError:
            return f"{_NAMES[self._cloud]} credentials need a library. {how_to_install(self._cloud)}"
        try:
            return self._source.fetch()
        except Exception as error:
            code = _ERROR_CODE.search(str(error))
            reason = type(error).__name__ + (f", {code[0]}" if code else "")
            message = self._explain(str(error) if isinstance(error, NoCredential) else reason)
            self._source = None  # so that a new login or an edited file is seen
            return message

    def _explain(self, reason: str) -> str:
        remedy = self._source.remedy if self._source else ""
        return f"The gateway could not get {_NAMES[self._cloud]} credentials ({reason}). {remedy}".strip()


def _unavailable(message: str) -> GatewayError:
    return GatewayError(503, "cloud_credentials_unavailable", message)
