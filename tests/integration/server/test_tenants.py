"""What one namespace stores must not cost another."""

import json
import time
from uuid import UUID

import pytest
from asn1crypto.pkcs12 import Pfx
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

from tests.harness import objects, tenants
from tests.harness.bundles import bundle, copy_name, copy_of, inline, refusal_of, wait_for_copy
from tests.harness.certificates import Authority
from tests.harness.identities import only
from tests.harness.installation import HOME, NAME
from tests.harness.waiting import eventually

OLD, NEW, NEWER = Authority("old"), Authority("new"), Authority("newer")


@pytest.fixture
def shop(cluster):
    return cluster.namespace()


@pytest.fixture
def tenant(cluster):
    name = cluster.namespace()
    yield name
    for kind in ("Identity", "ServiceAccount", "ConfigMap", "Pod"):  # other tests could not list them
        cluster.api.send_text("DELETE", cluster.api.path(kind, "", name).rstrip("/"))


def corporate(authority, *namespaces, name="corporate"):
    return bundle(name, inline(authority), namespaceSelector=only(*namespaces), podSelector={})


class Calls:
    """The webhook's own, from now on."""

    def __init__(self, cluster):
        self._events, self._before = cluster.control_plane.audit_events, len(cluster.control_plane.audit_events())

    def names(self, verb, resource, namespace):
        return [
            event["objectRef"].get("name")
            for event in self._events()[self._before :]
            if event["user"]["username"] == f"system:serviceaccount:{HOME}:{NAME}"
            and (event["verb"], event["stage"]) == (verb, "ResponseComplete")
            and {"resource": resource, "namespace": namespace}.items() <= event.get("objectRef", {}).items()
        ]


def test_no_stored_object_ends_a_watch_a_list_or_a_command(cluster, shop, tenant):
    owner = cluster.apply(corporate(OLD, shop, tenant))
    cluster.api.create(tenants.unreadable_pod(tenant))
    cluster.api.patch("Pod", "long", tenant, {"metadata": {"labels": {"identity-webhook.io/inject": None}}})
    for each in (
        objects.service_account("deep", tenant, {"identity-webhook.io/identities": "deep"}),
        objects.pod("deep", tenant),
        tenants.identity("deep", tenant),
        tenants.forged_copy(owner, "identity-webhook-deep", tenant),
    ):
        cluster.api.create(each)
        tenants.nest(cluster.api, each)

    for kind in ("ReplicaSet", "Deployment"):  # a name that no path can hold
        reference = {"apiVersion": "apps/v1", "kind": kind, "name": "%", "uid": "1", "controller": True}
        owned = objects.pod(namespace=tenant)
        owned["metadata"] |= {"ownerReferences": [reference]}
        cluster.api.create(owned)

    def serves(authority):
        wait_for_copy(cluster, cluster.apply(corporate(authority, shop, tenant)), shop, authority)
        pod = cluster.api.create(objects.pod(namespace=tenant, serviceAccountName="deep"), dry_run=True)
        assert "IDENTITY_TOKEN_FILE" in objects.env(pod)

    serves(NEW)  # by its watches
    with cluster.down():
        pass
    serves(NEWER)  # and by its lists
    findings = json.loads(cluster.cli("audit", "-A", "-o", "json").stdout)["findings"]
    assert "The pod cannot be read" in json.dumps([each for each in findings if each["name"] == "long"])
    assert "findings" in json.loads(cluster.cli("doctor", "-o", "json").stdout)
    assert cluster.cli("explain", "deep", "-n", tenant).returncode == 0


def test_a_namespace_over_its_limit_is_refused_alone_until_it_fits(cluster, shop, tenant):
    cluster.apply(tenants.identity("vault", shop, podSelector={}))
    # Text with an emoji takes four bytes for each character, so this is the quickest way to the limit.
    env = [{"name": f"V{index}", "value": "\N{LOCK}".ljust(32_000, "x")} for index in range(40)]
    for number in range(14):
        cluster.api.create(tenants.identity(f"large-{number}", tenant, env=env))

    assert refusal_of(cluster, objects.pod(namespace=tenant)).endswith(
        f'Namespace "{tenant}" is over its limit: its CABundles and Identities take more than 64 MiB.'
    )
    assert "IDENTITY_TOKEN_FILE" in objects.env(cluster.api.create(objects.pod(namespace=shop), dry_run=True))
    assert cluster.webhook.metric("namespaces_over_limit") == 1
    assert f"Namespace {tenant}" in cluster.cli("doctor", "-n", tenant).stdout

    for number in range(2):
        cluster.api.delete("Identity", f"large-{number}", tenant)
    # After a slow list, as on a busy machine, the next one is up to a minute away.
    eventually(lambda: not cluster.api.refusal(objects.pod(namespace=tenant)), 150)
    cluster.settle(tenants.identity("large-13", tenant))  # which had been skipped
    assert cluster.webhook.metric("namespaces_over_limit") == 0


def test_only_our_own_names_are_ours(cluster, tenant):
    owner, calls = cluster.apply(corporate(OLD, tenant)), Calls(cluster)
    for name in ("forged", "identity-webhook-forged"):
        cluster.api.create(tenants.forged_copy(owner, name, tenant))
    cluster.apply(corporate(NEW, tenant))
    cluster.apply(corporate(NEW, "nowhere"))
    eventually(lambda: copy_of(cluster, owner, tenant) is None)
    assert eventually(lambda: calls.names("delete", "configmaps", tenant)) == [copy_name(owner)]


def test_a_leftover_that_cannot_be_deleted_is_tried_and_reported_once(cluster, shop, tenant):
    owner = cluster.apply(corporate(OLD, shop, tenant))
    with tenants.refused_deletions(cluster.api, tenant, owner):
        calls = Calls(cluster)
        cluster.apply(corporate(OLD, shop))
        eventually(lambda: calls.names("delete", "configmaps", tenant))  # once it is sure that no pod mounts it
        for authority in (NEW, NEWER):
            cluster.apply(corporate(authority, shop))
        assert calls.names("delete", "configmaps", tenant) == [copy_name(owner)]
    reports = [each for each in cluster.webhook.records() if each["message"] == "cannot delete a leftover"]
    assert [each["object"] for each in reports] == [f'ConfigMap "{copy_name(owner)}" in namespace "{tenant}"']


def test_others_get_each_change_while_a_namespaces_writes_hang(cluster, shop, tenant):
    names = [f"corporate-{number}" for number in range(5)]  # more than there are slots
    owners = [cluster.apply(corporate(OLD, shop, tenant, name=name)) for name in names]
    with tenants.hanging_updates(cluster.api, tenant, owners[0]):
        calls, began = Calls(cluster), time.monotonic()
        for authority in (NEW, NEWER):
            for edited in [cluster.api.apply(corporate(authority, shop, tenant, name=name)) for name in names]:
                wait_for_copy(cluster, edited, shop, authority)
                status = cluster.settle(edited, ready=False, reason="WriteRefused")["status"]
                assert status["staleNamespaces"] == [tenant]
        # They go one at a time, and the API server gives each 10 s for its handshake.
        assert len(calls.names("update", "configmaps", tenant)) <= (time.monotonic() - began) // 10
    for owner in owners:
        wait_for_copy(cluster, cluster.settle(owner), tenant, NEWER)


def test_each_source_is_read_once_and_only_dependents_are_rebuilt(cluster, shop, tenant):
    with cluster.down():
        chain = [cluster.api.create(each) for each in tenants.chain_of_bundles(tenant, OLD.pem, length=6, sources=5)]
        unrelated = cluster.api.create(bundle("unrelated", inline(OLD), namespace=tenant))
        calls = Calls(cluster)
    for each in (*chain[5:], unrelated):
        cluster.settle(each)
    cluster.apply(corporate(NEW, shop))
    cluster.api.patch("ConfigMap", "source-0", tenant, {"data": {"ca.crt": NEW.pem}})
    wait_for_copy(cluster, chain[-1], tenant, OLD, NEW)
    reads = [name for name in calls.names("get", "configmaps", tenant) if name.startswith("source-")]
    assert sorted(reads) == ["source-0", *(f"source-{number}" for number in range(5))]


def test_others_labels_and_annotations_on_a_copy_are_kept(cluster, shop):
    owner = cluster.apply(corporate(OLD, shop))
    theirs = {"labels": {"backup": "no"}, "annotations": {"reloader.example.com/match": "true"}}
    cluster.api.patch("ConfigMap", copy_name(owner), shop, {"metadata": theirs})
    for authority in (NEW, NEWER):
        metadata = wait_for_copy(cluster, cluster.apply(corporate(authority, shop)), shop, authority)["metadata"]
        assert (metadata["labels"], metadata["annotations"]) == (
            theirs["labels"] | tenants.MANAGED,
            theirs["annotations"] | {"identity-webhook.io/copy-of": "ClusterCABundle/corporate"},
        )


def test_a_controller_that_keeps_failing_is_not_ready(cluster, shop):
    cluster.api.create(objects.config_map("roots", shop, {"ca.crt": OLD.pem}))
    own = cluster.apply(bundle("own", {"configMap": {"name": "roots", "key": "ca.crt"}}, namespace=shop))
    role = cluster.api.get("ClusterRole", NAME)
    rules = [
        rule | {"verbs": [verb for verb in rule["verbs"] if verb != "get"]}
        if "configmaps" in rule["resources"]
        else rule
        for rule in role["rules"]
    ]
    cluster.api.patch("ClusterRole", NAME, None, {"rules": rules})
    try:
        ask = ["auth", "can-i", "get", "configmaps", f"--as=system:serviceaccount:{HOME}:{NAME}"]
        eventually(lambda: cluster.kubectl(*ask, check=False).returncode)
        cluster.api.patch("ConfigMap", "roots", shop, {"data": {"ca.crt": NEW.pem}})
        failed = cluster.settle(own, ready=False, reason="ReconcileFailed")
        assert "got status 403" in objects.ready(failed)["message"]
        # Bundles that earlier tests deleted fail too, since they read their history for as long as their copies stay.
        assert cluster.webhook.metric("controller_failing_objects", controller="bundles") >= 1
        # Its last good copy still serves.
        assert not cluster.api.refusal(
            objects.pod(namespace=shop, annotations={"identity-webhook.io/ca-bundles": "own"})
        )
    finally:
        cluster.api.patch("ClusterRole", NAME, None, {"rules": role["rules"]})
    wait_for_copy(cluster, cluster.settle(own), shop, NEW)
    eventually(lambda: cluster.webhook.metric("controller_failing_objects") == 0, 90)


def test_a_child_follows_the_sources_of_a_parent_that_a_finalizer_holds(cluster, shop):
    cluster.api.create(objects.config_map("roots", shop, {"ca.crt": OLD.pem}))
    parent = bundle("parent", {"configMap": {"name": "roots", "key": "ca.crt"}}, namespace=shop)
    parent["metadata"]["finalizers"] = ["example.com/hold"]
    cluster.apply(parent)
    child = cluster.apply(bundle("child", {"bundle": "parent"}, namespace=shop))
    cluster.api.delete("CABundle", "parent", shop)
    try:
        for authority in (NEW, NEWER):
            cluster.api.patch("ConfigMap", "roots", shop, {"data": {"ca.crt": authority.pem}})
            wait_for_copy(cluster, child, shop, authority)
    finally:
        cluster.api.patch("CABundle", "parent", shop, {"metadata": {"finalizers": None}})


def test_a_key_that_takes_for_ever_to_open_does_not_hang_doctor(cluster, tenant):
    issued = OLD.issue("app")
    stored = pkcs12.serialize_key_and_certificates(b"", issued.key, issued.certificate, None, NoEncryption())
    endless = Pfx.load(stored)
    endless["mac_data"]["iterations"] = 2**31 - 1
    cluster.api.create(objects.secret("slow", tenant, {"AZURE_CLIENT_CERTIFICATE": endless.dump(force=True)}))
    azure = {"type": "ClientCertificate", "clientID": str(UUID(int=1)), "tenantID": "a", "secret": {"name": "slow"}}
    cluster.apply(objects.resource("Identity", "slow", tenant, azure=azure))
    assert "the key takes more than 10 s to open" in cluster.cli("doctor", "-n", tenant).stdout
