import asyncio
import shutil
import sqlite3
import sys
from contextlib import closing, suppress

import pytest

from modelyard.stores.database import Database, StoreError
from tests.support.gateway import eventually

FIRST = "CREATE TABLE notes (text)"
SECOND = "ALTER TABLE notes ADD COLUMN tag DEFAULT 'none'"


@pytest.fixture
def open_database(tmp_path, cleanup):
    def open_(*migrations):
        database = Database(tmp_path / "state" / "notes.sqlite", migrations)
        cleanup.push_async_callback(database.close)
        return database

    return open_


def add(connection):
    connection.execute("INSERT INTO notes (text) VALUES ('a')")


def rows(connection):
    return connection.execute("SELECT * FROM notes").fetchall()


async def test_an_older_file_is_migrated_and_a_newer_one_refused(open_database):
    await open_database(FIRST).write(add)
    assert await open_database(FIRST, SECOND).read(rows) == [("a", "none")]
    with pytest.raises(StoreError, match="format 2, and this modelyard reads 1"):
        await open_database(FIRST).read(rows)


async def test_a_failed_migration_or_write_leaves_nothing_behind(open_database):
    with pytest.raises(StoreError):
        await open_database(FIRST, f"{SECOND}; nonsense").read(rows)
    database = open_database(FIRST, SECOND)
    with pytest.raises(ZeroDivisionError):
        await database.write(lambda connection: add(connection) or 1 / 0)
    assert await database.read(rows) == []


async def test_several_can_open_one_new_file_at_once(open_database):
    databases = [open_database(FIRST) for _ in range(6)]
    await asyncio.gather(*(each.write(add) for each in databases), *(each.read(rows) for each in databases))
    assert len(await databases[0].read(rows)) == 6


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes")
async def test_the_file_and_its_log_are_private(open_database):
    database = open_database(FIRST)
    await database.write(add)
    for suffix in (".sqlite", ".sqlite-wal"):
        assert database.path.with_suffix(suffix).stat().st_mode & 0o777 == 0o600


def rows_in_a_copy(database):
    copy = shutil.copyfile(database.path, database.path.with_name("copy"))
    with closing(sqlite3.connect(copy)) as connection, suppress(sqlite3.DatabaseError):  # if copied mid-write
        return len(rows(connection))


async def test_a_copy_of_the_file_without_its_wal_soon_has_every_write(open_database):
    database = open_database(FIRST)
    for _ in range(3):
        await database.write(add)
    await eventually(lambda: rows_in_a_copy(database) == 3)


async def test_a_command_leaves_its_writes_in_a_file_that_a_gateway_has_open(open_database):
    gateway = open_database(FIRST)
    await gateway.read(rows)
    command = Database(gateway.path, [FIRST])
    for _ in range(3):
        await command.write(add)
    await command.close()
    assert rows_in_a_copy(gateway) == 3
