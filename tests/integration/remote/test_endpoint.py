"""The bundle endpoint, as another trust domain's software sees it."""

import base64
import json
import socket
import ssl
from contextlib import ExitStack

import httpx
import jwt
import pytest
from cryptography import x509
from spiffe import SpiffeId, TrustDomain, X509Bundle

from tests.harness import objects
from tests.harness.installation import HOME
from tests.harness.issuing import names_in
from tests.harness.processes import free_port
from tests.harness.waiting import eventually

DOMAIN = TrustDomain("west.example.com")
STORED = "ConfigMap", "identity-webhook-bundle-endpoint", HOME


def roots_of(cluster):
    return cluster.api.get("ConfigMap", "identity-webhook-issuer", HOME)["data"]["ca.crt"]


def tls_for(cluster):
    tls = ssl.create_default_context(cadata=roots_of(cluster))
    tls.check_hostname, tls.verify_flags = False, ssl.VERIFY_X509_STRICT
    return tls


def get(cluster, path="/", port=None, method="GET", headers=None):
    with httpx.Client(verify=tls_for(cluster), trust_env=False) as client:
        return client.request(method, f"https://127.0.0.1:{port or cluster.endpoint_port}{path}", headers=headers)


def served(cluster, port=None):
    def answer():
        try:
            response = get(cluster, port=port)
        except httpx.TransportError:
            return None
        assert (response.status_code, response.headers["Content-Type"]) == (200, "application/json")
        return response.json()

    return eventually(answer)


def test_other_libraries_read_the_bundle_and_the_servers_id(west):
    """py-spiffe reads a domain's roots but not the JWK set around them, so PyJWT opens that."""
    document = served(west)
    keys = jwt.PyJWKSet.from_dict(document).keys
    bundle = X509Bundle.parse_raw(DOMAIN, b"".join(base64.b64decode(*each["x5c"]) for each in document["keys"]))
    assert bundle == X509Bundle.parse(DOMAIN, roots_of(west).encode())
    assert {each.public_key().public_numbers() for each in bundle.x509_authorities} == {
        each.key.public_numbers() for each in keys
    }
    assert ({each.public_key_use for each in keys}, document["spiffe_refresh_hint"]) == ({"x509-svid"}, 300)

    with tls_for(west).wrap_socket(socket.create_connection(("127.0.0.1", west.endpoint_port))) as connection:
        leaf = x509.load_der_x509_certificate(connection.getpeercert(binary_form=True))
    (spiffe_id,) = map(SpiffeId, names_in(leaf, x509.UniformResourceIdentifier))
    assert (spiffe_id.trust_domain, spiffe_id.path) == (DOMAIN, "/identity-webhook/bundle-endpoint")
    assert names_in(leaf) == []


def test_nothing_else_answers_there(west):
    served(west)
    assert {get(west, path).status_code for path in ("/metrics", "/readyz", "/mutate")} == {404}
    assert get(west, method="POST").status_code == 405
    with pytest.raises(httpx.TransportError):
        get(west, "/" + "a" * 4000, headers={"One": "a" * 4000, "Two": "a" * 4000})


def test_tls_1_2_has_only_the_ciphers_that_the_standard_allows(west):
    def shake_hands(cipher):
        tls = tls_for(west)
        tls.maximum_version = ssl.TLSVersion.TLSv1_2
        tls.set_ciphers(cipher)
        tls.wrap_socket(socket.create_connection(("127.0.0.1", west.endpoint_port))).close()

    served(west)
    shake_hands("ECDHE-ECDSA-AES128-GCM-SHA256")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        shake_hands("ECDHE-ECDSA-AES128-SHA256")


def test_replicas_agree_and_the_sequence_never_goes_back(west, clock):
    first = served(west)
    with west.replica(f"--bundle-endpoint-port={(port := free_port())}"):
        assert served(west, port) == first
        west.api.patch(*STORED, {"data": {"bundle.json": '{"keys": [], "spiffe_sequence": 1}'}})
        eventually(lambda: served(west) == served(west, port) != first)
    second = served(west)
    assert (second["keys"], second["spiffe_sequence"] > first["spiffe_sequence"]) == (first["keys"], True)
    assert json.loads(west.api.get(*STORED)["data"]["bundle.json"]) == second

    with west.down():
        west.api.delete(*STORED)
        clock.advance(5)  # with nothing stored, only the time in seconds can give a higher number
        assert "does not serve the issuer's present roots" in " ".join(west.cli("doctor").stdout.split())
    assert served(west)["spiffe_sequence"] > second["spiffe_sequence"]


def test_a_crowd_that_stalls_costs_no_admission_and_no_peer(west):
    namespace, dropped = west.namespace(), west.webhook.metric("connections_dropped_total")
    with ExitStack() as crowd:
        for _ in range(100):
            crowd.enter_context(socket.create_connection(("127.0.0.1", west.endpoint_port)))
        west.api.create(objects.pod(namespace=namespace), dry_run=True)
        assert served(west)["keys"]
        assert west.webhook.metric("connections_dropped_total") > dropped
