"""Admission while nothing happens, and while every cache is listed again."""

import time

from tests.bench.audit_log import AuditLog
from tests.bench.machine import forget_peak, peak_mib
from tests.bench.report import Figure
from tests.bench.traffic import RATE, steady_traffic
from tests.harness.relay import Relay
from tests.harness.waiting import eventually

MOST_MIB = 130
MOST_SLOWDOWN = 3


def measure(settings, installation, reviews, name="relist"):
    control_plane, quiet, relists, calls = installation.control_plane, [], [], []
    with Relay(control_plane.port) as relay:
        installation.restart(f"--kubeconfig={installation.kubeconfig_through(relay)}")
        settle(settings, installation)
        forget_peak(installation.webhook)
        with steady_traffic(installation.port, reviews) as samples:
            for _ in range(settings.pick(full=5, quick=2)):
                log = AuditLog(control_plane)
                quiet.append(quiet_window(settings))
                calls += log.calls()
                relists.append(_relist(relay, control_plane))
        peak = peak_mib(installation.webhook)
        installation.webhook.stop()
    calm, busy = samples.during(*quiet), samples.during(*relists)
    # The Lease and the watches are renewed by the clock, with or without admissions.
    caused = [call for call in calls if call.resource != "leases" and call.verb != "watch"]
    share = f"{len(caused)} in {len(calm):,}"
    yield Figure(f"{name}: API calls per cached admission", len(caused) / len(calm), "", 0, share)
    yield Figure(f"{name}: p99 at {RATE} a second, quiet", calm.p99_ms, "ms", note=calm.summary)
    yield Figure(f"{name}: p99 during", busy.p99_ms, "ms", note=busy.summary)
    yield Figure(f"{name}: p99 during / quiet", busy.p99_ms / calm.p99_ms, "x", MOST_SLOWDOWN)
    yield Figure(f"{name}: time", sum(end - start for start, end in relists) / len(relists), "s")
    yield Figure(f"{name}: peak memory", peak, "MiB", MOST_MIB)


def settle(settings, installation):
    """What is left of earlier work, ours or the API server's, would raise the quiet p99 and flatter the ratio."""
    eventually(lambda: installation.webhook.metric("controller_lag_seconds") == 0, 120)
    quiet_window(settings)


def quiet_window(settings):
    start = time.time()
    time.sleep(settings.pick(full=2, quick=1))
    return start, time.time()


def _relist(relay, control_plane):
    """From the first page of ServiceAccounts to the watch that follows the last. The pause before it is left out."""
    log = AuditLog(control_plane)
    relay.cut()
    watched = eventually(lambda: log.times("watch", "serviceaccounts"), 120)
    listed = log.times("list", "serviceaccounts")
    assert listed, "The webhook resumed its watch without listing, so there is no relist to measure."
    time.sleep(1)  # for the smaller caches, whose pause may have been longer
    return min(listed), watched[0]
