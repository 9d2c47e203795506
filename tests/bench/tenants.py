"""One namespace's admissions and CA changes, beside a hostile tenant and beside a quiet one."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from types import SimpleNamespace

from tests.bench import pods
from tests.bench.cluster import installed
from tests.bench.configuration import TRUST_CHANGE, annotated_account, aws_change, trust_bundle
from tests.bench.machine import forget_peak, peak_mib, resident_mib
from tests.bench.relist import MOST_SLOWDOWN
from tests.bench.report import Figure, percentile
from tests.bench.reviews import review
from tests.bench.tenant import Hostile, Quiet
from tests.bench.traffic import steady_traffic
from tests.harness import objects
from tests.harness.api import ApiError
from tests.harness.bundles import copy_name
from tests.harness.certificates import Authority
from tests.harness.identities import only
from tests.harness.stalled_clients import stalled_clients
from tests.harness.tenants import hanging_updates
from tests.harness.waiting import eventually

_MOST_MIB, _MOST_MIB_WITH_STALLED_CLIENTS = 256, 450
_STALLED_CLIENTS = 1500
_SHOP, _HOSTILE, _QUIET = "shop", "hostile", "quiet"


def measure(settings):
    """Each tenant gets a cluster of its own, so that neither inherits what the other stored."""
    seconds = settings.pick(full=60, quick=15)
    with _cluster(settings, _HOSTILE) as (installation, corporate):
        server, tenant = installation.webhook, Hostile(installation, _HOSTILE)
        yield Figure("memory before", resident_mib(server), "MiB")
        with _beside(installation) as hostile:
            tenant.move_in(corporate, scale=settings.pick(full=1, quick=0.2))
            stored = tenant.calls
            with tenant.busy():
                time.sleep(seconds / 2)
            eventually(lambda: installation.api.find("ConfigMap", copy_name(corporate), _HOSTILE), 120)
            with hanging_updates(installation.api, _HOSTILE, corporate), tenant.busy():
                time.sleep(seconds / 2)
        yield Figure("peak memory", peak_mib(server), "MiB", _MOST_MIB)
        yield Figure("the hostile tenant's pods refused", server.metric("admissions_total", reason="LimitExceeded"))
        calls = tenant.calls
        with tenant.busy():
            yield from _with_stalled_clients(installation)
            yield from _new_replica_and_commands(installation)
        assert installation.crashes() == []
        assert server.is_ready()

    with _cluster(settings, _QUIET) as (installation, _):
        tenant = Quiet(installation, _QUIET)
        with _beside(installation) as quiet:
            tenant.move_in(stored)
            with tenant.busy():
                eventually(lambda: tenant.calls >= calls, 4 * seconds)
    yield Figure("API calls of the hostile tenant", calls, note=f"the quiet one made {tenant.calls:,}")
    yield from _compared(hostile, quiet)


@contextmanager
def _cluster(settings, tenant):
    (directory := settings.directory / tenant).mkdir()
    with installed(directory) as installation:
        installation.api.create(annotated_account(namespace=installation.namespace(name=_SHOP)))
        corporate = installation.apply(trust_bundle(Authority("first"), namespaceSelector=only(_SHOP, tenant)))
        installation.wait_for_digest(corporate, _SHOP)
        yield installation, corporate


@contextmanager
def _beside(installation):
    """The other namespace's life: reviews at a steady rate, and each second a pod and a new CA."""
    seen, stop = SimpleNamespace(rotations=[], pods=0, failed_pods=0), Event()
    reviews = [review(pods.pod(pods.MEDIUM, number), aws_change() | TRUST_CHANGE) for number in range(64)]

    def live():
        while not stop.wait(1):
            seen.pods += 1
            seen.failed_pods += not _is_injected(installation.api)
            seen.rotations.append(_rotate(installation.api))

    with steady_traffic(installation.port, reviews) as seen.samples, ThreadPoolExecutor(1) as pool:
        living = pool.submit(live)
        try:
            yield seen
        finally:
            stop.set()
        living.result()


def _is_injected(api):
    try:
        created = api.create(objects.pod(namespace=_SHOP, serviceAccountName="app"), dry_run=True)
    except ApiError:
        return False
    return objects.env(created) == (aws_change() | TRUST_CHANGE).env


def _rotate(api):
    """From the edit until the copy has the new CA."""
    authority, started = Authority("next"), time.monotonic()
    edited = api.patch("ClusterCABundle", "corporate", None, {"spec": {"sources": [{"inline": authority.pem}]}})
    while authority.pem not in api.get("ConfigMap", copy_name(edited), _SHOP)["data"]["ca.crt"]:
        assert time.monotonic() - started < 120, "The CA did not arrive."
        time.sleep(0.01)
    return time.monotonic() - started


def _with_stalled_clients(installation):
    server, name = installation.webhook, f"with {_STALLED_CLIENTS:,} stalled clients"
    before = resident_mib(server)
    forget_peak(server)
    with _beside(installation) as seen, stalled_clients(server.port, _STALLED_CLIENTS, per_second=200):
        time.sleep(2)
    yield Figure(f"{name}: peak memory", peak_mib(server), "MiB", _MOST_MIB_WITH_STALLED_CLIENTS)
    yield Figure(f"{name}: pods refused or missed", seen.failed_pods, "", 0, f"of {seen.pods}")
    yield Figure(f"{name}: p99", seen.samples.p99_ms, "ms", note=seen.samples.summary)
    time.sleep(15)
    yield Figure(
        f"{name}: memory 15 s after / before", resident_mib(server) / before, "x", 1.25, f"{before:.0f} MiB before"
    )


def _new_replica_and_commands(installation):
    replica = installation.replica(ready=False)
    eventually(replica.is_ready, 120)
    yield Figure("a new replica: time to ready", replica.seconds_to_ready(), "s")
    yield Figure("a new replica: peak memory", peak_mib(replica), "MiB", _MOST_MIB)
    replica.stop()
    for command in (["audit", "-A"], ["doctor"]):
        started = time.monotonic()
        assert '"findings"' in installation.cli(*command, "-o", "json", forked=False).stdout
        yield Figure(f"{' '.join(command)}: time to answer", time.monotonic() - started, "s")


def _compared(hostile, quiet):
    yield Figure("pods refused or missed", hostile.failed_pods, "", 0, f"of {hostile.pods}, and no review was")
    for name, seen in (("hostile", hostile), ("quiet", quiet)):
        times = seen.rotations
        spread = f"{len(times)} changes; p90 {percentile(times, 90):.2f} s; worst {max(times):.2f} s"
        yield Figure(f"admission p99, {name}", seen.samples.p99_ms, "ms", note=seen.samples.summary)
        yield Figure(f"CA rotation, median, {name}", statistics.median(seen.rotations), "s", note=spread)
    yield Figure("admission p99, hostile / quiet", hostile.samples.p99_ms / quiet.samples.p99_ms, "x", MOST_SLOWDOWN)
    slowdown = statistics.median(hostile.rotations) / statistics.median(quiet.rotations)
    yield Figure("CA rotation, hostile / quiet", slowdown, "x", MOST_SLOWDOWN)
