"""A real watch cannot be made to lag behind another, so this runs in virtual time."""

import asyncio
from functools import partial

from tests.harness import objects
from tests.harness.installation import HOME, INJECT
from tests.harness.targets import config_map
from tests.model import replicas
from tests.model.cluster import Cluster
from tests.model.scene import ROOTS
from tests.model.store import Ref
from tests.model.virtual_time import run_in_virtual_time

SPEC = {"usage": "Trust", "sources": [{"inline": ROOTS["A"].pem}], "targets": [config_map()]}
BUNDLE = objects.resource("CABundle", "team", "shop", **SPEC)
TARGET = Ref("ConfigMap", "shop", "gateway-ca")


async def delete_without_dependents(tasks):
    store = (cluster := Cluster(0, tasks)).store
    store.create(objects.namespace(HOME))
    store.create(objects.namespace("shop", {INJECT: "enabled"}))
    store.create(BUNDLE)
    cluster.start_replica()
    await asyncio.sleep(10)

    # As the API server and then the garbage collector do.
    bundle, target = store.get(Ref.of(BUNDLE)), store.get(TARGET)
    assert target["metadata"]["ownerReferences"]
    store.update(bundle | {"metadata": bundle["metadata"] | {"finalizers": ["orphan"]}})
    store.delete(Ref.of(BUNDLE))
    store.update(target | {"metadata": target["metadata"] | {"ownerReferences": []}})
    await asyncio.sleep(10)
    return store.get(TARGET)


def test_a_target_is_not_taken_back_by_a_leader_that_has_yet_to_hear_of_the_deletion(monkeypatch):
    monkeypatch.setattr(replicas, "_App", partial(replicas._App, target_names=frozenset({TARGET.name})))
    monkeypatch.setattr(replicas.Replica, "lag_of", lambda _, kind: 2 if kind == "CABundle" else 0.001)

    async def run():
        before = asyncio.all_tasks()
        async with asyncio.TaskGroup() as tasks:
            target = await delete_without_dependents(tasks)
            for task in asyncio.all_tasks() - before:
                task.cancel()
        assert "ownerReferences" not in target["metadata"]

    with replicas.without_sockets():
        run_in_virtual_time(run())
