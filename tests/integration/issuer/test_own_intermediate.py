"""The chart value issuer.secretName."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from tests.harness import objects
from tests.harness.api import ApiError
from tests.harness.certificates import Authority, KeyPair, new_key
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import HOME, Installation
from tests.harness.waiting import eventually
from tests.integration.issuer.issued import (
    ISSUER,
    chain,
    find_secret,
    identity,
    message,
    published_roots,
)

ROOT = Authority("Company root", days=400)


def intermediate(days=90, *more):
    key, end = new_key(), datetime.now(UTC) + timedelta(days=days)
    builder = x509.CertificateBuilder(
        ROOT.certificate.subject,
        x509.Name.from_rfc4514_string("CN=Cluster CA"),
        key.public_key(),
        x509.random_serial_number(),
        end - timedelta(days=100),
        end,
    )
    for extension, critical in (
        (x509.BasicConstraints(True, 0), True),
        (ROOT.certificate.extensions.get_extension_for_class(x509.KeyUsage).value, True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(ROOT.key.public_key()), False),
        *((each, True) for each in more),
    ):
        builder = builder.add_extension(extension, critical)
    return KeyPair(builder.sign(ROOT.key, hashes.SHA256()), key)


def store(cluster, pair, changes=None):
    data = {"tls.crt": pair.certificate_pem, "tls.key": pair.key_pem, "ca.crt": ROOT.pem}
    cluster.api.apply(objects.secret("company-ca", HOME, data | (changes or {})))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The built-in CA has never run in it, and its webhook starts before the Secret exists."""
    with (
        ControlPlane(tmp_path_factory.mktemp("intermediate")) as control_plane,
        Installation(control_plane, "--issuer-secret-name=company-ca", values={"issuer": {"enabled": True}}) as cluster,
    ):
        yield cluster
        assert cluster.crashes() == []


def test_until_it_exists_only_the_pods_that_need_it_are_refused(cluster, namespace):
    mtls = cluster.apply(identity(namespace), ready=False, reason="IssuerUnavailable")
    assert 'Secret "company-ca" (issuer.secretName) is not in' in message(mtls)
    with pytest.raises(ApiError, match=r"cannot be issued.*company-ca"):
        cluster.api.create(objects.pod(namespace=namespace))
    cluster.api.create(objects.pod(namespace=cluster.namespace()))

    store(cluster, intermediate())

    cluster.settle(mtls)
    assert find_secret(cluster, namespace)


def test_it_signs_and_its_renewal_is_followed(cluster, namespace):
    store(cluster, intermediate())
    cluster.apply(identity(namespace, lifetime="2184h"))

    for pair in (intermediate(days=10), intermediate(days=80)):
        store(cluster, pair)
        eventually(lambda pair=pair: chain(cluster, namespace).issuer == pair.certificate)
        assert chain(cluster, namespace).leaf.not_valid_after_utc == pair.certificate.not_valid_after_utc

    assert published_roots(cluster) == [ROOT.certificate]
    assert list(cluster.api.get("Secret", ISSUER, HOME)["data"]) == ["signer.json"]


@pytest.mark.parametrize(
    ("pair", "changes", "cause"),
    [
        (intermediate(), {"tls.key": intermediate().key_pem}, "does not match the key"),
        (intermediate(), {"ca.crt": Authority("Another root").pem}, "does not lead to a root"),
        (intermediate(), {"ca.crt": ""}, "has no ca.crt"),
        (intermediate(days=-1), {}, "valid only from"),
        (ROOT.issue("web"), {}, "is not a CA"),
        (intermediate(90, x509.NameConstraints([x509.DNSName("corp.example")], None)), {}, "rule out names like"),
    ],
    ids=["wrong-key", "wrong-root", "no-root", "expired", "leaf", "constrained"],
)
def test_a_bad_one_is_reported_and_the_last_good_one_goes_on(cluster, namespace, pair, changes, cause):
    store(cluster, good := intermediate())
    mtls = cluster.apply(identity(namespace))
    eventually(lambda: chain(cluster, namespace).issuer == good.certificate)

    store(cluster, pair, changes)

    assert cause in message(cluster.settle(mtls, ready=False, reason="IssuerUnavailable"))
    cluster.api.create(objects.service_account("late", namespace))
    assert chain(cluster, namespace, "late").issuer == good.certificate
    assert published_roots(cluster) == [ROOT.certificate]


def test_no_identity_can_copy_its_key(cluster, namespace):
    store(cluster, intermediate())
    copying = objects.resource("ClusterIdentity", "copy", certificate={"secret": {"name": "company-ca"}})

    assert "holds the issuer's key" in message(cluster.apply(copying, ready=False, reason="SourceInvalid"))
