"""What the stand-ins share. They run as scripts on the standard library alone, so that they start quickly."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
_PROGRAM = Path(sys.argv[0])
_LOG = _PROGRAM.with_name("stand-ins.jsonl")


def record(event, **fields):
    line = json.dumps({"event": event, "program": _PROGRAM.name, "pid": os.getpid(), **fields})
    with _LOG.open("ab", buffering=0) as log:
        log.write(line.encode() + b"\n")


def option(flag):
    """The value after the last `flag`."""
    values = [value for name, value in zip(sys.argv, sys.argv[1:], strict=False) if name == flag]
    return values[-1] if values else None


def check_flags(known):
    """Answer `--help`, and refuse an unknown flag as the real programs do."""
    flags = [line.split()[0] for line in known]
    if "--help" in sys.argv:
        record("help")
        print("\n".join(known))
        sys.exit()
    for argument in sys.argv[1:]:
        if argument.startswith("--") and argument not in flags:
            sys.exit(f"error: invalid argument: {argument}")


def wait_for(gate):
    while gate and not Path(gate).exists():
        time.sleep(0.005)


def _running_models():
    for entry in map(json.loads, _LOG.read_text().split("\n")[:-1]):
        if entry["event"] == "start":
            with contextlib.suppress(ProcessLookupError):
                os.kill(entry["pid"], 0)
                yield entry["model"]


class Model:
    def __init__(self, path, **extra):
        self.name = Path(path).stem
        self.is_loaded = False
        try:
            self.behaviour = json.loads(Path(path).read_bytes())
        except (ValueError, IsADirectoryError):
            self.behaviour = {}
        if self.behaviour.get("ignores_sigterm"):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        kind = self.behaviour.get("has_child")
        child = kind and subprocess.Popen(["sleep", "600"], start_new_session=kind == "stray").pid
        context = {"arguments": sys.argv[1:], "environment": dict(os.environ), "folder": str(Path.cwd())}
        record("start", model=self.name, child=child, **context, **extra)

    def load(self):
        print(f"loading {self.name}", flush=True)
        time.sleep(self.behaviour.get("load_seconds", 0))
        wait_for(self.behaviour.get("load_gate"))
        rivals = self.behaviour.get("out_of_memory")
        if rivals is True or set(rivals or ()) & set(_running_models()):
            sys.exit("allocating 9000.00 MiB on device 0: cudaMalloc failed: out of memory")
        if last_words := self.behaviour.get("fail_load"):
            sys.exit(last_words)
        self.is_loaded = True

    def tokens(self, cap=None):
        count = self.behaviour.get("tokens", 3)
        for index in range(min(count, cap or count)):
            if index == self.behaviour.get("crash_after"):
                print(self.behaviour.get("crash_output", "Segmentation fault"), file=sys.stderr, flush=True)
                os._exit(139)
            if index:
                wait_for(self.behaviour.get("answer_gate"))
            time.sleep(self.behaviour.get("token_seconds", 0))
            yield f" {index}" if index else self.name


class Handler(BaseHTTPRequestHandler):
    """Subclasses set `probe`, and answer in `route`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    probe = "/health"
    key = None
    model = None

    def handle_request(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            self.body = json.loads(content or b"{}")
        except ValueError:
            self.body = content.decode("latin-1")
        if self.path != self.probe:
            headers = {name.lower(): value for name, value in self.headers.items()}
            fields = {"method": self.command, "path": self.path, "headers": headers, "body": self.body}
            record("request", model=self.model.name, **fields)
            if self.key and headers.get("authorization") != f"Bearer {self.key}":
                return self.fail(401, "Invalid API Key")
        if not self.model.is_loaded:
            return self.fail(503, "Loading model")
        with contextlib.suppress(ConnectionError):
            self.route(self.path.partition("?")[0])
        return None

    do_GET = do_POST = handle_request

    def log_message(self, *_):
        pass

    def reply(self, document, status=200, media_type="application/json"):
        content = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.send_response(status)
        self.send_header("content-type", media_type)
        self.send_header("content-length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def fail(self, status, message):
        self.reply({"error": {"code": status, "message": message, "type": "error"}}, status)

    def stream(self, events, opening=""):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.close_connection = True  # unannounced, as llama-server does
        for event in events:
            data = f"{opening}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def route_openai(self, path, served_as):
        if path in ("/v1/chat/completions", "/v1/completions"):
            self._complete("chat" in path, served_as)
        elif path == "/v1/embeddings":
            inputs = self.body["input"] if isinstance(self.body["input"], list) else [self.body["input"]]
            data = [{"object": "embedding", "index": n, "embedding": [0.6, 0.8]} for n in range(len(inputs))]
            usage = {"prompt_tokens": len(inputs), "total_tokens": len(inputs)}
            self.reply({"object": "list", "model": served_as, "data": data, "usage": usage})
        else:
            self.fail(404, "File Not Found")

    def _complete(self, is_chat, served_as):
        streams = bool(self.body.get("stream"))
        kind = ("chat.completion.chunk" if streams else "chat.completion") if is_chat else "text_completion"
        head = {"id": "cmpl-1", "object": kind, "created": 1, "model": served_as}
        tokens = self.model.tokens(self.body.get("max_tokens"))

        def document(text, finish=None, count=None):
            said = {"delta" if streams else "message": {"role": "assistant", "content": text}}
            choice = {"index": 0, **(said if is_chat else {"text": text}), "finish_reason": finish}
            usage = count and {"prompt_tokens": 5, "completion_tokens": count, "total_tokens": 5 + count}
            return {**head, "choices": [choice], **({"usage": usage} if usage else {})}

        def events():
            count = 0
            for token in tokens:
                count += 1
                yield document(token)
            yield from (document("", "stop", count), "[DONE]")

        if streams:
            self.stream(events())
        else:
            answer = list(tokens)
            self.reply(document("".join(answer), "stop", len(answer)))

    def route_images(self, path):
        """False for a path that is not an image route."""
        lists = ("sd-models", "samplers", "schedulers", "loras", "upscalers", "latent-upscale-modes")
        if path in ("/sdapi/v1/txt2img", "/sdapi/v1/img2img"):
            list(self.model.tokens())
            self.reply({"images": [PNG], "parameters": {}, "info": ""})
        elif path in ("/v1/images/generations", "/v1/images/edits"):
            list(self.model.tokens())
            self.reply({"created": 1, "data": [{"b64_json": PNG}]})
        elif path.removeprefix("/sdapi/v1/") in lists:
            self.reply([{"name": self.model.name}])
        else:
            return False
        return True


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def serve(handler, model, host, port, *, listens_while_loading=False):
    handler.model = model
    if not listens_while_loading:
        model.load()
    thread = threading.Thread(target=_Server((host, int(port)), handler).serve_forever, daemon=True)
    thread.start()
    if listens_while_loading:
        model.load()
    print("listening", flush=True)
    thread.join()
