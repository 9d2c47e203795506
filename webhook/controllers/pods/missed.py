"""Finds the running pods that lack a resource which admission would give them."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field, replace
from math import inf

from webhook import metrics
from webhook.admission import Admission
from webhook.controllers.events import Events
from webhook.kube.pace import paced
from webhook.resources.core import Owner, ServiceAccount
from webhook.resources.kinds import Key, Resource
from webhook.resources.text import some
from webhook.runtime.controller import Controller, Runtime
from webhook.state.changes import Signal
from webhook.workloads.missed import Lack, MissFinder, counts_from
from webhook.workloads.running import PodGroup, RunningPods

_ALL = ""
_LOOK_SECONDS = 1  # after a change
_LOOK_AGAIN_SECONDS = 60  # nothing tells us when a ServiceAccount changes
_RELIST_SECONDS = 30  # between two lists of a namespace that stays at its limit


@dataclass
class MissedCount:
    """How many pods of one namespace lack one resource."""

    just: int = 0  # they are out of date
    older: int = 0  # they hold RolledOut back, and are not restarted
    before_upgrade: int = 0  # they do neither


@dataclass
class _Verdicts:
    """What admission said of one namespace's pods, which holds for as long as what it went by is the same."""

    inputs: object = None
    accounts: dict[str, ServiceAccount | None] = field(default_factory=dict)
    lacks: dict[int, Lack] = field(default_factory=dict)  # by `selected_by`
    unread: set[int] = field(default_factory=set)  # those of which the last look could read no pod


_Lacking = dict[tuple[PodGroup, Lack], dict[str, int]]  # when each pod was created


class MissedPods(Controller[str]):
    """Asks admission about one pod out of each set that it would treat alike. Its keys are namespaces.

    Each namespace is a lane, so a tenant's pods delay the verdict on no other's.
    """

    name = "missed"

    def __init__(self, runtime: Runtime, pods: RunningPods, admission: Admission, events: Events) -> None:
        super().__init__(runtime)
        self._pods, self._events, self._finder = pods, events, MissFinder(self.state.client, admission)
        self._has_clouds = bool(admission.clouds.clouds)
        self.changed = Signal[Key]()  # its counts have
        self._verdicts: dict[str, _Verdicts] = {}
        self._lacking: dict[str, _Lacking] = {}
        self._counts: dict[str, dict[Key, MissedCount]] = {}
        self._got_nothing = Counter[str]()
        self._listed_at: dict[str, float] = {}
        # Since when each namespace has waited for a look that has not begun, and for one that has not ended.
        self._unseen: dict[str, float] = {_ALL: 0}
        self._unfinished: dict[str, float] = {}
        pods.changed.subscribe(lambda pod: self._look_at(pod.namespace if pod else _ALL))
        self.state.changes.namespace.subscribe(self._look_at)
        self.state.changes.resource.subscribe(lambda key: self._look_at(key.namespace))
        self.state.changes.features.subscribe(lambda _: self._look_at(_ALL))

    def counts(self, key: Key) -> dict[str, MissedCount]:
        """Gives them by namespace, for those that have such pods."""
        namespaces = [key.namespace] if key.namespace else self._counts
        return {name: count for name in namespaces if (count := self._counts.get(name, {}).get(key))}

    def groups_without(self, key: Key, namespace: str) -> set[PodGroup]:
        """Finds those whose new pods would get the resource."""
        lacking = self._lacking.get(namespace, ())
        return {group for group, lack in lacking if any(each.key == key for each in lack.misses)}

    def awaited(self, resource: Resource, moment: float) -> list[str]:
        """Names the namespaces that may use the resource, and have a change from before then that is not judged."""
        own = resource.key.namespace
        return [
            name
            for name in ({_ALL, own} if own else {*self._unseen, *self._unfinished})
            if min(self._unseen.get(name, inf), self._unfinished.get(name, inf)) <= moment
            and (name == _ALL or ((namespace := self.state.namespaces.get(name)) and resource.is_usable_in(namespace)))
        ]

    async def just_missed(self, resource: Resource) -> AsyncIterator[tuple[PodGroup, dict[str, int]]]:
        """Yields those pods, each with when it was created."""
        key, counted_from = resource.key, counts_from(resource)
        for namespace in [name for name, count in self.counts(key).items() if count.just]:
            async for (group, lack), pods in paced(self._lacking.get(namespace, {}).items()):
                for miss in (each for each in lack.misses if each.key == key):
                    if just := {
                        name: at for name, at in pods.items() if at >= counted_from and miss.is_just_missed_by(at)
                    }:
                        yield group, just

    async def run(self) -> None:
        metrics.PODS_MISSED.samples = lambda: [((namespace,), n) for namespace, n in self._got_nothing.items()]
        metrics.PODS_FOLLOWED.samples = lambda: [((), self._pods.is_current)]
        try:
            await super().run()
        finally:
            metrics.PODS_MISSED.samples = metrics.PODS_FOLLOWED.samples = tuple

    async def reconcile(self, name: str) -> float | None:
        if not self._pods.is_following:
            return None  # the first list brings every namespace back
        since = self._unfinished[name] = min(self._unfinished.get(name, inf), self._unseen.pop(name, inf))
        if name == _ALL:
            for each in {*self._verdicts, *self._pods.namespaces}:
                self._unseen[each] = min(since, self._unseen.get(each, inf))
                self.queue.add(each)
        else:
            await self._read_left_out(name)
            await self._count(name, await self._find_lacking(name))
        del self._unfinished[name]
        return _LOOK_AGAIN_SECONDS if name in self._verdicts else None

    def _look_at(self, namespace: str) -> None:
        self._unseen.setdefault(namespace, self.clock.monotonic())
        self.queue.add_after(namespace, _LOOK_SECONDS)

    async def _read_left_out(self, namespace: str) -> None:
        now = self.clock.monotonic()
        self._listed_at = {name: at for name, at in self._listed_at.items() if now < at + _RELIST_SECONDS}
        if self._pods.has_room_again(namespace):
            if namespace in self._listed_at:
                self.queue.add_after(namespace, _RELIST_SECONDS)
            else:
                await self._pods.read_left_out(namespace)
                self._listed_at[namespace] = now

    async def _find_lacking(self, name: str) -> _Lacking:
        state, namespace = self.state, self.state.namespaces.get(name)
        is_served = namespace and namespace.opted_in and name not in state.features.excluded_namespaces
        resources = state.catalog.usable_in(namespace) if namespace and is_served else ()
        usable = {each.key: (each.uid, each.generation) for each in resources}
        # A pod that has all that there is needs no read, and in many clusters that is every pod.
        groups = [
            (group, group.selected_by.copy())
            async for group in paced(self._pods.within(name) if is_served else ())
            if not usable.keys() <= _had_by(group) or (self._has_clouds and not group.summary.has_record)
        ]
        if not groups:
            self._verdicts.pop(name, None)
            return {}
        inputs = namespace, hash(frozenset(usable.items())), name in state.quotas.over_limit, replace(state.features)
        verdicts = self._verdicts_for(name, inputs)
        await self._judge(name, groups, verdicts)
        lacking: _Lacking = defaultdict(dict)
        async for group, pods in paced(groups):
            for pod, selected_by in pods.items():
                lack = verdicts.lacks.get(selected_by, Lack())
                if pod in group.created and (lack.misses or (lack.would_get_anything and not group.summary.has_record)):
                    lacking[group, lack][pod] = group.created[pod]
        return lacking

    def _verdicts_for(self, namespace: str, inputs: object) -> _Verdicts:
        known, accounts = self._verdicts.get(namespace, _Verdicts()), self.state.accounts
        if known.inputs != inputs or any(
            accounts.get((namespace, name)) is not each for name, each in known.accounts.items()
        ):
            known = self._verdicts[namespace] = _Verdicts(inputs)
        return known

    async def _judge(self, namespace: str, groups: list[tuple[PodGroup, dict[str, int]]], verdicts: _Verdicts) -> None:
        present = {each: (group, pod) async for group, pods in paced(groups) for pod, each in pods.items()}
        verdicts.lacks = {each: lack for each, lack in verdicts.lacks.items() if each in present}
        shared = {lack: lack for lack in verdicts.lacks.values()}  # one in memory for all that lack the same
        unjudged = {each: pod for each, (_, pod) in present.items() if each not in verdicts.lacks}
        async for selected_by, pod in self._pods.samples(namespace, unjudged):
            account = pod.spec.account_name
            verdicts.accounts.setdefault(account, self.state.accounts.get((namespace, account)))
            lack = await self._finder.lack_of(pod, namespace, _had_by(present[selected_by][0]))
            verdicts.lacks[selected_by] = shared.setdefault(lack, lack)
        known_unread, verdicts.unread = verdicts.unread, unjudged.keys() - verdicts.lacks.keys()
        gone = verdicts.unread - known_unread
        if gone and any(each in gone and pod != unjudged[each] for _, pods in groups for pod, each in pods.items()):
            # A pod went before we had read it, so another that is like it must stand in.
            self._unseen[namespace] = self._unfinished[namespace]
            self.queue.add_after(namespace, _LOOK_SECONDS)

    async def _count(self, namespace: str, lacking: _Lacking) -> None:
        counts = defaultdict[Key, MissedCount](MissedCount)
        async for (group, lack), pods in paced(lacking.items()):
            keys, pods_to_tell = [], set[str]()
            async for miss in paced(lack.misses):
                resource, count = self.state.catalog.get(miss.key), counts[miss.key]
                counted_from = counts_from(resource) if resource else inf
                counted = {pod: at for pod, at in pods.items() if at >= counted_from}
                just = [pod for pod, at in counted.items() if miss.is_just_missed_by(at)]
                count.just += len(just)
                count.older += len(counted) - len(just)
                count.before_upgrade += len(pods) - len(counted)
                keys += [miss.key] if just else []
                pods_to_tell.update(just)
            if keys:
                await self._tell(namespace, {group.owner_of(pod) for pod in pods_to_tell if pod in group.created}, keys)
        before = self._counts.pop(namespace, {})
        self._lacking.pop(namespace, None)
        if lacking:
            self._lacking[namespace], self._counts[namespace] = lacking, dict(counts)
        del self._got_nothing[namespace]
        if got_nothing := sum(len(pods) for (group, _), pods in lacking.items() if not group.summary.has_record):
            self._got_nothing[namespace] = got_nothing
        for key in {*before, *counts}:
            if before.get(key) != counts.get(key):
                self.changed.send(key)

    async def _tell(self, namespace: str, owners: Iterable[Owner], keys: Iterable[Key]) -> None:
        message = (
            f"A pod started without {some(sorted(str(key.origin) for key in keys))}, and a new one would get it."
            f" Run: identity-webhook audit -n {namespace}"
        )
        async for owner in paced(owners):
            self._events.remind(namespace, owner, "PodMissed", message)


def _had_by(group: PodGroup) -> set[Key]:
    return {key for key, _ in group.summary.got}
