"""A stand-in for the Hugging Face hub's file routes, on loopback."""

import contextlib
import hashlib
import json
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def use_hub(server, tmp_path, monkeypatch):
    """Points child processes at the mock, with an empty cache."""
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.delenv("HF_TOKEN", raising=False)


@contextlib.contextmanager
def mock_hub(repositories, is_mirror=False):
    """Serves folders as `id` or `id@revision`; False in place of a folder is a gated repository.

    Gives its URL, its downloads so far, a gate for them, and a list of faults. A fault is a method,
    a part of a path, and the status that answers the next such request; None never answers.
    It may end with that answer's headers. With `has_xet` set, weights are said to be in a Xet
    store at /xet/, which starts to send any file and then stalls.
    """
    downloads, may_download, faults, closed = [], threading.Event(), [], threading.Event()
    may_download.set()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = urllib.parse.unquote(self.path)
            for fault in faults:
                if fault[0] == self.command and fault[1] in path:
                    faults.remove(fault)
                    excuse = {"X-Error-Message": "the shelf fell", "Retry-After": "0"}
                    status, headers, *_ = *fault[2:], excuse
                    return self._answer(status, headers) if status else closed.wait()
            if path.startswith("/xet/"):
                return self._be_xet(path)
            repository, _, name = path.lstrip("/").partition("/resolve/")
            revision, _, name = name.partition("/")
            if repositories.get(repository) is False:
                return self._answer(403, {"X-Error-Code": "GatedRepo"})
            if not any(key.partition("@")[0] == repository for key in repositories):
                return self._answer(404, {"X-Error-Code": "RepoNotFound"})
            if revision not in ("main", "a" * 40):
                repository = f"{repository}@{revision}"
            if repository not in repositories:
                return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
            if not (repositories[repository] / name).is_file():
                return self._answer(404, {} if is_mirror else {"X-Error-Code": "EntryNotFound"})
            data = (repositories[repository] / name).read_bytes()
            if self.command == "GET":
                may_download.wait()
                downloads.append(name)
            commit = {"X-Repo-Commit": revision} if len(revision) == 40 else {}
            tag = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
            if server.has_xet and name.endswith(".safetensors"):
                tag |= {"X-Xet-Hash": "b" * 64, "X-Xet-Refresh-Route": f"{server.url}/xet/token"}
            return self._answer(200, tag | commit, data)

        do_GET = do_HEAD

        def _be_xet(self, path):
            if path == "/xet/token":
                store = {"X-Xet-Cas-Url": f"{server.url}/xet", "X-Xet-Access-Token": "none"}
                return self._answer(200, store | {"X-Xet-Token-Expiration": str(1 << 32)})
            if path == "/xet/block":
                self._answer(206, {"Content-Length": "1000"}, b"\0")
                return closed.wait()
            block, chunks = "c" * 64, {"start": 0, "end": 1}
            ranges = [{"chunks": chunks, "bytes": {"start": 0, "end": 999}}]
            plan = {
                "offset_into_first_range": 0,
                "terms": [{"hash": block, "unpacked_length": 992, "range": chunks}],
                "xorbs": {block: [{"url": f"{server.url}/xet/block", "ranges": ranges}]},
            }
            if not self.headers.get("Range", "bytes=0-").startswith("bytes=0-"):
                return self._answer(416, {})
            return self._answer(200, {}, json.dumps(plan).encode())

        def _answer(self, status, headers, data=b""):
            self.send_response(status)
            usual = {"X-Repo-Commit": "a" * 40, "Content-Length": str(len(data))}
            for name, value in (usual | headers).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.downloads, server.may_download = downloads, may_download
        server.faults, server.has_xet = faults, False
        try:
            yield server
        finally:
            may_download.set()
            closed.set()
            server.shutdown()
