"""A unit of the user's own systemd."""

import getpass
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from modelyard.base.files import write_atomically
from modelyard.base.problems import UserError
from modelyard.cli.service.manager import call

_NAME = "modelyard.service"
_UNIT = """\
[Unit]
Description=modelyard, one address for all your AI models

[Service]
Type=exec
# systemd refuses a program whose path has quotes or backslashes, so a shell hands over to it.
ExecStart=/bin/sh -c 'exec "$$@"' modelyard {command}
ExecReload=kill -HUP $MAINPID
Restart=on-failure
RestartSec=2
# The gateway stops its engines itself, and one that runs out of memory must not take the gateway with it.
KillMode=mixed
OOMPolicy=continue

[Install]
WantedBy=default.target
"""
_ESCAPES = str.maketrans(
    {"%": "%%", "$": "$$", "\\": "\\\\", '"': '\\"', **{chr(code): f"\\x{code:02x}" for code in range(32)}}
)


class Systemd:
    def install(self, command: Sequence[str]) -> None:
        words = " ".join(f'"{word.translate(_ESCAPES)}"' for word in command)
        write_atomically(_unit_file(), _UNIT.format(command=words).encode(errors="surrogateescape"))
        try:
            call("systemctl", "--user", "daemon-reload")
        except UserError as error:
            raise UserError(
                f"{error}\nThis needs your user's own systemd, so log in directly, not by su or sudo. "
                "Without systemd, have this system's own service manager run `modelyard serve`."
            ) from None
        call("systemctl", "--user", "enable", _NAME)
        call("systemctl", "--user", "restart", _NAME)

    def uninstall(self) -> None:
        call("systemctl", "--user", "disable", "--now", _NAME, may_fail=True)
        _unit_file().unlink(missing_ok=True)
        call("systemctl", "--user", "daemon-reload", may_fail=True)

    def advice(self) -> str | None:
        if Path("/var/lib/systemd/linger", getpass.getuser()).exists():
            return None
        return "To keep it running while you are logged out, run `loginctl enable-linger`."


def _unit_file() -> Path:
    return platformdirs.user_config_path("systemd") / "user" / _NAME
