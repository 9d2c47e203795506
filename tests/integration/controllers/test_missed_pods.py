"""Pods that lack a resource which they would get now, on the real API server and controller manager."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.harness import objects
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import INJECT, RECORD, Installation
from tests.harness.moved_clock import MovedClock
from tests.harness.objects import resource
from tests.harness.processes import run
from tests.harness.programs import program
from tests.harness.readiness import pods_become_ready
from tests.harness.restarts import QUIET, all_events, begin_restarts, bundle, events, journal, look, restarts, start
from tests.harness.rollouts import rolled_out, start_pod, wait_for_pods
from tests.harness.waiting import eventually
from tests.harness.workloads import workload

HOUR = 3600


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    return MovedClock(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def installation(tmp_path_factory, clock):
    values = {"restarts": {"enabled": True, "concurrent": 25}}
    with (
        ControlPlane(tmp_path_factory.mktemp("missed")) as control_plane,
        Installation(control_plane, values=values, command=clock.command()) as installation,
    ):
        yield installation


@pytest.fixture
def cluster(installation):
    yield from installation.for_one_test()


def vault(namespace, **spec):
    spec = {"podSelector": {}, "restart": "OnChange", "token": {"audience": "vault"}} | spec
    return resource("Identity", "vault", namespace, **spec)


def has_token(pod):
    return "Identity/vault" in objects.annotations(pod).get(RECORD, "")


def test_a_pod_that_just_missed_it_is_out_of_date_has_an_event_and_is_rolled(cluster, clock):
    shop, api, chosen = cluster.namespace(), cluster.api, {"matchLabels": {"token": "yes"}}
    corp = cluster.apply(bundle(namespace=shop, podSelector={"matchLabels": {"app": "trusting"}}))
    # None becomes ready, as a program without its token would not.
    for name in "plain", "trusting":
        deployment = workload("Deployment", name, shop)
        deployment["spec"]["template"]["metadata"]["labels"]["token"] = "yes"
        api.create(deployment)
    api.create(workload("Deployment", "unselected", shop))
    eventually(lambda: len(api.list("Pod", shop)) == 3)
    wait_for_pods(api, corp, "1/1", "RolledOut")

    identity, seen = api.create(vault(shop, podSelector=chosen)), set()

    def is_counted():
        found = api.get("Identity", "vault", shop)
        seen.add(rolled_out(found).get("status"))
        return found.get("status", {}).get("pods") == "0/2"

    eventually(is_counted)
    assert "True" not in seen
    assert wait_for_pods(api, identity, "0/2", "PodsOutdated")["status"]["missedPods"] == 2
    eventually(lambda: events(api, shop, "PodMissed").keys() == {"plain", "trusting"})
    assert "started without Identity/vault" in events(api, shop, "PodMissed")["plain"]
    found = json.loads(cluster.cli("audit", "-n", shop, "-o", "json").stdout)["findings"]
    assert [each["restart"] for each in found] == ["automatic for Identity/vault"] * 2

    begin_restarts(cluster, clock, shop)
    eventually(lambda: restarts(api, shop) == {"plain": 1, "trusting": 1, "unselected": 0})
    with pods_become_ready(cluster, shop):
        wait_for_pods(api, identity, "2/2", "RolledOut")
    assert events(api, shop, "Restarted")["plain"] == "Restarted, since a pod started without Identity/vault."


def test_every_bare_pod_that_missed_it_is_told_though_the_events_do_not_fit_at_once(cluster, clock):
    shop, api = cluster.namespace(), cluster.api
    uids = {api.create(objects.pod(f"bare-{number}", shop))["metadata"]["uid"] for number in range(12)}

    wait_for_pods(api, cluster.apply(vault(shop, restart="Never")), "0/12", "PodsOutdated")

    def told():
        return {each["involvedObject"].get("uid") for each in all_events(api, shop, "PodMissed")}

    clock.advance_until(lambda: told() == uids, 60)


def test_a_workload_with_an_older_pod_is_told_when_a_new_one_misses_it(cluster, clock):
    shop, api = cluster.namespace(), cluster.api
    uid = api.create(objects.config_map("web", shop, {}))["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "web", "uid": uid, "controller": True}

    def start_unseen(name):
        pod = objects.pod(name, shop, labels={INJECT: "disabled"})
        pod["metadata"]["ownerReferences"] = [owner]
        api.create(pod)
        api.patch("Pod", name, shop, {"metadata": {"labels": {INJECT: None}}})

    start_unseen("older")
    clock.advance(HOUR)
    wait_for_pods(api, cluster.apply(vault(shop, restart="Never")), "0/0", "PodsMissed")
    assert events(api, shop, "PodMissed") == {}

    start_unseen("new")

    assert eventually(lambda: events(api, shop, "PodMissed")).keys() == {"web"}


def test_pods_that_are_much_older_than_the_resource_or_the_label_are_not_green_and_not_restarted(cluster, clock):
    late_resource, late_label, api = cluster.namespace(), cluster.namespace(None), cluster.api
    early = cluster.apply(vault(late_label))
    with pods_become_ready(cluster, late_resource, late_label):
        for namespace in late_resource, late_label:
            start(cluster, namespace, workload("Deployment", "web", namespace))
    clock.advance(HOUR)
    api.patch("Namespace", late_label, None, {"metadata": {"labels": {INJECT: "enabled"}}})
    for identity in early, cluster.apply(vault(late_resource)):
        assert "audit -A --restart" in rolled_out(wait_for_pods(api, identity, "0/0", "PodsMissed"))["message"]
    look(cluster.webhook, clock, after=QUIET)
    assert restarts(api, late_resource) == restarts(api, late_label) == {"web": 0}


def test_a_pod_from_an_outage_is_rolled_each_time_unless_an_earlier_release_led(cluster, clock):
    shop, upgraded, api = cluster.namespace("best-effort"), cluster.namespace("best-effort"), cluster.api
    identity, inherited = cluster.apply(vault(shop)), cluster.apply(vault(upgraded))
    clock.advance(HOUR)
    with pods_become_ready(cluster, shop, upgraded):
        with cluster.down():
            for namespace in shop, upgraded:
                start(cluster, namespace, workload("Deployment", "web", namespace))
            api.patch("Identity", "vault", upgraded, {"status": {"missedPods": None}}, subresource="status")
            clock.advance(HOUR)
        begin_restarts(cluster, clock, shop)
        wait_for_pods(api, identity, "1/1", "RolledOut")
        eventually(lambda: journal(api, shop) == {"web": "Done"})

        with cluster.down():
            clock.advance(HOUR)
            cluster.kubectl("-n", shop, "delete", "pod", "--all")
            eventually(lambda: api.list("Pod", shop))
        clock.advance_until(lambda: restarts(api, shop) == {"web": 2}, QUIET)
        wait_for_pods(api, identity, "1/1", "RolledOut")
    assert "1 pod from before the upgrade" in rolled_out(wait_for_pods(api, inherited, "0/0", "RolledOut"))["message"]
    assert (restarts(api, upgraded), events(api, upgraded, "PodMissed")) == ({"web": 0}, {})


def test_deleting_the_winner_restarts_nothing_onto_the_next_in_line(cluster, clock):
    shop, api = cluster.namespace(), cluster.api
    second = bundle(namespace=shop, priority=-1)
    second["metadata"]["name"] = "second"
    cluster.apply(second)
    cluster.wait_for_digest(cluster.apply(bundle(namespace=shop)), shop)
    clock.advance(HOUR)
    with pods_become_ready(cluster, shop):
        start(cluster, shop, workload("Deployment", "web", shop))
    api.delete("CABundle", "corp", shop)
    wait_for_pods(api, second, "0/0", "PodsMissed")
    look(cluster.webhook, clock, after=QUIET)
    assert restarts(api, shop) == {"web": 0}


def test_pods_are_not_read_one_by_one_nor_again_at_each_change(cluster):
    shop, api = cluster.namespace(), cluster.api

    def lists_of_pods():
        metrics = cluster.kubectl("get", "--raw=/metrics").stdout.splitlines()
        ours = "apiserver_request_total{", 'resource="pods"', 'verb="LIST"'
        return sum(float(line.split()[-1]) for line in metrics if all(part in line for part in ours))

    for number in range(60):
        api.create(objects.pod(f"bare-{number}", shop, labels={"third": str(number % 3)}))
    before = lists_of_pods()
    for selected in range(1, 4):
        selector = {"matchExpressions": [{"key": "third", "operator": "In", "values": list("012"[:selected])}]}
        wait_for_pods(api, cluster.apply(vault(shop, podSelector=selector)), f"0/{20 * selected}", "PodsOutdated")
    assert lists_of_pods() - before <= 3


def test_a_pod_from_past_the_limit_is_counted_again_once_there_is_room(cluster):
    shop, api = cluster.namespace(), cluster.api
    identity = cluster.apply(vault(shop))
    # Each takes 768 bytes and 512 for each entry, so together they leave 512 bytes of the 16 MiB.
    for number, entries in enumerate([512] * 63 + [415]):
        record = json.dumps({"got": {f"Identity/{each}": str(number) for each in range(entries)}})
        api.create(objects.pod(f"filler-{number}", shop, labels={INJECT: "disabled"}, annotations={RECORD: record}))
    start_pod(api, "web", shop, identity)
    wait_for_pods(api, identity, "0/1", "PodsOutdated")
    api.delete("Pod", "filler-0", shop)
    wait_for_pods(api, identity, "1/1", "RolledOut")
    cluster.kubectl("-n", shop, "delete", "pod", "--all", "--wait=false")


def test_a_chart_with_a_deployment_and_its_identity_is_never_green_without_the_token(cluster, clock, tmp_path):
    api = cluster.api
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: web, version: 1.0.0}")
    (tmp_path / "templates/all.yaml").write_text(yaml.safe_dump_all([workload("Deployment", "web", None), vault(None)]))
    helm = [program("helm"), "install", "web", tmp_path, f"--kubeconfig={cluster.control_plane.kubeconfig}"]

    def green():
        """Reads the pods after the statuses, so none can have been replaced too late to count."""
        names = {
            each["metadata"]["namespace"] for each in api.list("Identity") if rolled_out(each).get("status") == "True"
        }
        pods = [each for each in api.list("Pod") if each["metadata"]["namespace"] in names]
        lies.update(each["metadata"]["namespace"] for each in pods if not has_token(each))
        return {each["metadata"]["namespace"] for each in pods}

    lies = set()
    with ThreadPoolExecutor(4) as side_by_side:
        namespaces = list(side_by_side.map(lambda number: cluster.namespace(name=f"chart-{number}"), range(50)))
        for install in [side_by_side.submit(run, [*helm, f"--namespace={each}"]) for each in namespaces]:
            install.result()
            green()
    with pods_become_ready(cluster, *namespaces):
        clock.advance_until(lambda: green() == set(namespaces), QUIET // 3, timeout=180)
    assert not lies
    rolled = [restarts(api, each)["web"] for each in namespaces]
    assert max(rolled) <= 1
    print(f"{sum(rolled)} of 50 missed the identity, and were rolled")
