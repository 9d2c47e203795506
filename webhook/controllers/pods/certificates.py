"""Keeps track of the pods that need a restart for the issued certificate that they started with."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import NamedTuple

from msgspec import structs

from webhook import metrics
from webhook.controllers.issuer.validity import NewCertificates
from webhook.controllers.pods.missed import MissedPods
from webhook.issuer.workload import Subject
from webhook.kube.pace import paced
from webhook.resources.core import MOST_SERVICES
from webhook.resources.identity import Issued
from webhook.resources.kinds import CLUSTER_IDENTITY, Key, Resource, issued_spec
from webhook.resources.services import Service
from webhook.resources.status import timestamp
from webhook.runtime.controller import Controller
from webhook.runtime.manager import Manager
from webhook.state.changes import Signal
from webhook.workloads.certificates import OutdatedPod, StartingCertificate, faults_of
from webhook.workloads.running import PodGroup, PodSummary
from webhook.workloads.usage import Usages, is_from_0_2

_GROUPS_PER_SECOND = 500  # so that a namespace whose pods never rest takes about a fiftieth of the leader's time
_ORPHANS_SECONDS = 60  # between two looks at which identity has taken the place of one that is lost

_ByGroup = dict[PodGroup, dict[str, OutdatedPod]]


class _Verdict(NamedTuple):
    """On the pods of one namespace that got one identity."""

    outdated: _ByGroup
    holds_until: float  # unless something changes


class OutdatedCertificates(Controller[str | None]):
    """Judges one namespace's pods whenever they, its Services, an identity or the CA change, and when one falls due.

    RolledOut and the restarts both go by it. The key None finds the namespaces to judge.

    A pod whose namespace has lost its identity, as by a rename, counts for the one that a new pod would get. Its
    certificate runs out all the same.
    """

    name, workers, first_keys = "certificates", 2, (None,)

    def __init__(self, manager: Manager, usages: Usages, missed: MissedPods, new: NewCertificates) -> None:
        super().__init__(manager)
        self._missed = missed
        self._usages, self._pods, self._statuses, self.new = usages, usages.pods, manager.statuses, new
        self.changed = Signal[Key]()  # other pods of that identity are out of date
        self._identities: set[Key] = set()
        self._found: dict[str, dict[Key, _ByGroup]] = {}  # by namespace
        self._sizes: dict[str, int] = {}  # how many groups each namespace had, if any got an identity
        self._unseen: set[str] | None = None  # the namespaces that are yet to be judged in this term
        changes = self.state.changes
        changes.resource.subscribe(lambda key: self.queue.add(None) if key.kind is CLUSTER_IDENTITY else None)
        changes.namespace.subscribe(self._look_again)
        for each in changes.service, changes.account:
            each.subscribe(lambda name: self._look_again(name[0]))
        self._pods.changed.subscribe(self._pods_changed)

    @property
    def has_looked(self) -> bool:
        return self._unseen == set()

    def of(self, identity: Key) -> Iterator[tuple[PodGroup, list[OutdatedPod]]]:
        for found in list(self._found.values()):
            for group, pods in found.get(identity, {}).items():
                if running := [each for name, each in pods.items() if group.created.get(name) == each.started.created]:
                    yield group, running

    async def run(self) -> None:
        metrics.ISSUER_EXPIRING_PODS.samples = lambda: self._past_deadline().items()
        try:
            await super().run()
        finally:
            metrics.ISSUER_EXPIRING_PODS.samples = tuple

    async def reconcile(self, namespace: str | None) -> float | None:
        if namespace is None:
            await self._queue_namespaces()
            return None
        groups = self._pods.within(namespace)
        verdicts = {each.key: await self._judge(each, namespace, groups) for each in self._identities_in(namespace)}
        before = self._found.pop(namespace, {})
        if found := {key: each.outdated for key, each in verdicts.items() if each.outdated}:
            self._found[namespace] = found
        for key in {*before, *found}:
            if before.get(key) != found.get(key):
                self.changed.send(key)
        self._sizes.pop(namespace, None)
        if groups and verdicts:
            self._sizes[namespace] = len(groups)
        if self._unseen:
            self._unseen.discard(namespace)
        until = min((each.holds_until for each in verdicts.values()), default=inf)
        return until - self.clock.time() if until < inf else None

    async def _queue_namespaces(self) -> None:
        self._identities = {each.key for each in self.state.catalog.within("") if issued_spec(each)}
        if self._pods.is_following:
            pods = paced(list(self._pods.groups))
            namespaces = {each.namespace async for each in pods if self._is_judged(each)} | self._found.keys()
            self._unseen = namespaces if self._unseen is None else self._unseen & namespaces
            self.queue.add(*namespaces)

    def _pods_changed(self, pod: PodSummary | None) -> None:
        if pod is None:
            self.queue.add(None)
        elif self._is_judged(pod):
            self._sizes.setdefault(pod.namespace, 0)
            self._look_again(pod.namespace)

    def _is_judged(self, pod: PodSummary) -> bool:
        return bool(pod.certificates) or any(key in self._identities for key, _ in pod.got)

    def _look_again(self, namespace: str) -> None:
        if namespace in self._sizes:
            self.queue.add_after(namespace, 1 + self._sizes[namespace] / _GROUPS_PER_SECOND)

    def _identities_in(self, namespace: str) -> list[Resource]:
        """Each has the time of the upgrade in its status, even before that has been written."""
        found = []
        for identity in filter(None, map(self.state.catalog.get, self._identities)):
            status = self._statuses.last(identity)
            if is_from_0_2(status):
                status = structs.replace(status, upgraded_at=timestamp(self.clock.api_server_now()))
            if self._usages.counts_in(identity, namespace):
                found.append(replace(identity, status=status))
        return found

    async def _judge(self, identity: Resource, namespace: str, groups: set[PodGroup]) -> _Verdict:
        outdated: _ByGroup = {}
        issued, roots, now, until = issued_spec(identity), self.new.roots, self.clock.time(), inf
        if issued is None:
            return _Verdict(outdated, until)
        before, others = self._found.get(namespace, {}).get(identity.key, {}), self._identities_in(namespace)
        subjects: dict[tuple[str, tuple[Service, ...]], Subject | None] = {}
        usable = {each.key.name for each in others if self._usages.serves(each, namespace)}
        would_get_it = self._missed.groups_without(identity.key, namespace)
        async for group in paced(groups):
            records = group.summary.certificates
            if group.recorded(identity.key) is None:
                orphaned = (each for each in records if each.identity not in usable)
                if records := tuple(structs.replace(each, identity=identity.key.name) for each in orphaned):
                    until = min(until, now + _ORPHANS_SECONDS)
                if not records or group not in would_get_it:
                    continue
            wanted = self._wanted(group.summary, identity, issued, subjects)
            async for name, created in paced(list(group.created.items())):
                started = StartingCertificate.of(identity, records, created, others)
                until = min(until, started.next_change(issued, roots, now))
                if faults := faults_of(started, issued, wanted, roots, now):
                    since = last.since if (last := before.get(group, {}).get(name)) else now
                    pod = OutdatedPod(name, identity, started, wanted, tuple(faults), since)
                    outdated.setdefault(group, {})[name] = pod
        return _Verdict(outdated, until)

    def _wanted(
        self,
        pod: PodSummary,
        identity: Resource,
        issued: Issued,
        known: dict[tuple[str, tuple[Service, ...]], Subject | None],
    ) -> Subject | None:
        """Thousands of Jobs have the same one, so it is worked out once and kept in `known`."""
        record = next((each for each in pod.certificates if each.identity == identity.key.name), None)
        if record is None:
            return None
        key = record.account, self.state.services.selecting(pod.namespace, dict(pod.labels))[:MOST_SERVICES]
        if key not in known:
            known[key] = self.new.subject_for(pod.namespace, *key, issued)
        return known[key]

    def _past_deadline(self) -> Counter[tuple[str]]:
        now = self.clock.time()
        return Counter(
            (group.summary.namespace,)
            for key in self._identities
            for group, pods in self.of(key)
            for each in pods
            if each.deadline <= now
        )
