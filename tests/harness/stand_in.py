"""An HTTPS server on loopback, in a thread of the test."""

import json
import ssl
import threading
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.harness.certificates import Authority


class Request(NamedTuple):
    path: str
    query: dict
    headers: Message
    body: str

    @property
    def form(self):
        return dict(parse_qsl(self.body))


class StandIn:
    """A context manager. `answer` takes a Request, and returns a status and either text or something for JSON."""

    def __init__(self, directory, answer):
        self.authority = Authority("stand-in")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*self.authority.issue("stand-in", hosts=["127.0.0.1"]).write(directory))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.answer = answer
        self.port = self._server.server_port
        self.url = f"https://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, reply = self.server.answer(Request(url.path, dict(parse_qsl(url.query)), self.headers, body))
        is_text = isinstance(reply, str)
        content = (reply if is_text else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/xml" if is_text else "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *_):
        pass
