"""`modelyard service`."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from modelyard.base.hosts import listener_url
from modelyard.base.problems import UserError
from modelyard.cli.connect.address import read_address
from modelyard.cli.options import ConfigOption, HostOption, ModelsOption, PortOption
from modelyard.cli.running.serve import LanOption

if TYPE_CHECKING:
    from modelyard.cli.service.manager import ServiceManager

app = typer.Typer(
    name="service", help="Keep the gateway running as this user, from each login on.", no_args_is_help=True
)

_SECONDS_TO_START = 60


@app.command()
def install(
    config: ConfigOption = None,
    host: HostOption = None,
    port: PortOption = None,
    models: ModelsOption = None,
    lan: LanOption = False,
) -> None:
    """Start the gateway now and at each login. Run it again to change the options or variables."""
    from modelyard.cli.connect.background import new_log, serving_folder, stop_gateway
    from modelyard.cli.service import settings
    from modelyard.server.options import ServeOptions

    if port is None and config is None and os.environ.get("MODELYARD_URL") and read_address().is_local:
        port = read_address().port
    options = ServeOptions(config, host, port, models, lan)
    first = options.load().document.listeners[0]
    if first.port == 0:
        raise UserError("A service needs a fixed port. Name one with --port.")
    url = listener_url(first.address, first.port, is_tls=bool(first.tls))
    stop_gateway(read_address(url))
    manager, file = _manager(), settings.settings_file()
    if _is_listening(url) and not (file.exists() and (it := settings.read_settings(file)) and it.url == url):
        raise UserError(f"Something else is serving at {url}. Stop it, or name another port with --port.")

    given = {"config": config and config.absolute(), "models": models and models.absolute(), "host": host}
    arguments = [f"--{name}={value}" for name, value in (given | {"port": port}).items() if value]
    document = options.file.read_text("utf-8", "replace") if options.file.exists() else ""
    if file.exists():
        manager.uninstall()
    arguments = ["serve", *arguments, *(["--lan"] if lan else ())]
    variables = settings.carried_variables(document)
    settings.write_settings(settings.InstalledService(1, url, arguments, str(serving_folder()), variables))
    log = new_log("service")
    # On Windows, pythonw opens no window.
    python = str(Path(sys.executable).with_name("pythonw.exe")) if sys.platform == "win32" else sys.executable
    try:
        manager.install([python, "-P", "-m", "modelyard.cli.service.start", str(file)])
    except UserError:
        manager.uninstall()
        file.unlink()
        raise
    deadline = time.monotonic() + _SECONDS_TO_START
    while not _is_listening(url) and time.monotonic() < deadline:
        time.sleep(0.1)
    status()
    if first.port != read_address().port:
        print(f"For modelyard's own commands to use it, set MODELYARD_URL to {url} in your shell's profile.")
    if lan:
        print(f"The keys for other machines are at the top of {log}")
    if advice := manager.advice():
        print(advice)


@app.command()
def uninstall() -> None:
    """Stop the service and remove it. Models, keys and settings stay."""
    from modelyard.cli.service.settings import settings_file

    file = settings_file()
    was_installed = file.exists()
    _manager().uninstall()
    file.unlink(missing_ok=True)
    print("The service is removed." if was_installed else "The service is not installed.")


@app.command()
def status() -> None:
    """Say whether the service is serving, and if not, why. It fails unless it is."""
    from modelyard.cli.connect.background import last_lines, log_file
    from modelyard.cli.service.settings import read_settings, settings_file

    settings, log = read_settings(settings_file()), log_file("service")
    if settings is None:
        raise UserError("The service is not installed. `modelyard service install` does that.")
    if not _is_listening(settings.url):
        said = f" The end of {log}:\n{last_lines(log)}" if log.exists() and log.stat().st_size else ""
        raise UserError(f"The service is installed, but nothing answers at {settings.url}.{said}")
    print(f"The service is serving at {settings.url}. Its log is {log}")


def _is_listening(url: str) -> bool:
    import socket

    address = read_address(url)
    try:
        socket.create_connection((address.host, address.port), timeout=5).close()
    except OSError:
        return False
    return True


def _manager() -> "ServiceManager":
    if sys.platform == "win32":
        from modelyard.cli.service.task_scheduler import TaskScheduler

        return TaskScheduler(f"{os.environ['USERDOMAIN']}\\{os.environ['USERNAME']}")
    elif sys.platform == "darwin":  # noqa: RET505
        from modelyard.cli.service.launchd import Launchd

        return Launchd(os.getuid())
    else:
        from modelyard.cli.service.systemd import Systemd

        return Systemd()
