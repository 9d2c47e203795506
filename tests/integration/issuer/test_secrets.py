"""Delivery by Secret: what a pod gets, and that it is there in time."""

import json
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key, pkcs12

from tests.harness import objects
from tests.harness.api import ApiError
from tests.harness.auditing import audit
from tests.harness.installation import NAME
from tests.harness.outages import failing
from tests.harness.restarts import all_events, events
from tests.harness.waiting import eventually
from tests.integration.issuer.issued import (
    admit_directly,
    chain,
    chain_of,
    files,
    find_secret,
    holder,
    identity,
    issued_secret,
    message,
    own_names,
    published_roots,
    requests_for_secrets,
    secret_name,
    secret_of,
    started_with,
    wait_for_the_ledger,
)

DIRECTORY = "/var/run/identity-webhook/certificate"


def test_a_secret_is_made_at_the_admission_of_its_first_pod(cluster, namespace):
    cluster.api.create(objects.service_account("web", namespace))
    mtls = cluster.apply(identity(namespace))
    assert (mtls["status"]["namespaces"], cluster.api.list("Secret", namespace)) == ("1/1", [])

    pod = holder(cluster, namespace, "web")

    assert secret_of(cluster, pod)
    given, signed = files(cluster, namespace, "web"), chain(cluster, namespace, "web")
    assert given.keys() == {"tls.crt", "tls.key", "ca.crt", "credentials.pem"}
    assert given["credentials.pem"] == given["tls.key"] + given["tls.crt"]
    assert load_pem_private_key(given["tls.key"], None).public_key() == signed.leaf.public_key()
    assert signed.leads_to(published_roots(cluster))
    assert (signed.leaf.subject.rfc4514_string(), signed.lifetime) == (f"CN=web@{namespace}", timedelta(hours=720))
    assert signed.names == own_names(namespace, "web")
    assert {event["verb"] for event in requests_for_secrets(cluster, namespace)} == {"create", "update"}


def test_the_pod_and_the_log_say_what_was_signed(cluster, namespace):
    cluster.api.create(objects.service("web", namespace))
    cluster.apply(identity(namespace))

    pod = cluster.api.create(objects.pod(namespace=namespace, labels={"app": "web"}))

    signed, (record,) = chain_of(cluster, pod), started_with(pod)
    lines = (json.loads(line) for line in cluster.webhook.log().splitlines() if secret_name(pod) in line)
    (line,) = (each for each in lines if "serial" in each and each["namespace"] == namespace)
    validity = signed.leaf.not_valid_before_utc, signed.leaf.not_valid_after_utc
    assert int(record["serial"], 16) == int(line["serial"], 16) == signed.leaf.serial_number
    assert {record["spiffeId"], *record["names"]} == {line["spiffe_id"], *line["names"]} == signed.names
    assert (record["notBefore"], record["notAfter"]) == tuple(each.timestamp() for each in validity)
    assert (line["not_before"], line["not_after"]) == tuple(each.isoformat() for each in validity)
    assert line["signer"] == signed.issuer.subject.rfc4514_string()


def test_a_pod_mounts_the_secret_of_its_own_service_account(cluster, namespace):
    cluster.apply(identity(namespace))
    cluster.api.create(objects.service_account("web", namespace))

    for account, security, mode in (("web", {}, 0o444), ("default", {}, 0o444), ("web", {"fsGroup": 1000}, 0o440)):
        pod = cluster.api.create(objects.pod(namespace=namespace, serviceAccountName=account, securityContext=security))
        assert cluster.api.warnings == []
        secret = secret_of(cluster, pod)["metadata"]
        assert [owner["name"] for owner in secret["ownerReferences"]] == [account]
        assert objects.mounted(pod) == {DIRECTORY: {"secret": {"secretName": secret["name"], "defaultMode": mode}}}
        assert objects.env(pod) == {
            "IDENTITY_CERT": f"{DIRECTORY}/tls.crt",
            "IDENTITY_KEY": f"{DIRECTORY}/tls.key",
            "IDENTITY_CREDENTIALS": f"{DIRECTORY}/credentials.pem",
            "CA_BUNDLE": f"{DIRECTORY}/ca.crt",
        }


def test_file_mode_and_env_work_as_for_any_secret(cluster, namespace):
    spec = {"certificate": {"issued": {}, "fileMode": 0o400}, "env": [{"name": "CA_BUNDLE", "value": "/etc/hub.crt"}]}
    cluster.apply(identity(namespace, spec=spec))

    pod = cluster.api.create(objects.pod(namespace=namespace))

    assert objects.mounted(pod)[DIRECTORY]["secret"]["defaultMode"] == 0o400
    assert objects.env(pod)["CA_BUNDLE"] == "/etc/hub.crt"


def test_the_terms_are_those_of_the_winning_identity_alone(cluster, namespace):
    cluster.apply(identity(namespace, lifetime="2184h", java=True, keyType="RSA3072"))
    cluster.apply(identity(namespace, name="idle", spec={"podSelector": {"matchLabels": {"a": "b"}}}, lifetime="1h"))
    cluster.apply(identity(namespace, name="loser", spec={"priority": -1}, lifetime="2h"))

    given, signed = files(cluster, namespace), chain(cluster, namespace)
    key, leaf, issuers = pkcs12.load_key_and_certificates(given["keystore.p12"], b"changeit")
    assert (key.public_key(), leaf, issuers) == (signed.leaf.public_key(), signed.leaf, [signed.issuer])
    assert (signed.lifetime, key.key_size) == (timedelta(hours=2184), 3072)

    cluster.apply(identity(namespace, reloads=True))
    eventually(lambda: chain(cluster, namespace).lifetime == timedelta(1))
    assert "keystore.p12" not in files(cluster, namespace)


def test_a_deleted_secret_is_back_for_the_next_pod_but_not_for_a_dry_run(cluster, namespace):
    cluster.apply(identity(namespace))
    first, pod = holder(cluster, namespace), objects.pod(namespace=namespace)
    cluster.api.delete("Pod", "default", namespace)
    cluster.api.delete("Secret", secret_name(first), namespace)

    assert DIRECTORY in objects.mounted(cluster.api.create(pod, dry_run=True))
    assert secret_of(cluster, first) is None

    with cluster.replica() as follower:
        answer = admit_directly(cluster, follower, pod)
        restored = secret_of(cluster, first)
        assert (follower.metric("leader"), follower.metric("issuer_certificates_total")) == (0, 1)
        assert (answer.refusal, answer.warnings, bool(restored)) == (None, [], True)

        second = cluster.api.create(pod)
    assert secret_of(cluster, second) == restored
    assert int(started_with(second)[0]["serial"], 16) == chain_of(cluster, second).leaf.serial_number


def test_a_secret_that_is_known_to_be_good_costs_no_call_on_any_replica_until_it_is_deleted(cluster, namespace):
    cluster.apply(identity(namespace))
    first, pod = holder(cluster, namespace), objects.pod(namespace=namespace)
    cluster.api.delete("Pod", "default", namespace)  # so that the leader does not bring the Secret back
    with cluster.replica() as follower:
        admit_directly(cluster, follower, pod)
        calls = len(requests_for_secrets(cluster, namespace))

        for replica in [cluster.webhook, follower] * 5:
            assert started_with(admit_directly(cluster, replica, pod).pod) == started_with(first)
        assert len(requests_for_secrets(cluster, namespace)) == calls

        cluster.api.request("DELETE", cluster.api.path("Secret", "", namespace))  # of which only the leader is told
        again = admit_directly(cluster, follower, pod).pod
        assert int(started_with(again)[0]["serial"], 16) == chain_of(cluster, again).leaf.serial_number


@pytest.mark.parametrize("damage", ["deletion", "edit"])
def test_a_secret_that_is_damaged_under_a_running_pod_is_issued_again_at_once(cluster, namespace, damage):
    cluster.apply(identity(namespace))
    name, key = issued_secret(cluster, namespace), files(cluster, namespace)["tls.key"]

    if damage == "deletion":
        cluster.api.delete("Secret", name, namespace)
    else:
        cluster.api.patch("Secret", name, namespace, {"data": {"tls.crt": None}})

    eventually(lambda: files(cluster, namespace)["tls.key"] != key)
    assert chain(cluster, namespace).leads_to(published_roots(cluster))


def test_a_pod_is_admitted_through_a_passing_fault_and_its_secret_follows(cluster, namespace):
    cluster.apply(identity(namespace))

    with failing(cluster.api, "CREATE", "Secret", namespace):
        pod = cluster.api.create(objects.pod(namespace=namespace))
        (warning,) = cluster.api.warnings

    assert "the pod may start late" in warning
    assert chain_of(cluster, pod).names == own_names(namespace, "default")


def test_a_secret_goes_with_its_service_account_and_one_that_is_made_again_gets_a_new_key(cluster, namespace):
    account = objects.service_account("web", namespace)
    cluster.api.create(account)
    cluster.apply(identity(namespace))

    def owner():
        secret = cluster.api.get("Secret", issued_secret(cluster, namespace, "web"), namespace)
        return secret["metadata"]["ownerReferences"][0]["uid"]

    for _ in range(3):  # each is a race with the garbage collector
        old_key = files(cluster, namespace, "web")["tls.key"]
        cluster.api.delete("ServiceAccount", "web", namespace)
        uid = cluster.api.create(account)["metadata"]["uid"]
        eventually(lambda uid=uid: owner() == uid, timeout=15)
        assert files(cluster, namespace, "web")["tls.key"] != old_key

    cluster.api.delete("ServiceAccount", "web", namespace)
    eventually(lambda: find_secret(cluster, namespace, "web") is None)


def test_a_full_quota_is_reported_and_costs_only_the_pods_that_have_no_secret(cluster, namespace):
    neighbour = cluster.namespace()
    mtls = cluster.apply(identity(namespace, neighbour))
    holder(cluster, namespace)
    metadata = {"name": "one", "namespace": namespace}
    cluster.api.create({"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"secrets": "1"}}})
    eventually(lambda: "exceeded quota" in cluster.api.refusal(objects.secret("probe", namespace, {})))

    with pytest.raises(ApiError, match="Look there for a quota"):
        cluster.api.create(objects.pod(namespace=namespace, labels={"app": "web"}))

    mtls = cluster.settle(mtls, reason="PartlySynced")
    assert (f'in namespace "{namespace}" was refused' in message(mtls), mtls["status"]["namespaces"]) == (True, "1/2")
    cluster.api.create(objects.pod(namespace=namespace))
    cluster.api.create(objects.pod(namespace=neighbour, labels={"app": "web"}))

    cluster.api.apply(identity(namespace, neighbour, lifetime="2h"))
    eventually(lambda: chain(cluster, namespace).lifetime == timedelta(hours=2))

    cluster.api.delete("ResourceQuota", "one", namespace)
    cluster.settle(mtls, reason="Synced")
    assert secret_of(cluster, cluster.api.create(objects.pod(namespace=namespace, labels={"app": "web"})))


def test_a_name_that_is_taken_is_reported_and_costs_no_other_namespace(cluster, namespace):
    neighbour, pod = cluster.namespace(), objects.pod(namespace=namespace)
    mtls = cluster.apply(identity(namespace, neighbour))
    name = secret_name(cluster.api.create(pod, dry_run=True))
    theirs = cluster.api.create(objects.secret(name, namespace, {"tls.crt": "theirs"}))

    with pytest.raises(ApiError, match="not ours"):
        cluster.api.create(pod)

    assert f'in namespace "{namespace}" was refused' in message(cluster.settle(mtls, reason="PartlySynced"))
    assert cluster.api.get("Secret", name, namespace) == theirs
    assert find_secret(cluster, neighbour)

    cluster.api.delete("Secret", name, namespace)
    cluster.settle(mtls, reason="Synced")
    assert chain(cluster, namespace).leads_to(published_roots(cluster))


def test_two_replicas_write_each_secret_once_and_a_quota_is_charged_only_for_that(cluster, namespace):
    cluster.apply(identity(namespace))
    metadata = {"name": "sixty", "namespace": namespace}
    cluster.api.create({"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"secrets": "60"}}})

    def used():
        return cluster.api.get("ResourceQuota", "sixty", namespace).get("status", {}).get("used", {}).get("secrets")

    eventually(lambda: used() == "0")
    with cluster.replica() as follower:
        for index in range(20):
            pod = objects.pod(namespace=namespace, labels={"app": f"web-{index}"})
            first = admit_directly(cluster, follower, pod).pod
            assert started_with(cluster.api.create(pod)) == started_with(first)
        wait_for_the_ledger(cluster, namespace)

    writes = [each for each in requests_for_secrets(cluster, namespace) if "dryRun" not in each["requestURI"]]
    assert [each["responseStatus"]["code"] for each in writes] == [201] * 20
    assert (len(cluster.api.list("Secret", namespace)), used()) == (20, "20")


def test_a_secret_that_a_restore_left_with_no_owner_is_renewed(cluster, namespace):
    """The control plane has the admission plugin OwnerReferencesPermissionEnforcement."""
    cluster.apply(identity(namespace))
    backup = find_secret(cluster, namespace)
    with cluster.down():
        cluster.api.delete("Secret", issued_secret(cluster, namespace), namespace)
        metadata = {key: backup["metadata"][key] for key in ("name", "namespace", "labels")}
        metadata["labels"]["velero.io/restore-name"] = "last-night"
        cluster.api.create(backup | {"metadata": metadata})

    for hours in (2, 3):
        cluster.apply(identity(namespace, lifetime=f"{hours}h"), reason="Synced")
        assert chain(cluster, namespace).lifetime == timedelta(hours=hours)


def test_each_workload_whose_secret_is_refused_is_told(cluster, namespace):
    cluster.apply(identity(namespace))
    for name in "web", "db":
        cluster.api.create(objects.service_account(name, namespace))
        cluster.api.patch("Secret", issued_secret(cluster, namespace, name), namespace, {"immutable": True})

    cluster.api.apply(identity(namespace, lifetime="2h"))

    eventually(lambda: events(cluster.api, namespace, "IssuingFailed").keys() == {"web", "db"}, 90)


def test_an_immutable_secret_is_reported_everywhere_and_costs_no_other_namespace(cluster, namespace):
    neighbour = cluster.namespace()
    cluster.apply(identity(namespace, neighbour))
    holder(cluster, neighbour)
    cluster.api.patch("Secret", issued_secret(cluster, namespace), namespace, {"immutable": True})

    mtls = cluster.apply(identity(namespace, neighbour, lifetime="2h"), reason="PartlySynced")

    assert mtls["status"]["failingNamespaces"] == {namespace: "WriteRefused"}
    assert "staleNamespaces" not in mtls["status"], "It is under the present CA."
    assert chain(cluster, neighbour).lifetime == timedelta(hours=2)
    (event, *_) = eventually(lambda: all_events(cluster.api, namespace, "IssuingFailed"))
    assert (event["involvedObject"]["name"], "immutable" in event["message"]) == ("default", True)
    eventually(lambda: cluster.webhook.metric("failing_namespaces", kind="ClusterIdentity") == 1)
    for each in (namespace, neighbour):
        cluster.api.create(objects.pod("web", namespace=each))
        cluster.api.delete("Pod", "default", each)
    assert audit(cluster, "-n", namespace) == {"Pod/web": {"write-refused": 1}}
    assert audit(cluster, "-n", neighbour) == {}
    said = cluster.cli("doctor", "-n", namespace).stdout
    assert ("It fails in 1 namespace" in said, "immutable" in said) == (True, True)

    with cluster.down():
        since = objects.ready(cluster.api.get("ClusterIdentity", "mtls"))["lastTransitionTime"]
    eventually(lambda: cluster.webhook.metric("events_total"))
    assert objects.ready(cluster.settle(mtls, reason="PartlySynced"))["lastTransitionTime"] == since


def test_a_missing_permission_shows_before_any_pod_needs_it(cluster, namespace):
    rules = cluster.api.get("ClusterRole", NAME)["rules"]
    cluster.api.patch("ClusterRole", NAME, None, {"rules": [x for x in rules if x.get("resources") != ["secrets"]]})
    try:
        mtls = cluster.apply(identity(namespace, cluster.namespace()), ready=False, reason="IssuerUnavailable")
        assert "lacks the permission" in message(mtls)
    finally:
        cluster.api.patch("ClusterRole", NAME, None, {"rules": rules})
    cluster.settle(mtls, reason="Synced")
