"""Request bodies, sent to a running gateway that routes, edits and translates them."""

import asyncio
import base64
import contextlib
import json
import logging
import re
from logging.handlers import BufferingHandler

from fuzz.bodies import GEMINI
from fuzz.mutation import words_in
from modelyard.server.routes import ROUTES
from tests.protocols.translation.test_requests import SAME
from tests.support.backend import ScriptedBackend, responds, streams
from tests.support.dialects import NAMES, PATHS, native_reply, speaking
from tests.support.gateway import HELLO, document, running_gateway
from tests.support.local import Machine
from tests.support.plugins import plugin
from tests.support.sounds import silence

_BYTES = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(40)).decode()
_OPTIONS = {"num_predict": 5, "num_ctx": 2048, "stop": ["x"], "temperature": 0.5}
_TEXT = {"prompt": "Hi", "max_length": 5, "stop_sequence": ["x"], "options": _OPTIONS, "keep_alive": "5m"}
_TEXT |= {"messages": HELLO, "input": ["Hi"], "content": "Hi", "query": "Hi", "documents": ["a"]}
_TEXT |= {"ids": [1], "tokens": [1], "genkey": "k", "format": "json", "dimensions": 2}
_IMAGE = {"prompt": "a cat", "size": "64x64", "n": 1, "width": 64, "init_images": [_BYTES], "image": _BYTES}
_SOUND = {"input": "Hi", "voice": "a", "audio_data": _BYTES, "response_format": "srt"}
_BY_TASK = {"text": _TEXT, "embeddings": _TEXT, "image": _IMAGE}
_SIGNALS = {
    "keywords": [{"name": "k", "keywords": ["prove"]}],
    "context": [{"name": "c", "min_tokens": 0, "max_tokens": 100000}],
}
_PLUGINS = [
    plugin("system_prompt", system_prompt="Be kind."),
    plugin("request_params", max_tokens_limit=50, max_n=1),
    plugin("router_replay", capture_request_body=True, capture_response_body=True),
    plugin("response_cache", enabled=True, mode="exact"),
]


_MODEL = {"name": "new", "backend_refs": [{"provider": "vllm", "endpoint": "127.0.0.1:1", "api_key": "k"}]}
_CONTROL = {
    "config/preview": {"put": [{"model": _MODEL, "card": {"context_window_size": 9}}], "default": "new"},
    "route/preview": {"model": "auto", "text": "prove", **SAME["chat"]},
    "keys": {"name": "k", "models": ["chat"], "budget": 1, "requests_per_minute": 1},
    "teams": {"name": "t", "models": ["chat"], "budget": 1, "budget_period": "week"},
    "keys/k/rotate": {"overlap": "1h", "expires": "30d"},
    "load": {"model": "llama", "target": ["none"]},
    "site/model-assets/export": {"id": "llama", "filename": "llama.kcpps"},
}
_KEY = "a-key-for-fuzzing"
_UNREACHED = {"requests_per_unit": 10**9, "tokens_per_unit": 10**15, "unit": "second"}
_RULES = [{"name": "all", **_UNREACHED}, {"name": "one", "match": {"model": "chat"}, **_UNREACHED}]
_SETTINGS = {
    "router": {"fallback": {"enabled": True}},
    "services": {"ratelimit": {"providers": [{"type": "local-limiter", "rules": _RULES}]}},
}
# The ids of the latest stored response take the place of these capitals.
_IDS = re.compile(rb'(?s)"(resp_yard\w+)".*"(msg_yard\w+)"')
_GOING_ON = {"previous_response_id": "PREVIOUS", "input": [{"type": "item_reference", "id": "ITEM"}, *HELLO]}


def _seeds():
    yield from [(f"/router/v1/{path}", body) for path, body in _CONTROL.items()] * 4
    for client in NAMES:
        for model in (*NAMES, "auto", "llama"):
            yield PATHS[client], {"model": model, "stream": model in (client, "llama"), **SAME[client]}
    for model in (*NAMES, "auto"):
        for body in ({"input": "Hi"}, _GOING_ON, _GOING_ON):
            yield PATHS["responses"], {"model": model, **body}
        yield PATHS["chat"], {"model": model, "messages": [{"role": "user", "content": "a\ud83d 🙂 \\"}]}
    content = GEMINI["contents"][0] | {"parts": [{"text": "Hi"}]}
    embedding = {"content": content, "outputDimensionality": 2, "taskType": "RETRIEVAL_QUERY"}
    for model in (*NAMES, "auto"):
        yield f"/v1beta/models/{model}:streamGenerateContent?alt=sse", GEMINI
        yield f"/v1beta/models/{model}:countTokens", {"generateContentRequest": GEMINI}
        yield "/v1beta/models/embed:embedContent", embedding
        yield "/v1beta/models/embed:batchEmbedContents", {"requests": [embedding]}
        yield "/api/copy", {"source": "llama", "destination": "me/copy:1"}
    for route in ROUTES.routes:
        if route.method == "POST" and "{" not in route.path and not route.path.startswith("/openai"):
            body = _BY_TASK.get(route.dialect.task, _SOUND)
            others = {"image": ["sd"], "transcription": ["whisper"], "text": ["llama", "auto"]}
            for model in ("kobold", *others.get(route.dialect.task, ["embed"])):
                # Two of these may download, and the last is slow.
                if route.path not in ("/api/pull", "/api/create", "/models/unload"):
                    yield route.path, {"model": model, **body}


def _forms():
    part = b'--edge\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n%b\r\n'
    for path, file, model in (
        ("audio/transcriptions", b"file", b"whisper"),
        ("images/edits", b"image", b"sd"),
    ):
        for name in (model, b"kobold"):
            texts = [(b"model", b"", name), (b"prompt", b"", b"a"), (b"temperature", b"", b"0")]
            parts = [*texts, (file, b'; filename="a"\r\nContent-Type: audio/wav', silence(rate=100))]
            yield b"/v1/%b\n%b--edge--\r\n" % (path.encode(), b"".join(part % each for each in parts))


def _answers(dialect):
    whole, stream = native_reply(dialect, step=100)
    return lambda served: (streams(*stream) if b'"stream":true' in served.raw else responds(whole))(served)


def _local_models(folder):
    machine, apart = Machine(folder), {"router_run_separate": True}
    keys = {"llama": "model_param", "sd": "sdmodel", "whisper": "whispermodel", "embed": "embeddingsmodel"}
    for name, key in keys.items():
        machine.model(name, key, apart)
    lanes = dict.fromkeys([*keys.values(), "ttsmodel"], str(folder / "weights" / "kobold.gguf"))
    machine.model("kobold", values={**lanes, "backend_mode": "kobold"})
    return machine.document()


class Requests:
    """An input's first line is the path."""

    words = words_in("protocols", "server/routes")
    seeds = (*(f"{path}\n{json.dumps(body)}".encode() for path, body in _seeds()), *[*_forms()] * 4)
    _paths = frozenset(seed.partition(b"\n")[0] for seed in seeds)

    def __init__(self, folder, stack):
        self._run = stack.enter_context(asyncio.Runner()).run
        self._log = BufferingHandler(10**6)
        logging.getLogger().addHandler(self._log)
        stack.callback(logging.getLogger().removeHandler, self._log)
        self._backends = [self._run(ScriptedBackend(_answers(name)).start()) for name in NAMES]
        for backend in self._backends:
            stack.callback(lambda stop=backend.stop: self._run(stop()))
        conditions = [{"type": "keyword", "name": "k"}, {"type": "context", "name": "c"}]
        decision = {"name": "all", "rules": {"operator": "OR", "conditions": conditions}, "plugins": _PLUGINS}
        refs = [{"model": "chat"}, {"model": "messages"}]
        config = document(
            *(speaking(name, backend, name) for name, backend in zip(NAMES, self._backends, strict=True)),
            routing={"signals": _SIGNALS, "decisions": [{**decision, "modelRefs": refs}]},
            auth={"admin_keys": [_KEY]},
            **{"global": _SETTINGS},
            **_local_models(folder),
        )
        running = running_gateway(folder / "config.yaml", config)
        self._gateway = self._run(running.__aenter__())
        stack.callback(lambda: self._run(running.__aexit__(None, None, None)))
        self._stored = {}

    def check(self, data):
        path, _, body = data.partition(b"\n")
        if path not in self._paths:
            return
        media_type = "multipart/form-data; boundary=edge" if body.startswith(b"--") else "application/json"
        headers = {"x-api-key": _KEY, "content-type": media_type}
        for capitals, stored in self._stored.items():
            body = body.replace(capitals, stored.encode())
        response = self._run(self._gateway.http.post(path.decode(), content=body, headers=headers))
        self._raise_what_was_logged()
        assert "internal_error" not in response.text
        if (
            b'"store":true' in response.content
            and len(body) < 1000
            and (ids := _IDS.search(response.content))
        ):
            self._stored = {b"PREVIOUS": ids[1].decode(), b"ITEM": ids[2].decode()}

    def _raise_what_was_logged(self):
        raised = [record.exc_info[1] for record in self._log.buffer if record.exc_info]
        self._log.flush()
        for backend in self._backends:
            backend.requests.clear()
        if raised:
            raise raised[0]


def _heads():
    basic = base64.b64encode(f"me:{_KEY}".encode()).decode()
    headers = {
        "origin": "http://localhost",
        "x-request-id": "a",
        "traceparent": f"00-{'a' * 32}-{'b' * 16}-01",
    }
    headers |= {"x-tensors-model": "kobold", "anthropic-beta": "a", "cache-control": "max-age=5"}
    pages = [route.path.replace("*", "") for route in ROUTES.routes if route.method == "GET"]
    targets = [("GET", f"{path}?model=kobold&limit=1&after=a") for path in pages]
    targets += [
        ("POST", f"{start}{PATHS['chat']}") for start in ("", "http://localhost:1", "http://a:b@[::1]")
    ] * 9
    for method, target in targets:
        yield json.dumps({"method": method, "target": target, "authorization": f"Basic {basic}", **headers})


class Heads(Requests):
    """Each member of an input's object, as it is written there, is a part of the head of a request."""

    words = words_in("server")
    seeds = tuple(head.encode() for head in _heads())

    def check(self, data):
        head = dict(re.findall(rb'"([^"]*)": "?(.*?)"?(?=, "|}$)', data))
        body = json.dumps({"model": "auto", "messages": HELLO}).encode()
        lines = [b"%b %b HTTP/1.1" % (head.pop(b"method", b"GET"), head.pop(b"target", b"/"))]
        lines += map(b": ".join, head.items())
        lines += [b"connection: close", b"content-length: %d" % len(body), b"", body]
        reply = self._run(self._send(b"\r\n".join(lines)))
        self._raise_what_was_logged()
        assert not reply.startswith(b"HTTP/1.1 500")

    async def _send(self, request):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._gateway.http.base_url.port)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, TimeoutError):
            writer.write(request)
            async with asyncio.timeout(5):  # a changed head may promise more, or keep the connection
                return await reader.read()
        return b""
