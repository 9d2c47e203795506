"""Follows the metadata of every pod that has not finished. Of most it keeps only a name, a time and a hash."""

import logging
import sys
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import structs

from webhook.inject.patch.record import read_record
from webhook.inject.pod import Container, Pod, PodMetadata
from webhook.issuer.record import CertificateRecord, read_certificate_records
from webhook.kube import apis
from webhook.kube.errors import ApiError
from webhook.kube.pace import paced
from webhook.kube.reader import Reader
from webhook.kube.watch import Name, Watch
from webhook.limits import CACHE_BYTES, POD_BYTES, BoundedCache, Budget
from webhook.resources import names
from webhook.resources.core import Metadata, Object, Owner, annotations_that_matter
from webhook.resources.kinds import KINDS, Key, Origin
from webhook.resources.services import Label
from webhook.runtime.clock import Clock
from webhook.state.changes import Signal
from webhook.workloads.contents import seconds

log = logging.getLogger(__name__)

NOT_ALLOWED = "The webhook may not list and watch pods, so it counts none and deletes no copy. Upgrade its ClusterRole."

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_DENIED_RETRY_SECONDS = 15
_STALE_SECONDS = 60
_LONGEST_ENTRY = 400  # of a record: a kind, a name, a digest and a revision
_MOST_ENTRIES = 512  # in a record. Going through thousands at each change of a pod would hold up admissions

_SAMPLE_BYTES = 3 * CACHE_BYTES  # so that one namespace cannot push out the others
_PODS_PER_READ = 20  # one request costs about as much as this many more pods in a list


class PodSummary(NamedTuple):
    """All that we keep of a pod, but for its name, its age and what selects it."""

    namespace: str
    owner: Owner | None = None  # the one that controls it
    restart: str | None = None  # its annotation
    got: tuple[tuple[Key, str], ...] = ()  # from its record
    has_record: bool = False
    is_unread: bool = False  # its record is too long or its namespace is over its limit, so it may have anything
    certificates: tuple[CertificateRecord, ...] = ()  # the issued ones that it started with
    labels: tuple[Label, ...] = ()  # only of a pod with certificates, whose names follow them

    @property
    def memory(self) -> int:
        """Estimates a group's tuples, owner and dictionaries, and an entry in `_by_key` for each resource."""
        labels = sum(192 + len(key) + len(value) for key, value in self.labels)
        return 768 + 512 * len(self.got) + labels + sum(each.memory for each in self.certificates)


class PodGroup(msgspec.Struct, eq=False, gc=False):
    """Pods with the same summary, such as those of a ReplicaSet."""

    summary: PodSummary
    created: dict[str, int]  # by name, in seconds since the epoch
    # By name, for those that admission would look at: a hash that is the same for pods that it would treat alike.
    selected_by: dict[str, int] = {}
    uids: dict[str, str] = {}  # by name, for bare pods. `kubectl describe` finds Events by it

    def owner_of(self, pod: str) -> Owner:
        """A bare pod stands for itself."""
        return self.summary.owner or Owner("v1", "Pod", pod, self.uids.get(pod, ""))

    def recorded(self, key: Key) -> str | None:
        """What their record has for the resource, if they got it."""
        return next((version for each, version in self.summary.got if each == key), None)


class RunningPods(Watch[Object]):
    """The leader's picture of the pods. Pending and terminating ones count, since they mount their volumes too.

    A pod's record is a tenant's input. One that is too costly to keep makes its pod count as having anything.
    """

    # Only the end of a watch shows that nothing is still on its way to us, and deleting a copy waits for that.
    seconds = 4
    silence = 30

    def __init__(self, client: Reader, clock: Clock) -> None:
        super().__init__(client, apis.PODS.path(), Object, clock.monotonic, fieldSelector=UNFINISHED)
        self.is_denied = False
        self.groups: dict[PodSummary, PodGroup] = {}
        self.changed = Signal[PodSummary | None]()  # such a pod has come or gone. None: any may have
        self._samples = BoundedCache[tuple[str, int], bytes](_SAMPLE_BYTES)
        self._pods: dict[str, dict[str, PodGroup]] = {}  # by namespace and name
        self._by_key: dict[Key, set[PodGroup]] = {}
        self._budget = Budget(POD_BYTES)
        self._left_out: dict[str, int] = {}  # by namespace: the bytes of the smallest group that found no room

    @property
    def is_following(self) -> bool:
        return self.synced.is_set() and not self.is_denied

    @property
    def is_current(self) -> bool:
        """Its watch can also fail long after the first list."""
        return self.is_following and self.age() < _STALE_SECONDS

    def having(self, key: Key) -> list[PodGroup]:
        """Lists the groups whose record names the resource. A record may be forged, in any namespace."""
        return list(self._by_key.get(key, ()))

    @property
    def namespaces(self) -> Iterable[str]:
        return self._pods

    def within(self, namespace: str) -> set[PodGroup]:
        return set(self._pods.get(namespace, {}).values())

    @property
    def unread(self) -> list[PodGroup]:
        return self.having(_ANY)

    async def sample_of(self, group: PodGroup) -> Pod | None:
        """Gives one of its pods, as `samples` does."""
        wanted = {selected_by: name for name, selected_by in islice(group.selected_by.items(), 1)}
        found = [pod async for _, pod in self.samples(group.summary.namespace, wanted)]
        return found[0] if found else None

    async def samples(self, namespace: str, wanted: Mapping[int, str]) -> AsyncIterator[tuple[int, Pod]]:
        """Yields what metadata does not tell of the named pods: the ServiceAccount and the containers' names.

        Each is read once for all the pods with its `selected_by`. One that has gone meanwhile is passed over.
        """
        unread: dict[str, int] = {}
        async for selected_by, name in paced(wanted.items()):
            if sample := self._samples.entries.get((namespace, selected_by)):
                yield selected_by, msgspec.json.decode(sample, type=Pod)
            else:
                unread[name] = selected_by
        is_most = len(unread) > 1 + len(self._pods.get(namespace, ())) / _PODS_PER_READ
        # Even one is read by a list, since we may not get pods.
        for selector in [UNFINISHED] if is_most else [f"metadata.name={name}" for name in unread]:
            async for found in self._client.items(apis.PODS.path(namespace), Pod, fieldSelector=selector):
                if selected_by := unread.pop(found.display_name, 0):
                    sample = msgspec.json.encode(pod := _what_selects(found))
                    self._samples.put(namespace, (namespace, selected_by), sample, len(sample))
                    yield selected_by, pod

    def has_room_again(self, namespace: str) -> bool:
        """Whether a pod that came while its namespace was over the limit would fit now."""
        return namespace in self._left_out and self._budget.has_room(namespace, self._left_out[namespace])

    async def read_left_out(self, namespace: str) -> None:
        """Nothing was kept of such pods, so only a list can bring them in. The watch has the last word on the rest."""
        async for item in self._client.items(apis.PODS.path(namespace), Object, fieldSelector=UNFINISHED):
            name, group = item.metadata.name, self.groups.get(_unread(namespace))
            if group and group.created.get(name) == seconds(item.metadata.creation_timestamp):
                self.put(item)
        if self.has_room_again(namespace):
            del self._left_out[namespace]

    def put(self, item: Object) -> None:
        metadata, name = item.metadata, item.metadata.name
        summary, created = _summary_of(metadata), seconds(metadata.creation_timestamp)
        namespace, selected_by = summary.namespace, None if summary.is_unread else _selected_by(metadata)
        old = self._pods.get(namespace, {}).get(name)
        if old and (old.summary, old.created[name], old.selected_by.get(name)) == (summary, created, selected_by):
            return
        self.remove((namespace, name))
        if summary not in self.groups and not self._budget.has_room(namespace, summary.memory):
            self._left_out[namespace] = min(summary.memory, self._left_out.get(namespace, summary.memory))
            summary, selected_by = _unread(namespace), None
        group = self.groups.get(summary) or self._new_group(summary)
        group.created[name] = created
        if selected_by:
            group.selected_by[name] = selected_by
        if not (summary.owner or summary.is_unread):
            group.uids[name] = metadata.uid
        self._pods.setdefault(namespace, {})[name] = group
        self.changed.send(group.summary)

    def remove(self, name: Name) -> None:
        namespace, pod = name
        if group := self._pods.get(namespace, {}).pop(pod, None):
            del group.created[pod]
            group.selected_by.pop(pod, None)
            group.uids.pop(pod, None)
            self.changed.send(group.summary)
            if not group.created:
                self._drop_group(group)
            if not self._pods[namespace]:
                del self._pods[namespace]
                self._left_out.pop(namespace, None)
                self._samples.clear(namespace)

    def known(self) -> Iterable[Name]:
        return ((namespace, name) for namespace, pods in self._pods.items() for name in pods)

    def listed(self) -> None:
        super().listed()
        self.is_denied = False
        self.changed.send(None)

    def failed(self, error: ApiError) -> float:
        # An API server that is starting denies everyone for a moment.
        if error.status != 403 or (self.synced.is_set() and self._failures < 3):
            return super().failed(error)
        if not self.is_denied:
            log.warning("cannot follow pods", extra={"detail": NOT_ALLOWED})
            self.is_denied = True
            self.changed.send(None)
        return _DENIED_RETRY_SECONDS

    def _new_group(self, summary: PodSummary) -> PodGroup:
        group = self.groups[summary] = PodGroup(summary, {})
        self._budget.add(summary.namespace, summary.memory)
        for key, _ in summary.got:
            self._by_key.setdefault(key, set()).add(group)
        return group

    def _drop_group(self, group: PodGroup) -> None:
        del self.groups[group.summary]
        self._budget.add(group.summary.namespace, -group.summary.memory)
        for key, _ in group.summary.got:
            self._by_key[key].remove(group)
            if not self._by_key[key]:
                del self._by_key[key]


_ANY = Key(KINDS["CABundle"], "", "")  # no resource has this key


def _unread(namespace: str) -> PodSummary:
    return PodSummary(namespace, got=((_ANY, ""),), is_unread=True)


def _summary_of(metadata: Metadata) -> PodSummary:
    namespace, annotations = sys.intern(metadata.namespace), metadata.annotations or {}
    record, restart = read_record(annotations), annotations.get(names.RESTART)
    if record and len(record.got) > _MOST_ENTRIES:
        return _unread(namespace)
    got = tuple(resources_in(record.got, namespace)) if record else ()
    certificates = read_certificate_records(annotations) if got else ()
    return PodSummary(
        namespace,
        _short(metadata.controller),
        restart and sys.intern(restart[:16]),
        got,
        bool(record),
        certificates=certificates,
        labels=tuple((metadata.labels or {}).items()) if certificates else (),
    )


def _selected_by(metadata: Metadata) -> int | None:
    annotations, labels = metadata.annotations or {}, metadata.labels or {}
    if labels.get(names.INJECT) == names.DISABLED or names.MIRROR in annotations:
        return None
    # Only pods of one owner are taken to have the same spec.
    owner = _short(metadata.controller) or (metadata.name, metadata.uid)
    return hash((owner, *labels.items(), annotations_that_matter(annotations), annotations.get(names.INJECTED))) or 1


def _what_selects(pod: Pod) -> Pod:
    """Leaves out all that has no say in which resources the pod gets, which is most of it."""
    containers = [Container(each.name) for each in pod.spec.all_containers]
    spec = structs.replace(
        pod.spec, containers=containers, init_containers=None, ephemeral_containers=None, volumes=None
    )
    return Pod(spec, PodMetadata(labels=pod.labels, annotations=dict(annotations_that_matter(pod.annotations))))


def resources_in(got: dict[str, str], namespace: str) -> Iterator[tuple[Key, str]]:
    """Yields the resources that a record names, each with its version."""
    for text, version in got.items():
        origin = Origin.parse(text)
        if origin.kind in KINDS and origin.name and len(text) + len(version) <= _LONGEST_ENTRY:
            yield _shared(Key(KINDS[origin.kind], "" if origin.is_cluster_kind else namespace, origin.name), version)


@lru_cache(1024)
def _shared(key: Key, version: str) -> tuple[Key, str]:
    """One in memory for all the workloads that have it."""
    return key, version


def _short(owner: Owner | None) -> Owner | None:
    """Nothing limits the length of a reference, but one that is too long refers to nothing."""
    if owner is None or len(owner.api_version) + len(owner.kind) + len(owner.name) + len(owner.uid) > 512:
        return None
    return Owner(sys.intern(owner.api_version), sys.intern(owner.kind), owner.name, owner.uid, True)
