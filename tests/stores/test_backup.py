import json
import shutil
import sqlite3
import sys
import threading
import zipfile
from contextlib import closing

import pytest

from modelyard.base.problems import UserError
from modelyard.stores import backup as backups
from modelyard.stores.backup import back_up, restore
from modelyard.stores.state_locks import serving_from


def connect(file):
    connection = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
    connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS notes (n)")
    return closing(connection)


def notes(file):
    with connect(file) as connection:
        return [n for (n,) in connection.execute("SELECT n FROM notes")]


def contents(folder):
    files = (it for it in folder.rglob("*") if it.is_file() and it.suffix != ".lock")
    return {it.relative_to(folder).as_posix(): it.read_bytes() for it in files}


@pytest.fixture
def state(tmp_path):
    folder = tmp_path / "first"
    (folder / "history").mkdir(parents=True)
    (folder / "history" / "1.json").write_text("old")
    with connect(folder / "notes.db") as connection:
        connection.executescript("INSERT INTO notes VALUES (1); PRAGMA user_version = 7")
    return folder


@pytest.fixture
def saved(state, tmp_path):
    back_up(state, tmp_path / "saved.zip")
    return tmp_path / "saved.zip"


def test_any_store_is_found_and_its_wal_is_included(state, tmp_path):
    (state / "logs").mkdir()
    for passing in ("logs/engine.log", "notes.db.lock", ".x.json.0a1b2c3d.partial"):
        (state / passing).touch()
    with connect(state / "history" / "unheard-of") as connection:
        connection.execute("INSERT INTO notes VALUES (2)")
        back_up(state, tmp_path / "saved.zip")
    restore(tmp_path / "saved.zip", second := tmp_path / "second")
    assert contents(second).keys() == {"notes.db", "history/1.json", "history/unheard-of"}
    assert notes(second / "history" / "unheard-of") == [2]
    with connect(second / "notes.db") as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (7,)


def test_a_backup_during_writes_holds_whole_transactions(state, tmp_path):
    stop = threading.Event()

    def write(connection):
        while not stop.is_set():
            connection.executescript(
                "BEGIN; INSERT INTO notes VALUES (5); INSERT INTO notes VALUES (-5); COMMIT"
            )

    with connect(state / "notes.db") as connection:
        writer = threading.Thread(target=write, args=[connection])
        writer.start()
        try:
            for _ in range(5):
                back_up(state, tmp_path / "saved.zip")
                restore(tmp_path / "saved.zip", tmp_path / "second")
                assert sum(notes(tmp_path / "second" / "notes.db")) == 1
        finally:
            stop.set()
            writer.join()


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes")
def test_the_backup_and_what_it_restores_are_private(saved, tmp_path):
    restored = restore(saved, tmp_path / "second").files
    files = [saved, *(tmp_path / "second" / name for name in restored)]
    assert [it.stat().st_mode & 0o777 for it in files] == [0o600] * 3


def test_what_a_restore_replaced_can_be_restored(state, saved):
    (state / "later.json").write_text("later")
    with connect(state / "notes.db") as connection:
        connection.execute("INSERT INTO notes VALUES (2)")
        crashed = shutil.copytree(state, state.with_name("crashed"))  # its WAL holds the second note
    set_aside = restore(saved, crashed).set_aside
    assert (notes(crashed / "notes.db"), (crashed / "later.json").exists()) == ([1], False)
    restore(set_aside, crashed)
    assert (notes(crashed / "notes.db"), (crashed / "later.json").read_text()) == ([1, 2], "later")
    assert [it.as_posix() for it in back_up(crashed, saved)] == ["history/1.json", "later.json", "notes.db"]


@pytest.mark.parametrize("kept_bytes", [0, 100, 4096])
def test_a_damaged_store_spoils_no_backup_and_is_mended_by_one(state, saved, kept_bytes):
    good, file = saved.read_bytes(), state / "notes.db"
    damaged = file.read_bytes()[:kept_bytes].ljust(8192, b"\xff")
    file.write_bytes(damaged)
    with pytest.raises(UserError, match=r"notes\.db is damaged"):
        back_up(state, saved)
    assert saved.read_bytes() == good
    assert (restore(saved, state).set_aside / "notes.db").read_bytes() == damaged
    assert notes(file) == [1]


def test_a_backup_of_format_1_is_restored(tmp_path):
    manifest = {"version": 1, "created_at": "2027-01-02T15:02:00Z", "written_by": "modelyard 0.2.0"}
    with zipfile.ZipFile(tmp_path / "saved.zip", "w") as archive:
        archive.writestr("modelyard-backup.json", json.dumps(manifest))
        archive.writestr("state/history/1.json", "old")
    assert restore(tmp_path / "saved.zip", tmp_path / "second").manifest.written_by == "modelyard 0.2.0"
    assert contents(tmp_path / "second") == {"history/1.json": b"old"}


def newer(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("modelyard-backup.json", json.dumps({"version": 2}))


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[data.index(b"state/notes.db") + 40] ^= 0xFF
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-200]), "damaged"),
        (flip_a_byte, "damaged"),
        (lambda file: zipfile.ZipFile(file, "w").close(), "not a file that `modelyard backup` wrote"),
        (newer, "format 2, and this modelyard reads 1"),
        (lambda file: file.unlink(), "does not exist"),
        (lambda file: file.unlink() or file.mkdir(), "not a state folder"),
    ],
)
def test_a_bad_backup_changes_nothing(state, saved, spoil, words):
    before = contents(state)
    spoil(saved)
    with pytest.raises(UserError, match=words):
        restore(saved, state)
    assert contents(state) == before


def test_a_restore_that_fails_halfway_is_undone(state, saved, monkeypatch):
    (state / "history" / "1.json").write_text("new")
    before, move = contents(state), shutil.move

    def failing(old, new):
        if new == state / "notes.db" and "replaced" not in old.parts:
            raise OSError("no room")
        move(old, new)

    monkeypatch.setattr(backups.shutil, "move", failing)
    with pytest.raises(OSError, match="no room"):
        restore(saved, state)
    with serving_from(state):
        assert contents(state) == before


def test_nothing_serves_after_a_killed_restore_until_it_is_repeated(state, saved):
    (state / "unfinished-restore").mkdir()
    with pytest.raises(UserError, match="cut short"), serving_from(state):
        pass
    restore(saved, state)
    with serving_from(state):
        assert notes(state / "notes.db") == [1]


def test_a_restore_is_refused_while_any_gateway_or_program_uses_the_folder(state, saved):
    first = serving_from(state)
    first.__enter__()
    with serving_from(state):
        first.__exit__(None, None, None)
        with pytest.raises(UserError, match="A gateway is serving"):
            restore(saved, state)
    with connect(state / "notes.db"), pytest.raises(UserError, match=r"notes\.db is in use"):
        restore(saved, state)


def test_a_useless_backup_is_refused(state, tmp_path):
    with pytest.raises(UserError, match="nothing to back up"):
        back_up(tmp_path / "missing", tmp_path / "saved.zip")
    with pytest.raises(UserError, match="inside the state folder"):
        back_up(state, state / "saved.zip")


def test_an_archive_whose_list_of_members_is_damaged_is_not_restored_in_part(state, saved):
    content, before = bytearray(saved.read_bytes()), contents(state)
    content[content.index(b"PK\x01\x02") + 33] = 0xFF  # the first entry's comment now swallows the others
    saved.write_bytes(content)
    with pytest.raises(UserError, match="is damaged"):
        restore(saved, state)
    assert contents(state) == before
