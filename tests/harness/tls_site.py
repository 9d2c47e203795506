"""A small HTTPS site on loopback, under a private CA."""

import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Also what git expects of a repository that is served as plain files.
PAGE = f"{'1' * 40}\trefs/heads/reached\n"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = b"ref: refs/heads/reached\n" if self.path.endswith("/HEAD") else PAGE.encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Quiet."""


@contextmanager
def tls_site(authority, directory, client_ca_file=None):
    """Yields its URL. With `client_ca_file` it demands a client certificate from one of those CAs."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("site", hosts=["127.0.0.1"]).write(directory, "site"))
    if client_ca_file:
        tls.verify_mode = ssl.CERT_REQUIRED
        tls.load_verify_locations(client_ca_file)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
