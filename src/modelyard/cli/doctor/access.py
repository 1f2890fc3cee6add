"""Whether the gateway can listen, who can get in, and whether it can keep its state."""

import asyncio
import contextlib
import ipaddress
import shutil
import tempfile
from collections.abc import Iterator

import psutil

from modelyard.accounting.keyring import Keyring, StoredKeys
from modelyard.base.allowed_names import AllowedNames
from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError
from modelyard.base.sizes import readable_size
from modelyard.cli.doctor import Finding
from modelyard.cli.doctor.certificates import certificate_problem
from modelyard.config.specs import Config
from modelyard.server.access.guard import OPEN_UP, Guard
from modelyard.server.http.listener import bind
from modelyard.stores.access.keys import SqliteKeys
from modelyard.stores.usage import UsageStore

_LEAST_FREE = 2**30


def check_ports(config: Config) -> Iterator[Finding]:
    for listener in config.document.listeners:
        place = f"{listener.address}:{listener.port}"
        try:
            if listener.tls and (problem := certificate_problem(listener.tls)):
                yield "error", problem
        except UserError as error:
            yield "error", str(error)
        try:
            bind(listener).close()
            yield "ok", f"{place} is free."
        except UserError as error:
            pid, words = _holder(listener.port)
            if "serve" in words and any("modelyard" in word for word in words[:3]):
                yield "ok", f"{place} is served by modelyard (process {pid})."
            else:
                yield "error", f"{error} It is held by {words[0]} (process {pid})." if words else str(error)


def check_keys(config: Config) -> list[Finding]:
    try:
        stored = asyncio.run(_read_keys(config))
    except UserError as error:
        return [("error", str(error))]
    return [*_check_listeners(config, stored), *_check_terms(config, stored)]


def check_storage() -> Iterator[Finding]:
    folder = state_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        asyncio.run(_read_usage())
    except OSError as error:
        yield "error", f"{folder} cannot be written: {error.strerror}. Mend that, or set MODELYARD_HOME."
    except UserError as error:
        yield "error", str(error)
    else:
        free = shutil.disk_usage(folder).free
        text = f"{folder} has {readable_size(free)} free."
        yield (
            ("ok", text) if free >= _LEAST_FREE else ("warning", f"{text} Make room, or usage will be lost.")
        )


def _check_listeners(config: Config, stored: StoredKeys) -> Iterator[Finding]:
    document, needs_keys = config.document, False
    for listener in document.listeners:
        guard, place = Guard(document, listener, stored), f"{listener.address}:{listener.port}"
        needs_keys |= guard.has_inference_keys
        if document.security.profile == "trusted_lan" and not listener.api_keys:
            fact = f"{place} serves the local network without a key"
            remedy = "so a key's limits are easy to avoid. Set security.profile: secure."
            yield ("warning", f"{fact}, {remedy}") if stored.in_force else ("ok", f"{fact}.")
        elif guard.has_inference_keys:
            yield "ok", f"{place} needs a key."
        elif _is_loopback(listener.address):
            yield "ok", f"{place} serves this machine, with no key."
        else:
            yield "warning", f"{place} has no keys, so other machines are refused. {OPEN_UP}"
    if needs_keys and not document.auth.admin_keys and not any(key.terms.admin for key in stored.in_force):
        remedy = "Run `modelyard keys new NAME --admin`."
        yield "warning", f"There is no admin key, which other machines need for the dashboard. {remedy}"


def _check_terms(config: Config, stored: StoredKeys) -> Iterator[Finding]:
    holders = (*(key.terms for key in stored.in_force), *stored.teams.values())
    budgeted = [(it, AllowedNames.of(it.models or ["*"])) for it in holders if it.budget is not None]
    for model in config.models.values():
        allowed = [terms for terms, names in budgeted if model.name in names]
        if allowed and model.pricing and model.pricing.is_missing:
            fact = f'"{model.name}" has no known price, so keys with a budget cannot use it.'
            yield "warning", f"{fact} Give it pricing."
        for terms in allowed:
            if model.pricing and terms.budget_currency != model.pricing.currency:
                fact = f'The {terms.kind} "{terms.name}" cannot use "{model.name}"'
                yield (
                    "warning",
                    f"{fact}, which is priced in another currency. Price it in {terms.budget_currency}.",
                )


async def _read_keys(config: Config) -> StoredKeys:
    keyring = Keyring(SqliteKeys())
    try:
        await keyring.choose_store(config.document, serves=False)
        await keyring.refresh()
    finally:
        await keyring.close()
    return keyring.keys


async def _read_usage() -> None:
    store = UsageStore()
    try:
        await store.recent()
    finally:
        await store.close()


def _holder(port: int) -> tuple[int | None, list[str]]:
    """The PID and command line of the process that listens on the port, if they can be read."""
    with contextlib.suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.pid and each.laddr and each.laddr.port == port:
                return each.pid, psutil.Process(each.pid).cmdline()
    return None, []


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
