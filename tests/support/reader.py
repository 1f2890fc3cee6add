"""Follows a page of the manual as its reader would: saves its files, and types its commands in order.

- A block is saved as a file if the paragraph before it ends with the file's name, as in "as `config.yaml`:".
  After "the end of `config.yaml`:" it is appended.
- Every command of an `sh` or `console` block must succeed, unless it is marked "```sh untested".
- In a `console` block, commands follow "$ " and must print what is shown. "..." stands for any text, and
  in a block marked "```console figures", any number may differ.
- `modelyard serve` keeps running, as in a second terminal, until the page starts another gateway.
"""

import asyncio
import contextlib
import os
import re
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.commands import modelyard
from tests.support.gateway import eventually
from tests.support.manual import blocks

_FILE_NAME = re.compile(r"(end of )?`([\w.-]+\.\w+)`:$")
_ADDRESS = re.compile(r"(?:127\.0\.0\.1|localhost):(?:8080|4000|11434)")


@dataclass
class File:
    name: str
    text: str
    is_appended: bool


@dataclass
class Command:
    line: str
    shown: str = ""
    figures_vary: bool = False

    def shows(self, output):
        if not self.shown:
            return True
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in self.shown.split("..."))
        if self.figures_vary:
            pattern = re.sub(r"\d(?:[\d,]|\\\.(?=\d))*", lambda _: r"[\d,.]+", pattern)
        return re.fullmatch(pattern, " ".join(output.split())) is not None


def steps(page):
    tokens = blocks(page)
    for index, block in enumerate(tokens):
        if block.type != "fence":
            continue
        language, _, mark = block.info.partition(" ")
        if language not in ("sh", "console"):
            if named := _FILE_NAME.search(tokens[index - 2].content):
                yield File(named[2], block.content, bool(named[1]))
        elif mark != "untested":
            yield from _commands(block.content.replace("\\\n", ""), language, mark)


def _commands(text, language, mark):
    if language == "sh":
        return [Command(line) for line in text.splitlines() if line]
    parts = (part.partition("\n") for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:])
    return [Command(line, shown, mark == "figures") for line, _, shown in parts]


class Reader:
    """A shell in `folder`. The usual addresses of a gateway stand for one free port on loopback."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.folder, self.address = folder, f"127.0.0.1:{self.port}"
        self._variables, self._log = folder.parent / "variables.sh", folder.parent / "serve.log"
        self._variables.write_text(
            f'export MODELYARD_URL=http://{self.address} PATH="{Path(sys.executable).parent}:$PATH"'
        )
        self._gateway = None

    async def follow(self, page):
        for step in steps(page):
            if isinstance(step, File):
                self.save(step.name, step.text, step.is_appended)
                continue
            output = await self.type(step.line)
            step.shown = self._localized(step.shown)
            assert step.shows(output), f"$ {step.line}\n{output}\nThe page shows:\n{step.shown}"

    def save(self, name, text, is_appended=False):
        with (self.folder / name).open("a" if is_appended else "w") as file:
            file.write(self._localized(text))

    async def type(self, line):
        line = self._localized(line.partition("  #")[0])
        if line.startswith("modelyard serve"):
            return await self._serve(line)
        script = f'set -a\n{line}\nexport -p > "{self._variables}"'
        shell = await self._start(script, asyncio.subprocess.PIPE)
        output = (await shell.communicate())[0].decode()
        print(f"$ {line}\n{output}")
        assert shell.returncode == 0, f"$ {line}\n{output}"
        return output

    async def close(self):
        await self._stop_serving()
        await modelyard("stop", MODELYARD_URL=f"http://{self.address}")

    async def _serve(self, line):
        await self._stop_serving()
        with self._log.open("w") as log:
            gateway = await self._start(f"exec {line} --host 127.0.0.1 --port {self.port}", log)
        self._gateway = gateway
        await eventually(
            lambda: "Serving on" in self._log.read_text() or gateway.returncode is not None, timeout=90
        )
        output = self._log.read_text()
        print(f"$ {line}\n{output}")
        assert gateway.returncode is None, output
        return output

    async def _stop_serving(self):
        if self._gateway:
            with contextlib.suppress(ProcessLookupError):
                self._gateway.terminate()
            await self._gateway.wait()

    def _start(self, script, output):
        return asyncio.create_subprocess_exec(
            *("bash", "-e", "-o", "pipefail", "-c", f'. "{self._variables}"\n{script}'),
            cwd=self.folder,
            env=os.environ | {"COLUMNS": "120", "PYTHONUNBUFFERED": "1"},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=asyncio.subprocess.STDOUT,
        )

    def _localized(self, text):
        return _ADDRESS.sub(self.address, text)
