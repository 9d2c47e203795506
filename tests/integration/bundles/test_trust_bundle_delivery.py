"""`delivery: ClusterTrustBundle`, on a real API server and under the shipped permissions and policy."""

import hashlib
import json
from contextlib import closing

import pytest
import yaml

from tests.harness import objects
from tests.harness.api import Api, ApiError
from tests.harness.bundles import (
    EXAMPLES,
    bundle,
    copy_of,
    fingerprint,
    fingerprints,
    inline,
    joined,
    public_fingerprints,
    refusal_of,
    wait_for_copy,
)
from tests.harness.certificates import Authority
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import HOME, Installation
from tests.harness.odd_certificates import ODDITIES, odd_authority
from tests.harness.waiting import eventually
from tests.harness.webhook import cli
from tests.integration.privileges.attempts import MANAGED, documented, owner, permissions

KIND = "ClusterTrustBundle"


def delivered(name, *sources, **spec):
    return bundle(name, *sources, delivery=KIND, **spec)


def stored(cluster, name):
    found = [each for each in cluster.api.list(KIND) if each["spec"].get("signerName", "").endswith(f".io/{name}")]
    return {each["metadata"]["name"].rpartition(":")[2]: each for each in found}


def wait_for(cluster, name, *authorities, public=False):
    expected = {"certificates": fingerprints(joined(*authorities))}
    expected |= {"public-roots": public_fingerprints()} if public else {}

    def holds_them():
        found = stored(cluster, name)
        assert {part: fingerprints(each["spec"]["trustBundle"]) for part, each in found.items()} == expected
        return found

    return eventually(holds_them)


def projected(cluster, pod):
    """Does kubelet's part, and returns the file."""
    (source,) = objects.mounted(pod).values()
    projection = source["projected"]["sources"][0]["clusterTrustBundle"]
    selector = ",".join(map("=".join, projection["labelSelector"]["matchLabels"].items()))
    specs = [each["spec"] for each in cluster.api.list(KIND, selector=selector)]
    return "".join(each["trustBundle"] for each in specs if each["signerName"] == projection["signerName"])


def test_the_example_needs_no_copy_and_a_change_leaves_the_public_roots_alone(enabled):
    namespace, old, new = enabled.namespace(), Authority("old"), Authority("new")
    enabled.api.apply(objects.config_map("corporate-ca", HOME, {"ca.crt": old.pem}))
    applied = enabled.apply(yaml.safe_load((EXAMPLES / "cluster-trust-bundle/bundle.yaml").read_text()))
    before = wait_for(enabled, "corporate", old, public=True)
    enabled.wait_for_digest(applied, namespace)
    pod = enabled.api.create(objects.pod("app", namespace, nodeName="node"))

    file = projected(enabled, pod)
    assert fingerprints(file) == {fingerprint(old)} | public_fingerprints()
    assert hashlib.sha256(cli("bundle", input=file).stdout.encode()).hexdigest() == applied["status"]["digest"]
    assert copy_of(enabled, applied, namespace) is None
    assert enabled.cli("audit", "-n", namespace).returncode == 0
    assert "projection" not in enabled.cli("doctor", "-o", "json").stdout
    assert "bundles.identity-webhook.io/corporate" in enabled.cli("explain", "-n", namespace, "pod/app").stdout

    enabled.api.apply(objects.config_map("corporate-ca", HOME, {"ca.crt": new.pem}))

    assert wait_for(enabled, "corporate", old, new, public=True)["public-roots"] == before["public-roots"]
    eventually(lambda: "identity-webhook.io/refreshed" in objects.annotations(enabled.api.get("Pod", "app", namespace)))
    eventually(lambda: "old-bundle" in enabled.cli("audit", "-n", namespace, "-o", "json").stdout)
    enabled.api.delete("Pod", "app", namespace, grace_seconds=0)


def test_an_edited_or_deleted_object_is_restored(enabled):
    ours = Authority("ours")
    enabled.apply(delivered("restored", inline(ours), publicRoots=True))
    found = wait_for(enabled, "restored", ours, public=True)

    enabled.api.patch(
        KIND, found["certificates"]["metadata"]["name"], None, {"spec": {"trustBundle": Authority("x").pem}}
    )
    wait_for(enabled, "restored", ours, public=True)
    for each in found.values():
        enabled.api.delete(KIND, each["metadata"]["name"])
        wait_for(enabled, "restored", ours, public=True)


def test_what_is_no_longer_wanted_goes(enabled):
    namespace, ca = enabled.namespace(), Authority("ca")
    applied = enabled.apply(bundle("moving", inline(ca)))
    wait_for_copy(enabled, applied, namespace, ca)

    enabled.apply(delivered("moving", inline(ca), publicRoots=True))
    wait_for(enabled, "moving", ca, public=True)
    eventually(lambda: not copy_of(enabled, applied, namespace))

    enabled.apply(delivered("moving", inline(ca)))
    wait_for(enabled, "moving", ca)

    enabled.apply(bundle("moving", inline(ca)))
    wait_for_copy(enabled, applied, namespace, ca)
    eventually(lambda: not stored(enabled, "moving"))


def test_a_certificate_that_is_no_ca_is_left_out_and_named(enabled):
    ca, version_1 = Authority("ca"), odd_authority("v1", ODDITIES["version 1 spelled out"])
    leaf = ca.issue("server").certificate_pem
    applied = enabled.apply(delivered("leaf", inline(ca, version_1), {"inline": leaf}), ready=False)

    wait_for(enabled, "leaf", ca)
    assert applied["status"]["built"]
    assert all(each in objects.ready(applied)["message"] for each in fingerprints(leaf + version_1.pem))


def test_a_certificate_that_go_cannot_parse_is_named_and_can_be_excluded(enabled):
    namespace, ca = enabled.namespace(), Authority("ca")
    odd = odd_authority("odd", ODDITIES["a negative serial number"])
    enabled.apply(delivered("odd", inline(ca, odd), podSelector={}), ready=False, reason="SourceInvalid")
    assert fingerprint(odd) in refusal_of(enabled, objects.pod(namespace=namespace))

    enabled.apply(delivered("odd", inline(ca, odd), exclude=[fingerprint(odd)]))
    wait_for(enabled, "odd", ca)

    status = enabled.apply(delivered("odd", inline(ca, odd)), ready=False)["status"]
    assert status["built"]
    assert namespace in status["staleNamespaces"]
    wait_for(enabled, "odd", ca)


def test_excluding_the_only_ca_takes_it_from_pods(enabled):
    stolen = Authority("stolen")
    enabled.apply(delivered("emptied", inline(stolen)))
    enabled.apply(
        delivered("emptied", inline(stolen), exclude=[fingerprint(stolen)]), ready=False, reason="BundleEmpty"
    )

    pem = stored(enabled, "emptied")["certificates"]["spec"]["trustBundle"]
    assert len(fingerprints(pem) - {fingerprint(stolen)}) == len(fingerprints(pem)) == 1
    assert "This bundle is empty" in cli("bundle", "-o", "table", input=pem).stdout


def test_a_standalone_object_is_adopted(enabled, tmp_path):
    namespace, old, new = enabled.namespace(inject=None), Authority("old"), Authority("new")
    (tmp_path / "bundle.yaml").write_text(json.dumps(delivered("early", inline(old), podSelector={})))
    pods = yaml.safe_dump_all([objects.pod("first", namespace), objects.pod("second", "default")])
    output = cli("inject", "--standalone", "--config", tmp_path / "bundle.yaml", "-f", "-", input=pods, check=True)
    made, pod, _ = yaml.safe_load_all(output.stdout)
    enabled.api.apply(made)
    assert projected(enabled, enabled.api.create(pod, dry_run=True)) == old.pem

    enabled.apply(delivered("early", inline(new)))
    wait_for(enabled, "early", new)


def trust_bundle(name, signer, **metadata):
    spec = {"signerName": signer, "trustBundle": Authority("any").pem}
    metadata = {"name": name, "labels": MANAGED, "ownerReferences": [owner()]} | metadata
    return {"kind": KIND, "metadata": metadata, "spec": spec}


def test_the_webhook_can_write_only_its_own(enabled):
    prefix, signer = "bundles.identity-webhook.io:x:", "bundles.identity-webhook.io/x"
    others = [
        trust_bundle("unsigned", ""),
        trust_bundle("example.com:x:a", "example.com/x"),
        trust_bundle("identity-webhook.io:workload:a", "identity-webhook.io/workload"),
        trust_bundle(f"{prefix}unlabelled", signer, labels={}),
    ]
    with closing(Api.from_kubeconfig(enabled.kubeconfig)) as webhook:
        assert permissions(webhook, "default") == documented(
            "default", "selfManaged", "fastRotation", "clusterTrustBundles"
        )
        assert webhook.create(trust_bundle(f"{prefix}a", signer), dry_run=True)
        assert "controls" in webhook.refusal(trust_bundle(f"{prefix}a", signer, ownerReferences=[]))
        for other in others:
            assert "forbidden" in webhook.refusal(other)
            del other["metadata"]["ownerReferences"]  # or the garbage collector would take it
            name = enabled.api.create(other)["metadata"]["name"]
            with pytest.raises(ApiError, match="ValidatingAdmissionPolicy"):
                webhook.delete(KIND, name)
            enabled.api.delete(KIND, name)


def is_refused_because(cluster, cause):
    namespace = cluster.namespace()
    applied = cluster.apply(
        delivered("unable", inline(Authority("ca")), podSelector={}), ready=False, reason="APIMissing"
    )
    assert cause in objects.ready(applied)["message"]
    assert cause in refusal_of(cluster, objects.pod(namespace=namespace))
    assert cause in cluster.cli("doctor").stdout


def test_with_the_feature_off_the_status_and_the_refusal_say_so(cluster):
    is_refused_because(cluster, "clusterTrustBundles.enabled")


def test_without_the_api_the_status_and_the_refusal_say_so(tmp_path):
    gates = {"ClusterTrustBundle": False, "ClusterTrustBundleProjection": False}
    with (
        ControlPlane(tmp_path, feature_gates=gates) as control_plane,
        Installation(control_plane, values={"clusterTrustBundles": {"enabled": True}}) as cluster,
    ):
        is_refused_because(cluster, "neither as v1 nor as v1beta1")
        cluster.apply(bundle("copied", inline(Authority("ca"))))


def test_doctor_finds_an_api_server_that_empties_the_volumes(tmp_path):
    with (
        ControlPlane(tmp_path, feature_gates={"ClusterTrustBundleProjection": False}) as control_plane,
        Installation(control_plane, values={"clusterTrustBundles": {"enabled": True}}) as cluster,
    ):
        cluster.apply(delivered("emptied", inline(Authority("ca"))))
        assert "projection" in [
            each["check"] for each in json.loads(cluster.cli("doctor", "-o", "json").stdout)["findings"]
        ]
