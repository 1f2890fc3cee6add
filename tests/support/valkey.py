"""A real valkey-server on loopback, which can be stopped, frozen and started again."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
from unittest.mock import patch

from tests.support.kubernetes import conda_programs

PASSWORD = "pass-of-valkey"


class ValkeyProcess:
    def __init__(self, program, folder, port):
        self._program, self._folder, self.port = program, folder, port
        self.url = f"valkey://:{PASSWORD}@127.0.0.1:{port}"

    async def start(self):
        """With what `SAVE` last wrote, if anything."""
        flags = {
            "bind": "127.0.0.1",
            "port": self.port,
            "requirepass": PASSWORD,
            "save": "",
            "repl-diskless-sync-delay": 0,
            "dir": self._folder,
        }
        arguments = [each for name, value in flags.items() for each in (f"--{name}", str(value))]
        self._process = subprocess.Popen([self._program, *arguments], stdout=subprocess.DEVNULL)
        async with asyncio.timeout(60):
            while True:
                with contextlib.suppress(OSError):
                    if await self.ask("PING") == b"+PONG":
                        return
                assert self._process.poll() is None
                await asyncio.sleep(0.02)

    async def ask(self, command):
        """The first line of the reply."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        with contextlib.closing(writer):
            writer.write(f"AUTH {PASSWORD}\r\n{command}\r\n".encode())
            await reader.readline()
            return (await reader.readline()).strip()

    async def restart(self, *, is_empty=False):
        """As after a crash: with what `SAVE` last wrote, or with nothing."""
        self.stop()
        if is_empty:
            (self._folder / "dump.rdb").unlink(missing_ok=True)
        await self.start()

    def stop(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def shared(self, timeout=20, **services):
        """The section of a document that shares everything."""
        stores = {"valkey": {"url": self.url, "timeout_seconds": timeout}}
        return {"global": {"stores": stores, "services": services}}


@contextlib.asynccontextmanager
async def running_valkey(folder):
    """MODELYARD_TEST_VALKEY names another program, such as redis-server."""
    program = os.environ.get("MODELYARD_TEST_VALKEY")
    if not program:
        program = (
            await asyncio.to_thread(conda_programs, "valkey", ("valkey-server ==9.1.0",)) / "valkey-server"
        )
    with socket.socket() as reserved:  # keeps the port ours while the server is stopped
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        server = ValkeyProcess(program, folder, reserved.getsockname()[1])
        try:
            await server.start()
            with patch(
                "modelyard.accounting.keyring.SECONDS_FOR_REPLICAS", 0
            ):  # or each start takes a second
                yield server
        finally:
            server.stop()
