"""What holds a restart back and what must not, and what is said of it, on the real API server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
import yaml

from tests.harness import objects
from tests.harness.api import ApiError
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import HOME, NAME, Installation
from tests.harness.moved_clock import UNREPORTED_SKEW, MovedClock
from tests.harness.objects import resource
from tests.harness.processes import run
from tests.harness.programs import PROJECT, program
from tests.harness.readiness import pods_become_ready
from tests.harness.restarts import (
    QUIET,
    TIMEOUT,
    all_events,
    begin_restarts,
    bundle,
    condition,
    events,
    impatient,
    journal,
    look,
    restarts,
    start,
)
from tests.harness.rollouts import current
from tests.harness.waiting import eventually
from tests.harness.workloads import add_node, workload

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
KINDS = "Deployment", "StatefulSet", "DaemonSet"


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    return MovedClock(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def installation(tmp_path_factory, clock):
    values = {"restarts": {"enabled": True, "concurrent": 4}, "issuer": {"enabled": True}}
    with (
        ControlPlane(tmp_path_factory.mktemp("held")) as control_plane,
        Installation(control_plane, values=values, command=clock.command()) as installation,
    ):
        add_node(installation.api)
        yield installation


@pytest.fixture
def cluster(installation):
    yield from installation.for_one_test()


def with_bundle(cluster):
    namespace = cluster.namespace()
    cluster.wait_for_digest(cluster.apply(bundle(namespace=namespace)), namespace)
    return namespace


def with_spec(document, **spec):
    return document | {"spec": document["spec"] | spec}


def held(api, resource):
    return current(api, resource)["status"].get("heldRestarts", {})


def left(api, resource):
    """The reason for each workload, by its name."""
    return {name.partition("/")[2]: why for name, why in held(api, resource).get("workloads", {}).items()}


def owned(api, name, namespace, controller=True):
    owner = api.create(objects.config_map(name, namespace, {}))["metadata"]
    deployment = workload("Deployment", name, namespace)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": owner["uid"], "controller": controller}
    deployment["metadata"]["ownerReferences"] = [reference]
    return deployment


@contextmanager
def operator_of(api, name, namespace):
    """Takes our annotation off whenever it appears, and yields a list with an entry for each time."""
    done, undone = threading.Event(), []

    def operate():
        while not done.wait(0.2):
            if RESTARTED_AT in objects.annotations(api.get("Deployment", name, namespace)["spec"]["template"]):
                api.patch("Deployment", name, namespace, {"spec": {"template": {"metadata": {"annotations": None}}}})
                undone.append(name)

    with ThreadPoolExecutor() as thread:
        operating = thread.submit(operate)
        try:
            yield undone
        finally:
            done.set()
        operating.result()


def set_quota(api, namespace, pods):
    metadata = {"name": "pods", "namespace": namespace}
    api.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"pods": pods}}})
    eventually(lambda: api.get("ResourceQuota", "pods", namespace)["status"].get("hard") == {"pods": str(pods)})


def make_unready(api, namespace, app, since):
    [pod, *_] = api.list("Pod", namespace, f"app={app}")
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": f"{since:%Y-%m-%dT%H:%M:%SZ}"}
    api.patch("Pod", pod["metadata"]["name"], namespace, {"status": {"conditions": [unready]}}, subresource="status")
    eventually(lambda: api.get("Deployment", app, namespace)["status"].get("unavailableReplicas"))


def said(cluster, namespace, app):
    """What `explain` says of one of its pods, and what `audit` says of the workload."""
    [pod, *_] = cluster.api.list("Pod", namespace, f"app={app}")
    explained = json.loads(cluster.cli("explain", pod["metadata"]["name"], "-n", namespace, "-o", "json").stdout)
    found = json.loads(cluster.cli("audit", "-n", namespace, "-o", "json").stdout)["findings"]
    return explained["restart"], next(each["restart"] for each in found if each["name"] == app)


def test_one_workload_of_each_unrestartable_kind_holds_up_none_of_30_namespaces(cluster, clock):
    label, api = {"size": "thirty"}, cluster.api
    with ThreadPoolExecutor(4) as pool:
        namespaces = list(pool.map(lambda n: cluster.namespace(labels=label, name=f"team-{n:02}"), range(30)))
    corp = cluster.apply(bundle("ClusterCABundle", namespaceSelector={"matchLabels": label}))
    cluster.wait_for_digest(corp, namespaces[0])
    special = "operated", "failed", "sick", "recreated", "paused", "manual", "partitioned", "surging", "job", "bare"
    home = dict(zip(special, namespaces, strict=False))
    partition = {"rollingUpdate": {"partition": 1}}
    api.create(impatient("failed", home["failed"]))
    eventually(lambda: "ProgressDeadlineExceeded" in str(api.get("Deployment", "failed", home["failed"])["status"]))
    [pod] = api.list("Pod", home["failed"])
    api.patch("Pod", pod["metadata"]["name"], home["failed"], {"status": {"phase": "Running"}}, subresource="status")
    for each in (
        owned(api, "operated", home["operated"], controller=False),
        with_spec(workload("Deployment", "recreated", home["recreated"]), strategy={"type": "Recreate"}),
        with_spec(workload("DaemonSet", "manual", home["manual"]), updateStrategy={"type": "OnDelete"}),
        with_spec(workload("StatefulSet", "partitioned", home["partitioned"]), updateStrategy=partition),
        workload("Job", "job", home["job"]),
        workload("Pod", "bare", home["bare"]),
        *(workload("Deployment", name, home[name]) for name in ("sick", "paused", "surging")),
        # The quota would hold up one more.
        *(workload("Deployment", "web", each) for each in namespaces if each != home["surging"]),
    ):
        api.create(each)
    api.create(owned(api, "tolerated", namespaces[-1]))
    others = [each for each in namespaces if each != home["operated"]]

    def deployments():
        return [each for each in api.list("Deployment") if each["metadata"]["namespace"] in namespaces]

    with pods_become_ready(cluster, *namespaces):
        eventually(lambda: sum(not each["status"].get("readyReplicas") for each in deployments()) == 1, 120)
    api.patch("Deployment", "paused", home["paused"], {"spec": {"paused": True}})
    make_unready(api, home["sick"], "sick", since=clock.now() - timedelta(minutes=1))
    set_quota(api, home["surging"], 1)

    with operator_of(api, "operated", home["operated"]) as undone, pods_become_ready(cluster, *others):
        cluster.apply(bundle("ClusterCABundle", namespaceSelector={"matchLabels": label}))
        began = clock.time()
        look(cluster.webhook, clock, after=QUIET)
        eventually(lambda: undone, 120)
        with pods_become_ready(cluster, home["operated"]):
            expected = sorted(["web"] * 29 + ["tolerated"])
            eventually(
                lambda: sorted(each["metadata"]["name"] for each in deployments() if _is_rolled(each)) == expected, 180
            )
            assert clock.time() < began + TIMEOUT
            clock.advance_until(lambda: left(api, corp).keys() == home.keys(), 10)
            assert held(api, corp).keys() == {"workloads"}
            with cluster.down():
                pass
            look(cluster.webhook, clock, after=QUIET)
            look(cluster.webhook, clock, after=TIMEOUT)
    assert undone == ["operated"]
    reasons = clock.advance_until(lambda: left(api, corp).keys() == home.keys() and left(api, corp), 10)
    assert {name: why[:44] for name, why in reasons.items()} == {
        "operated": 'its owner, ConfigMap "operated", undoes a re',
        "failed": "its last rollout has failed",
        "sick": "only 0 of its 1 pods are available",
        "recreated": "its Recreate strategy would stop all its pod",
        "paused": "it is paused",
        "manual": "its update strategy leaves some pods to you",
        "partitioned": "its update strategy leaves some pods to you",
        "surging": "it starts a pod before it stops one, and a q",
        "job": "it has no rolling restart",
        "bare": "nothing would replace a bare pod, so re-crea",
    }
    assert not condition(api, corp, "RestartFailed")
    assert condition(api, corp, "RestartBlocked")["message"].startswith("10 workloads left alone: Deployment team-00/")
    assert "undoes a restart" in events(api, home["operated"], "RestartBlocked")["operated"]
    assert [restarts(api, home[name])[name] for name in ("failed", "sick", "surging")] == [0, 0, 0]
    for name, why in ("recreated", "its Recreate strategy"), ("operated", "its owner, ConfigMap"):
        assert all(each.startswith("wanted") and f"but {why}" in each for each in said(cluster, home[name], name))


def _is_rolled(deployment):
    status, is_restarted = deployment["status"], RESTARTED_AT in objects.annotations(deployment["spec"]["template"])
    counts = [status.get(each) for each in ("observedGeneration", "replicas", "updatedReplicas", "availableReplicas")]
    return is_restarted and counts == [2, 1, 1, 1]


def with_what_an_apply_refuses(deployment):
    spec = deployment["spec"]["template"]["spec"]
    spec |= {"imagePullSecrets": [{"name": "registry"}] * 2, "hostAliases": [{"ip": "127.0.0.2"}] * 2}
    env = [{"name": "TEXT", "value": "hidden"}, {"name": "TEXT", "value": "\x7f\x85\u2028\uffff\U0001f600"}]
    spec["containers"][0] |= {"env": env, "ports": [{"containerPort": 80}] * 2}
    return deployment


def test_a_restart_that_would_succeed_is_made_though_a_plain_dry_run_is_refused(cluster, clock):
    api, namespaces = cluster.api, [with_bundle(cluster) for _ in range(4)]
    devices, full, overdrawn, strict = namespaces
    database = workload("StatefulSet", "db", devices)
    database["spec"]["template"]["spec"]["containers"][0]["volumeDevices"] = [{"name": "disk", "devicePath": "/dev/d"}]
    claim = {"volumeMode": "Block", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "disk"}, "spec": claim}]
    in_place = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    only_there = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": strict}}}
    policy = {"matchConstraints": {"resourceRules": [rule]} | only_there}
    policy["validations"] = [{"expression": "has(object.metadata.ownerReferences)"}]
    for kind, spec in ("", policy), ("Binding", {"policyName": "no-bare-pods", "validationActions": ["Deny"]}):
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"ValidatingAdmissionPolicy{kind}"}
        api.create(head | {"metadata": {"name": "no-bare-pods"}, "spec": spec})

    def refuses_a_bare_pod():
        try:
            api.create(objects.pod(namespace=strict), dry_run=True)
        except ApiError as error:
            return "no-bare-pods" in str(error)

    with pods_become_ready(cluster, *namespaces):
        start(cluster, devices, database)
        start(
            cluster,
            full,
            workload("StatefulSet", "db", full),
            with_spec(workload("Deployment", "web", full), strategy=in_place),
        )
        start(cluster, overdrawn, workload("StatefulSet", "db", overdrawn, replicas=2))
        start(cluster, strict, with_what_an_apply_refuses(workload("Deployment", "web", strict)))
        set_quota(api, full, 2)
        set_quota(api, overdrawn, 1)
        eventually(refuses_a_bare_pod)
        _, _, blocked, _ = [cluster.apply(bundle(namespace=each)) for each in namespaces]
        look(cluster.webhook, clock, after=QUIET)
        done = [{"db": "Done"}, {"db": "Done", "web": "Done"}, {}, {"web": "Done"}]
        eventually(lambda: [journal(api, each) for each in namespaces] == done, 120)
    assert [events(api, each, "RestartBlocked") for each in (devices, full, strict)] == [{}] * 3
    assert "would not let it replace a pod" in eventually(lambda: left(api, blocked))["db"]


def test_a_daemonset_or_statefulset_that_waits_on_its_owners_rollout_says_so(cluster, clock):
    shop, api = with_bundle(cluster), cluster.api
    with pods_become_ready(cluster, shop):
        start(cluster, shop, workload("StatefulSet", "db", shop, replicas=2), workload("DaemonSet", "agent", shop))
        eventually(lambda: api.get("StatefulSet", "db", shop)["status"]["availableReplicas"] == 2)
    cluster.kubectl("-n", shop, "rollout", "restart", "statefulset/db", "daemonset/agent")
    eventually(lambda: sum(each["status"]["phase"] == "Pending" for each in api.list("Pod", shop)) == 2)
    corp = cluster.apply(bundle(namespace=shop))
    clock.advance_until(lambda: len(left(api, corp)) == 2, QUIET)
    expected = {"db": "a rollout that someone else began has not ended", "agent": "only 0 of its 1 pods are available"}
    assert (left(api, corp), events(api, shop, "RestartBlocked")) == (expected, {})
    clock.advance_until(lambda: len(events(api, shop, "RestartBlocked")) == 2, TIMEOUT)
    assert cluster.webhook.metric("restart_workloads", resource_namespace=shop, state="blocked") == 2
    assert restarts(api, shop, KINDS) == {"db": 1, "agent": 1}


def test_a_workload_whose_old_pod_outlasts_its_restart_is_told_for_as_long_as_that_lasts(cluster, clock):
    shop, api = with_bundle(cluster), cluster.api
    # With no kubelet, a pod that is deleted there never ends. Only a new Node's pods are not marked unready.
    api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": shop}})
    with pods_become_ready(cluster, shop):
        start(cluster, shop, workload("Deployment", "web", shop, nodeName=shop))
        cluster.apply(bundle(namespace=shop))
        begin_restarts(cluster, clock, shop)
        eventually(lambda: journal(api, shop) == {"web": "Done"})

    def told():
        return [each["message"] for each in all_events(api, shop, "RestartBlocked")]

    assert "still has a pod that is out of date" in clock.advance_until(told, TIMEOUT)[0]
    clock.advance_until(lambda: len(told()) > 1, 3 * TIMEOUT)
    api.delete("Node", shop)


def test_a_workload_that_fell_ill_after_the_change_is_restarted_and_its_failure_blames_nothing(cluster, clock):
    shop, api = with_bundle(cluster), cluster.api
    with pods_become_ready(cluster, shop):
        start(cluster, shop, workload("Deployment", "web", shop))
    make_unready(api, shop, "web", since=clock.now() + timedelta(minutes=5))
    corp = cluster.apply(bundle(namespace=shop))
    begin_restarts(cluster, clock, shop)
    eventually(lambda: journal(api, shop) == {"web": "Rolling"})
    clock.advance(TIMEOUT)
    assert "restarted while only 0 of its 1 pods" in clock.advance_until(lambda: left(api, corp), 10)["web"]
    assert not condition(api, corp, "RestartFailed")


def test_a_new_leader_whose_clock_is_ahead_knows_that_a_workload_fell_ill_after_the_change(cluster, clock):
    shop, api = with_bundle(cluster), cluster.api
    with pods_become_ready(cluster, shop):
        start(cluster, shop, workload("Deployment", "web", shop))
    with clock.skewed(UNREPORTED_SKEW):
        corp = cluster.apply(bundle(namespace=shop))
        eventually(lambda: current(api, corp)["status"].get("changedAt"))
        with cluster.down():
            clock.advance(5)
            make_unready(api, shop, "web", since=clock.now())
        clock.advance_until(lambda: journal(api, shop) or left(api, corp), QUIET)
        assert left(api, corp) == {}
        eventually(lambda: journal(api, shop) == {"web": "Rolling"})


def test_the_commands_say_that_a_namespace_has_stopped(cluster, clock):
    shop, api = with_bundle(cluster), cluster.api
    with pods_become_ready(cluster, shop):
        start(cluster, shop, *(workload("Deployment", name, shop) for name in ("broken", "next")))
    api.patch("Deployment", "next", shop, {"spec": {"paused": True}})
    corp = cluster.apply(bundle(namespace=shop))
    begin_restarts(cluster, clock, shop)
    clock.advance_until(lambda: held(api, corp).get("stoppedIn") == [shop], TIMEOUT)
    api.patch("Deployment", "next", shop, {"spec": {"paused": False}})
    clock.advance_until(lambda: "next" not in left(api, corp), QUIET)
    stopped = "but restarts for CABundle/corp have stopped in this namespace, since one of them failed"
    assert said(cluster, shop, "next") == (
        f"wanted on a change of CABundle/corp, {stopped}",
        f"wanted for CABundle/corp, {stopped}",
    )


def test_a_restart_waits_for_the_window_unless_the_certificate_would_not_last(cluster, clock):
    label, api = {"window": "test"}, cluster.api
    shop, mesh = with_bundle(cluster), cluster.namespace(labels=label)
    opens = (clock.now() + timedelta(hours=5)).astimezone(ZoneInfo("Asia/Kolkata")).replace(second=0, microsecond=0)
    window = {"days": [f"{opens:%a}"], "start": f"{opens:%H:%M}", "duration": "1h", "timeZone": "Asia/Kolkata"}
    helm = [program("helm"), "template", NAME, PROJECT / "manifests/chart", f"--namespace={HOME}", "--values=-"]
    rendered = run(helm, input=json.dumps({"restarts": {"enabled": True, "windows": [window]}})).stdout
    [deployment] = (each for each in yaml.load_all(rendered, yaml.CSafeLoader) if each and each["kind"] == "Deployment")
    [flag] = (each for each in deployment["spec"]["template"]["spec"]["containers"][0]["args"] if "window" in each)
    add_flag = [{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": flag}]
    cluster.kubectl("-n", HOME, "patch", "deployment", NAME, "--type=json", f"--patch={json.dumps(add_flag)}")
    cluster.webhook.stop()
    cluster.start(flag)

    spec = {"namespaceSelector": {"matchLabels": label}, "podSelector": {}, "restart": "OnChange"}
    cluster.apply(resource("ClusterIdentity", "mesh", certificate={"issued": {"lifetime": "1h"}}, **spec))
    with pods_become_ready(cluster, shop, mesh):
        for namespace in shop, mesh:
            start(cluster, namespace, workload("Deployment", "web", namespace))
        cluster.apply(bundle(namespace=shop))
        clock.advance_until(lambda: restarts(api, mesh)["web"], 900)
        api.delete("Deployment", "web", mesh)
        assert all("in a restart window (the next opens at" in each for each in said(cluster, shop, "web"))
        clock.advance_to(opens.timestamp() - 120)
        look(cluster.webhook, clock)
        assert restarts(api, shop) == {"web": 0}
        clock.advance(120)
        eventually(lambda: journal(api, shop) == {"web": "Done"})
