"""What is due for a restart and what is written down of it, with a stand-in for the API server."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from tests.harness.manual_clock import ManualClock, runtime_of
from tests.harness.outdated import IDENTITY, outdated
from webhook.controllers.restarts.due import Change, Due
from webhook.controllers.restarts.journal import Journal, Restart, WorkloadRef
from webhook.controllers.restarts.restarter import NotYet, Restarter, _restart_for
from webhook.controllers.restarts.scheduler import RestartScheduler, still_to_do
from webhook.resources.core import Metadata
from webhook.runtime.clock import CheckedClock
from webhook.workloads.restart import Obstacle
from webhook.workloads.rolling import read_workload

HOUR, CORP = 3600, "ClusterCABundle/corp"
WEB = WorkloadRef("shop", "apps/v1", "StatefulSet", "web")
RESTARTABLE = SimpleNamespace(
    workload=SimpleNamespace(metadata=Metadata(uid="uid"), restarted_at=""),
    decision=SimpleNamespace(resources=[IDENTITY]),
)


@pytest.fixture
def began():
    return int(time.time())


def due_at(now, **created):
    """For those of the pods whose certificate of a day is in its last third by then."""
    aged = {name: at for name, at in created.items() if now >= at + 16 * HOUR}
    return Due(WEB, pods=aged, certificates=[outdated(name, "expiring", created=at) for name, at in aged.items()])


def test_a_pod_that_never_ends_does_not_let_later_certificates_expire(began):
    lost = began - 17 * HOUR
    last = _restart_for(due_at(began, lost=lost), RESTARTABLE, None, datetime.now(UTC))
    assert still_to_do(due_at(began + HOUR, lost=lost, new=began), last) is None
    assert "new" in still_to_do(due_at(began + 17 * HOUR, lost=lost, new=began), last).pods


def test_a_stuck_restart_is_not_repeated_for_each_pod_that_it_did_not_reach(began):
    pods = {"older": began - 17 * HOUR, "younger": began - 15 * HOUR}
    last = _restart_for(due_at(began, **pods), RESTARTABLE, None, datetime.now(UTC))
    assert still_to_do(due_at(began + 2 * HOUR, **pods), last) is None


def test_a_rollouts_restart_is_dated_after_a_pod_of_the_same_second_since_argo_evicts_only_older_ones():
    client = AsyncMock(**{"find.return_value": {"kind": "Rollout", "metadata": {"uid": "uid"}, "spec": {}}})
    rollout = asyncio.run(read_workload(client, "Rollout", "shop", "web"))
    patch = rollout.restart_patch(datetime.fromisoformat("2030-01-01T12:00:00.9Z"))
    assert patch == {"spec": {"restartAt": "2030-01-01T12:00:01Z"}}


def test_a_restart_for_a_certificate_that_fails_too_does_not_lift_the_stop(began):
    failed = Restart(WEB, "uid", "", datetime.now(UTC), "Failed", (CORP,), contents={CORP: "bad"})
    turns = RestartScheduler(600)
    turns.note_failures([_restart_for(due_at(began, old=began - 17 * HOUR), RESTARTABLE, failed, datetime.now(UTC))])
    assert turns.is_stopped(Due(WEB._replace(name="other"), {CORP: SimpleNamespace(contents="bad")}), began)


def test_a_new_leader_sends_no_restart_to_a_workload_that_would_now_stop_all_its_pods():
    stored = {"kind": "Deployment", "metadata": {"uid": "uid"}, "spec": {"strategy": {"type": "Recreate"}}}
    client = AsyncMock(**{"find.return_value": stored})
    runtime, ref = runtime_of(client), WEB._replace(kind="Deployment")
    journal = Journal(runtime)
    journal.put(ref, Restart(ref, "uid", "", datetime.now(UTC), "Sending"))
    with pytest.raises(Obstacle, match="Recreate"):
        asyncio.run(Restarter(runtime, journal, Mock(), 0).advance(ref, is_window_open=False))
    client.patch.assert_not_called()
    assert list(journal) == []


def test_a_certificate_that_has_had_its_restart_takes_no_later_one_out_of_the_window(began):
    lost, later = began - 17 * HOUR, began + 17 * HOUR
    first = due_at(began, lost=lost)
    assert still_to_do(first, None).expires == pytest.approx(lost + 24 * HOUR, abs=600)
    last = _restart_for(first, RESTARTABLE, None, datetime.now(UTC))
    assert still_to_do(due_at(later, lost=lost, new=began), last).expires == pytest.approx(began + 24 * HOUR, abs=600)
    changed = due_at(began + HOUR, lost=lost)
    changed.changes[CORP] = Change(None, "new", 0, 0)
    assert still_to_do(changed, last).expires == float("inf")


def ending_of(stored, clock=None):
    """What is written down of a restart of that Deployment which is under way."""
    runtime, ref = runtime_of(AsyncMock(**{"find.return_value": stored}), clock), WEB._replace(kind="Deployment")
    journal = Journal(runtime)
    journal.put(ref, Restart(ref, "uid", "", datetime.now(UTC), "Rolling", (CORP,), contents={CORP: "new"}))
    assert asyncio.run(Restarter(runtime, journal, Mock(), 600).advance(ref, is_window_open=False))
    return journal.get(ref)


def undone(**metadata):
    status = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
    return {"kind": "Deployment", "metadata": {"uid": "uid"} | metadata, "spec": {}, "status": status}


@pytest.mark.parametrize(
    ("tool", "metadata"),
    [
        ("Argo CD", {"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/web"}}),
        ("Flux", {"labels": {"kustomize.toolkit.fluxcd.io/name": "shop"}}),
        ("Flux", {"labels": {"helm.toolkit.fluxcd.io/name": "shop"}}),
        ("Config Sync", {"annotations": {"configmanagement.gke.io/managed": "enabled"}}),
    ],
)
def test_a_restart_that_a_gitops_tool_undoes_blames_no_change(tool, metadata):
    ended = ending_of(undone(**metadata))
    assert (ended.state, ended.failure) == ("Done", None)
    assert ended.in_vain.startswith(f"{tool} manages it")


def test_a_restart_knows_its_own_pods_though_our_clock_is_behind():
    clock = CheckedClock(ManualClock(), Mock())
    clock.heard(created := int(clock.time()) + 25, asked_at=clock.monotonic())
    ended = ending_of(undone(), clock)
    assert still_to_do(Due(WEB, {CORP: Change(None, "new", 0, 0)}, missed={CORP: created}), ended) is None


def test_a_rollback_of_a_workload_that_no_tool_keeps_in_step_has_failed():
    ended = ending_of(undone(labels={"app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/instance": "shop"}))
    assert (ended.state, ended.failure) == ("Failed", "it was rolled back")


@pytest.mark.parametrize(("refusal", "state"), [("exceeded quota: pods", "Done"), ("violates PodSecurity", "Failed")])
def test_a_quota_that_fills_during_the_rollout_blames_no_change(refusal, state):
    conditions = [
        {"reason": "ProgressDeadlineExceeded"},
        {"reason": "FailedCreate", "message": f'pods "web-1" is forbidden: {refusal}'},
    ]
    template = {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}
    stuck = undone() | {"spec": {"template": template}, "status": {"replicas": 1, "conditions": conditions}}
    assert ending_of(stuck).state == state


def test_a_journal_from_0_2_opens_whole():
    stored = {
        "workload": list(WEB),
        "uid": "uid",
        "replaces": "",
        "at": "2026-12-01T10:00:00Z",
        "state": "Failed",
        "changes": [CORP],
        "holdsOthers": [CORP],
        "identity": "ClusterIdentity/workload",
        "contents": {CORP: "new"},
        "certificate": 1796119140,
        "failure": "it took too long",
        "failedAt": "2026-12-01T10:10:00Z",
    }
    journal = Journal(runtime_of())
    entries = journal.decode(json.dumps([stored]))
    assert json.loads(journal.encode(entries)) == [stored]
    assert still_to_do(Due(WEB, {CORP: Change(None, "new", 0, 0)}), entries[WEB]) is None


def test_a_restart_that_was_written_down_long_ago_and_never_sent_waits_for_the_next_window():
    client = AsyncMock(**{"find.return_value": undone()})
    runtime, ref = runtime_of(client), WEB._replace(kind="Deployment")
    journal = Journal(runtime)
    journal.put(ref, Restart(ref, "uid", "", runtime.clock.now() - timedelta(hours=5), "Sending"))
    with pytest.raises(NotYet):
        asyncio.run(Restarter(runtime, journal, Mock(), 600).advance(ref, is_window_open=False))
    client.patch.assert_not_called()
    assert list(journal) == []
