"""An HTTPS server on loopback, in a thread of the test."""

import json
import ssl
from email.message import Message
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.harness.certificates import Authority
from tests.harness.threaded_server import Handler, ThreadedServer


class Request(NamedTuple):
    path: str
    query: dict
    headers: Message
    body: str

    @property
    def form(self):
        return dict(parse_qsl(self.body))


class StandIn(ThreadedServer):
    """A context manager. `answer` takes a Request, and returns a status and either text or something for JSON."""

    def __init__(self, directory, answer):
        self.authority = Authority("stand-in")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*self.authority.issue("stand-in", hosts=["127.0.0.1"]).write(directory))
        self.answer = answer
        super().__init__(_Handler, tls)


class _Handler(Handler):
    def do_POST(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, reply = self.server.owner.answer(Request(url.path, dict(parse_qsl(url.query)), self.headers, body))
        is_text = isinstance(reply, str)
        content = (reply if is_text else json.dumps(reply)).encode()
        self.reply(status, content, {"Content-Type": "text/xml" if is_text else "application/json"})

    do_GET = do_POST
