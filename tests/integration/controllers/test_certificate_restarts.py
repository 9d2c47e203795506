"""Restarts for issued certificates, with the issuer on and restarts off. The tests say when a pod is ready."""

import json
from datetime import datetime

import pytest

from tests.harness import objects
from tests.harness.control_plane import ControlPlane
from tests.harness.identities import only
from tests.harness.installation import Installation
from tests.harness.moved_clock import UNREPORTED_SKEW, MovedClock
from tests.harness.readiness import READY, pods_become_ready
from tests.harness.restarts import QUIET, TIMEOUT, condition, events, journal, look, restarts, start
from tests.harness.rollouts import wait_for_pods
from tests.harness.waiting import eventually
from tests.harness.workloads import workload
from tests.integration.issuer.issued import ask_for_a_new_ca

NEVER = {"identity-webhook.io/restart": "Never"}
CERTIFICATES = "identity-webhook.io/certificates"
DAY = 86400
LIFETIME = 3600  # the shortest that a certificate may last
KINDS = "Deployment", "StatefulSet"


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    return MovedClock(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def installation(tmp_path_factory, clock):
    with (
        ControlPlane(tmp_path_factory.mktemp("certificate-restarts")) as control_plane,
        Installation(control_plane, values={"issuer": {"enabled": True}}, command=clock.command()) as installation,
    ):
        yield installation


@pytest.fixture
def cluster(installation):
    yield from installation.for_one_test()


def identity_for(namespace, restart=None, **issued):
    spec = {"namespaceSelector": only(namespace), "podSelector": {}, "certificate": {"issued": issued}}
    return objects.resource("ClusterIdentity", namespace, **spec, **({"restart": restart} if restart else {}))


def record_of(pod):
    [record] = json.loads(objects.annotations(pod)[CERTIFICATES])
    return record


def test_in_its_last_third_a_workload_is_rolled_or_else_reported(cluster, clock):
    shop, api = cluster.namespace(), cluster.api
    identity = cluster.apply(identity_for(shop, lifetime="1h"))
    recreated, by_hand = workload("Deployment", "recreated", shop), workload("StatefulSet", "by-hand", shop)
    recreated["spec"]["strategy"], by_hand["spec"]["updateStrategy"] = {"type": "Recreate"}, {"type": "OnDelete"}
    operated = objects.pod("operated", shop)
    owner = api.create(objects.config_map("operator", shop, {}))["metadata"]
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "uid": owner["uid"], "controller": True}
    operated["metadata"]["ownerReferences"] = [reference]
    left = {"never": "restart: Never", "by-hand": "update strategy", "bare": "bare pod"}
    left |= dict.fromkeys(("job", "operator"), "no rolling restart")

    with pods_become_ready(cluster, shop):
        never = workload("Deployment", "never", shop, annotations=NEVER)
        start(cluster, shop, workload("Deployment", "web", shop), recreated, by_hand, never)
        for each in workload("Job", "job", shop), workload("Pod", "bare", shop), operated:
            api.create(each)
        wait_for_pods(api, identity, "7/7", "RolledOut")
        last_thirds = [record_of(each)["notAfter"] - LIFETIME / 3 for each in api.list("Pod", shop)]

        clock.advance_to(min(last_thirds) - 120)
        look(cluster.webhook, clock)
        assert (journal(api, shop), condition(api, identity, "RolledOut")["status"]) == ({}, "True")

        clock.advance_to(max(last_thirds))
        eventually(lambda: journal(api, shop) == {"web": "Done", "recreated": "Done"}, 90)
        eventually(lambda: events(api, shop, "RestartBlocked").keys() == left.keys())
        look(cluster.webhook, clock, after=QUIET)

    assert restarts(api, shop, KINDS) == {"web": 1, "recreated": 1, "never": 0, "by-hand": 0}
    assert "is in its last third" in events(api, shop, "Restarted")["web"]
    wait_for_pods(api, identity, "2/7", "PodsOutdated")
    assert "5 pods started with a certificate that needs a restart" in condition(api, identity, "RolledOut")["message"]
    held = api.get("ClusterIdentity", shop)["status"]["heldRestarts"]["workloads"]
    held, told = {name.partition("/")[2]: why for name, why in held.items()}, events(api, shop, "RestartBlocked")
    for name, why in left.items():
        assert why in held[name]
        assert why in told[name]
    assert all(each["involvedObject"]["uid"] for each in api.list("Event", shop))
    assert cluster.webhook.metric("restart_workloads", resource_namespace=shop, state="blocked") == 5

    assert not cluster.webhook.metric("issuer_expiring_pods", resource_namespace=shop)
    clock.advance_to(max(last_thirds) + LIFETIME / 4)
    assert cluster.webhook.metric("issuer_expiring_pods", resource_namespace=shop) == 5


@pytest.mark.parametrize("loss", ["deleted", "narrowed"])
def test_a_workload_whose_identity_was_replaced_is_still_rolled_in_its_last_third(cluster, clock, loss):
    shop, api = cluster.namespace(), cluster.api
    cluster.apply(identity_for(shop, lifetime="1h"))
    with pods_become_ready(cluster, shop):
        start(cluster, shop, workload("Deployment", "web", shop))
        last_third = record_of(api.list("Pod", shop)[0])["notAfter"] - LIFETIME / 3
        if loss == "deleted":
            api.delete("ClusterIdentity", shop)
        else:
            api.patch("ClusterIdentity", shop, None, {"spec": {"namespaceSelector": only("elsewhere")}})
        successor = identity_for(shop, lifetime="1h")
        successor["metadata"]["name"] = f"{shop}-successor"
        successor = cluster.apply(successor)

        clock.advance_to(last_third - 120)
        look(cluster.webhook, clock)
        assert journal(api, shop) == {}

        clock.advance_to(last_third)
        clock.advance_until(lambda: journal(api, shop), QUIET)
        wait_for_pods(api, successor, "1/1", "RolledOut")
    assert restarts(api, shop) == {"web": 1}


def test_a_stateful_set_that_has_lost_a_member_keeps_the_others_while_its_certificate_lasts(cluster, clock):
    """With the policy Parallel, Kubernetes would stop db-2 although db-0 is down."""
    shop, api = cluster.namespace(), cluster.api
    cluster.apply(identity_for(shop, lifetime="10h"))
    api.create(workload("StatefulSet", "db", shop, replicas=3))
    pods = eventually(lambda: len(found := api.list("Pod", shop)) == 3 and found)
    for name in "db-1", "db-2":
        api.patch("Pod", name, shop, READY, subresource="status")
    eventually(lambda: api.get("StatefulSet", "db", shop)["status"].get("availableReplicas") == 2)
    ends_at = record_of(pods[0])["notAfter"]

    clock.advance_to(ends_at - 3 * LIFETIME)
    clock.advance_until(lambda: events(api, shop, "RestartBlocked") or journal(api, shop), TIMEOUT / 4)
    assert restarts(api, shop, KINDS) == {"db": 0}
    assert "only 2 of its 3 pods" in events(api, shop, "RestartBlocked")["db"]

    clock.advance_to(ends_at - LIFETIME)
    clock.advance_until(lambda: restarts(api, shop, KINDS) == {"db": 1}, QUIET)


def test_a_pod_certificate_counts_from_its_pod_and_a_program_that_reloads_is_left_in_peace(cluster, clock):
    shop, calm, api = cluster.namespace(), cluster.namespace(), cluster.api
    cluster.apply(identity_for(shop, lifetime="1h", delivery="PodCertificate"))
    reloading = cluster.apply(identity_for(calm, lifetime="1h", reloads=True))
    with pods_become_ready(cluster, shop, calm):
        for each in shop, calm:
            start(cluster, each, workload("Deployment", "web", each))
        api.create(objects.service("web", calm))
        created = datetime.fromisoformat(api.list("Pod", shop)[0]["metadata"]["creationTimestamp"]).timestamp()
        clock.advance_to(clock.at(created) + LIFETIME * 2 / 3 - 180)
        look(cluster.webhook, clock)
        assert journal(api, shop) == {}

        clock.advance(180)
        eventually(lambda: journal(api, shop) == {"web": "Done"}, 90)
        look(cluster.webhook, clock, after=QUIET)
    assert (restarts(api, shop), restarts(api, calm)) == ({"web": 1}, {"web": 0})
    wait_for_pods(api, reloading, "1/1", "RolledOut")


def test_a_workload_is_rolled_once_for_the_services_that_came_after_it_and_for_no_other_change(cluster, clock):
    shop, api = cluster.namespace(), cluster.api
    identity = cluster.apply(identity_for(shop))
    with pods_become_ready(cluster, shop):
        start(cluster, shop, *(workload("Deployment", name, shop) for name in ("web", "other")))
        for name in "orders", "orders-admin":
            api.create(objects.service(name, shop, {"app": "web"}))
        wait_for_pods(api, identity, "1/2", "PodsOutdated")
        clock.advance_until(lambda: journal(api, shop), QUIET)
        wait_for_pods(api, identity, "2/2", "RolledOut")
        [pod] = api.list("Pod", shop, "app=web")
        assert {f"orders.{shop}.svc", f"orders-admin.{shop}.svc"} < set(record_of(pod)["names"])
        assert f"lacks orders.{shop}.svc" in events(api, shop, "Restarted")["web"]

        api.delete("Service", "orders", shop)
        cluster.apply(identity_for(shop, "OnChange", java=True))
        assert eventually(lambda: condition(api, identity, "RestartBlocked"))["reason"] == "RestartsDisabled"
        look(cluster.webhook, clock, after=2 * QUIET)
        assert restarts(api, shop) == {"web": 1, "other": 0}

        cluster.apply(identity_for(shop, java=True, subject="O=Acme"))
        clock.advance_until(lambda: restarts(api, shop) != {"web": 1, "other": 0}, QUIET)
        eventually(lambda: restarts(api, shop) == {"web": 2, "other": 1})
        assert not condition(api, identity, "RestartBlocked")


def test_no_pod_is_stopped_while_a_quota_has_no_room_for_the_secret_of_the_next(cluster, clock):
    shop, api = cluster.namespace(), cluster.api
    cluster.apply(identity_for(shop))
    with pods_become_ready(cluster, shop):
        start(cluster, shop, workload("StatefulSet", "db", shop))
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full", "namespace": shop}}
        api.create(quota | {"spec": {"hard": {"secrets": "1"}}})
        eventually(lambda: api.get("ResourceQuota", "full", shop)["status"].get("used") == {"secrets": "1"})
        successor = identity_for(shop)
        successor["metadata"]["name"], successor["spec"]["priority"] = f"{shop}-successor", 1
        cluster.apply(successor)
        api.create(objects.service("db", shop))

        told = clock.advance_until(lambda: events(api, shop, "RestartBlocked"), QUIET)
        assert "might get no valid certificate" in told["db"]
        assert restarts(api, shop, KINDS) == {"db": 0}

        api.delete("ResourceQuota", "full", shop)
        clock.advance_until(lambda: journal(api, shop), QUIET)
        eventually(lambda: journal(api, shop) == {"db": "Done"})


def test_a_name_that_only_a_later_label_gives_causes_no_loop(cluster, clock):
    shop, api = cluster.namespace(), cluster.api
    cluster.apply(identity_for(shop, delivery="PodCertificate"))
    api.create(objects.service("primary", shop, {"role": "primary"}))

    def elect():
        [pod] = api.list("Pod", shop)
        api.patch("Pod", pod["metadata"]["name"], shop, {"metadata": {"labels": {"role": "primary"}}})

    with pods_become_ready(cluster, shop):
        start(cluster, shop, workload("StatefulSet", "db", shop))
        elect()
        clock.advance_until(lambda: journal(api, shop), QUIET)
        eventually(lambda: journal(api, shop) == {"db": "Done"})
        elect()
        clock.advance_until(lambda: events(api, shop, "RestartBlocked"), TIMEOUT)
    assert restarts(api, shop, KINDS) == {"db": 1}


@pytest.mark.parametrize("ready_without_it", [(), ("db-0",)], ids=["none-is-ready", "the-second-cannot-join"])
def test_a_stateful_set_that_is_stuck_for_want_of_a_name_gets_it(cluster, clock, ready_without_it):
    shop, api = cluster.namespace(), cluster.api
    identity = cluster.apply(identity_for(shop))
    ordered = workload("StatefulSet", "db", shop, replicas=2)
    ordered["spec"]["podManagementPolicy"] = "OrderedReady"
    api.create(ordered)

    def first_has_the_name():
        """As kubelet, for a program whose members are ready only if they can verify the first by that name."""
        pods = {each["metadata"]["name"]: each for each in api.list("Pod", shop)}
        assert "db-0" in pods
        has_it = f"primary.{shop}.svc" in record_of(pods["db-0"]).get("names", ())
        for name in pods if has_it else ready_without_it:
            api.patch("Pod", name, shop, READY, subresource="status")
        return has_it

    eventually(lambda: not first_has_the_name() and len(api.list("Pod", shop)) == 1 + len(ready_without_it))
    api.create(objects.service("primary", shop, {"app": "db"}))

    clock.advance_until(first_has_the_name, QUIET)
    eventually(lambda: first_has_the_name() and journal(api, shop) == {"db": "Done"})
    wait_for_pods(api, identity, "2/2", "RolledOut")
    assert restarts(api, shop, KINDS) == {"db": 1}
    assert "Deleted pod" in events(api, shop, "PodDeleted")["db"]


def test_an_upgrade_restarts_no_old_pod_and_a_forced_change_of_the_ca_does(cluster, clock):
    shop, api = cluster.namespace(), cluster.api
    identity = cluster.apply(identity_for(shop))
    clock.advance(120)  # without a record, a pod from a CA's first minute is taken to lack its root
    with pods_become_ready(cluster, shop):
        start(cluster, shop, workload("Deployment", "web", shop))
        with cluster.down():  # as 0.2 would have left them, days after the pod's first certificate ran out
            [pod] = api.list("Pod", shop)
            api.patch("Pod", pod["metadata"]["name"], shop, {"metadata": {"annotations": {CERTIFICATES: None}}})
            api.patch("ClusterIdentity", shop, None, {"status": {"missedPods": None}}, subresource="status")
            clock.advance(5 * DAY)
        eventually(lambda: api.get("ClusterIdentity", shop)["status"].get("upgradedAt"))
        look(cluster.webhook, clock, after=DAY)
        wait_for_pods(api, identity, "1/1", "RolledOut")
        assert journal(api, shop) == {}

        ask_for_a_new_ca(cluster)
        eventually(lambda: journal(api, shop) == {"web": "Done"}, 60)
        wait_for_pods(api, identity, "1/1", "RolledOut")
    assert "replaced by force" in events(api, shop, "Restarted")["web"]
    assert restarts(api, shop) == {"web": 1}


def test_the_pods_that_a_forced_change_brings_are_current_though_our_clock_is_ahead(cluster, clock):
    shop, api = cluster.namespace(), cluster.api
    identity = cluster.apply(identity_for(shop))
    with pods_become_ready(cluster, shop), clock.skewed(UNREPORTED_SKEW):
        start(cluster, shop, workload("Deployment", "web", shop))
        ask_for_a_new_ca(cluster)
        eventually(lambda: journal(api, shop) == {"web": "Done"}, 60)
        wait_for_pods(api, identity, "1/1", "RolledOut")
    assert restarts(api, shop) == {"web": 1}
