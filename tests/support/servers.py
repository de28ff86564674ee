"""HTTP servers on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    body: object = b""
    """Bytes, text, JSON data, or a generator of bytes."""
    status: int = 200
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        length = int(self.headers.get("Content-Length") or 0)
        body = self.rfile.read(length)
        if len(body) < length:  # the client was killed while it sent
            return
        request = Request(self.command, self.path, self.headers, body)
        if self.path in ("/models", "/v1/models"):  # asked once by every run, and of no interest to most tests
            response = {"data": getattr(self.server.respond, "models", [])}
        else:
            self.server.requests.append(request)
            response = self.server.respond(request)
        response = response if isinstance(response, Response) else Response(response)
        body, headers = response.body, {"Content-Type": "text/plain; charset=utf-8"}
        if isinstance(body, dict | list):
            body, headers = json.dumps(body), {"Content-Type": "application/json"}
        body = body.encode() if isinstance(body, str) else body
        if isinstance(body, bytes):
            headers["Content-Length"] = str(len(body))
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in (headers | response.headers).items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [] if self.command == "HEAD" else [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_GET = do_POST = do_HEAD = _answer

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serve(respond, tls=None, port=0):
    server = _Server(("127.0.0.1", port), _Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.respond, server.requests, server.url = respond, [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def completion(content, finish="stop", **message):
    return {"choices": [{"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}]}


def scripted(script, models=()):
    """A chat server whose replies come from `script(request body)`: text, or a whole response."""

    def respond(request):
        reply = script(request.json)
        return completion(reply) if isinstance(reply, str) else reply

    respond.models = list(models)
    return respond


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def turn_of(body):
    return sum(message["role"] == "assistant" for message in body["messages"])


def is_synthesizer(body):
    return "head count" in body["messages"][1]["content"] or "No worker" in body["messages"][1]["content"]
