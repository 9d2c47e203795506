"""Delivery by PodCertificate."""

from datetime import datetime, timedelta

import pytest
from cryptography import x509

from tests.harness import objects
from tests.harness.bundles import copy_of
from tests.harness.installation import HOME, INJECT, NAME
from tests.harness.restarts import all_events
from tests.harness.rollouts import start_pod
from tests.harness.waiting import eventually
from tests.integration.issuer.issued import ask_for_a_new_ca, holder, identity, own_names, published_roots, started_with
from tests.integration.issuer.pod_requests import KEY, SIGNER, chain_in, request, skip_without_the_api, uid_of, verdict


@pytest.fixture(autouse=True)
def with_the_api(cluster):
    skip_without_the_api(cluster)


def test_a_pod_gets_a_request_and_the_roots_and_no_secret(cluster, namespace):
    mtls = cluster.apply(identity(namespace, delivery="PodCertificate", lifetime="2h"))

    pod = cluster.api.create(objects.pod(namespace=namespace))

    (volume,) = objects.mounted(pod).values()
    certificate, roots = volume["projected"]["sources"]
    assert certificate["podCertificate"].items() >= {"signerName": SIGNER, "maxExpirationSeconds": 7200}.items()
    assert objects.env(pod).keys() == {"IDENTITY_CERT", "IDENTITY_KEY", "IDENTITY_CREDENTIALS", "CA_BUNDLE"}
    copy = cluster.api.get("ConfigMap", roots["configMap"]["name"], namespace)
    assert roots_in(copy) == published_roots(cluster)
    assert (mtls["status"]["namespaces"], cluster.api.list("Secret", namespace)) == ("1/1", [])

    cluster.api.delete("Pod", pod["metadata"]["name"], namespace)
    cluster.api.delete("ClusterIdentity", "mtls")
    eventually(lambda: cluster.api.find("ConfigMap", copy["metadata"]["name"], namespace) is None)


def test_a_request_is_signed_for_its_key_its_service_account_and_its_pods_services(cluster, namespace):
    for name in ("web", "other"):
        cluster.api.create(objects.service(name, namespace))
    cluster.apply(identity(namespace, delivery="PodCertificate", reloads=True))
    pod = cluster.api.create(objects.pod(namespace=namespace, labels={"app": "web"}))

    status = request(cluster, namespace, pod)

    signed = chain_in(status)
    assert (verdict(status), signed.leaf.public_key()) == (("Issued", "Signed"), KEY.public_key())
    assert signed.leads_to(published_roots(cluster))
    assert signed.names == own_names(namespace, "default", "web")
    assert signed.names == {*started_with(pod)[0]["names"], started_with(pod)[0]["spiffeId"]}
    assert f'{signed.leaf.serial_number:x}"' in cluster.webhook.log()
    assert datetime.fromisoformat(status()["beginRefreshAt"]) == signed.leaf.not_valid_before_utc + timedelta(hours=8)


def test_a_name_that_a_running_pod_cannot_get_is_told_of_when_it_asks_again(cluster, namespace):
    cluster.apply(identity(namespace, delivery="PodCertificate"))
    pod = cluster.api.create(objects.pod("web-0", namespace, labels={"app": "web"}))
    for number in range(33):
        cluster.api.create(objects.service(f"alias-{number:02}", namespace, {"app": "web"}, clusterIP="None"))

    def events_after_a_request():
        assert verdict(request_for(cluster, pod)) == ("Issued", "Signed")
        return all_events(cluster.api, namespace, "NamesLeftOut")

    event, *_ = eventually(events_after_a_request)
    assert (event["involvedObject"]["name"], '"alias-32"' in event["message"]) == ("web-0", True)


def test_a_request_is_not_read_again_since_kubelet_does_not_wait(cluster, namespace):
    cluster.apply(identity(namespace, delivery="PodCertificate"))

    def calls():
        about = {"resource": "podcertificaterequests", "namespace": namespace}.items()
        events = [each for each in cluster.control_plane.audit_events() if each.get("objectRef", {}).items() >= about]
        return [each["verb"] for each in events if each["user"]["username"] == f"system:serviceaccount:{HOME}:{NAME}"]

    assert verdict(request(cluster, namespace)) == ("Issued", "Signed")
    assert eventually(calls) == ["patch"]


def test_more_requests_than_the_signer_keeps_are_all_answered(cluster, namespace):
    cluster.apply(identity(namespace, delivery="PodCertificate"))
    holder(cluster, namespace)
    with cluster.down():
        waiting = [request(cluster, namespace) for _ in range(40)]

    assert {verdict(status) for status in waiting} == {("Issued", "Signed")}


@pytest.mark.parametrize(("asked", "given"), [(1, 1), (91 * 24, 3)])
def test_the_lifetime_is_within_the_request_and_the_identity(cluster, namespace, asked, given):
    cluster.apply(identity(namespace, delivery="PodCertificate", lifetime="3h"))
    cluster.apply(identity(namespace, name="loser", spec={"priority": -1}, delivery="PodCertificate", lifetime="2184h"))

    assert chain_in(request(cluster, namespace, maxExpirationSeconds=asked * 3600)).lifetime == timedelta(hours=given)


def test_a_service_account_of_another_namespace_or_another_life_is_denied(cluster, namespace):
    neighbour = cluster.namespace()
    cluster.apply(identity(namespace, neighbour, delivery="PodCertificate"))

    for fields in ({"serviceAccountUID": uid_of(cluster, neighbour)}, {"serviceAccountName": "deleted"}):
        assert verdict(request(cluster, namespace, **fields)) == ("Denied", "UnknownServiceAccount")


def test_a_request_gets_nothing_unless_its_pod_got_an_identity_that_its_namespace_may_have(cluster, namespace):
    outsider, unselected = cluster.namespace(inject=None), cluster.namespace()
    cluster.apply(identity(namespace, outsider, delivery="PodCertificate"))
    forged = [forge(cluster, holder(cluster, namespace), each, "forged") for each in (outsider, unselected)]
    opted_out = cluster.api.create(objects.pod(namespace=namespace, labels={INJECT: "disabled"}))
    waiting = [request_for(cluster, each) for each in (*forged, opted_out)]
    for_another_signer = request(cluster, namespace, signerName="example.com/other")

    assert verdict(request(cluster, namespace)) == ("Issued", "Signed")
    assert not any(status() for status in waiting)

    cluster.api.patch("Namespace", outsider, None, {"metadata": {"labels": {INJECT: "enabled"}}})
    assert verdict(waiting[0]) == ("Issued", "Signed")
    assert not any(status() for status in (*waiting[1:], for_another_signer))


def test_two_requests_that_would_look_alike_are_refused_at_admission(cluster, namespace):
    cluster.apply(identity(namespace, delivery="PodCertificate"))
    second = {"name": "second", "spec": {"purpose": "db"}, "delivery": "PodCertificate", "subject": "O=db"}
    cluster.apply(identity(namespace, **second))
    assert "Give them different lifetimes" in cluster.api.refusal(objects.pod(namespace=namespace))

    cluster.apply(identity(namespace, lifetime="2h", **second))

    subjects = [chain_in(request(cluster, namespace, maxExpirationSeconds=h * 3600)).leaf.subject for h in (2, 720)]
    assert ["O=db" in each.rfc4514_string() for each in subjects] == [True, False]


def request_for(cluster, pod):
    return request(cluster, pod["metadata"]["namespace"], pod)


def forge(cluster, pod, namespace, name):
    """With the same volumes and the same record."""
    metadata = {"name": name, "namespace": namespace, "annotations": pod["metadata"]["annotations"]}
    metadata["labels"] = {INJECT: "disabled"}
    return cluster.api.create({"kind": "Pod", "metadata": metadata, "spec": pod["spec"]})


@pytest.mark.parametrize("loss", ["deletion", "opt-out"])
def test_only_a_pod_that_had_the_identity_is_still_signed_for(cluster, namespace, loss):
    api, stranger = cluster.api, cluster.namespace()
    mtls = cluster.apply(identity(namespace, delivery="PodCertificate", lifetime="2h"))
    pod, replaced, finished = (start_pod(api, name, namespace, mtls) for name in ("app", "replaced", "finished"))
    for each in pod, replaced, finished:
        assert verdict(request_for(cluster, each)) == ("Issued", "Signed")
    eventually(lambda: finished["metadata"]["uid"] in stored_as_signed(cluster))

    with cluster.down():
        for each in api.list("PodCertificateRequest", namespace):  # as Kubernetes does after a while
            api.delete("PodCertificateRequest", each["metadata"]["name"], namespace)
        if loss == "deletion":
            api.delete("ClusterIdentity", "mtls")
        else:
            api.patch("Namespace", namespace, None, {"metadata": {"labels": {INJECT: None}}})
        api.delete("Pod", "replaced", namespace)
        forged = [forge(cluster, pod, *where) for where in ((namespace, "replaced"), (stranger, "app"))]
    status = api.path("Pod", "finished", namespace) + "/status"
    api.request("PUT", status, api.get("Pod", "finished", namespace) | {"status": {"phase": "Succeeded"}})

    refused = [request_for(cluster, each) for each in (*forged, replaced, finished)]
    again = request_for(cluster, pod)
    assert (verdict(again), chain_in(again).lifetime) == (("Issued", "SignedForRunningPod"), timedelta(hours=2))

    # That answer makes way for no pod that came before it. And a stolen CA can still be replaced.
    refused.append(request_for(cluster, forged[0]))
    stolen = published_roots(cluster)
    ask_for_a_new_ca(cluster)
    roots = eventually(lambda: (now := published_roots(cluster)) != stolen and now)
    assert not set(roots) & set(stolen)
    eventually(lambda: chain_in(request_for(cluster, pod)).leads_to(roots))
    assert not any(status() for status in refused)
    eventually(lambda: roots_in(copy_of(cluster, mtls, namespace)) == roots)


def roots_in(copy):
    return x509.load_pem_x509_certificates(copy["data"]["ca.crt"].encode())


def stored_as_signed(cluster):
    return "".join(each.get("data", {}).get("signed.json", "") for each in cluster.api.list("ConfigMap", HOME))


def test_the_roots_stay_for_a_running_pod_after_an_opt_out_and_a_change_of_delivery(cluster):
    api, busy, empty = cluster.api, cluster.namespace(), cluster.namespace()
    mtls = cluster.apply(identity(busy, empty, delivery="PodCertificate"))
    start_pod(api, "app", busy, mtls)
    api.patch("Namespace", busy, None, {"metadata": {"labels": {INJECT: None}}})
    cluster.apply(identity(busy, empty, delivery="Secret"))
    eventually(lambda: copy_of(cluster, mtls, empty) is None)
    assert copy_of(cluster, mtls, busy)
    api.delete("Pod", "app", busy)
    eventually(lambda: copy_of(cluster, mtls, busy) is None)
