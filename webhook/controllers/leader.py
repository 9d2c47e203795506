"""The controllers that only one replica runs."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from webhook import metrics
from webhook.controllers.bundles import Bundles
from webhook.controllers.credentials import Credentials
from webhook.controllers.observer import Observer
from webhook.controllers.publisher import Publisher
from webhook.controllers.reconciler import Reconciler
from webhook.controllers.refresh import Refresher
from webhook.kube.lease import Lease
from webhook.resources import names
from webhook.resources.kinds import Key
from webhook.state.cluster import ClusterState


async def lead(state: ClusterState, refresh_rate: float | None) -> NoReturn:
    """`refresh_rate` is in pods a second, or None without fast rotation."""
    for name in (Bundles.name, Credentials.name, "refresh"):
        metrics.CONTROLLER_LAG.labels(name)
    await Lease(state.client, state.home, names.PRODUCT).lead(lambda: _run(state, refresh_rate))


async def _run(state: ClusterState, refresh_rate: float | None) -> None:
    """One term. Nothing is carried over to the next, since another leader may have written in between."""
    reconcilers: list[Reconciler] = []

    def wake(key: Key) -> None:
        for reconciler in reconcilers:
            if key.kind in reconciler.family:
                reconciler.queue.add(key)

    metrics.LEADER.set(1)
    try:
        async with asyncio.TaskGroup() as tasks:
            observer = Observer(state.client, tasks, wake)
            tasks.create_task(observer.run())
            rewritten: Callable[[str, str], None] = _ignore
            if refresh_rate:
                refresher = Refresher(state.client, refresh_rate)
                tasks.create_task(refresher.queue.run())
                rewritten = refresher.rewritten
            publisher = Publisher(observer)
            reconcilers += [Bundles(state, observer, publisher, rewritten), Credentials(state, observer, publisher)]
            for reconciler in reconcilers:
                state.on_namespace.append(reconciler.namespace_changed)
                state.on_resource.append(reconciler.resource_changed)
                reconciler.look_at(*state.catalog)
                tasks.create_task(reconciler.queue.run())
    finally:
        metrics.LEADER.set(0)
        state.on_namespace.clear()
        state.on_resource.clear()


def _ignore(namespace: str, origin: str) -> None:
    """Without fast rotation, kubelet gets to each pod by itself."""
