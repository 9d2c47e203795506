"""Tells each resource when a ConfigMap or Secret that it reads or writes has changed.

It watches metadata only, and remembers only the objects that we made, so other people's cost no memory.
ConfigMaps are watched across the cluster; Secrets only in the namespaces where something needs one.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, NoReturn

from webhook import metrics
from webhook.kube import apis
from webhook.kube.client import Client
from webhook.kube.errors import ApiError
from webhook.kube.pace import paced
from webhook.kube.watch import Name, Watch
from webhook.resources import names
from webhook.resources.core import DataKind, DataObject, Metadata, Object
from webhook.resources.kinds import KINDS, Key
from webhook.resources.status import REMEDIES, NotReady, Reason
from webhook.resources.text import quote

_TIDY_SECONDS = 60
# Nothing tells us when a grant arrives, so we ask again: this often, or slower if that would be many requests.
_GRANT_RETRY_SECONDS = 5
_GRANT_RETRIES_PER_SECOND = 2
_MEMORY_SECONDS = 120  # how long a copy that we may no longer see is taken to exist


class Place(NamedTuple):
    kind: DataKind
    namespace: str
    name: str

    @property
    def path(self) -> str:
        return apis.DATA[self.kind].path(self.namespace, self.name)

    @property
    def watched_in(self) -> str:
        return self.namespace if self.kind == "Secret" else ""


class Sighting(NamedTuple):
    version: str
    owner: Key | None


def owner_of(metadata: Metadata) -> Key | None:
    owner = metadata.controller
    if owner is None or owner.kind not in KINDS or not owner.api_version.startswith(f"{names.GROUP}/"):
        return None
    kind = KINDS[owner.kind]
    return Key(kind, metadata.namespace if kind.scope == "Namespaced" else "", owner.name)


def grant_missing(namespace: str) -> NotReady:
    return NotReady(
        Reason.GRANT_MISSING, f"No access to Secrets in namespace {quote(namespace)}. {REMEDIES[Reason.GRANT_MISSING]}"
    )


class _Feed(Watch[Object]):
    def __init__(self, observer: "Observer", kind: DataKind, namespace: str) -> None:
        super().__init__(observer.client, apis.DATA[kind].path(namespace), Object)
        self._list_query = {"labelSelector": f"{names.MANAGED_BY}={names.PRODUCT}"}
        self._observer, self._kind = observer, kind
        self.ours: dict[Name, Sighting] = {}
        self.interested: dict[Name, set[Key]] = defaultdict(set)
        self.answered = asyncio.Event()
        self.error: ApiError | None = None  # why it has no list

    def put(self, item: Object) -> None:
        metadata = item.metadata
        name = metadata.namespace, metadata.name
        if not metadata.is_managed:
            self.remove(name)
            return
        sighting = Sighting(metadata.resource_version, owner_of(metadata))
        if sighting != self.ours.get(name):
            self.ours[name] = sighting
            # Its owner may not expect it, and must then remove it.
            self._wake({sighting.owner, *self.interested.get(name, ())})

    def remove(self, name: Name) -> None:
        self.ours.pop(name, None)
        self._wake(self.interested.get(name, ()))

    def known(self) -> Iterable[Name]:
        return self.ours

    def listed(self) -> None:
        super().listed()
        self._answer(None)  # any source may have changed while we were not watching

    def failed(self, error: ApiError) -> float:
        if error.status == 403 and self._kind == "Secret":
            if not self.is_denied:
                self._answer(error)
                if self.synced.is_set():
                    return _GRANT_RETRY_SECONDS  # an API server that is starting denies everyone for a moment
            elif self.ours and self.age() > _MEMORY_SECONDS:
                self.ours.clear()
                self._answer(error)
            return max(_GRANT_RETRY_SECONDS, self._observer.denials() / _GRANT_RETRIES_PER_SECOND)
        if not self.answered.is_set():
            self._answer(error)
        return super().failed(error)

    @property
    def is_denied(self) -> bool:
        return self._kind == "Secret" and self.error is not None and self.error.status == 403

    def _answer(self, error: ApiError | None) -> None:
        self.error = error
        if self.answered.is_set():
            self._wake(set[Key]().union(*self.interested.values()))
        self.answered.set()

    def _wake(self, keys: Iterable[Key | None]) -> None:
        for key in filter(None, keys):
            self._observer.wake(key)


class Observer:
    def __init__(self, client: Client, tasks: asyncio.TaskGroup, wake: Callable[[Key], None]) -> None:
        self.client, self.wake, self._tasks = client, wake, tasks
        self._feeds: dict[str, tuple[_Feed, asyncio.Task[NoReturn]]] = {}  # ConfigMaps are under ""
        self._interests: dict[Key, set[Place]] = defaultdict(set)

    async def run(self) -> NoReturn:
        """Stops the watches that nothing has needed for a while."""
        age = metrics.CACHE_AGE.labels("configmaps")
        age.set_function(self._feed(Place("ConfigMap", "", "")).age)
        unused: set[str] = set()
        try:
            while True:
                await asyncio.sleep(_TIDY_SECONDS)
                still_unused = {
                    namespace for namespace, (feed, _) in self._feeds.items() if namespace and not feed.interested
                }
                for namespace in unused & still_unused:
                    self._feeds.pop(namespace)[1].cancel()
                unused = still_unused
        finally:
            age.set_function(lambda: 0)

    async def follow(self, key: Key, place: Place) -> Sighting | None:
        """From now on, wakes `key` when the object changes. Returns what we know of it, if it is ours."""
        feed, name = self._feed(place), (place.namespace, place.name)
        feed.interested[name].add(key)
        self._interests[key].add(place)
        await feed.answered.wait()
        if feed.error:
            raise grant_missing(place.namespace) if feed.is_denied else ApiError(0, str(feed.error))
        return self.last_seen(place)

    def last_seen(self, place: Place) -> Sighting | None:
        """For a while, even if we may no longer look."""
        running = self._feeds.get(place.watched_in)
        return running[0].ours.get((place.namespace, place.name)) if running else None

    async def read(self, key: Key, kind: DataKind, namespace: str, name: str) -> DataObject | None:
        place = Place(kind, namespace, name)
        await self.follow(key, place)
        try:
            return await self.client.find(place.path, DataObject)
        except ApiError as error:
            if error.status == 403 and kind == "Secret":
                # A watch outlives its grant, so it would not notice one that is taken away and soon given back.
                asyncio.get_running_loop().call_later(_GRANT_RETRY_SECONDS, self.wake, key)
                raise grant_missing(namespace) from error
            raise

    async def unfollow(self, key: Key) -> None:
        async for place in paced(self._interests.pop(key, ())):
            interested, name = self._feed(place).interested, (place.namespace, place.name)
            interested[name].discard(key)
            if not interested[name]:
                del interested[name]

    def made_for(self, key: Key, kind: DataKind) -> Iterator[tuple[Place, Sighting]]:
        for namespace, (feed, _) in list(self._feeds.items()):
            if bool(namespace) == (kind == "Secret") and not feed.error:
                yield from [(Place(kind, *name), seen) for name, seen in feed.ours.items() if seen.owner == key]

    def denials(self) -> int:
        return sum(feed.is_denied for feed, _ in self._feeds.values())

    def _feed(self, place: Place) -> _Feed:
        namespace = place.watched_in
        if namespace not in self._feeds:
            feed = _Feed(self, place.kind, namespace)
            self._feeds[namespace] = feed, self._tasks.create_task(feed.run())
        return self._feeds[namespace][0]
