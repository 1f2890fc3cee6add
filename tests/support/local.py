"""A gateway whose engines are stand-ins."""

import asyncio
import contextlib

from tests.support.gateway import HELLO, eventually
from tests.support.stand_ins import fake_model, install, write_kcpps

_PROGRAMS = {
    "llama": "llama-server",
    "kobold": "koboldcpp",
    "sdcpp": "sd-server",
    "whispercpp": "whisper-server",
    "vllm": "vllm",
}


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.engines = {section: install(program, folder / "bin") for section, program in _PROGRAMS.items()}
        self.llama = self.engines["llama"]

    def model(self, name, key="model_param", values=None, **behaviour):
        """Write a config, whose one model has the config's name and behaves as told."""
        weights = fake_model(self.folder / "weights" / f"{name}.gguf", **behaviour)
        return write_kcpps(self.folder / "kcpps", name, **{key: weights, **(values or {})})

    def document(self, **sections):
        binaries = {section: {"binary_path": str(each.path)} for section, each in self.engines.items()}
        return {"backend": {"mode": "llama_sdcpp"}, **binaries, **sections}


def yard_of(gateway):
    return gateway.service.gateway.yard


def answer_of(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


async def loaded(gateway):
    status = await yard_of(gateway).status()
    return sorted(each.model for each in status.runtimes if each.state == "ready")


async def queued(gateway, count):
    await eventually(lambda: yard_of(gateway).supervisor.scheduler.queued == count)


@contextlib.asynccontextmanager
async def streaming(gateway, model, **fields):
    """A stream whose first token has come. Yields a task that reads the rest."""
    body = {"model": model, "messages": HELLO, "stream": True, **fields}
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body) as response:
        assert response.status_code == 200
        pieces = response.aiter_text()
        text = ""
        while f'"content":"{model}"' not in text.replace(" ", ""):
            text += await anext(pieces)

        async def read_on():
            return text + "".join([piece async for piece in pieces])

        rest = asyncio.create_task(read_on())
        try:
            yield rest
        finally:
            rest.cancel()
            await asyncio.wait([rest])
