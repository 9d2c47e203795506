"""Writes to an API server that is struggling, which a real one cannot be made to be on demand."""

import asyncio
from unittest.mock import AsyncMock, Mock

import msgspec
import pytest
from aiohttp import web

from tests.harness.manual_clock import ManualClock, manager_of
from webhook.resources.bundle import BundleSpec
from webhook.resources.common import Spec
from webhook.resources.core import DataObject
from webhook.resources.generated import CopyOf, generated_object
from webhook.resources.kinds import CLUSTER_CA_BUNDLE, CLUSTER_IDENTITY, Key, Resource
from webhook.runtime.desired import DesiredObject
from webhook.runtime.holdings import Holdings
from webhook.runtime.publisher import Outcome, Publisher
from webhook.runtime.slots import CONCURRENT_WRITES, WriteSlots


class StrugglingServer:
    """Has no ConfigMaps. It answers writes with these statuses, and then accepts them."""

    def __init__(self, *statuses, retry_after="", hold_until=1):
        self.writes = self.most_at_once = self._at_once = 0
        self._statuses, self._retry_after = list(statuses), retry_after
        self._hold_until, self._enough = hold_until, asyncio.Event()

    async def handle(self, request):
        if request.method == "POST":
            return await self._write()
        if "watch" in request.query:
            await asyncio.Event().wait()
        return web.json_response({"metadata": {}}, status=200 if request.path == "/api/v1/configmaps" else 404)

    async def _write(self):
        self.writes, self._at_once = self.writes + 1, self._at_once + 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        if self._at_once >= self._hold_until:
            self._enough.set()
        await self._enough.wait()
        await asyncio.sleep(0.01)  # time for any write beyond the limit to arrive
        self._at_once -= 1
        status = self._statuses.pop(0) if self._statuses else 201
        return web.json_response({"metadata": {}}, status=status, headers={"Retry-After": self._retry_after})


@pytest.fixture
def pauses():
    """Every pause that is asked for, none of which is taken."""
    return []


@pytest.fixture
def publish(tmp_path, pauses):
    class Hasty(ManualClock):
        async def sleep(self, seconds):
            if seconds >= 60:  # the Observer's tidying
                await super().sleep(seconds)
            pauses.append(seconds)

    async def run(fake, namespaces, bundles):
        outcomes = {name: Outcome() for name in bundles}
        async with manager_of(fake.handle, tmp_path, Hasty()) as manager, asyncio.TaskGroup() as publishing:
            for name, outcome in outcomes.items():
                owner = Resource(Key(CLUSTER_CA_BUNDLE, "", name), BundleSpec(usage="Mount"))
                desired = DesiredObject("ConfigMap", "identity-webhook-corp", {"ca.crt": b"text"}, namespaces, owner)
                publishing.create_task(manager.publisher.publish(owner.key, desired, outcome))
        return list(outcomes.values())

    return lambda fake, namespaces=("shop",), bundles=("corp",): asyncio.run(run(fake, namespaces, bundles))


@pytest.mark.parametrize("status", [409, 429, 500, 503])
def test_a_write_is_tried_again_after_growing_pauses(publish, pauses, status):
    server = StrugglingServer(status, status)
    (outcome,) = publish(server)
    assert (outcome.synced, outcome.error, server.writes) == ({"shop"}, None, 3)
    first, second = pauses
    assert 0.125 <= first <= 0.25 <= second <= 0.5


def test_retry_after_is_obeyed(publish, pauses):
    publish(StrugglingServer(429, retry_after="3"))
    assert pauses == [3]


def test_a_lasting_error_is_handed_to_the_queue(publish, pauses):
    server = StrugglingServer(*[503] * 10)
    (outcome,) = publish(server)
    assert (outcome.synced, outcome.error.status, server.writes) == (set(), 503, 3)


def test_a_refusal_is_not_tried_again(publish, pauses):
    server = StrugglingServer(403)
    (outcome,) = publish(server)
    assert (outcome.unserved, server.writes, pauses) == ({"shop": "WriteRefused"}, 1, [])


def test_all_bundles_share_one_limit_on_writes(publish):
    server, namespaces = StrugglingServer(hold_until=CONCURRENT_WRITES), {f"ns-{number}" for number in range(20)}
    outcomes = publish(server, namespaces, bundles="abc")
    assert [outcome.synced for outcome in outcomes] == [namespaces] * 3
    assert server.most_at_once == CONCURRENT_WRITES


def publisher_of(writer, observer, tasks):
    return Publisher(Mock(writer=writer), observer, Holdings(observer), WriteSlots(tasks))


@pytest.mark.parametrize("turns", range(1, 8))
def test_the_end_of_a_term_ends_its_writes_whenever_it_comes(turns):
    owner = Resource(Key(CLUSTER_CA_BUNDLE, "", "corp"), BundleSpec(usage="Mount"))
    desired = DesiredObject("ConfigMap", "identity-webhook-corp", {}, [f"ns-{each}" for each in range(20)], owner)
    observer, writer, errors = AsyncMock(), AsyncMock(), []
    observer.follow.return_value = observer.read.return_value = None

    async def reconcile(tasks):
        try:
            await publisher_of(writer, observer, tasks).publish(owner.key, desired, Outcome())
        except Exception as error:  # as the queue does, which then goes on
            errors.append(error)

    async def term():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(reconcile(tasks))

    async def lead_briefly():
        leading = asyncio.create_task(term())
        for _ in range(turns):
            await asyncio.sleep(0)
        leading.cancel()
        await asyncio.wait([leading])

    asyncio.run(lead_briefly())
    assert errors == []
    assert writer.put.await_count < 20


def test_a_write_that_starts_after_its_term_is_cancelled():
    async def write_late():
        async with asyncio.TaskGroup() as tasks:
            slots = WriteSlots(tasks)
        with pytest.raises(asyncio.CancelledError):
            await slots.run("shop", AsyncMock())

    asyncio.run(write_late())


@pytest.mark.parametrize("key", [b"the same", b"rotated"])
def test_a_copy_keeps_an_anchor_that_our_watch_has_yet_to_show(key):
    hub = Resource(Key(CLUSTER_IDENTITY, "", "hub"), Spec(), uid="identity")
    anchored = CopyOf(hub.key, {"shop": "anchor"})
    stored = generated_object("Secret", "shop", hub.generated_name, {"tls.key": b"the same"}, anchored)
    observer, writer = AsyncMock(), AsyncMock()
    observer.follow.return_value = None
    observer.read.return_value = msgspec.json.decode(msgspec.json.encode(stored), type=DataObject)

    async def publish():
        async with asyncio.TaskGroup() as tasks:
            desired = DesiredObject("Secret", hub.generated_name, {"tls.key": key}, ["shop"], hub)
            await publisher_of(writer, observer, tasks).publish(hub.key, desired, Outcome())

    asyncio.run(publish())
    assert [call.args[2] for call in writer.put.await_args_list] == [anchored] * (key == b"rotated")
