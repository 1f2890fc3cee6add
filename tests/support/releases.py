"""A mirror of GitHub's releases on loopback, with the fields of its REST API that matter."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NO_MIRROR = "http://127.0.0.1:1"
LLAMA = "ggml-org/llama.cpp"


def tar_of(files, top="llama-b1"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size, entry.mode = len(text.encode()), 0o755
            tar.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def zip_of(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


class Mirror(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests = {}, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish(self, repository, tag, assets, is_latest=True):
        listed = []
        for name, content in assets.items():
            path = f"/{repository}/releases/download/{tag}/{name}"
            self.files[path] = content
            digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
            url = f"https://github.com{path}"
            listed.append({"name": name, "size": len(content), "digest": digest, "browser_download_url": url})
        for place in (f"tags/{tag}", *["latest"] * is_latest):
            listing = {"tag_name": tag, "assets": listed}
            self.files[f"/repos/{repository}/releases/{place}"] = json.dumps(listing).encode()

    def publish_llama(self, tag, assets):
        """As upstream does: the archives in a prerelease, which the stable release names."""
        self.publish(LLAMA, tag, assets, is_latest=False)
        self.publish(LLAMA, "v1.0.0", {"nightly-tag.txt": f"{tag}\n".encode()})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        content = self.server.files.get(self.path.removeprefix("/storage"))
        if content is None:
            self.send_response(404)
        elif "/download/" in self.path and not self.path.startswith("/storage"):
            self.send_response(302)
            self.send_header("Location", f"/storage{self.path}")
            content = None
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *_):
        pass
