"""The `modelyard` program as a process."""

import asyncio
import os
import subprocess
import sys

MODELYARD = [sys.executable, "-m", "modelyard"]


async def modelyard(*arguments, piped=b"", **variables):
    ended = await asyncio.to_thread(
        subprocess.run,
        [*MODELYARD, *map(str, arguments)],
        input=piped,
        capture_output=True,
        env=os.environ | {name: str(value) for name, value in variables.items()},
    )
    ended.stdout, ended.stderr = ended.stdout.decode(), ended.stderr.decode()
    return ended
