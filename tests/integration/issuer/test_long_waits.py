"""What takes the leader minutes or an hour."""

import json
from contextlib import closing
from datetime import timedelta

import pytest

from tests.harness import objects
from tests.harness.api import Api
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import HOME, INJECT, Installation
from tests.harness.moved_clock import UNREPORTED_SKEW, MovedClock, wait_until_idle
from tests.harness.waiting import eventually
from tests.integration.issuer.issued import (
    ISSUER,
    chain,
    chain_of,
    find_secret,
    identity,
    issued_secret,
    ledger_of,
    message,
    own_names,
    secret_name,
    secret_of,
    wait_for_the_ledger,
)
from tests.integration.issuer.pod_requests import request, verdict
from webhook.limits import LEDGER_BYTES

MINUTE, HOUR = 60, 3600


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    return MovedClock(tmp_path_factory.mktemp("clock"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, clock):
    """Of its own, since the leader is never idle while another test's namespace refuses its Secret."""
    with (
        ControlPlane(tmp_path_factory.mktemp("long-waits")) as control_plane,
        Installation(control_plane, values={"issuer": {"enabled": True}}, command=clock.command()) as installation,
    ):
        yield installation
        assert installation.crashes() == []


def entry_of(cluster, pod):
    return ledger_of(cluster, pod["metadata"]["namespace"]).get(secret_name(pod), {})


def holds_a_key(cluster, pod):
    return bool((secret_of(cluster, pod) or {}).get("data"))


def delete_and_be_seen(cluster, clock, pod):
    namespace = pod["metadata"]["namespace"]
    cluster.api.delete("Pod", pod["metadata"]["name"], namespace)
    clock.advance_until(lambda: entry_of(cluster, pod).get("unusedSince"), step=30)


def test_a_request_from_a_namespace_that_may_have_nothing_is_denied_in_the_end(cluster, clock, namespace):
    outsider, unselected = cluster.namespace(inject=None), cluster.namespace()
    cluster.apply(identity(namespace, outsider))
    statuses = [request(cluster, each) for each in (outsider, unselected)]

    clock.advance(120)

    assert [verdict(each) for each in statuses] == [("Denied", "NotAllowed")] * 2


def test_a_change_that_we_were_not_told_of_is_found_in_its_turn(cluster, clock, namespace):
    cluster.apply(identity(namespace, lifetime="1h"))
    backup = find_secret(cluster, namespace)["data"]
    cluster.apply(identity(namespace))
    other = cluster.api.create(objects.pod("other", namespace, labels={"app": "other"}))
    untouched, name = secret_of(cluster, other), issued_secret(cluster, namespace)

    restored = find_secret(cluster, namespace) | {"data": backup}
    with closing(Api.from_kubeconfig(cluster.kubeconfig)) as ourselves:  # of whose writes we are not told
        ourselves.request("PUT", cluster.api.path("Secret", name, namespace), restored)

    clock.advance_until(lambda: chain(cluster, namespace).lifetime == timedelta(hours=720), step=1200)
    assert secret_of(cluster, other) == untouched


def test_a_secret_holds_no_key_from_an_hour_after_its_last_pod(cluster, clock, namespace):
    cluster.apply(identity(namespace))
    staying, gone, by_hand, hourly = (
        cluster.api.create(objects.pod(name, namespace, labels={"app": name})) for name in ("a", "b", "c", "d")
    )
    volume = {"name": "own", "projected": {"sources": [{"secret": {"name": secret_name(by_hand)}}]}}
    cluster.api.create(objects.pod("by-hand", namespace, labels={INJECT: "disabled"}, volumes=[volume]))
    left_at = clock.time()
    cluster.api.delete("Pod", "c", namespace)
    for each in gone, hourly:
        delete_and_be_seen(cluster, clock, each)

    clock.advance_to(left_at + 55 * MINUTE)
    wait_until_idle(cluster.webhook, "issuer")
    assert holds_a_key(cluster, gone)
    cluster.api.create(objects.pod("d", namespace, labels={"app": "d"}))
    clock.advance_to(left_at + HOUR)

    eventually(lambda: not holds_a_key(cluster, gone))
    eventually(lambda: secret_name(gone) not in ledger_of(cluster, namespace))
    wait_until_idle(cluster.webhook, "issuer")
    assert all(holds_a_key(cluster, each) for each in (staying, by_hand, hourly))
    assert holds_a_key(cluster, cluster.api.create(objects.pod("b", namespace, labels={"app": "b"})))


@pytest.mark.parametrize("loss", ["deletion", "opt-out"])
def test_a_pod_that_outlives_its_identity_is_renewed_and_gains_no_name(cluster, clock, namespace, loss):
    cluster.api.create(objects.service("web", namespace))
    cluster.apply(identity(namespace, lifetime="3h"))
    pod = cluster.api.create(objects.pod("web", namespace, labels={"app": "web"}))
    first = chain_of(cluster, pod)

    if loss == "deletion":
        cluster.api.delete("ClusterIdentity", "mtls")
    else:
        cluster.api.patch("Namespace", namespace, None, {"metadata": {"labels": {INJECT: None}}})
    clock.advance_until(lambda: entry_of(cluster, pod).get("orphanedAt"), step=30)
    cluster.api.create(objects.service("login", namespace, {"app": "web"}))
    clock.advance(HOUR + MINUTE)

    renewed = eventually(lambda: (now := chain_of(cluster, pod)) != first and now)
    assert (renewed.names, renewed.lifetime) == (own_names(namespace, "default", "web"), timedelta(hours=3))
    delete_and_be_seen(cluster, clock, pod)
    clock.advance(HOUR)
    eventually(lambda: not holds_a_key(cluster, pod))


def test_a_pod_from_just_before_its_identity_went_is_renewed_though_our_clock_is_behind(cluster, clock, namespace):
    cluster.apply(identity(namespace, lifetime="3h"))
    with clock.skewed(-UNREPORTED_SKEW):
        pod = cluster.api.create(objects.pod("web", namespace))
        first = chain_of(cluster, pod)
        cluster.api.delete("ClusterIdentity", "mtls")
        clock.advance_until(lambda: entry_of(cluster, pod).get("orphanedAt"), step=1)
    clock.advance(HOUR + MINUTE)

    eventually(lambda: chain_of(cluster, pod) != first)


def test_a_renewal_comes_after_a_third_and_one_that_is_overdue_is_reported(cluster, clock, namespace):
    cluster.api.create(objects.service_account("frozen", namespace))
    mtls = cluster.apply(identity(namespace, cluster.namespace(), lifetime="30h"))
    first, frozen = chain(cluster, namespace), issued_secret(cluster, namespace, "frozen")

    clock.advance(9 * HOUR)
    wait_until_idle(cluster.webhook, "issuer")
    assert chain(cluster, namespace) == first

    cluster.api.patch("Secret", frozen, namespace, {"immutable": True})
    clock.advance(7 * HOUR)
    eventually(lambda: chain(cluster, namespace).leaf.public_key() != first.leaf.public_key())
    clock.advance_until(lambda: cluster.webhook.metric("issuer_overdue_certificates", resource_namespace=namespace), 30)
    assert frozen in message(cluster.settle(mtls, reason="PartlySynced"))


def test_a_namespace_whose_names_change_too_often_waits_and_is_told(cluster, clock, namespace):
    neighbour = cluster.namespace()
    mtls = cluster.apply(identity(namespace, neighbour))
    calm, *pods = (
        cluster.api.create(objects.pod(namespace=where, labels={"app": f"web-{number}", "tier": "web"}))
        for number, where in enumerate([neighbour, *[namespace] * 50])
    )

    def all_have(name):
        entries = ledger_of(cluster, namespace).values()
        return all(f"{name}.{namespace}.svc" in each["certificate"]["names"] for each in entries)

    for name in ("one", "two"):
        cluster.api.create(objects.service(name, namespace, {"tier": "web"}))
        eventually(lambda name=name: all_have(name))
    cluster.api.create(objects.service("three", namespace, {"tier": "web"}))

    assert "change too often" in message(cluster.settle(mtls, reason="PartlySynced"))
    cluster.api.create(objects.service("web", neighbour, {"tier": "web"}))
    eventually(lambda: f"web.{neighbour}.svc" in chain_of(cluster, calm).names)
    clock.advance_until(lambda: all_have("three"), step=300)
    cluster.settle(mtls, reason="Synced")
    assert f"three.{namespace}.svc" in chain_of(cluster, pods[-1]).names


def test_a_renewal_brings_no_name_that_a_full_ledger_has_no_room_for(cluster, clock, namespace):
    """Or a namespace's ledger could outgrow its ConfigMap, and never be saved again."""
    cluster.api.create(objects.service("web", namespace))
    mtls = cluster.apply(identity(namespace, cluster.namespace(), lifetime="1h"))
    pod = cluster.api.create(objects.pod("web", namespace, labels={"app": "web"}))
    first = chain_of(cluster, pod)
    wait_for_the_ledger(cluster, namespace)
    others = entry_of(cluster, pod) | {"accountUid": "x" * LEDGER_BYTES}
    full = json.dumps(ledger_of(cluster, namespace) | {"identity-webhook-issued-others": others})
    cluster.api.patch("ConfigMap", f"{ISSUER}-ledger.{namespace}", HOME, {"data": {"secrets.json": full}})
    another = objects.pod(namespace=namespace, labels={"app": "another"})
    eventually(lambda: "as many issued Secrets" in cluster.api.refusal(another))

    cluster.api.create(objects.service("peers", namespace, {"app": "web"}, clusterIP="None"))
    clock.advance(21 * MINUTE)

    renewed = eventually(lambda: (now := chain_of(cluster, pod)) != first and now)
    assert renewed.names == first.names
    clock.advance(MINUTE)
    assert "as many issued Secrets and names" in message(cluster.settle(mtls, reason="PartlySynced"))
