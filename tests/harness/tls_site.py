"""A small HTTPS site on loopback, under a private CA."""

import ssl
from contextlib import contextmanager

from tests.harness.threaded_server import Handler, ThreadedServer

# Also what git expects of a repository that is served as plain files.
PAGE = f"{'1' * 40}\trefs/heads/reached\n"


class _Handler(Handler):
    def do_GET(self):
        self.reply(200, b"ref: refs/heads/reached\n" if self.path.endswith("/HEAD") else PAGE.encode())


@contextmanager
def tls_site(authority, directory, client_ca_file=None):
    """Yields its URL. With `client_ca_file` it demands a client certificate from one of those CAs."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("site", hosts=["127.0.0.1"]).write(directory, "site"))
    if client_ca_file:
        tls.verify_mode = ssl.CERT_REQUIRED
        tls.load_verify_locations(client_ca_file)
    with ThreadedServer(_Handler, tls) as server:
        yield f"{server.url}/"
