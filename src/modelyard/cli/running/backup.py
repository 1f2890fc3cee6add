"""`modelyard backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from modelyard.base.problems import UserError
from modelyard.cli.output import remark

app = typer.Typer()


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="File to write: a ZIP archive that only you can read.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Save keys, spending, usage and the rest of the state folder in one file, even while serving."""
    from modelyard.base.folders import state_folder
    from modelyard.stores.backup import back_up

    if file.is_dir():
        raise UserError(f"{file} is a folder. Name a file, such as {file / 'modelyard.zip'}.")
    if file.exists() and not file.is_file():
        raise UserError(f"{file} is a device or a pipe. Name a file.")
    if file.exists() and not force:
        raise UserError(f"{file} exists. Name another file, or replace it with --force.")
    files = back_up(state_folder(), file)
    print(f"Wrote {file}, from {state_folder()}: {_listed(files)}.")
    print("It holds secrets, so keep it private.")
    print("Not in it: a config file of your own, .kcpps files, weights and engines.")
    _mention_valkey(files, "Back that server up too, with `valkey-cli --rdb FILE`.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A backup, or a copy of a state folder.")],
) -> None:
    """Put a backup's files in the state folder, and set aside those that are there. Stop serving first."""
    from modelyard.base.folders import state_folder
    from modelyard.stores.backup import restore as restore_folder

    files, manifest, set_aside = restore_folder(file, state_folder())
    when = (
        f", as {manifest.written_by} saved it on {manifest.created_at:%Y-%m-%d at %H:%M} UTC"
        if manifest
        else ""
    )
    print(f"Restored {state_folder()}{when}: {_listed(files)}.")
    if set_aside:
        print(f"What was there is kept. To go back to it: modelyard restore {set_aside}")
        print("A key that was revoked since the backup works again: check `modelyard keys list`.")
    if Path("keys.db") in files:
        _note_restore(file.absolute())
    _mention_valkey(files, "Restore that server from its own snapshot.")


def _note_restore(file: Path) -> None:
    """A restore changes every key, and takes the later entries out of the audit log."""
    import asyncio

    from modelyard.stores.access.audit import entry_for
    from modelyard.stores.access.keys import SqliteKeys
    from modelyard.stores.database import StoreError

    async def note() -> None:
        store = SqliteKeys()
        try:
            if not store.is_outdated():  # or the release that wrote it could not be gone back to
                await store.note(entry_for(None, "state.restore", str(file), {}))
        except StoreError as error:
            remark(f"The restore is not in the audit log. {error}")
        finally:
            await store.close()

    asyncio.run(note())


def _listed(files: list[Path]) -> str:
    return ", ".join(dict.fromkeys(name.parts[0] + "/" * (len(name.parts) > 1) for name in files))


def _mention_valkey(files: list[Path], remedy: str) -> None:
    from modelyard.stores.choice import COPY_FILES

    if any(name.match(COPY_FILES) for name in files):
        remark(f"Of what is in Valkey, a backup holds only the keys, teams, spending and audit log. {remedy}")
