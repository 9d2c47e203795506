"""A bundle delivered as ClusterTrustBundles, which kubelet joins into the pod's file."""

import pytest

from tests.e2e.release import FAST_ROTATION, PATIENCE, trust
from tests.harness.bundles import copy_of, fingerprint, fingerprints, public_fingerprints
from tests.harness.certificates import Authority
from tests.harness.waiting import eventually

# A server with the given certificate and key, and a client with Python's defaults, in one process.
HANDSHAKE = """
import socket, ssl, sys, tempfile
from concurrent.futures import ThreadPoolExecutor
with tempfile.NamedTemporaryFile("w", dir="/dev/shm") as pair:
    print(sys.argv[1], file=pair, flush=True)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(pair.name)
here, there = socket.socketpair()
ThreadPoolExecutor().submit(server.wrap_socket, there, server_side=True)
try:
    ssl.create_default_context().wrap_socket(here, server_hostname="site.example")
    print("trusted")
except ssl.SSLCertVerificationError:
    print("refused")
"""


def verdict(release, pod, authority):
    pair = authority.issue("site", hosts=["site.example"])
    return release.execute(pod, "python", "-c", HANDSHAKE, pair.certificate_pem + pair.key_pem).stdout.strip()


@pytest.mark.chart("clusterTrustBundles.enabled=true", FAST_ROTATION)
def test_it_is_trusted_and_follows_a_rotation(release):
    namespace, old, new = release.namespace(), Authority("old"), Authority("new")
    spec = {"delivery": "ClusterTrustBundle", "publicRoots": True, "system": True}
    applied = release.apply(trust("corp", None, old, **spec))
    pod = release.run("app", namespace)

    def system_store(of):
        return fingerprints(release.execute(of, "cat", "/etc/ssl/certs/ca-certificates.crt").stdout)

    assert (verdict(release, pod, old), verdict(release, pod, new)) == ("trusted", "refused")
    assert fingerprints(release.trusted_by(pod)) == system_store(pod) == {fingerprint(old)} | public_fingerprints()
    assert copy_of(release, applied, namespace) is None

    release.apply(trust("corp", None, new, **spec))

    rotated = {fingerprint(new)} | public_fingerprints()
    eventually(lambda: fingerprints(release.trusted_by(pod)) == rotated, PATIENCE)
    assert (verdict(release, pod, old), verdict(release, pod, new)) == ("refused", "trusted")
    assert system_store(release.run("later", namespace)) == rotated
