"""With `issuer.enabled` and `issued: {}`, real programs go on working through renewals and changes of the CA."""

import json
from datetime import datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256

from tests.e2e.clocks import SharedClock, leader, webhook_on
from tests.e2e.issuer import is_failed_mount, replace_leader, touch
from tests.e2e.release import PATIENCE
from tests.e2e.shop import Shop
from tests.harness import objects
from tests.harness.installation import HOME
from tests.harness.issuing import names_in, users_ca
from tests.harness.moved_clock import wait_until_idle
from tests.harness.restarts import condition, events, restarts
from tests.harness.waiting import eventually

HOUR = 3600
LIFETIME = 720 * HOUR  # the default
NEVER = {"identity-webhook.io/restart": "Never"}
VALUES = "issuer.enabled=true", "restarts.quietSeconds=1", "restarts.concurrent=3", "shutdownDelaySeconds=3"

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("purged_afterwards", "logs_and_events")]


@pytest.fixture
def purged_afterwards(shared_release):
    """These tests leave another CA, or one from the future."""
    yield
    shared_release.purge()


def add_identity(release, name, **issued):
    """For the caller of that name, in place of the shop's."""
    spec = {"podSelector": {"matchLabels": {"app": name}}, "priority": 1, "certificate": {"issued": issued}}
    return release.apply(objects.resource("ClusterIdentity", name, **spec))


@pytest.mark.chart(*VALUES)
def test_no_handshake_fails_on_the_way_to_an_intermediate_and_on_to_another_root(release, report, tmp_path):
    api, shop = release.api, Shop(release, tmp_path)
    add_identity(release, "by-kubelet", delivery="PodCertificate")
    shop.add_caller("by-kubelet")
    shop.add_caller("held", annotations=NEVER)
    [built_in], callers = shop.issuers("caller"), ("caller", "by-kubelet", "held")

    def intermediate(name):
        root = users_ca(f"{name} root", days=(-1, 1000))
        return objects.secret("company", HOME, users_ca(name, root, days=(-1, 500)).secret(root))

    def wait_for_signer(name):
        """Only a pod that starts after the change gets the new CA's certificate, so old and new must now talk."""
        eventually(lambda: not condition(api, shop.identity, "SignerChanging"), PATIENCE)
        shop.wait_until_at_rest()
        for namespace, workload in (shop.servers, "nginx"), (shop.callers, "caller"):
            release.kubectl("-n", namespace, "rollout", "restart", f"deployment/{workload}")
            release.kubectl("-n", namespace, "rollout", "status", f"deployment/{workload}", f"--timeout={PATIENCE}s")
            for each in callers[:2]:
                shop.wait_for_calls(each)
        eventually(lambda: name in shop.issuers("by-kubelet"))

    api.create(intermediate("first"))
    release.upgrade(*VALUES, "issuer.secretName=company", "issuer.commonName=Short")

    # The middle of the move: all have the new root but the one that may not be restarted, and the old CA signs.
    eventually(lambda: restarts(api, shop.servers) == {"nginx": 1, "postgres": 1}, PATIENCE)
    eventually(lambda: restarts(api, shop.callers) == {"caller": 1, "by-kubelet": 1, "held": 0}, PATIENCE)
    shop.wait_until_at_rest(expected="False")
    assert condition(api, shop.identity, "SignerChanging")
    eventually(
        lambda: any(
            (each["reason"], each["involvedObject"]["name"]) == ("RestartBlocked", "held")
            and "without the root that is to sign next" in each["message"]
            for each in api.list("Event", shop.callers)
        )
    )
    for each in callers:
        shop.wait_for_calls(each)
        assert shop.issuers(each) == [built_in]
    roots = assert_inventory_is_true(release, shop)
    assert set(roots.values()) == {roots["held"], roots["held"] + 1}

    api.delete("Deployment", "held", shop.callers)
    wait_for_signer("first")
    shop.wait_until_at_rest()  # or a replaced pod, which has finished, would still be listed
    assert_inventory_is_true(release, shop)

    api.apply(intermediate("second"))
    eventually(lambda: condition(api, shop.identity, "SignerChanging"))
    wait_for_signer("second")

    assert [shop.errors(each) for each in callers] == [[]] * 3
    assert shop.issuers("caller") == [built_in, "first", "second"]
    assert failed_mounts(release, shop) <= {"by-kubelet"}
    report(f"Two changes of signer, no failed handshake. {shop.summary('caller')}")


@pytest.mark.chart(*VALUES, "issuer.rotateEvery=1200h")
def test_nginx_and_postgresql_serve_through_three_lifetimes_and_a_change_of_ca(release, report, tmp_path):
    api = release.api
    with webhook_on(SharedClock(tmp_path), release) as clock:
        began, shop = clock.time(), Shop(release, tmp_path, clock)
        add_identity(release, "reloading", reloads=True, lifetime="720h")
        shop.add_caller("reloading", reloads=True)
        shop.add_caller("never", annotations=NEVER)
        [reloading] = api.list("Pod", shop.callers, "app=reloading")

        def let_time_pass(until, rolled_out="True"):
            """In steps of less than a third of a lifetime, between which the rollouts take their real time."""
            while clock.time() < began + until:
                clock.advance(LIFETIME // 4 + HOUR)
                eventually(lambda: due_by(clock.time(), shop) <= {"never", "reloading"}, PATIENCE)
                wait_until_idle(webhook, "issuer")
                touch(api, reloading)
                shop.wait_until_at_rest(rolled_out if clock.time() > began + LIFETIME * 2 / 3 else "True")
                for each in "caller", "reloading":
                    shop.wait_for_calls(each)

        # One that is never restarted fails, which shows that the programs keep their files and go by this clock.
        webhook = leader(release)
        let_time_pass(LIFETIME * 3 / 4, rolled_out="False")
        assert "is in its last third" in eventually(lambda: events(api, shop.callers, "RestartBlocked"))["never"]
        assert shop.errors("never") == []
        let_time_pass(LIFETIME, rolled_out="False")
        eventually(lambda: {each["server"] for each in shop.errors("never")} == {"nginx", "postgres"})
        assert "certificate expired" in next(e["error"] for e in shop.errors("never") if e["server"] == "postgres")
        api.delete("Deployment", "never", shop.callers)

        replace_leader(release)
        webhook = leader(release)
        let_time_pass(3 * LIFETIME)

        assert [len(shop.issuers(each)) for each in ("caller", "reloading")] == [2, 2]
        rolled = restarts(api, shop.servers) | restarts(api, shop.callers)
        # A pod starts with a certificate that is at most a third old, so it lasts at least another.
        assert rolled.pop("reloading") == 0
        assert all(3 <= each <= 9 for each in rolled.values()), rolled
        assert not condition(api, shop.identity, "RestartBlocked")
        assert failed_mounts(release, shop) == set()
        report(f"{(clock.time() - began) / 86400:.0f} days, {rolled}, no failed handshake. {shop.summary('caller')}")


def due_by(moment, shop):
    """Names the workloads with a pod that, by its record, started with a certificate that is then in its last third."""
    records = ((each, objects.annotations(each)["identity-webhook.io/certificates"]) for each in shop.pods())
    ends = ((pod["metadata"]["labels"]["app"], json.loads(record)[0]["notAfter"]) for pod, record in records)
    return {name for name, end in ends if moment >= end - LIFETIME / 3}


def failed_mounts(release, shop):
    """Names the workloads of which any pod has met one."""
    found = (each for namespace in shop.namespaces for each in release.api.list("Event", namespace))
    return {each["involvedObject"]["name"].rsplit("-", 2)[0] for each in found if is_failed_mount(each)}


def assert_inventory_is_true(release, shop):
    """Holds it against the files that each pod's program read. Returns how many roots each workload has."""
    listed, roots_of = json.loads(release.cli("inventory", "-A", "-o", "json", check=True).stdout)["workloads"], {}
    for pod in shop.pods():
        [workload] = (each for each in listed if pod["metadata"]["name"] in each["pods"])
        leaf, roots = shop.started_with(pod)
        # If its Secret was renewed between its admission and its start, a second entry says so.
        [identity] = (each for each in workload["identities"] if is_same(each, leaf))
        assert [identity["id"]] == names_in(leaf, x509.UniformResourceIdentifier)
        assert identity["names"] == names_in(leaf)
        assert len([each for each in workload["identities"] if not each.get("uncertain")]) == 1
        trusted = (root for each in workload["trusts"] if not each.get("uncertain") for root in each["certificates"])
        assert {each["fingerprint"] for each in trusted} == {each.fingerprint(SHA256()).hex() for each in roots}
        roots_of[workload["name"]] = len(roots)
    return roots_of


def is_same(identity, leaf):
    """A PodCertificate has no serial on record, and is signed a moment after its pod is created."""
    early = leaf.not_valid_after_utc - datetime.fromisoformat(identity["notAfter"])
    if serial := identity.get("serial"):
        return (int(serial, 16), early) == (leaf.serial_number, timedelta(0))
    return timedelta(0) <= early < timedelta(minutes=3)
