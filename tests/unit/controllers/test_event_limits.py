"""Reporting only queues, and the queue is bounded."""

import msgspec
from prometheus_client import REGISTRY

from tests.harness.manual_clock import runtime_of
from webhook.controllers.events import Events
from webhook.inject.pod import Pod


def owned_by(name):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
    document = {"metadata": {"ownerReferences": [owner]}, "spec": {"containers": []}}
    return msgspec.json.decode(msgspec.json.encode(document), type=Pod)


def dropped():
    return REGISTRY.get_sample_value("identity_webhook_events_total", {"outcome": "dropped"})


def test_a_noisy_namespace_drops_its_own_events_and_nobody_elses():
    events, before = Events(runtime_of()), dropped()
    for number in range(500):
        events.report(owned_by(f"web-{number}"), "noisy", "Reason", "message")
    assert dropped() - before == 490
    events.report(owned_by("web"), "quiet", "Reason", "message")
    assert dropped() - before == 490


def test_a_reminder_is_queued_once_for_each_gist_and_takes_no_room_from_other_events():
    events, before = Events(runtime_of()), dropped()

    def remind(name, message, gist=None):
        return events.remind("shop", owned_by(name).controller, "Reason", message, gist)

    assert [remind("web", "1 of 3", "unready"), remind("web", "2 of 3", "unready")] == [True, False]
    assert [remind("web", "paused"), remind("web", "paused")] == [True, False]
    assert sum(remind(f"db-{number}", "paused") for number in range(500)) == 8
    events.report(owned_by("web"), "shop", "Reason", "message")
    assert dropped() == before
