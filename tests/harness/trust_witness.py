"""A TLS server that tells whether a client trusted it, whatever protocol the client speaks inside TLS."""

import socket
import ssl
from contextlib import suppress
from socketserver import BaseRequestHandler

from tests.harness.threaded_server import ThreadedServer

_POSTGRES_ASKS_FOR_TLS = bytes.fromhex("0000000804d2162f")


class TrustWitness(ThreadedServer):
    """Read `was_dialled` and `was_trusted` once it has stopped.

    Some clients check the certificate only after the handshake, so the sign of trust is that a client sends data.
    """

    def __init__(self, key_pair, directory):
        super().__init__(_Handler)
        self._server.daemon_threads = False  # so that stopping waits for each connection
        self.was_dialled = self.was_trusted = False
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(*key_pair.write(directory))
        self.tls.set_alpn_protocols(["http/1.1", "h2", "postgresql"])


class _Handler(BaseRequestHandler):
    def handle(self):
        witness = self.server.owner
        witness.was_dialled = True
        with suppress(OSError):
            if self.request.recv(8, socket.MSG_PEEK) == _POSTGRES_ASKS_FOR_TLS:
                self.request.recv(8)
                self.request.sendall(b"S")
            with witness.tls.wrap_socket(self.request, server_side=True) as connection:
                if connection.recv(65536):
                    witness.was_trusted = True
                    connection.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
