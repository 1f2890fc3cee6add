"""`modelyard service`. No real service manager is touched."""

import contextlib
import os
import plistlib
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from modelyard.base.problems import UserError
from modelyard.cli.service import launchd, systemd, task_scheduler
from tests.support.commands import modelyard
from tests.support.gateway import document, provider_model, write_config
from tests.support.needs import unavailable

AWKWARD = "a \"b\" 'c' 100%h $HOME \\ <&é>"

# Runs the unit's command as systemd.service(5) says to read it.
SYSTEMCTL = r"""
import os, pathlib, shlex, subprocess, sys, time
import psutil
folder = pathlib.Path(os.environ["XDG_CONFIG_HOME"])
pid = folder / "pid"
if sys.argv[2] in ("restart", "disable") and pid.exists():
    process = psutil.Process(int(pid.read_text()))
    pid.unlink()
    process.terminate()
    while process.is_running() and process.status() != "zombie":
        time.sleep(0.05)
if sys.argv[2] == "restart":
    line = (folder / "systemd/user/modelyard.service").read_text().partition("ExecStart=")[2].splitlines()[0]
    words = [word.replace("%%", "%").replace("$$", "$") for word in shlex.split(line)]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    pid.write_text(str(subprocess.Popen(words, env={}, cwd="/", **quiet).pid))
"""


@pytest.fixture
def systemctl(tmp_path, monkeypatch):
    if sys.platform != "linux":
        unavailable("needs Linux")
    (program := tmp_path / "bin" / "systemctl").parent.mkdir()
    program.write_text(f"#!{sys.executable}\n{SYSTEMCTL}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    yield program
    subprocess.run([program, "--user", "disable"], capture_output=True)


async def test_the_service_serves_with_this_shells_keys(
    free_address, systemctl, backend, tmp_path, monkeypatch
):
    monkeypatch.setenv("MODELYARD_HOME", AWKWARD)
    model = provider_model("hosted", backend)
    model["backend_refs"][0]["api_key_env"] = "MY_SECRET"
    write_config(Path(f"{AWKWARD}.yaml"), document(model))
    line = ("service", "install", "-c", f"{AWKWARD}.yaml", "--port", free_address.port)
    assert "not installed" in (await modelyard("service", "status")).stderr
    for secret in ("first-secret", "second-secret"):
        ended = await modelyard(*line, MY_SECRET=secret, UNRELATED="left-behind")
        assert f"serving at {free_address.url}" in ended.stdout, ended.stderr
        assert "MODELYARD_URL" not in ended.stdout
        assert (await modelyard("run", "hosted", "Hi")).stderr == ""
        assert backend.requests[-1].headers["authorization"] == f"Bearer {secret}"
    unit, stored = tmp_path / "settings/systemd/user/modelyard.service", Path(AWKWARD, "state/background")
    assert "second-secret" not in unit.read_text()
    assert "left-behind" not in (stored / "service.json").read_text()
    assert [(stored / name).stat().st_mode & 0o077 for name in ("service.json", "service.log")] == [0, 0]

    subprocess.run([systemctl, "--user", "disable"])
    ended = await modelyard("service", "status")
    assert ended.returncode == 1 and "nothing answers" in ended.stderr
    assert "removed" in (await modelyard("service", "uninstall")).stdout
    assert not unit.exists() and not (stored / "service.json").exists()


async def test_a_service_on_another_port_says_how_commands_find_it(free_address, systemctl):
    ended = await modelyard("service", "install", "--port", free_address.port, MODELYARD_URL="")
    await modelyard("service", "uninstall")
    assert f"set MODELYARD_URL to {free_address.url}" in ended.stdout, ended.stderr


async def test_a_port_in_use_is_refused(systemctl, serve, tmp_path):
    gateway = await serve(document())
    ended = await modelyard("service", "install", MODELYARD_URL=gateway.url)
    assert "Something else is serving" in ended.stderr and not (tmp_path / "settings").exists()


async def test_a_manager_that_refuses_leaves_nothing_behind(free_address, systemctl, tmp_path):
    systemctl.write_text("#!/bin/sh\necho Failed to connect to bus >&2; exit 1")
    said = (await modelyard("service", "install")).stderr
    assert "Failed to connect to bus" in said and "not by su or sudo" in said
    assert not list(tmp_path.rglob("*service.json")) and not list(tmp_path.rglob("*.service"))


def test_systemd_reads_each_word_as_it_was_given(tmp_path, monkeypatch):
    if not shutil.which("systemd-analyze"):
        unavailable("needs systemd-analyze")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(systemd, "call", lambda *_, **__: "")
    systemd.Systemd().install([f"/{AWKWARD}/python", ";", "two\nlines"])
    verify = ["systemd-analyze", "verify", tmp_path / "systemd/user/modelyard.service"]
    ended = subprocess.run(verify, capture_output=True, text=True)
    assert ended.returncode == 0 and "modelyard.service" not in ended.stderr
    dump = subprocess.run(
        verify, capture_output=True, text=True, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    )
    # systemd prints the words quoted for a shell, and turns $$ into $ only when it runs them.
    quoted = r'''"/a \"b\" 'c' 100%h \$\$HOME \\ <&é>/python" ";" "two\nlines"'''
    assert re.search("Command Line: /bin/sh.* modelyard (.*)", dump.stdout)[1] == quoted


def test_launchd_is_given_each_word_as_it_is(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setattr(launchd, "call", lambda *words, **_: calls.append(words))
    launchd.Launchd(501).install([AWKWARD, "-m"])
    *command, file = calls[-1]
    assert command == ["launchctl", "bootstrap", "gui/501"]
    job = plistlib.loads(Path(file).read_bytes())
    assert job["ProgramArguments"] == [AWKWARD, "-m"] and job["RunAtLoad"]
    launchd.Launchd(501).uninstall()
    assert calls[-1][1] == "bootout" and not Path(file).exists()


def test_a_windows_task_keeps_paths_as_text_and_has_no_time_limit(monkeypatch):
    tasks = []

    def schtasks(*words, **_):
        with contextlib.suppress(ValueError):
            tasks.append(ElementTree.parse(words[words.index("/XML") + 1]))

    monkeypatch.setattr(task_scheduler, "call", schtasks)
    scheduler = task_scheduler.TaskScheduler("PC\\Zoë & co")
    scheduler.install([r"C:\R&D 100%\pythonw.exe", "-P", r"C:\Zoë's 5%\service.json"])
    assert [tasks[0].findtext(f".//{{*}}{it}") for it in ("Command", "Arguments", "ExecutionTimeLimit")] == [
        r'"C:\R&D 100%\pythonw.exe"',
        r'''-P "C:\Zoë's 5%\service.json"''',
        "PT0S",
    ]
    with pytest.raises(UserError, match="%TEMP%"):
        scheduler.install([r"C:\%TEMP%\pythonw.exe"])
