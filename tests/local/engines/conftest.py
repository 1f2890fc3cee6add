import contextlib
import json
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import pytest

from modelyard.config.schema.local import EngineSettings
from modelyard.kcpps.reading import read_kcpps
from modelyard.local.engines.engine import Setup
from modelyard.local.engines.table import engine_for
from modelyard.local.install.binaries import find_binary
from modelyard.protocols.openai.chat.dialect import CHAT
from tests.support.stand_ins import fake_model, write_kcpps


class Bench:
    """One config on one engine, with no yard in between."""

    def __init__(self, folder, stack, family, task, values):
        self.folder, self.stack = folder, stack
        self.config = read_kcpps(write_kcpps(folder, "it", **values))
        self.engine = engine_for(self.config, family, task).having_read(self.config)

    def launch(self, binary, settings=None, **setup):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.scratch = Path(tempfile.mkdtemp(dir=self.folder))
        found = find_binary(self.engine.name, binary)
        return self.engine.launch(
            self.config, Setup(found, self.port, self.scratch, settings or EngineSettings(), **setup)
        )

    def start(self, binary, **setup):
        """A client of the ready engine."""
        launch, log = self.launch(binary, **setup), self.scratch / "log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                launch.arguments, env=launch.environment, cwd=launch.folder, stdout=output, stderr=output
            )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        url, headers = f"http://127.0.0.1:{self.port}", dict(self.engine.headers)
        http = self.stack.enter_context(
            httpx.Client(base_url=url, headers=headers, timeout=200, verify=False)
        )
        while process.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if http.get(self.engine.probe_path).status_code == 200:
                    return http
            time.sleep(0.02)
        pytest.fail(log.read_text(errors="replace")[-2000:])

    def sent(self, body, dialect=CHAT, **options):
        """The body that the engine gets for a client's."""
        if isinstance(body, dict):
            opening = {"messages": [{"role": "user", "content": "Hi"}]} if dialect is CHAT else {}
            body = json.dumps({"model": "it", **opening, **body}).encode()
        call = dialect.read_call("POST", "/", {}, body)
        contract = self.engine.contract(self.config, call, **options)
        exchange = dialect.open_exchange(call, contract.target())
        for edit in contract.edits:
            edit(exchange)
        return json.loads(exchange.body.encode())


@pytest.fixture
def bench(tmp_path):
    """`m.gguf` exists beside the config."""
    fake_model(tmp_path / "m.gguf")
    with contextlib.ExitStack() as stack:
        yield lambda family="llama_sdcpp", task="text", /, **values: Bench(
            tmp_path, stack, family, task, values
        )
