"""What each workload was last restarted for. It is written before the restart, so no leader repeats one.

Each namespace has a ConfigMap of its own, in our namespace, so a tenant can neither edit one nor fill another's.
"""

import asyncio
import logging
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from webhook.kube import apis
from webhook.kube.client import Client
from webhook.kube.errors import ApiError
from webhook.limits import MIB
from webhook.resources import names
from webhook.resources.core import DataObject, Object, Owner
from webhook.resources.generated import generated_object
from webhook.resources.kinds import KINDS, Key, Origin

log = logging.getLogger(__name__)

# A stored format.
_KEY = "restarts.json"
_OF_NAMESPACE = f"{names.GROUP}/restarts-of"
_LARGEST = MIB // 2  # about 1,500 workloads. Beyond that, the oldest restarts are forgotten


class WorkloadRef(NamedTuple):
    namespace: str
    api_version: str
    kind: str
    name: str

    def as_owner(self, uid: str = "") -> Owner:
        return Owner(self.api_version, self.kind, self.name, uid)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Restart(Struct, frozen=True, rename="camel", omit_defaults=True):
    """Objects are named as in a pod's record."""

    workload: WorkloadRef
    uid: str
    replaces: str  # what the restart's field held before
    at: datetime
    state: Literal["Sending", "Rolling", "Done", "Failed"]
    changes: tuple[str, ...] = ()  # the objects whose change it was for
    holds_others: tuple[str, ...] = ()  # those of them for which its failure counts in other namespaces
    identity: str | None = None  # whose certificate it was for
    contents: dict[str, str] = {}  # of each object that this restart, or an earlier one, was for
    certificate: int = 0  # pods that were created up to then have had their restart for a certificate
    failure: str | None = None
    failed_at: datetime | None = None

    @property
    def is_under_way(self) -> bool:
        return self.state in ("Sending", "Rolling")


def key_of(origin: str, namespace: str) -> Key:
    parsed = Origin.parse(origin)
    return Key(KINDS[parsed.kind], "" if parsed.is_cluster_kind else namespace, parsed.name)


class Journal:
    def __init__(self, client: Client, home: str) -> None:
        self._client, self._home = client, home
        self._restarts: dict[str, dict[WorkloadRef, Restart]] = {}  # by namespace, oldest first
        self._unsaved: set[str] = set()
        self._saving = asyncio.Lock()
        self.failed: dict[WorkloadRef, Restart] = {}

    def get(self, workload: WorkloadRef) -> Restart | None:
        return self._restarts.get(workload.namespace, {}).get(workload)

    def __iter__(self) -> Iterator[Restart]:
        return iter([each for restarts in self._restarts.values() for each in restarts.values()])

    def put(self, restart: Restart) -> None:
        workload = restart.workload
        self._restarts.setdefault(workload.namespace, {})[workload] = restart
        self._unsaved.add(workload.namespace)
        self.failed.pop(workload, None)
        if restart.state == "Failed":
            self.failed[workload] = restart

    def remove(self, workload: WorkloadRef) -> None:
        if self._restarts.get(workload.namespace, {}).pop(workload, None):
            self._unsaved.add(workload.namespace)
            self.failed.pop(workload, None)

    async def load(self) -> None:
        path = apis.CONFIG_MAPS.path(self._home)
        async for stored in self._client.items(path, DataObject, labelSelector=_OF_NAMESPACE):
            try:
                for restart in msgspec.json.decode((stored.data or {}).get(_KEY, ""), type=list[Restart]):
                    self.put(restart)
            except msgspec.DecodeError:
                log.warning(
                    "a record of restarts is damaged, so one may repeat", extra={"object": stored.metadata.name}
                )
        self._unsaved.clear()

    async def save_all(self) -> None:
        for namespace in sorted(self._unsaved):
            await self.save(namespace)

    async def save(self, namespace: str) -> None:
        async with self._saving:
            if namespace in self._unsaved:
                data = self._encoded(namespace)
                self._unsaved.remove(namespace)  # first, so that a change during the write is saved next time
                try:
                    await self._write(namespace, data)
                except ApiError:
                    self._unsaved.add(namespace)
                    raise

    def _encoded(self, namespace: str) -> bytes | None:
        restarts = self._restarts.get(namespace, {})
        while len(data := msgspec.json.encode(list(restarts.values()))) > _LARGEST:
            oldest = sorted(restarts.values(), key=lambda each: (each.state != "Done", each.at))
            for restart in oldest[: 1 + len(oldest) // 10]:
                self.remove(restart.workload)
        if not restarts:
            self._restarts.pop(namespace, None)
        return data if restarts else None

    async def _write(self, namespace: str, data: bytes | None) -> None:
        name = names.generated_name("Namespace", f"restarts-{namespace}", hash_length=16)
        path = apis.CONFIG_MAPS.path(self._home, name)
        if data is None:
            if stored := await self._client.find(path, Object):
                await self._client.delete(path, stored.metadata.resource_version)
            return
        body = generated_object("ConfigMap", self._home, name, {_KEY: data}, None)
        body["metadata"]["labels"][_OF_NAMESPACE] = namespace
        try:
            await self._client.replace(path, body, Object)
        except ApiError as error:
            if error.status != 404:
                raise
            await self._client.create(apis.CONFIG_MAPS.path(self._home), body, Object)
