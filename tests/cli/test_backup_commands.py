import asyncio
import shutil
import sqlite3
from contextlib import closing

from typer.testing import CliRunner

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.cli.main import app
from modelyard.config.schema.services.valkey import ValkeyServer
from modelyard.stores.choice import copy_file
from tests.stores.test_keys import RELEASED
from tests.support.accounts import priced
from tests.support.gateway import document


async def modelyard(*arguments, **environment):
    return await asyncio.to_thread(CliRunner().invoke, app, list(map(str, arguments)), env=environment)


async def test_keys_spending_and_usage_move_from_a_serving_gateway(serve, backend, tmp_path):
    key = (await modelyard("keys", "new", "ana", "--budget", 2.5)).stdout.strip()
    gateway = await serve(document(priced("m", backend)))
    assert (await gateway.chat("m", headers={"x-api-key": key})).status_code == 200
    running, file = gateway.service.gateway, tmp_path / "saved.zip"
    await asyncio.gather(running.budgets.settle(), running.recorder.save())
    assert "keys.db" in (await modelyard("backup", file)).stdout
    assert "--force" in str((await modelyard("backup", file)).exception)
    assert "A gateway is serving" in str((await modelyard("restore", file)).exception)

    elsewhere = {"MODELYARD_HOME": str(tmp_path / "elsewhere")}
    assert (await modelyard("restore", file, **elsewhere)).exit_code == 0
    assert "0.0090 of 2.5 USD" in (await modelyard("keys", "list", **elsewhere)).stdout
    assert "0.0090" in (await modelyard("usage", **elsewhere)).stdout


async def test_what_is_only_in_valkey_is_said_to_be_missing(tmp_path):
    write_atomically(copy_file(ValkeyServer("127.0.0.1", 6379)), b"")
    assert "in Valkey" in (await modelyard("backup", tmp_path / "saved.zip")).stderr
    restored = await modelyard("restore", tmp_path / "saved.zip")
    assert "in Valkey" in restored.stderr
    assert f"modelyard restore {state_folder() / 'replaced'}" in restored.stdout


async def test_a_backup_from_before_an_upgrade_is_restored_in_the_older_format(tmp_path):
    def keys_format():
        with closing(sqlite3.connect(state_folder() / "keys.db")) as connection:
            return connection.execute("PRAGMA user_version").fetchone()[0]

    state_folder().mkdir(parents=True, exist_ok=True)
    shutil.copy(RELEASED / "keys.db", state_folder())
    await modelyard("backup", tmp_path / "before.zip")
    await modelyard("keys", "list")
    assert keys_format() > 1
    assert (await modelyard("restore", tmp_path / "before.zip")).exit_code == 0
    assert keys_format() == 1
