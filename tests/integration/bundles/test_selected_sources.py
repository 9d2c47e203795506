"""Sources by `selector`, in another `namespace`, and in ClusterTrustBundles."""

import json

import pytest
import yaml

from tests.harness import objects
from tests.harness.bundles import (
    EXAMPLES,
    bundle,
    copy_of,
    fingerprints,
    inline,
    joined,
    public_fingerprints,
    wait_for_copy,
)
from tests.harness.certificates import Authority
from tests.harness.installation import HOME
from tests.harness.sources import TRUSTED, ca_in, labelled, selecting, trust_bundle
from tests.harness.waiting import eventually


def relabel(cluster, kind, name, namespace, value):
    cluster.api.patch(kind, name, namespace, {"metadata": {"labels": dict.fromkeys(TRUSTED, value)}})


def test_the_example(enabled):
    namespace, cas = enabled.namespace(), [Authority(name) for name in ("root", "partner", "mesh")]
    enabled.namespace(None, name="cert-manager", grant=True)
    enabled.api.create(ca_in("Secret", "root-ca", "cert-manager", cas[0]))
    enabled.api.create(ca_in("ConfigMap", "acme", HOME, cas[1]))
    enabled.api.create(trust_bundle("one", cas[2], "example.com/mesh"))
    applied = enabled.apply(yaml.safe_load((EXAMPLES / "selected-sources/bundle.yaml").read_text()))
    expected = fingerprints(joined(*cas)) | public_fingerprints()

    assert fingerprints(eventually(lambda: copy_of(enabled, applied, namespace))["data"]["ca.crt"]) == expected
    patched = enabled.cli("inject", "--standalone", "-f", "-", input=yaml.safe_dump(objects.pod("app", namespace)))
    assert fingerprints(next(yaml.safe_load_all(patched.stdout))["data"]["ca.crt"]) == expected
    assert "collected" not in enabled.cli("doctor").stdout


@pytest.mark.parametrize("kind", ["ConfigMap", "Secret"])
def test_a_selector_follows_objects_that_come_change_and_go(cluster, kind):
    namespace, (first, second, third) = cluster.namespace(grant=True), map(Authority, "abc")
    cluster.api.create(ca_in(kind, "first", namespace, first))
    cluster.api.create(ca_in(kind, "second", namespace, second, {}))
    cluster.api.create(ca_in(kind, "elsewhere", cluster.namespace(grant=True), Authority("elsewhere")))
    applied = cluster.apply(bundle("team", selecting(kind), namespace=namespace))
    wait_for_copy(cluster, applied, namespace, first)

    relabel(cluster, kind, "second", namespace, "true")
    wait_for_copy(cluster, applied, namespace, first, second)
    cluster.api.apply(ca_in(kind, "third", namespace, third))
    wait_for_copy(cluster, applied, namespace, first, second, third)
    cluster.api.patch(kind, "third", namespace, {"data": ca_in(kind, "third", namespace, first)["data"]})
    wait_for_copy(cluster, applied, namespace, first, second)
    relabel(cluster, kind, "second", namespace, None)
    wait_for_copy(cluster, applied, namespace, first)

    for name in ("first", "third"):
        cluster.api.delete(kind, name, namespace)
    assert f"No {kind} in namespace" in objects.ready(cluster.settle(applied, False, "SourceMissing"))["message"]
    wait_for_copy(cluster, applied, namespace, first)


def test_a_selector_that_matches_nothing_beside_other_sources_is_a_warning(cluster):
    namespace = cluster.namespace()
    applied = cluster.apply(bundle("team", inline(Authority("ca")), selecting("ConfigMap"), namespace=namespace))
    warning = f'No ConfigMap in namespace "{namespace}" matches "example.com/trusted=true".'
    assert applied["status"]["warnings"] == [warning]
    assert "example.com/trusted=true" in cluster.cli("doctor", "-n", namespace).stdout


def test_our_own_copies_never_match(cluster):
    namespace, (old, new) = cluster.namespace(), map(Authority, ("old", "new"))
    cluster.api.apply(ca_in("ConfigMap", "ca", namespace, old))
    applied = cluster.apply(bundle("team", selecting("ConfigMap"), namespace=namespace))
    copy = wait_for_copy(cluster, applied, namespace, old)
    relabel(cluster, "ConfigMap", copy["metadata"]["name"], namespace, "true")

    cluster.api.apply(ca_in("ConfigMap", "ca", namespace, new))

    wait_for_copy(cluster, applied, namespace, new)


def test_only_doctor_names_a_selected_secret(cluster):
    namespace = cluster.namespace(grant=True)
    cluster.api.create(labelled(objects.secret("payroll", namespace, {"password": "hunter2"})))
    applied = cluster.apply(bundle("team", selecting("Secret"), namespace=namespace), ready=False)
    assert "payroll" not in str(applied["status"])
    assert "payroll" in cluster.cli("doctor", "-n", namespace).stdout

    cluster.api.patch("Secret", "payroll", namespace, {"stringData": {"ca.crt": "hunter2"}})
    status = str(cluster.settle(applied, False, "SourceInvalid")["status"])
    report = cluster.cli("doctor", "-n", namespace).stdout
    assert ("payroll" in status, "payroll" in report, "hunter2" in status + report) == (False, True, False)


@pytest.mark.parametrize("reference", [{"name": "root"}, {"selector": {}}], ids=["name", "selector"])
def test_a_secret_in_another_namespace_needs_its_grant(cluster, reference):
    namespace, other, ca = cluster.namespace(), cluster.namespace(None), Authority("ca")
    cluster.api.create(ca_in("Secret", "root", other, ca))
    source = {"secret": {"namespace": other, "key": "ca.crt", **reference}}
    applied = cluster.apply(bundle("far", source), ready=False, reason="GrantMissing")
    assert other in objects.ready(applied)["message"]

    cluster.grant(other)

    wait_for_copy(cluster, applied, namespace, ca)


def test_a_config_map_in_another_namespace_is_followed(cluster):
    namespace, other = cluster.namespace(), cluster.namespace(None)
    applied = cluster.apply(bundle("far", selecting("ConfigMap", namespace=other)), ready=False)
    for ca in map(Authority, ("old", "new")):
        cluster.api.apply(ca_in("ConfigMap", "root", other, ca))
        wait_for_copy(cluster, applied, namespace, ca)


@pytest.mark.parametrize(
    "reference", [{"name": "identity-webhook-issuer", "namespace": HOME}, {"selector": {"matchLabels": TRUSTED}}]
)
def test_the_issuers_secret_is_no_source(cluster, reference, request):
    cluster.api.create(ca_in("Secret", "identity-webhook-issuer", HOME, Authority("issuer")))
    request.addfinalizer(lambda: cluster.api.delete("Secret", "identity-webhook-issuer", HOME))
    source = {"secret": {"key": "ca.crt", **reference}}
    applied = cluster.apply(bundle("issuer", source), ready=False, reason="SourceInvalid")
    assert "holds the issuer's key" in objects.ready(applied)["message"]


def test_cluster_trust_bundles_by_name_and_by_signer(enabled):
    namespace, (named, signed, later, other) = enabled.namespace(), map(Authority, "abcd")
    for each in (
        trust_bundle("named", named),
        trust_bundle("one", signed, "example.com/ca"),
        trust_bundle("unlabelled", other, "example.com/ca", {}),
        trust_bundle("one", other, "example.com/ca.other"),
    ):
        enabled.api.apply(each)
    by_signer = {"signerName": "example.com/ca", "selector": {"matchLabels": TRUSTED}}
    applied = enabled.apply(
        bundle("read", {"clusterTrustBundle": {"name": "named"}}, {"clusterTrustBundle": by_signer})
    )
    wait_for_copy(enabled, applied, namespace, named, signed)

    enabled.api.apply(trust_bundle("two", later, "example.com/ca"))
    wait_for_copy(enabled, applied, namespace, named, signed, later)
    enabled.api.apply(trust_bundle("named", signed))
    wait_for_copy(enabled, applied, namespace, signed, later)

    enabled.api.delete("ClusterTrustBundle", "named")
    message = objects.ready(enabled.settle(applied, False, "SourceMissing"))["message"]
    assert message == 'sources[0]: ClusterTrustBundle "named" does not exist.'
    assert 'ClusterTrustBundle "named" does not exist.' in enabled.cli("doctor").stdout


def test_a_cluster_trust_bundle_is_no_source_while_they_are_off(cluster):
    applied = cluster.apply(bundle("off", {"clusterTrustBundle": {"name": "a"}}), ready=False, reason="APIMissing")
    assert "clusterTrustBundles.enabled" in objects.ready(applied)["message"]


def test_a_preview_sees_an_object_that_the_files_add_to_a_selector(cluster, tmp_path):
    namespace = cluster.namespace()
    cluster.api.create(ca_in("ConfigMap", "first", namespace, Authority("first")))
    applied = cluster.apply(bundle("team", selecting("ConfigMap"), namespace=namespace, podSelector={}))
    cluster.wait_for_digest(applied, namespace)
    cluster.api.create(objects.pod("app", namespace))

    def preview(labels):
        (tmp_path / "ca.yaml").write_text(
            yaml.safe_dump(ca_in("ConfigMap", "new", namespace, Authority("new"), labels))
        )
        result = cluster.cli("audit", "-n", namespace, "--as-if-enabled", f"--config={tmp_path}", "-o", "json")
        return json.loads(result.stdout)["changed"]

    assert (preview(TRUSTED), preview({})) == (1, 0)
