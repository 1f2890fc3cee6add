import asyncio
import csv
import json
import os
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from modelyard.base.problems import UserError
from modelyard.cli.main import app
from modelyard.server.access.owner_token import token_file
from tests.support.accounts import priced
from tests.support.gateway import document, write_config
from tests.support.local import Machine
from tests.support.stand_ins import write_kcpps


async def modelyard(*arguments, **environment):
    return await asyncio.to_thread(CliRunner().invoke, app, list(map(str, arguments)), env=environment)


@pytest.mark.parametrize("is_remote", [False, True])
async def test_a_key_is_made_used_listed_and_revoked(serve, backend, is_remote):
    gateway = await serve(document(priced("m", backend), auth={"admin_keys": ["the-admin"]}))
    running = gateway.service.gateway
    at = {"MODELYARD_URL": gateway.url, "MODELYARD_ADMIN_KEY": "the-admin"} if is_remote else {}
    made = await modelyard("keys", "new", "ana", "--model", "m", "--rpm", 9, "--budget", 2.5, **at)
    key = {"x-api-key": made.stdout.strip()}
    await running.keyring.refresh()
    assert (await gateway.chat("m", headers=key)).status_code == 200
    await asyncio.gather(running.budgets.settle(), running.recorder.save())
    row = (await modelyard("keys", "list", **at)).stdout.splitlines()[1]
    assert all(words in row for words in ("ana", "9 requests/min", "0.0090 of 2.5 USD a month", "active"))
    row = (await modelyard("usage", **at)).stdout.splitlines()[1]
    assert row.split() == ["ana", "m", "1", "0", "5", "2", "0.0090", "USD"]
    assert (await modelyard("keys", "revoke", "ana", **at)).stdout == "ana is revoked.\n"
    assert json.loads((await modelyard("keys", "list", "--json", **at)).stdout)[0]["revoked_at"]


@pytest.mark.parametrize("command", ["keys list", "keys new ana", "usage"])
async def test_a_gateway_is_asked_with_the_documents_admin_key(serve, tmp_path, command):
    gateway = await serve({"auth": {"admin_keys": ["the-admin"]}})
    arguments = (*command.split(), "--url", gateway.url)
    token_file().unlink()  # as for another user
    assert "admin key" in str((await modelyard(*arguments)).exception)
    assert (await modelyard(*arguments, "--config", tmp_path / "config.yaml")).exit_code == 0


async def test_the_version_is_the_packages():
    assert (await modelyard("--version")).stdout == f"modelyard {version('modelyard')}\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("keys", "revoke", "anna"), 'Did you mean "ana"?'),
        (("keys", "new", "b", "--currency", "$"), "currency"),
        (("usage", "--by", "colour"), "--by day, key, model, team"),
        (("usage", "--since", "2020-02-01", "--until", "2020-01-01"), "no days"),
    ],
)
async def test_slips_are_explained(arguments, words):
    await modelyard("keys", "new", "ana")
    error = (await modelyard(*arguments)).exception
    assert (isinstance(error, UserError), words in str(error)) == (True, True)


async def test_csv_is_safe_in_a_spreadsheet_and_has_a_column_for_each_currency(serve, backend):
    gateway = await serve(document(priced("=1+1", backend), priced('@cf/a,"b";-2', backend, "EUR")))
    for name in gateway.service.config.models:
        await gateway.chat(name)
    await gateway.service.gateway.recorder.save()
    rows = csv.DictReader((await modelyard("usage", "--csv", "--by", "day,model")).stdout.splitlines())
    assert [(row["model"], float(row["cost_EUR"]), float(row["cost_USD"])) for row in rows] == [
        ("'=1+1", 0, 0.009),
        ("'@cf/a,\"b\";'-2", 0.009, 0),
    ]


async def test_doctor_passes_a_sound_machine_without_starting_a_model(tmp_path):
    machine = Machine(tmp_path)
    machine.model("a")
    write_config(tmp_path / "config.yaml", machine.document(listeners=[{"port": 0}]))
    result = await modelyard("doctor", "-c", tmp_path / "config.yaml")
    assert (result.exit_code, "kcpps: 1." in result.stdout, str(machine.llama.path) in result.stdout) == (
        0,
        True,
        True,
    )


async def test_doctor_says_what_to_do_about_each_fault(tmp_path):
    machine = Machine(tmp_path)
    machine.model("huge")
    machine.model("voice", "whispermodel")
    write_kcpps(tmp_path / "kcpps", "lost", model_param="nowhere.gguf")
    (tmp_path / "kcpps/torn.kcpps").write_text("{")
    await modelyard("keys", "new", "ana")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = machine.document(
            listeners=[{"port": taken.getsockname()[1]}],
            whispercpp={"binary_path": "no-such-server"},
            models={"overrides": {"huge": {"memory": "900000GB"}}},
        )
        write_config(tmp_path / "config.yaml", config)
        result = await modelyard("doctor", "-c", tmp_path / "config.yaml")
    assert result.exit_code == 1
    for words in (
        "Correct the path in lost.kcpps",
        "torn.kcpps",
        "no-such-server",
        "smaller quant",
        "is in use",
        "--admin",
    ):
        assert words in result.stdout


async def test_the_shell_completes_commands_and_key_names():
    await modelyard("keys", "new", "ana")

    def complete(line):
        asked = {
            "_MODELYARD_COMPLETE": "complete_bash",
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
        }
        command = [sys.executable, "-m", "modelyard"]
        return subprocess.run(command, env=os.environ | asked, capture_output=True, text=True).stdout.split()

    assert (complete("modelyard doc"), complete("modelyard keys revoke a")) == (["doctor"], ["ana"])


@pytest.mark.parametrize("is_remote", [False, True])
async def test_a_team_and_its_key_are_managed_and_each_change_is_audited(serve, backend, is_remote):
    gateway = await serve(document(priced("m", backend), auth={"admin_keys": [{"key": "k", "name": "sam"}]}))
    at = {"MODELYARD_URL": gateway.url, "MODELYARD_ADMIN_KEY": "k"} if is_remote else {"SUDO_USER": "sam"}

    async def run(line):
        result = await modelyard(*line.split(), **at)
        assert result.exit_code == 0, (result.exception, result.output)
        return result.stdout

    await run("teams new ml --budget 9 --model m*")
    await run("keys new ana --team ml --expires 30d --rpm 5 --budget 1")
    assert "0.0000 of 20 USD a week" in await run("teams edit ml --budget 20 --period week")
    await run("keys edit ana --budget none --private-only --expires 2999-01-31")
    key = {"x-api-key": (await run("keys rotate ana --overlap 2h")).strip()}
    row = (await run("keys list --team ml")).splitlines()[1]
    assert all(it in row for it in (" until ", "5 requests/min, private only", "2999-01-31 00:00 UTC"))
    await run("keys edit ana --no-private-only")
    await gateway.service.gateway.keyring.refresh()
    await gateway.chat("m", headers=key, user="=cmd()\x1b")
    await gateway.service.gateway.recorder.save()
    assert (await run("usage --by team,end-user --csv")).splitlines()[1].startswith("ml,'=cmd(),1,")
    await run("keys edit ana --no-team")
    await run("teams delete ml")
    assert "no teams" in await run("teams list")
    entries = json.loads(await run("audit ml --by sam --json"))["data"]
    assert [it["action"] for it in entries] == ["team.delete", "team.edit", "team.new"]
    assert "budget: 1.0 -> none" in await run("audit ana")


async def test_a_restore_brings_back_teams_and_is_audited(tmp_path):
    await modelyard("teams", "new", "ml")
    await modelyard("backup", tmp_path / "b.zip")
    await modelyard("teams", "delete", "ml")
    await modelyard("restore", tmp_path / "b.zip")
    entries = json.loads((await modelyard("audit", "--json")).stdout)["data"]
    assert [it["action"] for it in entries] == ["state.restore", "team.new"]
    assert json.loads((await modelyard("teams", "list", "--json")).stdout)[0]["name"] == "ml"
