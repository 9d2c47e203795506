"""Reporting only queues, and the queue is bounded."""

import asyncio

import msgspec
import pytest
from aiohttp import web
from prometheus_client import REGISTRY

from tests.harness.manual_clock import ManualClock, manager_of, runtime_of
from tests.harness.waiting import eventually
from webhook.controllers.events import Events
from webhook.inject.pod import Pod
from webhook.resources.core import Owner


def owned_by(name):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
    document = {"metadata": {"ownerReferences": [owner]}, "spec": {"containers": []}}
    return msgspec.json.decode(msgspec.json.encode(document), type=Pod)


def counted(*outcomes):
    return sum(REGISTRY.get_sample_value("identity_webhook_events_total", {"outcome": each}) for each in outcomes)


def test_a_noisy_namespace_drops_its_own_events_and_nobody_elses():
    events, before = Events(runtime_of()), counted("dropped")
    for number in range(500):
        events.report(owned_by(f"web-{number}"), "noisy", "Reason", "message")
    assert counted("dropped") - before == 490
    events.report(owned_by("web"), "quiet", "Reason", "message")
    assert counted("dropped") - before == 490


@pytest.mark.parametrize(("is_for_the_record", "dropped"), [(False, 0), (True, 10)])
def test_only_an_event_for_the_record_is_queued_each_time_that_it_is_told(is_for_the_record, dropped):
    events, before, owner = Events(runtime_of()), counted("dropped"), owned_by("web").controller
    for _ in range(60):  # ten more than a namespace has room for
        events.tell("shop", owner, "Reason", "message", is_for_the_record=is_for_the_record)
    assert counted("dropped") - before == dropped


def test_a_reminder_is_queued_once_for_each_gist_and_takes_no_room_from_other_events():
    events, before = Events(runtime_of()), counted("dropped")

    def remind(name, message, gist=""):
        return events.remind("shop", owned_by(name).controller, "Reason", message, gist)

    assert [remind("web", "9 of 12 are ready"), remind("web", "10 of 12 are ready")] == [True, False]
    assert [remind("web", "pod a expires", "age"), remind("web", "pod b expires", "age")] == [True, False]
    assert sum(remind(f"db-{number}", "paused") for number in range(500)) == 8
    events.report(owned_by("web"), "shop", "Reason", "message")
    assert counted("dropped") == before


def test_a_reminder_that_fails_goes_again_after_five_minutes_and_then_every_hour(tmp_path):
    """The API server is a stand-in, since a real one cannot be made to fail one Event."""
    clock, minutes = ManualClock(now=0), []

    async def fail_the_first(request):
        if request.method != "POST":
            return web.json_response({"metadata": {}, "items": []})
        minutes.append(clock.time() // 60)
        return web.json_response({"metadata": {}}, status=201 if clock.time() else 500)

    async def look_every_minute():
        async with manager_of(fail_the_first, tmp_path, clock) as manager:
            events = manager.start(Events(manager))
            for _ in range(70):
                before = counted("sent", "failed")
                if events.remind("shop", Owner("v1", "Pod", "web", "1"), "Reason", "message"):
                    await asyncio.to_thread(eventually, lambda before=before: counted("sent", "failed") > before)
                clock.advance(60)

    asyncio.run(look_every_minute())
    assert sorted(set(minutes)) == [0, 5, 65]
