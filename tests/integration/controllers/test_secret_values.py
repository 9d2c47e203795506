"""Every secret value is one marker, which must show nowhere but in Secrets, whatever goes wrong."""

import base64
import json
import secrets

import pytest

from tests.harness import objects
from tests.harness.admission import answer_of
from tests.harness.identities import CLIENT, SUBSCRIPTION, TENANT, asking_for, only
from tests.harness.installation import HOME, INJECT, KINDS, NAME, RECORD
from tests.harness.waiting import eventually

MARKER = f"marker-{secrets.token_hex(8)}"
SPELLINGS = (MARKER, base64.b64encode(MARKER.encode()).decode(), MARKER.encode().hex())
KEYS = ("tls.crt", "tls.key", "ca.crt", "AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE", "password")
IDS = {"clientID": CLIENT, "tenantID": TENANT, "subscriptionID": SUBSCRIPTION}
SOURCE = {"name": "marked"}
SPECS = {
    "certificate": {"certificate": {"secret": SOURCE | {"caKey": "ca.crt"}}},
    "secret": {"azure": IDS | {"type": "ClientSecret", "secret": SOURCE}},
    "pfx": {"azure": IDS | {"type": "ClientCertificate", "secret": SOURCE | {"passwordKey": "password"}}},
}


def plant(cluster, namespace, name="marked"):
    """By kubectl apply, which also leaves the values in an annotation."""
    secret = objects.secret(name, namespace, dict.fromkeys(KEYS, MARKER) | {"empty": ""})
    cluster.kubectl("apply", "-f", "-", input=json.dumps(secret))


@pytest.fixture
def indiscreet(cluster):
    """A namespace where someone's policy refuses every Secret, and quotes its data."""
    namespace = cluster.namespace(grant=True)
    base = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "indiscreet"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": only(namespace)},
        "validations": [{"expression": "false", "messageExpression": "'no: ' + string(object.data['tls.key'])"}],
    }
    binding = {"policyName": "indiscreet", "validationActions": ["Deny"]}
    kinds = {"ValidatingAdmissionPolicy": policy, "ValidatingAdmissionPolicyBinding": binding}
    for kind, spec in kinds.items():
        cluster.api.create(base | {"kind": kind, "spec": spec})
    # A policy takes a second to come into force.
    eventually(lambda: leaks(cluster.api.refusal(objects.secret("probe", namespace, {"tls.key": MARKER}))))
    yield namespace
    for kind in kinds:
        cluster.api.delete(kind, "indiscreet")


def leaks(text):
    return [spelling for spelling in SPELLINGS if spelling in text]


def apply_what_works(cluster, namespace):
    for name, spec in SPECS.items():
        for kind, place in (("Identity", {}), ("ClusterIdentity", {"namespaceSelector": only(namespace)})):
            identity = json.loads(json.dumps(objects.resource(kind, name, not place and namespace, **place, **spec)))
            identity["spec"].get("azure", {})["asoSecretName"] = f"{kind.lower()}-{name}"
            cluster.apply(identity)
    return [*SPECS, *(f"cluster/{name}" for name in SPECS)]


def apply_what_fails(cluster, namespace, indiscreet):
    failures = {
        "SourceMissing": (namespace, {"certificate": {"secret": SOURCE | {"caKey": "absent"}}}),
        "SourceInvalid": (namespace, {"certificate": {"secret": SOURCE | {"caKey": "empty"}}}),
        "NameTaken": (namespace, {"azure": SPECS["secret"]["azure"] | {"asoSecretName": "marked"}}),
        "GrantMissing": (cluster.namespace(), SPECS["certificate"]),
        "WriteRefused": (indiscreet, SPECS["certificate"]),
    }
    for reason, (place, spec) in failures.items():
        identity = objects.resource("ClusterIdentity", reason.lower(), namespaceSelector=only(place), **spec)
        cluster.api.apply(identity)
    # No Secret is written before a pod has the identity. This one's record says so without an admission.
    record = {RECORD: json.dumps({"got": {"ClusterIdentity/writerefused": ""}})}
    cluster.api.create(objects.pod("agent", indiscreet, annotations=record, labels={INJECT: "disabled"}))
    for reason in failures:
        cluster.settle(objects.resource("ClusterIdentity", reason.lower()), ready=False, reason=reason)
    sources = [{"secret": SOURCE | {"key": "ca.crt"}}]
    cluster.apply(objects.resource("CABundle", "no-pem", namespace, usage="Trust", sources=sources), ready=False)
    return [(place, f"cluster/{reason.lower()}") for reason, (place, _) in failures.items()]


def answers(cluster, requests):
    """Straight from the webhook, for a container that has a secret of its own in plain text."""
    hook = cluster.api.get("MutatingWebhookConfiguration", NAME)["webhooks"][0]
    app = objects.container(env=[{"name": "AZURE_CLIENT_SECRET", "value": MARKER}])
    with cluster.webhook.client(base64.b64decode(hook["clientConfig"]["caBundle"]).decode()) as client:
        for namespace, reference in requests:
            for containers in ([app], None):
                pod = objects.pod(annotations=asking_for(reference), containers=containers)
                as_the_service = {"sni_hostname": f"{NAME}.{HOME}.svc"}
                reply = client.post("/mutate", json=objects.review(pod, namespace), extensions=as_the_service)
                yield answer_of(reply.json(), pod)


def test_no_secret_value_shows_in_a_patch_log_event_metric_or_status(cluster, indiscreet):
    namespace = cluster.namespace(grant=True)
    plant(cluster, namespace)
    plant(cluster, HOME)
    requests = [(namespace, reference) for reference in apply_what_works(cluster, namespace)]
    for name in SPECS:
        eventually(
            lambda name=name: cluster.api.create(
                objects.pod(name, namespace, annotations=asking_for(f"cluster/{name}"))
            )
        )
    requests += apply_what_fails(cluster, namespace, indiscreet)
    cluster.api.create(objects.deployment("web", namespace, annotations=asking_for("cluster/sourceinvalid")))
    eventually(lambda: any(each["source"].get("component") == NAME for each in cluster.api.list("Event", namespace)))
    cluster.api.delete("Deployment", "web", namespace)  # or its pods would be refused throughout later tests
    replies = list(answers(cluster, requests))

    places = {
        "patches": json.dumps([(each.patch, each.warnings, each.refusal) for each in replies]),
        "log": cluster.webhook.log(),
        "events": json.dumps(cluster.api.list("Event")),
        "metrics": cluster.webhook.get("/metrics").text,
        "statuses": json.dumps([cluster.api.list(kind) for kind in KINDS]),
    }
    assert {name: leaks(text) for name, text in places.items()} == {name: [] for name in places}
    # The marker did flow, and there was something to search.
    made = cluster.api.list("Secret", namespace, "app.kubernetes.io/managed-by=identity-webhook")
    assert len(made) == 8
    assert all(leaks(json.dumps(each)) for each in made)
    assert all(any(getattr(each, part) for each in replies) for part in ("patch", "warnings", "refusal"))
    assert "WriteRefused" in places["log"]
