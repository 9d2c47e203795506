"""The same assertions, through the product's own Client, against the stand-in and against the real API server."""

import asyncio
import uuid
from contextlib import aclosing

import pytest
from msgspec import json

from tests.harness import objects
from tests.harness.control_plane import ControlPlane
from tests.harness.programs import PROJECT
from tests.model.api_server import Session
from tests.model.store import Store
from tests.model.virtual_time import run_in_virtual_time
from webhook.kube import apis
from webhook.kube.client import connect
from webhook.kube.errors import ApiError
from webhook.kube.reader import PAGE_SIZE
from webhook.resources.core import Json
from webhook.resources.kinds import IDENTITY


@pytest.fixture(scope="module")
def real_kubeconfig(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster")) as control_plane:
        control_plane.kubectl("apply", "--server-side", "-f", PROJECT / "manifests/crds/crds-and-namespace.yaml")
        control_plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield control_plane.kubeconfig


@pytest.fixture(params=["stand-in", "real"])
def against_each(request):
    """Runs a coroutine function with a client and a new namespace."""

    async def in_a_namespace(client, check):
        await client.create(apis.NAMESPACES.path(), objects.namespace(name := uuid.uuid4().hex), Json)
        async with asyncio.timeout(90):
            await check(client, name)

    async def against_the_real_one(check, kubeconfig):
        async with connect(kubeconfig) as client:
            await in_a_namespace(client, check)

    if request.param == "stand-in":
        return lambda check: run_in_virtual_time(in_a_namespace(Session(Store()).client(), check))
    return lambda check: asyncio.run(against_the_real_one(check, request.getfixturevalue("real_kubeconfig")))


async def status_of(request):
    with pytest.raises(ApiError) as refusal:
        await request
    return refusal.value.status


def config_map(name, value="1", **metadata):
    return {"metadata": {"name": name, **metadata}, "data": {"key": value}}


def version_of(obj):
    return obj["metadata"]["resourceVersion"]


def test_a_write_must_name_the_present_version_or_none(against_each):
    async def check(client, namespace):
        every, path = apis.CONFIG_MAPS.path(namespace), apis.CONFIG_MAPS.path(namespace, "a")
        assert await status_of(client.replace(path, config_map("a"), Json)) == 404
        first = await client.create(every, config_map("a"), Json)
        assert await status_of(client.create(every, config_map("a"), Json)) == 409
        assert version_of(await client.replace(path, config_map("a"), Json)) == version_of(first)
        second = await client.replace(path, config_map("a", "2"), Json)
        assert second["metadata"]["uid"] == first["metadata"]["uid"]
        assert await status_of(client.replace(path, first, Json)) == 409
        assert await status_of(client.replace(path, first, Json, dryRun="All")) == 409
        assert await status_of(client.delete(path, version_of(first))) == 409
        await client.delete(path, version_of(second))
        assert await client.find(path, Json) is None

    against_each(check)


def test_neither_a_dry_run_nor_a_write_to_an_immutable_object_changes_it(against_each):
    async def check(client, namespace):
        every, path = apis.CONFIG_MAPS.path(namespace), apis.CONFIG_MAPS.path(namespace, "a")
        assert (await client.create(every, config_map("a"), Json, dryRun="All"))["metadata"]["creationTimestamp"]
        stored = await client.create(every, config_map("a") | {"immutable": True}, Json)
        assert await status_of(client.replace(path, config_map("a", "2") | {"immutable": True}, Json)) == 422
        assert await status_of(client.replace(path, config_map("a"), Json)) == 422
        assert await client.get(path, Json) == stored
        assert (await client.patch(path, {"metadata": {"labels": {"a": "b"}}})).metadata.labels == {"a": "b"}

    against_each(check)


def test_only_the_spec_and_a_deletion_count_as_a_generation(against_each):
    async def check(client, namespace):
        api = apis.Api.of(IDENTITY)
        path, identity = api.path(namespace, "a"), objects.resource("Identity", "a", token={"audience": "a"})
        assert "status" not in await client.create(api.path(namespace), identity | {"status": {"pods": "0/0"}}, Json)
        set_status = {"op": "add", "path": "/status", "value": {"pods": "1/1"}}
        for_another = {"op": "test", "path": "/metadata/uid", "value": "another"}
        assert await status_of(client.patch(f"{path}/status", [for_another, set_status])) == 422
        assert (await client.patch(f"{path}/status", [set_status])).metadata.generation == 1
        assert (await client.patch(path, {"metadata": {"finalizers": ["example.com/a"]}})).metadata.generation == 1
        edited = await client.patch(path, {"spec": {"priority": 1}, "status": None})
        await client.delete(path, edited.metadata.resource_version)
        held = await client.get(path, Json)
        assert (edited.metadata.generation, held["metadata"]["generation"], held["status"]) == (2, 3, {"pods": "1/1"})
        assert "deletionTimestamp" in held["metadata"]
        await client.patch(path, {"metadata": {"finalizers": None}})
        assert await client.find(path, Json) is None

    against_each(check)


def test_what_has_lost_its_owner_is_collected(against_each):
    async def check(client, namespace):
        every = apis.CONFIG_MAPS.path(namespace)
        owner = await client.create(every, config_map("owner"), Json)
        owners = [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}]
        await client.create(every, config_map("early", ownerReferences=owners), Json)
        await client.create(every, config_map("unowned"), Json)
        await client.delete(f"{every}/owner", version_of(owner))
        await client.create(every, config_map("late", ownerReferences=owners), Json)
        for name in "early", "late":
            while await client.find(f"{every}/{name}", Json):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        assert await client.find(f"{every}/unowned", Json)

    against_each(check)


def test_the_pages_of_a_list_are_of_one_moment(against_each):
    async def check(client, namespace):
        every, names = apis.CONFIG_MAPS.path(namespace), [f"a{number:03}" for number in range(PAGE_SIZE + 1)]
        for name in names:
            await client.create(every, config_map(name, labels={"kind": "a"}), Json)
        pages = []
        async for page in client.pages(every, Json, labelSelector="kind=a"):
            pages.append([json.decode(each)["metadata"]["name"] for each in page.items])
            await client.create(every, config_map(f"z{len(pages)}", labels={"kind": "a"}), Json)
        assert pages == [names[:-1], names[-1:]]
        assert len([each async for each in client.items(every, Json, fieldSelector="metadata.name=z1")]) == 1

    against_each(check)


def test_a_watch_tells_what_enters_and_leaves_its_selector_and_then_ends(against_each):
    async def check(client, namespace):
        every = apis.CONFIG_MAPS.path(namespace)
        since = version_of(await client.create(every, config_map("a"), Json))
        for labels in {"kind": "a"}, {"other": "b"}, {"hidden": "yes"}, {"other": "c"}:
            await client.patch(f"{every}/a", {"metadata": {"labels": labels}})
        query = {"resourceVersion": since, "timeoutSeconds": "1", "labelSelector": "kind,hidden!=yes"}
        async with aclosing(client.lines(every, Json, 30, watch="true", allowWatchBookmarks="true", **query)) as lines:
            events = [json.decode(line)["type"] async for line in lines]
        assert [each for each in events if each != "BOOKMARK"] == ["ADDED", "MODIFIED", "DELETED"]

    against_each(check)
