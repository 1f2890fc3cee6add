"""KoboldCpp, with the habits that 1.115.1 showed when it was run. A token is a byte here.

The start record also has the `settings` that it read, and a `cut` record tells of text that it dropped.
A file `koboldcpp.version` beside the program replaces its version.
"""

import base64
import json
import sys
import threading
from pathlib import Path

from serving import PNG, Handler, Model, option, record, serve

_VERSION_FILE = Path(sys.argv[0]).with_suffix(".version")
_VERSION = _VERSION_FILE.read_text() if _VERSION_FILE.exists() else "1.115.1"
_GENERATING = ("/v1/chat/completions", "/v1/completions", "/api/v1/generate", "/api/extra/generate/stream")
_MOST_WAITING = 9
_MODELS = {
    "llm": ("model_param", "model"),
    "txt2img": ("sdmodel",),
    "transcribe": ("whispermodel",),
    "tts": ("ttsmodel",),
    "embeddings": ("embeddingsmodel",),
    "music": ("musicdiffusion", "musicllm"),
}
_ANSWERS = {
    "/api/extra/abort": {"success": "true", "done": "true"},
    "/api/extra/generate/check": {"results": [{"text": ""}]},
    "/api/extra/perf": {"idle": 1, "queue": 0, "uptime": 1},
    "/props": {"chat_template": "", "total_slots": 1},
    "/v1/audio/transcriptions": {"text": "This is a test."},
    "/api/extra/transcribe": {"text": "This is a test."},
    "/v1/audio/voices": {"status": "ok", "voices": ["kobo"]},
    "/speakers_list": ["kobo"],
    "/api/extra/music/prepare": {"caption": "A test"},
    "/sdapi/v1/upscale": {"image": PNG},
    "/sdapi/v1/extra-single-image": {"image": PNG},
    "/sdapi/v1/interrogate": {"caption": "A dot"},
    "/sdapi/v1/progress": {"progress": 0},
    "/prompt": {"prompt_id": "12345678-0000-0000-0000-000000000001", "number": 0, "node_errors": {}},
    "/upload/image": {"name": "kcpp_img2img.jpg", "subfolder": "", "type": "input"},
    "/history": {},
    "/object_info": {},
    "/system_stats": {"system": {}, "devices": []},
    "/models/checkpoints": [],
}
_SOUNDS = ("/v1/audio/speech", "/api/extra/tts", "/tts_to_audio", "/api/extra/music/generate")


class Kobold(Handler):
    probe = "/api/extra/version"
    loaded = settings = None
    busy = threading.Lock()
    places = threading.Semaphore(1 + _MOST_WAITING)

    def route(self, path):
        if path not in (*_GENERATING, "/v1/embeddings"):
            self._answer(path)
        elif self.places.acquire(blocking=False):
            try:
                with self.busy:
                    self._embed() if path == "/v1/embeddings" else self._generate(path)
            finally:
                self.places.release()
        else:
            busy = {"msg": "Server is busy; please try again later.", "type": "service_unavailable"}
            self.reply({"detail": busy}, 503)

    def _generate(self, path):
        body, context = self.body, self.settings["contextsize"]
        cap = body.get("max_length") or body.get("max_tokens") or self.settings.get("defaultgenamt", 2048)
        taken = len((body.get("memory", "") + _prompt(body)).encode()) + min(cap, context * 4 // 5)
        if (excess := taken - min(context, body.get("max_context_length", context))) > 0:
            record("cut", tokens=excess)
        if body.get("using_openai_tools") and body.get("grammar"):
            function = {"name": body["tools"][0]["function"]["name"], "arguments": "{}"}
            calls = [{"id": "call_12345", "type": "function", "function": function}]
            message = {"role": "assistant", "content": "", "tool_calls": calls}
            choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
            self.reply({"id": "chatcmpl-A1", "object": "chat.completion", "choices": [choice]})
        else:
            self._answer(path)

    def _embed(self):
        given, limit = self.body["input"], self.settings.get("embeddingsmaxctx", 4096)
        data = []
        for text in given if isinstance(given, list) else filter(None, [given]):
            is_read = isinstance(text, str) and (len(text) <= limit or self.body.get("truncate", True))
            if is_read and len(text) > limit:
                record("cut", tokens=len(text) - limit)
            data.append({"object": "embedding", "index": len(data), "embedding": [0.6, 0.8] * is_read})
        usage = {"prompt_tokens": len(data), "total_tokens": len(data)}
        self.reply({"object": "list", "data": data, "model": self.model.name, "usage": usage})

    def _answer(self, path):
        if path == self.probe:
            self.reply(
                {"result": "KoboldCpp", "version": _VERSION, "protected": bool(self.key), **self.loaded}
            )
        elif path in _ANSWERS or path.startswith("/history/"):
            self.reply(_ANSWERS.get(path, {}))
        elif path in _SOUNDS:
            self.reply(b"RIFF\0\0\0\0WAVE", media_type="audio/wav")
        elif path == "/view":
            self.reply(base64.b64decode(PNG), media_type="image/png")
        elif path == "/musicui":
            self.reply(b"<html></html>", media_type="text/html")
        elif path.startswith("/api/"):
            self._route_kobold(path)
        elif not self.route_images(path):
            self.route_openai(path, f"koboldcpp/{self.model.name}")

    def _route_kobold(self, path):
        tokens = self.model.tokens(self.body.get("max_length"))
        if path == "/api/v1/generate":
            self.reply({"results": [{"text": "".join(tokens), "finish_reason": "stop"}]})
        elif path == "/api/extra/generate/stream":
            self.stream(_events(tokens), "event: message\n")
        elif path == "/api/extra/tokencount":
            ids = list(_prompt(self.body).encode())
            self.reply({"value": len(ids), "ids": ids, "prompt": _prompt(self.body)})
        elif path == "/api/extra/json_to_grammar":
            schema = json.dumps(self.body["schema"])
            grammar = "" if '"$ref": "http' in schema else f"# {schema}"
            self.reply({"result": grammar, "success": bool(grammar)})
        elif path == "/api/extra/detokenize":
            self.reply({"result": bytes(self.body["ids"]).decode(), "success": True})
        else:
            self.fail(404, "Not found")


def _prompt(body):
    turns = (f"<{each['role']}>{each.get('content')}" for each in body.get("messages", ()))
    return body.get("prompt") or "".join(turns)


def _events(tokens):
    yield from ({"token": token, "finish_reason": None} for token in tokens)
    yield {"token": "", "finish_reason": "stop"}


def main():
    if sys.argv[1:] == ["--version"]:
        print(_VERSION)
        return
    Kobold.settings = settings = json.loads(Path(option("--config")).read_bytes())
    files = {flag: next(filter(None, map(settings.get, keys)), None) for flag, keys in _MODELS.items()}
    named = [file[0] if isinstance(file, list) else file for file in files.values() if file]
    if not named or not all(Path(file).exists() for file in named):
        print(f"Cannot find text model file: {named}")
        sys.exit(2)
    Kobold.loaded = {flag: bool(file) for flag, file in files.items()}
    Kobold.key = settings.get("password")
    saved_port = settings.get("port_param", 5001)  # it beats --port
    port = option("--port") if saved_port == 5001 else saved_port
    serve(Kobold, Model(named[0], settings=settings), option("--host"), port)
