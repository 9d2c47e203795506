"""Keeps a generated ConfigMap or Secret in each of many namespaces, and writes only when one is wrong."""

import asyncio
import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from webhook.controllers.observer import Observer, Place, Sighting, owner_of
from webhook.kube import apis
from webhook.kube.backoff import backoff
from webhook.kube.errors import ApiError
from webhook.kube.pace import paced
from webhook.resources.core import DataKind, DataObject, Object
from webhook.resources.generated import generated_object
from webhook.resources.kinds import Key, Resource
from webhook.resources.status import REMEDIES, NotReady, Reason
from webhook.resources.text import quote

CONCURRENT_WRITES = 4
_RETRIES = 2
_LONGEST_PAUSE = 5


@dataclass(frozen=True)
class Product:
    kind: DataKind
    name: str
    files: Mapping[str, bytes]
    version: str  # changes when the files do

    @classmethod
    def exactly(cls, kind: DataKind, name: str, files: Mapping[str, bytes]) -> "Product":
        return cls(kind, name, files, hashlib.sha256(msgspec.json.encode(files, order="sorted")).hexdigest())


@dataclass
class Outcome:
    """Each by namespace."""

    synced: set[str] = field(default_factory=set)
    rewritten: set[str] = field(default_factory=set)
    refused: dict[str, NotReady] = field(default_factory=dict)
    unserved: dict[str, str] = field(default_factory=dict)  # refused, and with no older copy to fall back on
    behind: set[str] = field(default_factory=set)  # not written, for whatever cause, and with an older copy
    error: ApiError | None = None  # one that a retry may cure

    def raise_error(self) -> None:
        if self.error:
            raise self.error


class Publisher:
    def __init__(self, observer: Observer) -> None:
        self._observer, self._client = observer, observer.client
        self._slots = asyncio.Semaphore(CONCURRENT_WRITES)
        # For each copy that we have written or compared: its resourceVersion, and what it held.
        self._verified: dict[Key, dict[Place, tuple[str, str]]] = {}

    async def publish(self, owner: Resource, product: Product, namespaces: Iterable[str]) -> Outcome:
        outcome, remaining = Outcome(), iter(namespaces)

        async def work() -> None:
            async for namespace in paced(remaining):
                await self._publish_one(owner, product, Place(product.kind, namespace, product.name), outcome)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(CONCURRENT_WRITES):
                tasks.create_task(work())
        return outcome

    async def prune(self, owner: Key, kind: DataKind, keep: Collection[Place]) -> Outcome:
        """Deletes the owner's other objects of this kind. One that will not go does not save the rest."""
        kept = {place: each for place, each in self._verified.pop(owner, {}).items() if place in keep}
        self._verified.update({owner: kept} if kept else {})
        outcome = Outcome()
        for place, sighting in self._observer.made_for(owner, kind):
            if place not in keep:
                try:
                    async with self._slots:
                        await self._client.delete(place.path, sighting.version)
                except ApiError as error:
                    if error.status in (0, 429):
                        raise  # the API server's own trouble, which more requests would add to
                    message = f"Its {kind} in namespace {quote(place.namespace)} cannot be deleted."
                    outcome.refused[place.namespace] = NotReady(Reason.WRITE_REFUSED, message)
                    outcome.error = error if error.is_transient else outcome.error
        return outcome

    def has_copy(self, owner: Resource, place: Place) -> bool:
        """Up to date or not."""
        sighting = self._observer.last_seen(place)
        return sighting is not None and sighting.owner in (owner.key, None)

    async def _publish_one(self, owner: Resource, product: Product, place: Place, outcome: Outcome) -> None:
        try:
            if await self._sync(owner, product, place, await self._observer.follow(owner.key, place)):
                outcome.rewritten.add(place.namespace)
            outcome.synced.add(place.namespace)
        except NotReady as problem:
            outcome.refused[place.namespace] = problem
            if self.has_copy(owner, place):
                outcome.behind.add(place.namespace)
            else:
                outcome.unserved[place.namespace] = problem.reason
        except ApiError as error:
            outcome.error = error
            if self.has_copy(owner, place):
                outcome.behind.add(place.namespace)

    async def _sync(self, owner: Resource, product: Product, place: Place, sighting: Sighting | None) -> bool:
        """Whether it rewrote the copy. One that nobody has touched since we saw it needs no read."""
        verified, wanted = self._verified.setdefault(owner.key, {}), f"{owner.uid}/{product.version}"
        version, held = verified.get(place, ("", ""))
        is_untouched = sighting is not None and sighting.version == version
        if is_untouched and held == wanted:
            return False
        verified.pop(place, None)
        version, was_rewritten = await self._with_retries(owner, product, place, version if is_untouched else None)
        verified[place] = version, wanted
        return was_rewritten

    async def _with_retries(
        self, owner: Resource, product: Product, place: Place, known: str | None
    ) -> tuple[str, bool]:
        # The slot is held through each pause, so an API server that is struggling gets fewer writes.
        async with self._slots:
            failures = 0
            while True:
                try:
                    if known and not failures:
                        return await self._write(owner, product, place, known), True
                    return await self._compare_and_write(owner, product, place)
                except ApiError as error:
                    # A 404 is a copy or namespace that has just been deleted.
                    if not error.is_transient and error.status != 404:
                        raise _refused(place, error) from error
                    if failures == _RETRIES:
                        raise
                    await asyncio.sleep(max(min(error.retry_after, _LONGEST_PAUSE), backoff(failures, _LONGEST_PAUSE)))
                    failures += 1

    async def _compare_and_write(self, owner: Resource, product: Product, place: Place) -> tuple[str, bool]:
        existing = await self._observer.read(owner.key, *place)
        if existing is None:
            return await self._write(owner, product, place, None), False
        metadata = existing.metadata
        if not metadata.is_managed or (metadata.controller and owner_of(metadata) != owner.key):
            raise NotReady(Reason.NAME_TAKEN, f"{_name(place)} is not ours. {REMEDIES[Reason.NAME_TAKEN]}")
        if _is_right(existing, owner, product):
            return metadata.resource_version, False
        if existing.immutable and metadata.deletion_timestamp:
            raise NotReady(Reason.WRITE_REFUSED, f"{_name(place)} is immutable, and a finalizer keeps it.")
        if existing.immutable:
            await self._client.delete(place.path, metadata.resource_version)
            return await self._write(owner, product, place, None), True
        return await self._write(owner, product, place, metadata.resource_version), True

    async def _write(self, owner: Resource, product: Product, place: Place, over: str | None) -> str:
        """Replaces all data, since a key that is merely present can change what a reader does."""
        body = generated_object(*place, product.files, owner)
        if over is None:
            written = await self._client.create(apis.DATA[place.kind].path(place.namespace), body, Object)
        else:
            body["metadata"]["resourceVersion"] = over
            written = await self._client.replace(place.path, body, Object)
        return written.metadata.resource_version


def _is_right(existing: DataObject, owner: Resource, product: Product) -> bool:
    controller = existing.metadata.controller
    is_owned = controller is not None and controller.uid == owner.uid
    return is_owned and not existing.immutable and existing.contents(product.kind) == product.files


def _name(place: Place) -> str:
    return f"{place.kind} {quote(place.name)} in namespace {quote(place.namespace)}"


def _refused(place: Place, error: ApiError) -> NotReady:
    # Another admission webhook's message could quote the data, so for a Secret only the status is passed on.
    cause = f"status {error.status}. {REMEDIES[Reason.WRITE_REFUSED]}" if place.kind == "Secret" else str(error)[:500]
    return NotReady(Reason.WRITE_REFUSED, f"{_name(place)} was refused: {cause}")
