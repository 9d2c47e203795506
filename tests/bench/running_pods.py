"""A cluster with 50,000 pods: the leader's memory, admission while it lists and counts them, and its writes."""

import itertools
import time
import uuid

from tests.bench import pods, relist
from tests.bench.audit_log import AuditLog
from tests.bench.cluster import installed
from tests.bench.configuration import TRUST_CHANGE, opted_in, trust_bundle
from tests.bench.machine import forget_peak, peak_mib, resident_mib
from tests.bench.population import store
from tests.bench.report import Figure
from tests.bench.reviews import review
from tests.bench.traffic import steady_traffic
from tests.harness import objects
from tests.harness.certificates import Authority
from tests.harness.relay import Relay
from tests.harness.rollouts import current, start_pod
from tests.harness.waiting import eventually

MOST_MIB = 25
_PODS_EACH, _WORKLOADS_EACH = 10, 25  # in a workload, and in a namespace
PODS_IN_A_NAMESPACE = _PODS_EACH * _WORKLOADS_EACH
_REVIEWS = 100  # at least one for each connection
_TRIM_SECONDS = 11  # the webhook gives freed memory back every 10
_PATIENCE = 600
_OF_THE_LEADER = "/api/v1/pods?"  # every replica also follows the pods of a few namespaces, as its callers


def measure(settings):
    count = settings.pick(full=50_000, quick=2_500)
    with installed(settings.directory, audit=True, yielding=True) as installation:
        namespaces = [f"team-{index}" for index in range(count // PODS_IN_A_NAMESPACE)]
        bundle, model = _prepare(installation, namespaces)
        reviews = [review(pods.pod(pods.MEDIUM, n, namespaces[0], "default"), TRUST_CHANGE) for n in range(_REVIEWS)]
        with Relay(installation.control_plane.port) as relay:
            flag = f"--kubeconfig={installation.kubeconfig_through(relay)}"
            before = _leaders_mib(installation, flag, bundle, "0/0")
            installation.webhook.stop()  # the pods of a transaction share a version, which a watch cannot resume from
            store(installation.control_plane, pods_like(model, namespaces))
            after = _leaders_mib(installation, flag, bundle, f"{count}/{count}")
            yield Figure(f"the leader's memory for {count:,} pods", after - before, "MiB", MOST_MIB)
            yield Figure("writes while nothing changes", _writes(settings, installation), "", 0)
            yield from _admission(settings, installation, relay, reviews, before, count)
            installation.webhook.stop()


def _prepare(installation, namespaces):
    """Returns the bundle, and a pod that was really admitted with it and an identity."""
    api = installation.api
    installation.create_all(map(opted_in, namespaces))
    eventually(lambda: all(api.find("ServiceAccount", "default", each) for each in namespaces[::-1]), 120)
    bundle = installation.apply(trust_bundle(Authority("old"), publicRoots=False))
    asking = {"identity-webhook.io/identities": "cluster/vault"}
    vault = installation.apply(objects.resource("ClusterIdentity", "vault", token={"audience": "vault"}))
    model = start_pod(api, "model", namespaces[0], bundle, vault, annotations=asking)
    api.delete("Pod", "model", namespaces[0])
    installation.control_plane.stop_controller_manager()  # it would delete pods whose owners do not exist
    return bundle, model


def pods_like(model, namespaces):
    for namespace, workload in itertools.product(namespaces, range(_WORKLOADS_EACH)):
        name = f"checkout-service-{workload}-{uuid.uuid4().hex[:10]}"
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": str(uuid.uuid4())}
        for number in range(_PODS_EACH):
            metadata = {
                "name": f"{name}-{number:05}",
                "namespace": namespace,
                "uid": str(uuid.uuid4()),
                "labels": {"app": f"checkout-service-{workload}", "pod-template-hash": name[-10:]},
                "ownerReferences": [owner | {"controller": True}],
                "resourceVersion": "",
            }
            yield model | {"metadata": model["metadata"] | metadata}


def _leaders_mib(installation, flag, bundle, pods):
    installation.restart(flag)
    eventually(lambda: current(installation.api, bundle)["status"].get("pods") == pods, _PATIENCE)
    eventually(lambda: installation.webhook.metric("pods_followed"), _PATIENCE)
    time.sleep(_TRIM_SECONDS)
    return resident_mib(installation.webhook)


def _writes(settings, installation):
    log = AuditLog(installation.control_plane)
    time.sleep(settings.pick(full=30, quick=5))
    return sum(call.verb not in ("get", "list", "watch") and call.resource != "leases" for call in log.calls())


def _admission(settings, installation, relay, reviews, idle_mib, count):
    api, webhook = installation.api, installation.webhook
    forget_peak(webhook)
    with steady_traffic(installation.port, reviews) as samples:
        quiet = [relist.quiet_window(settings) for _ in range(5)]
        log = AuditLog(installation.control_plane)
        relay.cut()
        listed = eventually(lambda: log.times("list", "pods", _OF_THE_LEADER), 60)[0]
        while not (watched := [each for each in log.times("watch", "pods", _OF_THE_LEADER) if each > listed]):
            time.sleep(2)  # reading the log takes the client's core
        changed = time.time()
        bundle = api.apply(trust_bundle(Authority("new"), publicRoots=False))
        eventually(lambda: current(api, bundle)["status"]["pods"] == f"0/{count}", _PATIENCE)
        counted = time.time()
    calm = samples.during(*quiet)
    yield Figure("p99, quiet", calm.p99_ms, "ms", note=calm.summary)
    for name, (start, end) in {"listing them again": (listed, watched[0]), "a CA change": (changed, counted)}.items():
        busy = samples.during((start, end))
        yield Figure(f"{name}: time", end - start, "s")
        yield Figure(f"{name}: p99 / quiet", busy.p99_ms / calm.p99_ms, "x", relist.MOST_SLOWDOWN, busy.summary)
    yield Figure("peak memory meanwhile, above that without pods", peak_mib(webhook) - idle_mib, "MiB")
