"""Follows what each bundle's copies hold, so that its history can say what any running pod started with."""

from collections.abc import Collection, Mapping
from functools import partial
from math import ceil
from typing import NamedTuple

from webhook.bundles.builder import history_name
from webhook.bundles.files import LARGEST_BUNDLE, stored_size
from webhook.bundles.merge import Merged
from webhook.bundles.versions import LARGEST_VERSIONS, VERSIONS, Published, Summary, Versions, certificates_with
from webhook.controllers.bundles.announcer import Announcer
from webhook.controllers.events import Events
from webhook.inject.patch.record import digest_of
from webhook.kube.pace import in_thread, paced
from webhook.limits import CACHE_BYTES, BoundedCache
from webhook.resources.generated import CopyOf
from webhook.resources.kinds import Key, Resource
from webhook.resources.status import BundleStatus
from webhook.runtime.desired import DesiredObject
from webhook.runtime.manager import Manager
from webhook.runtime.owner import Desired
from webhook.state.data import ObjectRef
from webhook.workloads.contents import seconds
from webhook.workloads.running import RunningPods

_LATE_POD_SECONDS = 600  # a replica that is behind may still give a pod a digest that ended this long ago
_COPIES_TRIED = 3  # since a tenant may have edited its own


class Revised(NamedTuple):
    """What one reconcile has made of a bundle's versions, and how the present one differs from the last."""

    history: Mapping[str, bytes]  # to be written. The versions give way to all else in it
    versions: bytes
    entered: Collection[Summary] = ()
    left: Collection[Summary] = ()


class VersionKeeper:
    """Adds the versions to each history that the bundle controller writes, and has each change announced.

    They change only along with a digest, so equal input causes no write. A new leader goes on from what is stored, and
    so finds no change that the last one has announced.
    """

    def __init__(self, manager: Manager, pods: RunningPods, events: Events) -> None:
        self._state, self._observer, self._clock, self._pods = manager.state, manager.observer, manager.clock, pods
        self._announcer = Announcer(events, manager.clock)
        self._known = BoundedCache[Key, bytes](2 * CACHE_BYTES)  # what is not here is read again

    async def revise(self, bundle: Resource, merged: Merged, last: BundleStatus, copies_in: Collection[str]) -> Revised:
        """`last` is its status from before this reconcile."""
        key, history = bundle.key, merged.history.encode() if merged.history else {}
        room = min(LARGEST_VERSIONS, LARGEST_BUNDLE - stored_size(history))
        encoded, entered, left = await self._last(key), set[Summary](), set[Summary]()
        versions, published = Versions.decode(encoded), _published_by(merged)
        if merged.contents and (versions.present.keys() != published.keys() or len(encoded) > room):
            if last.digest and versions.present.keys().isdisjoint({last.digest, merged.contents.digest}):
                earlier = await self._as_copied(key, last, copies_in, published)
                versions = await in_thread(key.namespace, partial(versions.after, earlier, seconds(last.changed_at)))
            # Rounded up, since the time at which a container started is rounded down.
            moment = ceil(self._clock.time()) if last.digest or versions.versions else 0
            recorded, oldest_pod = await self._in_use(key)
            after = await in_thread(
                key.namespace, lambda: versions.after(published, moment).needed_by(recorded, oldest_pod, room)
            )
            old, new = _in_every_copy(versions), _in_every_copy(after)
            encoded, entered, left = after.encode(), new - old, old - new
        return Revised(history | ({VERSIONS: encoded} if 0 < len(encoded) <= room else {}), encoded, entered, left)

    def commit(self, bundle: Resource, revised: Revised, with_events: bool) -> None:
        """Call it before the history is written, since the next leader finds no change once that is stored."""
        self._known.put(bundle.key.namespace, bundle.key, revised.versions, 256 + len(revised.versions))
        self._announcer.announce(bundle, revised.entered, revised.left, with_events)

    async def outlive(self, key: Key, desired: Desired) -> None:
        """A deleted bundle's history goes with it. Its versions alone take that place, for as long as pods have it."""
        place = self._place_of(key)
        if place not in (desired.kept or ()) and 0 < len(encoded := await self._last(key)) <= LARGEST_VERSIONS:
            files = {VERSIONS: encoded}
            desired.optional.append(DesiredObject("ConfigMap", place.name, files, [place.namespace], CopyOf(key)))
            desired.keep("ConfigMap", place.name, [place.namespace])

    def forget(self, key: Key) -> None:
        self._known.discard(key.namespace, key)

    def _place_of(self, key: Key) -> ObjectRef:
        return ObjectRef("ConfigMap", key.namespace or self._state.webhook_namespace, history_name(key))

    async def _last(self, key: Key) -> bytes:
        """Empty if it has none. Once read, ours are trusted over the stored ones, so an edit to those is reverted."""
        if (known := self._known.entries.get(key)) is not None:
            return known
        stored = await self._observer.read(key, self._place_of(key))
        versions = Versions.stored_in(stored.contents("ConfigMap") if stored and stored.metadata.is_managed else {})
        return versions.encode() if versions.versions else b""

    async def _as_copied(
        self, key: Key, last: BundleStatus, copies_in: Collection[str], published: Mapping[str, Published]
    ) -> dict[str, Published]:
        """Finds what the digests of the status stand for, after an upgrade from a release that stored no versions."""
        variants, found = last.other_digests or {}, {}
        usual = set(copies_in).difference(last.stale_namespaces or (), *variants.values())
        for digest, namespaces in {**variants, last.digest or "": sorted(usual)}.items():
            if digest in published:
                found[digest] = published[digest]
            for namespace in namespaces[:_COPIES_TRIED]:
                ref = ObjectRef("ConfigMap", namespace, key.generated_name)
                if digest not in found and (copy := await self._observer.read(key, ref)):
                    read = partial(certificates_with, digest, copy.contents("ConfigMap"))
                    if (certificates := await in_thread(key.namespace, read)) is not None:
                        found[digest] = Published(certificates, digest in variants)
        return found

    async def _in_use(self, key: Key) -> tuple[set[str], float]:
        """Returns the digests that pods' records name, and when the oldest pod that may have the bundle was created."""
        recorded, oldest = set(), self._clock.time() if self._pods.is_current else 0
        async for group in paced(self._pods.having(key) + self._pods.unread):
            if key.namespace in ("", group.summary.namespace):
                recorded.add(digest_of(group.recorded(key) or ""))
                oldest = min([oldest, *group.created.values()])
        return recorded, oldest - _LATE_POD_SECONDS


def _published_by(merged: Merged) -> dict[str, Published]:
    variants = {each.digest: Published(each.certificates, is_variant=True) for each in merged.variants.values()}
    return variants | {merged.contents.digest: Published(merged.contents.certificates)} if merged.contents else {}


def _in_every_copy(versions: Versions) -> set[Summary]:
    return {
        each for version in versions.present.values() if not version.is_variant for each in versions.held_by(version)
    }
