"""A scripted OpenAI-compatible chat server. It also stands in for Twilio's REST API."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class _Handler(BaseHTTPRequestHandler):
    """It calls any tool that it is offered, and else says the last message: a user's in reverse."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body.decode())
        self.server.requests.append(request)
        if "/Calls/" in self.path:
            return self._start(200, "application/json")
        request.json = json.loads(body)
        last = request.json["messages"][-1]
        with contextlib.suppress(OSError):
            self._reply(last["role"], last["content"].splitlines()[-1], request.json.get("tools"))
        return None

    def _reply(self, role, text, tools):
        if text in ("fail", "six six"):
            self._start(500, "application/json")
            self.wfile.write(json.dumps({"error": self.headers["Authorization"]}).encode())
            return
        if text == "drop":
            return
        self._start(200, "text/event-stream")
        self._delta(role="assistant", reasoning_content="nine")
        if text == "stall":
            self.rfile.read(1)  # until the gateway gives up
        elif text == "cut":
            self._delta(content="one two. ")
        elif text == "garble":
            self.wfile.write(b"data: [1]\n\n")
        elif role == "system":  # a framework's cue to open the call
            self._finish("stop")
        elif tools and role == "user":
            name, arguments = tools[0]["function"]["name"], json.dumps({"order": text})
            self._delta(tool_calls=[{"index": 0, "id": "call_1", "function": {"name": name}}])
            for part in (arguments[:5], arguments[5:]):
                self._delta(tool_calls=[{"index": 0, "function": {"arguments": part}}])
            self._finish("tool_calls")
        else:
            words = text.strip('"').split()[:: -1 if role == "user" else 1]
            for part in ["<think>nine</think>", words[0], *(f" {word}" for word in words[1:])]:
                self._delta(content=part)
            self._finish("stop")

    def _start(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def _delta(self, finish_reason=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        self.wfile.write(f"data: {json.dumps({'id': '1', 'choices': [choice]})}\n\n".encode())

    def _finish(self, reason):
        self._delta(reason)
        self.wfile.write(b'data: {"choices": []}\n\ndata: [DONE]\n\n')

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def chat_server():
    """It has a `url`, and the `requests` that it got."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
