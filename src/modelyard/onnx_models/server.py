"""The engine for ONNX models: a process that serves one reranker or one voice, to the gateway alone."""

import argparse
import hmac
import os
import threading
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated, Any

import msgspec

from modelyard.base.problems import UserError
from modelyard.onnx_models.reranker import Reranker
from modelyard.onnx_models.voice import Voice

KEY_VARIABLE = "MODELYARD_ENGINE_KEY"

_JSON = "application/json"
_LONGEST_SPEECH = 100_000  # characters: some two hours, which are held in memory

_Reply = tuple[bytes, str]  # the body, and its media type


class _Document(msgspec.Struct):
    text: str


class _Ranking(msgspec.Struct):
    query: str
    documents: list[str | _Document]
    model: str | None = None
    top_n: Annotated[int, msgspec.Meta(ge=0)] | None = None
    return_documents: bool | None = None


class _Speech(msgspec.Struct):
    input: Annotated[str, msgspec.Meta(max_length=_LONGEST_SPEECH)]
    voice: Any = None
    speed: Annotated[float, msgspec.Meta(ge=0.25, le=4)] | None = None
    response_format: str | None = None


def _rerank(reranker: Reranker, body: bytes) -> _Reply:
    asked = msgspec.json.decode(body, type=_Ranking)
    texts = [each if isinstance(each, str) else each.text for each in asked.documents]
    if not texts:
        raise UserError('"documents" must list at least one text.')
    scores, tokens = reranker.score(asked.query, texts)
    order = sorted(range(len(texts)), key=lambda index: -scores[index])[: asked.top_n or None]
    results: list[dict[str, object]] = [{"index": index, "relevance_score": scores[index]} for index in order]
    if asked.return_documents:
        for result, index in zip(results, order, strict=True):
            result["document"] = _Document(texts[index])
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return msgspec.json.encode(
        {"model": asked.model, "object": "list", "usage": usage, "results": results}
    ), _JSON


def _speak(voice: Voice, body: bytes) -> _Reply:
    asked = msgspec.json.decode(body, type=_Speech)
    return voice.speak(asked.input, asked.voice, asked.speed or 1.0, asked.response_format)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, address: tuple[str, int], routes: Mapping[str, Callable[[bytes], _Reply]]) -> None:
        super().__init__(address, _Handler)
        self.routes, self.authorization = routes, f"Bearer {os.environ[KEY_VARIABLE]}".encode()
        self.turn = threading.Lock()  # one request already uses every core


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._send(200 if self.path == "/health" else 404, (b"{}", _JSON))

    def do_POST(self) -> None:
        route = self.server.routes.get(self.path.partition("?")[0])
        has_key = hmac.compare_digest(
            self.headers.get("Authorization", "").encode(), self.server.authorization
        )
        if route is None or not has_key:
            self.close_connection = True
            self._refuse(404 if has_key else 401, "This engine serves only its gateway's requests.")
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            with self.server.turn:
                reply = route(body)
        except (UserError, msgspec.DecodeError) as error:
            self._refuse(400, str(error))
        except Exception as error:  # the model's fault, which must not end the process
            traceback.print_exc()
            self._refuse(500, f"The model failed: {error}")
        else:
            self._send(200, reply)

    def log_request(self, *_: Any) -> None:
        pass

    def _refuse(self, status: int, message: str) -> None:
        self._send(status, (msgspec.json.encode({"error": {"message": message}}), _JSON))

    def _send(self, status: int, reply: _Reply) -> None:
        body, media_type = reply
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--voice-settings", type=Path, help="Makes it a Piper voice, with this .onnx.json.")
    parser.add_argument("--threads", type=int, default=0, help="For a reranker. 0 means one for each core.")
    options = parser.parse_args()
    routes: dict[str, Callable[[bytes], _Reply]]
    if options.voice_settings:
        routes = {"/v1/audio/speech": partial(_speak, Voice(options.model, options.voice_settings))}
    else:
        routes = {"/v1/rerank": partial(_rerank, Reranker(options.model, options.threads))}
    _Server((options.host, options.port), routes).serve_forever()


if __name__ == "__main__":
    main()
