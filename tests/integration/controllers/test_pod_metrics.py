"""What the leader learns from pods and from identities' Secrets, on a real API server."""

import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

from tests.harness import objects
from tests.harness.auditing import audit
from tests.harness.bundles import bundle, inline
from tests.harness.certificates import Authority
from tests.harness.identities import CLIENT, TENANT, only
from tests.harness.installation import HOME, INJECT
from tests.harness.rollouts import current, start_pod, wait_for_pods
from tests.harness.waiting import eventually

CA = Authority("CA")


def test_missed_pods_are_those_that_audit_finds(cluster):
    api, namespace, web = cluster.api, cluster.namespace(None), {"app": "web"}
    for name, fields in {
        "missed": {"labels": web},
        "asked": {"annotations": {"identity-webhook.io/ca-bundles": "own"}},
        "declined": {"labels": web, "annotations": {"identity-webhook.io/ca-bundles": "none"}},
        "disabled": {"labels": web | {INJECT: "disabled"}},
        "unselected": {},
    }.items():
        api.create(objects.pod(name, namespace, **fields))
    api.patch("Namespace", namespace, None, {"metadata": {"labels": {INJECT: "enabled"}}})
    cluster.apply(bundle("own", inline(CA), namespace=namespace, podSelector={"matchLabels": web}))

    assert sorted(audit(cluster, "-n", namespace)) == ["Pod/asked", "Pod/missed"]
    eventually(lambda: cluster.webhook.metric("pods_missed", resource_namespace=namespace) == 2)
    api.delete("Pod", "missed", namespace)
    eventually(lambda: cluster.webhook.metric("pods_missed", resource_namespace=namespace) == 1)


@pytest.mark.parametrize("kind", ["Identity", "ClusterIdentity"])
def test_a_renewed_certificate_outdates_its_pods_and_moves_its_expiry(cluster, kind):
    api, namespace = cluster.api, cluster.namespace(grant=True)
    place = {"namespace": namespace} if kind == "Identity" else {"namespaceSelector": only(namespace)}

    def renew(days):
        pair = CA.issue("hub", days=days)
        files = {"tls.crt": pair.certificate_pem + CA.pem, "tls.key": pair.key_pem}
        api.apply(objects.secret("renewed", place.get("namespace", HOME), files))
        return pair.certificate.not_valid_after_utc.timestamp()

    def metric(name):
        return cluster.webhook.metric(name, kind=kind)

    expiry = renew(1)
    hub = cluster.apply(
        objects.resource(kind, "hub", certificate={"secret": {"name": "renewed"}}, podSelector={}, **place)
    )
    start_pod(api, "agent", namespace, hub)
    assert (metric("identity_expiry_timestamp_seconds"), metric("pods_outdated")) == (expiry, 0)

    expiry = renew(2)
    wait_for_pods(api, hub, "0/1", "PodsOutdated")
    eventually(lambda: (metric("identity_expiry_timestamp_seconds"), metric("pods_outdated")) == (expiry, 1))
    assert audit(cluster, "-n", namespace) == {"Pod/agent": {"outdated": 1}}


def test_the_expiry_is_read_from_pkcs12_too(cluster):
    namespace, pair = cluster.namespace(grant=True), CA.issue("azure", days=3)
    file = pkcs12.serialize_key_and_certificates(None, pair.key, pair.certificate, None, BestAvailableEncryption(b"pw"))
    cluster.api.create(objects.secret("pfx", namespace, {"AZURE_CLIENT_CERTIFICATE": file, "password": "pw"}))
    azure = {"type": "ClientCertificate", "clientID": CLIENT, "tenantID": TENANT}
    azure["secret"] = {"name": "pfx", "passwordKey": "password"}
    status = cluster.apply(objects.resource("Identity", "azure", namespace, azure=azure))["status"]
    assert status["notAfter"] == f"{pair.certificate.not_valid_after_utc:%Y-%m-%dT%H:%M:%SZ}"


def test_a_secret_that_may_not_be_read_is_never_called_rolled_out(cluster):
    namespace = cluster.namespace()
    spec = {"certificate": {"secret": {"name": "hidden"}}, "podSelector": {}}
    hub = cluster.apply(objects.resource("Identity", "hub", namespace, **spec), reason="Valid")
    start_pod(cluster.api, "agent", namespace, hub)
    wait_for_pods(cluster.api, hub, "1/1", "ContentsUnknown")
    assert "notAfter" not in current(cluster.api, hub)["status"]
