"""What the bundle and credentials controllers share: when to look at a resource, and how to report on it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import ClassVar, Literal

import msgspec

from webhook.controllers.observer import Observer
from webhook.controllers.publisher import Publisher
from webhook.controllers.queue import WorkQueue
from webhook.kube.apis import Api
from webhook.kube.errors import ApiError
from webhook.kube.pace import paced
from webhook.resources.core import DataKind
from webhook.resources.kinds import BrokenSpec, Family, Key, Resource
from webhook.resources.status import Condition, NotReady, Reason, Status
from webhook.resources.text import quote, some
from webhook.resources.validation import without_nulls
from webhook.state.cluster import ClusterState

log = logging.getLogger(__name__)

_WORKERS = 4
_REFUSED_RETRY_SECONDS = 30  # nothing tells us when a quota is raised


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


class Reconciler(ABC):
    name: ClassVar[str]
    family: ClassVar[Family]
    makes: ClassVar[DataKind]

    def __init__(self, state: ClusterState, observer: Observer, publisher: Publisher) -> None:
        self.state, self.observer, self.publisher = state, observer, publisher
        # A tenant's objects share a lane, or a namespace whose writes time out could take every worker.
        self.queue = WorkQueue(self.name, self._reconcile, _WORKERS, lambda key: key.namespace or key)
        self._written: dict[Key, tuple[str, Status]] = {}  # the cache may not show our last write yet
        self._deleted: set[Key] = set()

    @abstractmethod
    async def reconcile(self, resource: Resource) -> None: ...

    def forget(self, key: Key) -> None:
        self._written.pop(key, None)

    def resource_changed(self, key: Key) -> None:
        if key.kind in self.family:
            if self.state.catalog.get(key) is None:
                self._deleted.add(key)
            self.queue.add(key)

    def namespace_changed(self, name: str) -> None:
        self.look_at(*self.state.catalog.within(""), *self.state.catalog.within(name))

    def look_at(self, *resources: Resource) -> None:
        for resource in resources:
            if resource.family is self.family:
                self.queue.add(resource.key)

    async def served_namespaces(self, resource: Resource) -> list[str]:
        own = self.state.namespaces.get(resource.key.namespace)
        possible = ([own] if own else []) if resource.key.namespace else list(self.state.namespaces.values())
        return [
            each.name
            async for each in paced(possible)
            if each.opted_in and not each.terminating and resource.is_usable_in(each)
        ]

    def last_status(self, resource: Resource) -> Status:
        uid, status = self._written.get(resource.key, (None, resource.status))
        return status if uid == resource.uid else resource.status

    async def report(self, resource: Resource, status: Status, verdict: NotReady | tuple[Reason, str]) -> None:
        """Writes the status with its Ready condition, if anything in it has changed."""
        last = self.last_status(resource)
        status = msgspec.structs.replace(status, type=resource.spec.type, conditions=(_ready(resource, last, verdict),))
        if status == last:
            return
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": resource.uid},
            {"op": "add", "path": "/status", "value": without_nulls(msgspec.json.decode(msgspec.json.encode(status)))},
        ]
        kind, namespace, name = resource.key
        try:
            await self.state.client.patch(Api.of(kind).path(namespace, name) + "/status", patch)
        except ApiError as error:
            if error.status == 404:
                return  # deleted meanwhile
            raise
        self._written[resource.key] = resource.uid, status
        if (ready := status.ready) and ready.reason != (last.ready and last.ready.reason):
            fields = {
                "object": resource.origin,
                "namespace": namespace,
                "reason": ready.reason,
                "detail": ready.message,
            }
            log.log(logging.INFO if ready.status == "True" else logging.WARNING, "status changed", extra=fields)

    def summarize(self, resource: Resource, refused: Mapping[str, NotReady], error: ApiError | None) -> NotReady | None:
        """One problem that stands for those of all namespaces."""
        if not refused:
            return _retrying(error) if error else None
        if any(problem.reason is Reason.WRITE_REFUSED for problem in refused.values()):
            self.queue.add_after(resource.key, _REFUSED_RETRY_SECONDS)
        first, *others = sorted(refused)
        also = f" Also failing: {some(map(quote, others))}." if others else ""
        return NotReady(refused[first].reason, f"{refused[first]}{also}")

    async def _reconcile(self, key: Key) -> None:
        await self.observer.unfollow(key)
        resource = self.state.catalog.get(key)
        if resource is None:
            self.forget(key)
            # Without having seen the deletion, our cache may just be behind. The garbage collector covers the rest.
            if key in self._deleted:
                (await self.publisher.prune(key, self.makes, keep=())).raise_error()
        elif isinstance(resource.spec, BrokenSpec):
            await self.report(resource, self.last_status(resource), NotReady(Reason.INVALID, resource.spec.problem))
        elif not resource.deleting:
            await self.reconcile(resource)
        if self.state.catalog.get(key) or resource is None:
            self._deleted.discard(key)


def _retrying(error: ApiError) -> NotReady:
    """Ready must not be true while a copy is behind: people wait for it before they switch to a new CA or key."""
    answer = f"status {error.status}" if error.status else "no answer"
    return NotReady(Reason.WRITE_REFUSED, f"A write to the API server got {answer}, and will be tried again.")


def _ready(resource: Resource, last: Status, verdict: NotReady | tuple[Reason, str]) -> Condition:
    reason, message = (verdict.reason, str(verdict)) if isinstance(verdict, NotReady) else verdict
    value: Literal["True", "False"] = "False" if isinstance(verdict, NotReady) else "True"
    since = last.ready.last_transition_time if last.ready and last.ready.status == value else None
    return Condition(
        type="Ready",
        status=value,
        reason=reason,
        message=message,
        observed_generation=resource.generation,
        last_transition_time=since or timestamp(datetime.now(UTC)),
    )
