"""A Hugging Face hub on loopback. Like the real one, it sends large files from another origin.

Text files are kept in git: their redirect stays on the hub, and tells neither size nor SHA-256.
"""

import contextlib
import hashlib
import json
import re
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from huggingface_hub import constants

_PATH = re.compile(
    r"/(api/models/|storage/|api/resolve-cache/)?([^/]+/[^/]+)(?:/(?:resolve|revision)/([\w.]+)(?:/(.+))?)?"
)
_IN_GIT = (".json", ".jinja", ".md", ".txt")


@dataclass
class MockHub:
    url: str = ""
    storage_url: str = ""
    repositories: dict = field(default_factory=dict)  # name: {path: bytes}
    tags: dict = field(default_factory=dict)  # (name, tag): {path: bytes}
    tokens: dict = field(default_factory=dict)  # name: the token that may read it
    gated: set = field(default_factory=set)
    claimed_size: int | None = None
    honours_ranges: bool = True
    # Each takes one download's bytes and returns those to send; fewer cut the connection. Or a status.
    faults: list = field(default_factory=list)
    refusals: list = field(default_factory=list)  # the statuses of the next look-ups of a file
    # Each is a part of a path, and the headers of the 429 that the next request for such a path gets.
    rate_limits: list = field(default_factory=list)
    download_counts: dict = field(default_factory=dict)  # by name
    stall: threading.Event | None = None  # a cut connection stays open until this is set
    requests: list = field(default_factory=list)
    downloads: list = field(default_factory=list)  # (path, first byte, Authorization header)

    def publish(self, name, folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        self.repositories[name] = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

    def commit(self, name):
        return _commit(self.repositories[name])

    def files(self, name, revision):
        tagged = (
            it for (its, tag), it in self.tags.items() if its == name and revision in (tag, _commit(it))
        )
        return next(tagged, self.repositories.get(name))


def _commit(files):
    return hashlib.sha1(repr({name: zlib.crc32(it) for name, it in files.items()}).encode()).hexdigest()


def _search(hub, query):
    """`GET /api/models`. With `expand`, an entry has its IDs and only the fields that were asked for."""
    assert (query["filter"], query["sort"]) == (["gguf"], ["downloads"])
    words, owner = query["search"][0].lower().split(), query.get("author", [None])[0]
    found = [
        {"downloads": hub.download_counts.get(name, 0), "gated": name in hub.gated and "manual", "id": name}
        for name, files in hub.repositories.items()
        if all(word in name.lower() for word in words)
        and owner in (None, name.partition("/")[0])
        and any(file.endswith(".gguf") for file in files)
    ]
    found.sort(key=lambda each: -each["downloads"])
    return [
        {"_id": _commit({each["id"]: b""})[:24], **{key: each[key] for key in ("id", *query["expand"])}}
        for each in found[: int(query["limit"][0])]
    ]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        match = _PATH.fullmatch(path)
        area, name, revision, file = match.groups() if match else (None, "", None, None)
        name = next((each for each in hub.repositories if each.lower() == name.lower()), name)
        files = hub.files(name, revision)
        is_allowed = name not in hub.tokens or self.headers["Authorization"] == f"Bearer {hub.tokens[name]}"
        if hub.rate_limits and hub.rate_limits[0][0] in path:
            self._reply(429, hub.rate_limits.pop(0)[1])
        elif path == "/api/models":
            self._reply(200, {}, json.dumps(_search(hub, parse_qs(urlsplit(self.path).query))).encode())
        elif area == "storage/" or (area == "api/resolve-cache/" and is_allowed):
            self._send_file(hub, file, files[file])
        elif files is None or not (is_allowed or name in hub.gated):
            self._reply(401, {"X-Error-Code": "RepoNotFound"})
        elif area == "api/models/" and revision and files is hub.repositories[name]:
            self._reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif area == "api/models/":
            with_sizes = "blobs" in parse_qs(urlsplit(self.path).query)
            siblings = [
                {"rfilename": each, **({"size": len(files[each])} if with_sizes else {})} for each in files
            ]
            self._reply(
                200, {}, json.dumps({"id": name, "sha": _commit(files), "siblings": siblings}).encode()
            )
        elif not is_allowed:
            self._reply(401, {"X-Error-Code": "GatedRepo"})
        elif self.command == "HEAD" and hub.refusals:
            self._reply(hub.refusals.pop(0), {"Retry-After": 0})
        elif file not in files:
            self._reply(404, {"X-Error-Code": "EntryNotFound"})
        elif file.endswith(_IN_GIT):
            headers = {
                "X-Repo-Commit": _commit(files),
                "X-Linked-Etag": f'"{hashlib.sha1(files[file]).hexdigest()}"',
                "Location": f"/api/resolve-cache{self.path}",
            }
            self._reply(307, headers, b"Temporary Redirect.")
        else:
            headers = {
                "X-Repo-Commit": _commit(files),
                "X-Linked-Etag": f'"{hashlib.sha256(files[file]).hexdigest()}"',
                "X-Linked-Size": hub.claimed_size or len(files[file]),
                "Location": f"{hub.storage_url}/storage{self.path}",
            }
            self._reply(302, headers)

    do_HEAD = do_GET

    def _send_file(self, hub, file, content):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.honours_ranges else 0
        hub.downloads.append((file, start, self.headers["Authorization"]))
        if hub.faults and isinstance(hub.faults[0], int):
            self._reply(hub.faults.pop(0), {})
            return
        rest = content[start:]
        sent = hub.faults.pop(0)(rest) if hub.faults else rest
        self._reply(206 if start else 200, {"Content-Length": len(rest)}, sent)
        if hub.stall and len(sent) < len(rest):
            hub.stall.wait()

    def _reply(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def running_hub():
    hub = MockHub()
    with contextlib.ExitStack() as stack:
        for attribute in ("url", "storage_url"):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
            server.hub = hub
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            setattr(hub, attribute, f"http://127.0.0.1:{server.server_port}")
        yield hub


@pytest.fixture(name="hub")
def hub_fixture(tmp_path, monkeypatch):
    """A loopback hub and an empty cache, for this process and for its children."""
    with running_hub() as hub:
        settings = {"HF_HUB_CACHE": str(tmp_path / "hub-cache"), "HF_TOKEN_PATH": str(tmp_path / "token")}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        yield hub
