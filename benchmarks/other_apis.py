"""What the APIs beside Chat Completions cost, with nginx relaying the same bytes as the floor.

Each figure is the server's median CPU time for one request at a time. "Usual" is a long conversation
or a full batch, picture or recording, with a reply to match, and the next column is ten times that.
"""

import argparse
import contextlib
import functools
import http.client
import statistics
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from benchmarks.harness import peers
from benchmarks.harness.api_cases import CASES, CODER, JSON, as_json, prompt, turns
from benchmarks.harness.load import KEY, http_request, measure
from benchmarks.harness.mock import mock_backend
from benchmarks.harness.processes import Running, print_table
from modelyard.protocols.media.audio import to_wav
from tests.support import stand_ins
from tests.support.model_files import write_model
from tests.support.sounds import encoded, silence

SIZES = {"Small": 1, "Usual": 100, "Ten times": 1000}
EVENTS = 200
LISTS = (
    *("/v1/models", "/api/tags", "/api/ps", "/sdapi/v1/sd-models", "/api/extra/version", "/v1beta/models"),
    *(f"/router/v1/{name}" for name in ("models", "backends", "runtimes", "config", "decisions")),
)
# Goes into a stand-in engine, which then has the canned backend answer all but its probe.
_FORWARDING = """import http.client, serving
def forward(self):
    if self.path == self.probe:
        return self.handle_request()
    backend = http.client.HTTPConnection("127.0.0.1", {port})
    backend.request(self.command, self.path, self.rfile.read(int(self.headers["content-length"])))
    reply = backend.getresponse()
    self.reply(reply.read(), media_type=reply.getheader("content-type"))
serving.Handler.do_GET = serving.Handler.do_POST = forward
program.main()"""


class Canned(BaseHTTPRequestHandler):
    """Gives every request the server's present `reply`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        media_type, body = self.server.reply
        self.wfile.write(
            f"HTTP/1.1 200 OK\r\ncontent-type: {media_type}\r\ncontent-length: {len(body)}\r\n\r\n".encode()
            + body
        )

    do_GET = do_POST


@contextlib.contextmanager
def canned_backend():
    with ThreadingHTTPServer(("127.0.0.1", 0), Canned) as backend:
        backend.reply = as_json()
        threading.Thread(target=backend.serve_forever, daemon=True).start()
        yield backend
        backend.shutdown()


class WithoutEngines(Running):
    def family(self):
        return [psutil.Process(self.process.pid)]


def forwarding_engine(program, folder, backend_port):
    path = stand_ins.install(program, folder / "bin").path
    path.write_text(path.read_text().replace("program.main()", _FORWARDING.format(port=backend_port)))
    return {"binary_path": str(path)}


def document(backend_port, folder):
    weights = stand_ins.fake_model(folder / "weights.gguf")
    stand_ins.write_kcpps(folder, "local", model_param=weights)
    stand_ins.write_kcpps(folder, "sd", sdmodel=weights)
    stand_ins.write_kcpps(folder, "kobold", backend_mode="kobold", sdmodel=weights, musicdiffusion=weights)
    pooling = {"snapshot": {"path": str(folder)}, "runner": "pooling"}
    stand_ins.write_kcpps(folder, "pooler", backend_mode="vllm", vllm=pooling)
    hosted = {"provider": "openai", "base_url": f"http://127.0.0.1:{backend_port}/v1", "api_key": "upstream"}
    models = [peers.provider_model(backend_port), peers.provider_model(name="hosted", backend_refs=[hosted])]
    models.append(peers.provider_model(backend_port, name=CODER, provider_model_id=CODER))
    rules = {"type": "keyword", "name": "urgent"}
    return {
        "auth": {"admin_keys": [KEY]},  # an engine's own page needs one
        "models": {"config_dir": str(folder)},
        "backend": {"mode": "llama_sdcpp"},
        "llama": {"binary_path": str(stand_ins.install("llama-server", folder / "bin").path)},
        "sdcpp": forwarding_engine("sd-server", folder, backend_port),
        "kobold": forwarding_engine("koboldcpp", folder, backend_port),
        "vllm": forwarding_engine("vllm", folder, backend_port),
        "providers": {"defaults": {"model": peers.ALIAS}, "models": models},
        "routing": {
            "signals": {"keywords": [{"name": "urgent", "keywords": ["urgent", "at once"]}]},
            "decisions": [{"name": "urgent", "rules": rules, "modelRefs": [{"model": peers.ALIAS}]}],
        },
    }


def cpu_ms(server, method, path, request, rounds):
    """And the reply, which must be a success."""
    (media_type, body), times = request, []
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        for _ in range(rounds + 1):  # the first warms up
            before = server.cpu_seconds()
            connection.request(method, path, body, {"content-type": media_type, "x-api-key": KEY})
            reply = connection.getresponse()
            answer = reply.read()
            if reply.status not in (200, 202):
                raise RuntimeError(f"{path}: {reply.status} {answer[:300]!r}")
            time.sleep(0.001)  # a thread's time is counted once it sleeps
            times.append((server.cpu_seconds() - before) * 1e3)
    return statistics.median(times[1:]), (reply.getheader("content-type"), answer)


def beside_nginx(servers, backend, method, path, request, rounds):
    figures = []
    for server in servers:  # nginx carries back what modelyard answered
        spent, backend.reply = cpu_ms(server, method, path, request, rounds)
        figures.append(spent)
    return "{:.2f} ({:.2f})".format(*figures)


def lanes(only):
    with (
        tempfile.TemporaryDirectory() as folder,
        canned_backend() as backend,
        peers.nginx(backend.server_port) as nginx,
        peers.modelyard(document(backend.server_port, Path(folder))) as started,
    ):
        servers = [WithoutEngines(each.process, each.port) for each in (started, nginx)]

        def cell(case, size):
            request, backend.reply = case.request(size), case.reply(size)
            if isinstance(request, dict):
                request = as_json(model=case.model, **request)
            return beside_nginx(servers, backend, case.method, case.path, request, max(3, 21 - size // 7))

        rows = [[case.name, *(cell(case, n) for n in SIZES.values())] for case in CASES if only in case.name]
    print_table(["CPU ms (nginx)", *SIZES], rows)


def many_models(count, backend_port, folder):
    """Half are a provider's. The rest are local, and each of those has a text and an image model."""
    weights = write_model(folder / "weights.gguf")
    for n in range(count // 2):
        stand_ins.write_kcpps(
            folder, f"local-{n}", model_param=weights, sdmodel=weights, contextsize=4096 + n
        )
    return {
        "auth": {"admin_keys": [KEY]},
        "models": {"config_dir": str(folder)},
        "backend": {"mode": "llama_sdcpp"},
        "providers": {
            "models": [peers.provider_model(backend_port, name=f"m{n}") for n in range(count // 2)]
        },
    }


def lists():
    counts, columns = (10, 100, 1000), []
    with canned_backend() as backend, peers.nginx(backend.server_port) as nginx:
        for count in counts:
            with (
                tempfile.TemporaryDirectory() as folder,
                peers.modelyard(many_models(count, backend.server_port, Path(folder))) as ours,
            ):
                ask = functools.partial(beside_nginx, (ours, nginx), backend, "GET")
                columns.append([ask(path, (JSON, b""), 11) for path in LISTS])
    rows = zip((f"`{path}`" for path in LISTS), *columns, strict=True)
    print_table(["GET, CPU ms (nginx)", *(f"{count:,} models" for count in counts)], rows)


def stream_events():
    question = {"model": peers.ALIAS, "messages": turns(1), "stream": True}
    requests = {
        "Chat Completions": ("/v1/chat/completions", {**question, "max_tokens": EVENTS}),
        "Ollama chat": ("/api/chat", {**question, "options": {"num_predict": EVENTS}}),
        "Kobold": ("/api/extra/generate/stream", {"model": peers.ALIAS, **prompt(1), "max_length": EVENTS}),
        "llama.cpp completion": ("/completion", {**question, **prompt(1), "n_predict": EVENTS}),
    }
    with (
        mock_backend(tick=0.002) as mock,
        peers.modelyard({"providers": {"models": [peers.provider_model(mock.port)]}}) as ours,
    ):
        run = functools.partial(measure, ours, clients=40, seconds=0, expect=b" word", times=EVENTS)
        rows = [[name, f"{run(http_request(*each)).cpu_us / EVENTS:.1f}"] for name, each in requests.items()]
    print_table(["Stream event, 40 streams at once", "CPU µs"], rows)


def decoding():
    def cpu_of(audio):
        to_wav(audio)
        began = time.process_time()
        to_wav(audio)
        return f"{(time.process_time() - began) * 1e3:.0f}"

    formats = {"mp3": ("mp3", "libmp3lame"), "m4a": ("ipod", "aac"), "webm": ("webm", "libopus")}
    rows = [[name, cpu_of(encoded(silence(60), *written_as))] for name, written_as in formats.items()]
    print_table(["Decode a minute of", "CPU ms"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help='part of a row\'s name, or "lists"')
    only = parser.parse_args().only
    if only != "lists":
        lanes(only)
    if only in ("", "lists"):
        lists()
    if not only:
        stream_events()
        decoding()


if __name__ == "__main__":
    main()
