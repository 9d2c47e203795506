"""Who gets injected, through the real API server and the shipped registration."""

import json
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.harness import objects
from tests.harness.api import ApiError
from tests.harness.certificates import Authority
from tests.harness.installation import HOME, INJECT, RECORD
from tests.harness.objects import container, env, mounted, pod, resource
from tests.harness.waiting import eventually

ASKS_FOR_NOTHING_THAT_EXISTS = {"identity-webhook.io/identities": "missing"}
TOKEN = {"token": {"audience": "vault"}}


@pytest.fixture
def everywhere(cluster):
    cluster.apply(resource("ClusterIdentity", "vault", podSelector={}, **TOKEN))


@pytest.fixture
def places(cluster):
    """Where a pod may be created, and its labels there."""
    for name in ("kube-system", HOME):
        cluster.api.patch("Namespace", name, None, {"metadata": {"labels": {INJECT: "enabled"}}})
    enabled = cluster.namespace("enabled")
    yield {
        "enabled": (enabled, {}),
        "best-effort": (cluster.namespace("best-effort"), {}),
        "unlabelled": (cluster.namespace(None), {}),
        "disabled": (enabled, {INJECT: "disabled"}),
        "kube-system": ("kube-system", {}),
        "our own": (HOME, {}),
    }
    for name in ("kube-system", HOME):
        cluster.api.patch("Namespace", name, None, {"metadata": {"labels": {INJECT: None}}})


def outcomes(cluster, places, annotations=None):
    def outcome(namespace, labels):
        try:
            created = cluster.api.create(pod(namespace=namespace, labels=labels, annotations=annotations))
        except ApiError:
            return "refused"
        cluster.api.delete("Pod", created["metadata"]["name"], namespace)
        return "injected" if env(created) else "unchanged"

    return {name: outcome(*place) for name, place in places.items()}


ONLY_ENABLED_REFUSED = {
    "enabled": "refused",
    "best-effort": "unchanged",
    "unlabelled": "unchanged",
    "disabled": "unchanged",
    "kube-system": "unchanged",
    "our own": "unchanged",
}


def test_with_the_webhook_up(cluster, everywhere, places):
    assert outcomes(cluster, places) == {
        "enabled": "injected",
        "best-effort": "injected",
        "unlabelled": "unchanged",
        "disabled": "unchanged",
        "kube-system": "injected",
        "our own": "unchanged",
    }


def test_on_an_error(cluster, everywhere, places):
    assert outcomes(cluster, places, ASKS_FOR_NOTHING_THAT_EXISTS) == ONLY_ENABLED_REFUSED


def test_with_the_webhook_down(cluster, everywhere, places):
    with cluster.down():
        assert outcomes(cluster, places) == ONLY_ENABLED_REFUSED


def test_a_refusal_names_its_cause(cluster):
    namespace = cluster.namespace()
    cluster.apply(resource("ClusterIdentity", "missing", **TOKEN))
    with pytest.raises(ApiError) as refusal:
        cluster.api.create(pod(namespace=namespace, annotations=ASKS_FOR_NOTHING_THAT_EXISTS))
    assert refusal.value.message.endswith(
        f'Identity "missing" is not in namespace "{namespace}" (pod annotation identity-webhook.io/identities).'
        ' Did you mean "cluster/missing"?'
    )


def test_best_effort_warns_of_an_error(cluster):
    cluster.api.create(pod(namespace=cluster.namespace("best-effort"), annotations=ASKS_FOR_NOTHING_THAT_EXISTS))
    (warning,) = cluster.api.warnings
    assert warning.startswith('identity-webhook injected nothing: Identity "missing" is not in namespace')


def test_kubectl_gets_back_a_restricted_pod_with_its_ca_and_certificate(cluster):
    namespace = cluster.namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})
    ca = {"usage": "Trust", "publicRoots": False, "secret": {"name": "corp-ca"}}
    cluster.apply(resource("CABundle", "corp", namespace, podSelector={}, **ca))
    cluster.apply(resource("Identity", "client", namespace, podSelector={}, certificate={"secret": {"name": "tls"}}))
    manifest = json.dumps(pod("web", namespace, initContainers=[container("setup")]))

    created = json.loads(cluster.kubectl("create", "-f", "-", "-o", "json", input=manifest).stdout)

    for name in ("app", "setup"):
        assert env(created, name)["SSL_CERT_FILE"] == "/var/run/identity-webhook/trust/ca.crt"
        assert env(created, name)["IDENTITY_KEY"] == "/var/run/identity-webhook/certificate/tls.key"
        assert {path: source["secret"]["secretName"] for path, source in mounted(created, name).items()} == {
            "/var/run/identity-webhook/trust": "corp-ca",
            "/var/run/identity-webhook/certificate": "tls",
        }


def test_a_deployments_pods_are_injected(cluster, everywhere):
    namespace = cluster.namespace()
    cluster.api.create(objects.deployment("web", namespace, replicas=3))
    pods = eventually(lambda: len(found := cluster.api.list("Pod", namespace)) == 3 and found)
    assert [env(each) for each in pods] == [{"IDENTITY_TOKEN_FILE": "/var/run/identity-webhook/token/token"}] * 3


def test_a_host_path_under_pod_security_is_refused_with_the_cause(cluster):
    namespace = cluster.namespace(labels={"pod-security.kubernetes.io/enforce": "baseline"})
    cluster.apply(
        resource(
            "ClusterCABundle", "node", podSelector={}, usage="Trust", publicRoots=True, hostPath={"path": "/etc/ssl"}
        )
    )
    with pytest.raises(ApiError, match='ClusterCABundle "node" mounts a hostPath, which Pod Security "baseline"'):
        cluster.api.create(pod(namespace=namespace))


def test_objects_created_back_to_back_are_never_missed(cluster):
    for number in range(200):
        name = f"burst-{number}"
        cluster.api.create(objects.namespace(name, {INJECT: "enabled"}))
        cluster.api.create(objects.service_account("app", name, {"identity-webhook.io/identities": "own"}))
        cluster.api.create(resource("Identity", "own", name, token={"audience": name}))
        created = cluster.api.create(pod(namespace=name, serviceAccountName="app"))
        (volume,) = mounted(created).values()
        assert volume["projected"]["sources"][0]["serviceAccountToken"]["audience"] == name
    for number in range(200):
        cluster.api.patch("Namespace", f"burst-{number}", None, {"metadata": {"labels": {INJECT: None}}})


def test_an_admission_that_hits_the_caches_makes_no_api_call(cluster, everywhere):
    namespace = cluster.namespace()
    cluster.apply(resource("Identity", "own", namespace, certificate={"secret": {"name": "tls"}}))
    started = datetime.now(UTC)
    for _ in range(20):
        assert env(cluster.api.create(pod(namespace=namespace, annotations={"identity-webhook.io/identities": "own"})))
    calls = [
        event["requestURI"]
        for event in cluster.control_plane.audit_events()
        if event["user"]["username"].endswith(":identity-webhook") and event["verb"] != "watch"
        if datetime.fromisoformat(event["requestReceivedTimestamp"]) >= started
    ]
    # The controllers go on meanwhile: they renew the Lease, look for new APIs, and count these pods in a status.
    about_the_pods = [each for each in calls if f"/namespaces/{namespace}/" in f"{each}/" or "identities/" in each]
    assert [each for each in about_the_pods if "/status" not in each] == []
    assert max(Counter(calls).values(), default=0) < 20


def test_a_stored_pod_sent_again_changes_nothing(cluster):
    """The API server adds defaults to our entries, and they must still count as ours."""
    namespace = cluster.namespace()
    provider = "projects/1/locations/global/workloadIdentityPools/p/providers/k"
    for name, spec in {
        "token": TOKEN,
        "certificate": {"certificate": {"secret": {"name": "tls"}}},
        "aws": {"aws": {"roleARN": "arn:aws:iam::111122223333:role/app"}},
        "gcp": {"gcp": {"workloadIdentityProvider": provider}},
    }.items():
        cluster.apply(resource("Identity", name, namespace, podSelector={}, **spec))
    sources = [{"inline": Authority("corp").pem}]
    corp = resource("CABundle", "corp", namespace, podSelector={}, usage="Trust", java=True, sources=sources)
    cluster.wait_for_digest(cluster.apply(corp), namespace)
    stored = cluster.api.create(pod(namespace=namespace))
    copy = pod("copy", namespace, annotations=stored["metadata"]["annotations"], **stored["spec"])
    injected = cluster.webhook.metric("admissions_total", outcome="injected")

    assert cluster.api.create(copy, dry_run=True)["spec"] == stored["spec"]
    assert cluster.webhook.metric("admissions_total", outcome="injected") == injected

    cluster.clear()
    bare = eventually(lambda: RECORD not in objects.annotations(new := cluster.api.create(copy, dry_run=True)) and new)
    assert (env(bare), mounted(bare), objects.annotations(bare)) == ({}, {}, {})


def test_kubectl_debug_gets_the_trust_bundle_and_no_identity(cluster, everywhere):
    namespace = cluster.namespace()
    cluster.apply(
        resource(
            "ClusterCABundle", "node", podSelector={}, usage="Trust", publicRoots=True, hostPath={"path": "/etc/ssl"}
        )
    )
    before = cluster.api.create(pod("web", namespace))
    for name in ("first", "second"):
        cluster.kubectl("-n", namespace, "debug", "web", "--image=tools", f"--container={name}", "--profile=general")
    after = cluster.api.get("Pod", "web", namespace)
    for name in ("first", "second"):
        assert mounted(after, name) == {
            "/var/run/identity-webhook/trust": {"hostPath": {"path": "/etc/ssl", "type": "Directory"}}
        }
        assert "SSL_CERT_FILE" in env(after, name)
        assert "IDENTITY_TOKEN_FILE" not in env(after, name)
    del after["spec"]["ephemeralContainers"]
    assert (after["spec"], after["metadata"]["annotations"]) == (before["spec"], before["metadata"]["annotations"])


def test_a_copy_by_kubectl_debug_is_injected_once(cluster, everywhere):
    namespace = cluster.namespace()
    original = cluster.api.create(pod("web", namespace))
    cluster.kubectl("-n", namespace, "debug", "web", "--copy-to=copy", "--image=tools", "-c=tools", "--profile=general")
    copy = cluster.api.get("Pod", "copy", namespace)
    assert objects.find_container(copy, "app")["env"] == objects.find_container(original)["env"]
    assert mounted(copy, "app") == mounted(copy, "tools") == mounted(original)


def test_inject_reads_the_current_cluster(cluster, everywhere):
    namespace = cluster.namespace(None)
    result = cluster.cli("inject", "-f", "-", "-n", namespace, "-o", "json", input=json.dumps(pod("web")), check=True)
    assert list(env(json.loads(result.stdout))) == ["IDENTITY_TOKEN_FILE"]


def test_kubectl_get_lists_all_four_kinds_with_their_state(cluster, everywhere):
    sources = [{"inline": Authority("corp").pem}]
    cluster.apply(resource("CABundle", "corp", cluster.namespace(), usage="Mount", sources=sources))
    cluster.kubectl("api-resources")  # its cache of categories predates the CRDs
    rows = [line.split() for line in cluster.kubectl("get", "identity-webhook", "-A").stdout.splitlines()]
    assert ["cabundle.identity-webhook.io/corp", "Mount", "True", "Synced", "1/1", "1"] in [row[1:7] for row in rows]
    assert ["clusteridentity.identity-webhook.io/vault", "token", "True", "Valid"] in [row[:4] for row in rows]
