"""A gateway behind its listeners, from start through reloads to drain."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from modelyard.accounting.budget_alerts import BudgetAlerts
from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError
from modelyard.config.load import Overlay
from modelyard.config.schema.access import Listener
from modelyard.config.specs import Config
from modelyard.gateway.gateway import Gateway
from modelyard.server.control import ControlApi
from modelyard.server.door import Door
from modelyard.server.http.listener import Entrance, HttpListener, bind, load_certificate
from modelyard.server.options import ServeOptions
from modelyard.server.settings_audit import SettingsAudit
from modelyard.server.state import RouteState
from modelyard.stores.access.audit import Actor
from modelyard.stores.state_locks import serving_from
from modelyard.telemetry.logs import configure_logs

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2

_Stamp = tuple[int, int, int] | None


class Front:
    """How requests reach a service. This one binds plain sockets; workers and Envoy have their own."""

    def listener(self, settings: Listener, door: Door, stack: contextlib.AsyncExitStack) -> Entrance:
        """Claim the listener's port, until `stack` closes."""
        return HttpListener(settings, stack.enter_context(bind(settings)), door)

    async def start(self, service: "Service", stack: contextlib.AsyncExitStack) -> None:
        """The gateway is running and its listeners are open. What goes on `stack` ends before they do."""

    async def reloaded(self, service: "Service") -> None:
        """A new config or certificate is serving. No other reload starts until this returns."""

    async def drain(self, timeout: float) -> None:
        """Stop taking requests, and give running ones this long."""


class Service:
    def __init__(
        self, options: ServeOptions, gateway: Gateway | None = None, front: Front | None = None
    ) -> None:
        self.options = options
        self.gateway = gateway or Gateway()
        self.front = front or Front()
        self.state = RouteState(self.gateway)
        self.control = ControlApi(self)
        self.listeners: list[Entrance] = []
        self.before_opening: Callable[[], None] = lambda: None  # called before any request can come
        self.editing = asyncio.Lock()
        self.refusal: Exception | None = None  # why the file on disk is not the one that serves
        self._reloading = asyncio.Lock()
        self._settings_audit = SettingsAudit(options.file)
        self._overlay: Overlay | None = None
        self._seen: dict[Path, _Stamp] = {}

    @property
    def config(self) -> Config:
        return self.gateway.snapshot.config

    @property
    def addresses(self) -> list[tuple[str, int]]:
        return [(each.host, each.port) for each in self.listeners]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve for the length of the block. Leaving it ends running requests, unless they were drained."""
        async with contextlib.AsyncExitStack() as stack:
            await asyncio.to_thread(stack.enter_context, serving_from(state_folder()))
            async with self.state.pod_reporter.loading(self.options.config_file):
                config = await asyncio.to_thread(self._load)  # a later refusal ends the process
            document = config.document
            # Ports first: a second gateway should fail before it loads anything.
            for settings in document.listeners:
                door = Door(
                    self.gateway, self.state, document, settings, self.control.owner_token, self.control.serve
                )
                self.listeners.append(self.front.listener(settings, door, stack))
            stack.push_async_callback(self.gateway.stop)
            stack.push_async_callback(self.state.close)
            stack.push_async_callback(self.control.close)
            await self.gateway.apply(config)
            self.state.start()
            if document.global_.router.config_source == "kubernetes":
                from modelyard.kube.source import following_resources

                await stack.enter_async_context(following_resources(self.apply_file))
            self._start_reporting(stack)
            await self.gateway.keyring.wait_for_replicas()
            self.before_opening()
            for listener in self.listeners:
                await listener.open()
                stack.push_async_callback(listener.drain, 0)
            configure_logs(document.logging)
            watcher = asyncio.create_task(self._watch_files())
            stack.push_async_callback(asyncio.wait, [watcher])
            stack.callback(watcher.cancel)
            await self.front.start(self, stack)
            yield

    async def warm_up(self) -> None:
        """Build the control API now, so that the first visit to the dashboard need not wait for it."""
        await self.control.prepare()

    async def drain(self) -> None:
        timeout = self.config.document.limits.drain_timeout
        await asyncio.gather(
            self.front.drain(timeout), *(listener.drain(timeout) for listener in self.listeners)
        )

    async def reload(self) -> bool:
        """Apply the file as it is now. A bad one is reported, and the old config serves on."""
        try:
            await self.apply_file()
        except (UserError, OSError) as error:
            log.error("The new config was refused, and the old one serves on.\n%s", error)
            self.refusal = error
        except Exception:
            log.exception("The new config could not be applied, and the old one serves on.")
            self.refusal = UserError("It could not be applied. The gateway's log says why.")
        else:
            return True
        await self._renew_certificates()
        return False

    async def _renew_certificates(self) -> None:
        """A mistake in the config must not keep a certificate in use until it expires."""
        async with self._reloading:
            is_renewed = "SSL_CERT_FILE" in os.environ  # which Envoy reads again only when it is told to
            for running, settings in zip(self.listeners, self.config.document.listeners, strict=True):
                if settings.tls:
                    try:
                        await asyncio.to_thread(load_certificate, settings.tls, running.tls)
                    except UserError as error:
                        log.error("The old certificate serves on. %s", error)
                        return
                    is_renewed = True
            if is_renewed:
                await self.front.reloaded(self)

    async def apply_file(self, overlay: Overlay | None = None, *, actor: Actor | None = None) -> Config:
        """An overlay that is accepted also applies to later reloads."""
        async with self._reloading, self.state.pod_reporter.loading(self.options.config_file):
            is_from_cluster, overlay = overlay is not None, overlay or self._overlay
            config = await asyncio.to_thread(self._load_again, overlay)
            await self.gateway.apply(config)
            self._overlay, self.refusal = overlay, None
            for listener, settings in zip(self.listeners, config.document.listeners, strict=True):
                listener.door.configure(config.document, settings)
            configure_logs(config.document.logging)
            log.info("Reloaded the config (version %d).", self.gateway.snapshot.version)
            await self.front.reloaded(self)
            actor = actor or (Actor("", "Kubernetes resources") if is_from_cluster else None)
            await self._settings_audit.note(self.gateway.keyring.store, config.document, actor)
            return config

    def check_reloadable(self, config: Config) -> None:
        """Raises UserError for a config that cannot take the running one's place. Blocks."""
        old, new = self.config.document, config.document
        if new.global_.router.config_source != old.global_.router.config_source:
            raise UserError("config_source was changed. Restart for that.")
        if list(map(_fixed_part, new.listeners)) != list(map(_fixed_part, old.listeners)):
            raise UserError(
                "A listener was added or removed, or its address, port or TLS switched. Restart for that."
            )
        self.gateway.check_reloadable(config)
        for listener in new.listeners:
            if listener.tls:
                load_certificate(listener.tls)

    def _start_reporting(self, stack: contextlib.AsyncExitStack) -> None:
        """Budget alerts, and the audit of edits made while the gateway was down. Both run beside it."""
        keyring = self.gateway.keyring
        alerts = BudgetAlerts(keyring, lambda: self.config.document.global_.services.budget_webhook)
        alerts.start()
        stack.push_async_callback(alerts.close)
        noting = asyncio.create_task(self._settings_audit.note(keyring.store, self.config.document))
        stack.push_async_callback(asyncio.wait, [noting])

    def _load(self, overlay: Overlay | None = None) -> Config:
        # Stamped before reading, so that a change made meanwhile is seen as one.
        self._seen |= _stamps([self.options.file])
        config = self.options.load(overlay)
        for tls in (listener.tls for listener in config.document.listeners if listener.tls):
            self._seen |= _stamps([tls.cert_file, tls.key_file])
        routings = [config.document.routing, *(recipe.routing for recipe in config.document.recipes)]
        algorithms = (decision.algorithm for routing in routings for decision in routing.decisions)
        self._seen |= _stamps([each.learned.file for each in algorithms if each.learned])
        if not self.listeners:
            configure_logs(config.document.logging, is_starting=True)
        for warning in config.warnings:
            log.warning("%s", warning.located)
        return config

    def _load_again(self, overlay: Overlay | None) -> Config:
        file = self.config.file
        if file is not None and not file.exists():
            raise UserError(f"{file} has been deleted or moved. Put it back.")
        if file is not None and not file.read_bytes().strip():
            raise UserError(
                f"{file} is empty, perhaps because it is being written. Restart to serve an empty one."
            )
        config = self._load(overlay)
        self.check_reloadable(config)
        for running, settings in zip(self.listeners, config.document.listeners, strict=True):
            if settings.tls:
                load_certificate(settings.tls, running.tls)
        return config

    async def _watch_files(self) -> None:
        """Polls, because mounts, symlink swaps and network drives send no events."""
        before = dict(self._seen)
        while self._seen:
            await asyncio.sleep(_POLL_SECONDS)
            now = await asyncio.to_thread(_stamps, list(self._seen))
            # Only once it has stopped changing: an editor may write in several steps.
            if now == before and now != self._seen:
                self._seen = dict(now)
                await self.reload()
            before = now


def _fixed_part(listener: Listener) -> tuple[str, int, bool]:
    return listener.address, listener.port, listener.tls is None


def _stamps(files: list[Path]) -> dict[Path, _Stamp]:
    stamps: dict[Path, _Stamp] = dict.fromkeys(files)
    for file in files:
        with contextlib.suppress(OSError):
            status = file.stat()
            stamps[file] = (status.st_mtime_ns, status.st_size, status.st_ino)
    return stamps
