"""Which workloads have pods that should now be restarted."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from webhook.controllers.pods.missed import MissedPods
from webhook.controllers.restarts.journal import WorkloadRef
from webhook.kube.errors import ApiError
from webhook.kube.lookups import top_owner
from webhook.kube.pace import paced
from webhook.resources.core import Owner
from webhook.resources.kinds import Key, Resource, issued_spec
from webhook.resources.status import ROLLED_OUT, BundleStatus
from webhook.runtime.manager import Manager
from webhook.workloads.contents import PresentContents
from webhook.workloads.restart_policy import (
    RestartSettings,
    follows_another_domain,
    holds_another_domain,
    policy_for,
    restarts_for,
)
from webhook.workloads.running import PodGroup
from webhook.workloads.usage import Usages, started_otherwise

if TYPE_CHECKING:  # they cost nothing while the issuer is off
    from webhook.controllers.pods.certificates import OutdatedCertificates
    from webhook.workloads.certificates import OutdatedPod

T = TypeVar("T")

_LONGEST_BURST = 10  # times the quiet period: contents that never rest must not put off restarts for ever
_READS_PER_NAMESPACE = 10  # in one pass, so that no namespace keeps the others waiting
_NEVER = "it has restart: Never, so restart it yourself, or give it an identity with reloads if it needs none"
_NOT_SERVED = "its namespace may no longer use that identity, so restart it yourself once it can do without"


@dataclass
class Change:
    """The present contents of a resource."""

    resource: Resource
    contents: str
    seen_at: float  # since the epoch
    burst_began: float
    is_quiet: bool = False

    def outdates_since(self, created: int) -> float:
        """Returns since when a pod that was created then has been out of date. A new leader sees each change late."""
        changed_at = PresentContents.of(self.resource).changed_at
        return changed_at if created <= changed_at else self.seen_at


@dataclass
class Due:
    """A workload, and all that it should be restarted for."""

    workload: WorkloadRef
    changes: dict[str, Change] = field(default_factory=dict)  # by object, as in a pod's record
    holds_others: set[str] = field(default_factory=set)
    pods: dict[str, int] = field(default_factory=dict)  # when each was created
    missed: dict[str, int] = field(default_factory=dict)  # by object: when the youngest pod without it was created
    certificates: list["OutdatedPod"] = field(default_factory=list)
    tags: set[str] = field(default_factory=set)  # of their faults other than age, even those that have had a restart
    uid: str = ""

    @property
    def origins(self) -> set[str]:
        return {*self.changes, *(str(each.identity.origin) for each in self.certificates)}

    @property
    def gravest(self) -> "OutdatedPod":
        return min(self.certificates, key=lambda each: (each.expires, not each.faults[0].fails_handshakes, each.name))

    @property
    def expires(self) -> float:
        return min((each.expires for each in self.certificates), default=inf)

    @property
    def is_urgent(self) -> bool:
        """Whether its pods will fail without it, whatever else is wrong."""
        return self.expires < inf

    @property
    def failing(self) -> set[tuple[str, int]]:
        """The pods whose certificate fails handshakes already, each with when it was created."""
        return {(each.name, each.started.created) for each in self.certificates if each.faults[0].fails_handshakes}

    def is_overdue(self, now: float) -> bool:
        return any(each.deadline <= now for each in self.certificates)


@dataclass
class Findings:
    due: dict[WorkloadRef, Due] = field(default_factory=dict)
    # Those whose certificate needs a restart that is not ours to make, by the reason.
    left: defaultdict[str, dict[WorkloadRef, Due]] = field(default_factory=lambda: defaultdict(dict))
    unfinished: set[str] = field(default_factory=set)  # namespaces where more may be due


class DueWorkloads:
    """Goes through the running pods for those workloads, and keeps track of how long each resource has been quiet."""

    def __init__(
        self,
        manager: Manager,
        usages: Usages,
        missed: MissedPods,
        certificates: "OutdatedCertificates | None",
        settings: RestartSettings,
    ) -> None:
        self._state, self._statuses, self._clock = manager.state, manager.statuses, manager.clock
        self._usages, self._missed, self._certificates = usages, missed, certificates
        self._quiet, self._on_change = settings.quiet_seconds, settings.on_change
        self.changes: dict[Key, Change] = {}
        self._found, self._reads = Findings(), Counter[str]()
        self._answers: dict[Hashable, Any] = {}  # of the reads that this pass has needed
        self._earlier_answers: dict[Hashable, Any] = {}

    async def find(self) -> Findings:
        self._found, self._reads, self._earlier_answers, self._answers = Findings(), Counter(), self._answers, {}
        self.changes = {
            each.key: self._change_of(reported)
            async for each in paced(self._state.catalog)
            if (reported := self._statuses.reported(each.key)) and not each.deleting
        }
        async for change in paced(self.changes.values()):
            rolled_out = change.resource.status.condition(ROLLED_OUT)
            is_behind = not rolled_out or rolled_out.status != "True"  # which spares a quiet cluster nearly all work
            if is_behind and (self._on_change or holds_another_domain(change.resource)):
                await self._add_outdated(change)
            if is_behind and self._on_change:
                await self._add_missed(change)
            if issued_spec(change.resource):
                await self._add_certificates(change)
        return self._found

    def _change_of(self, resource: Resource) -> Change:
        status, now = resource.status, self._clock.time()
        digest = f"{status.digest or '':.16}@{status.changed_at}" if isinstance(status, BundleStatus) else ""
        contents, last = f"{resource.uid:.8}/{resource.revision}/{digest}", self.changes.get(resource.key)
        change = Change(resource, contents, now, now)
        if last and last.contents == contents:
            change.seen_at, change.burst_began = last.seen_at, last.burst_began
        elif last and not last.is_quiet:
            change.burst_began = last.burst_began
        change.is_quiet = now >= min(change.seen_at + self._quiet, change.burst_began + _LONGEST_BURST * self._quiet)
        return change

    async def _add_outdated(self, change: Change) -> None:
        resource = change.resource
        async for group, pods in self._usages.outdated(resource):
            created = {name: group.created[name] for name in pods}
            if self._follows(group, resource) and (due := await self._due_for(group, created)):
                # An annotation has no say in other namespaces.
                _add_change(due, change, created, may_hold_others=resource.spec.restart == "OnChange")

    def _follows(self, group: PodGroup, resource: Resource) -> bool:
        annotation, got = group.summary.restart, (self._state.catalog.get(key) for key, _ in group.summary.got)
        is_asked = self._on_change and restarts_for(resource, annotation)
        return is_asked or follows_another_domain(resource, annotation, filter(None, got))

    async def _add_missed(self, change: Change) -> None:
        resource, origin = change.resource, str(change.resource.origin)
        async for group, pods in self._missed.just_missed(resource):
            if restarts_for(resource, group.summary.restart) and (due := await self._due_for(group, pods)):
                due.changes[origin], due.missed[origin] = change, max(due.missed.get(origin, 0), *pods.values())
                due.pods |= pods

    async def _add_certificates(self, change: Change) -> None:
        identity, present = change.resource, PresentContents.of(change.resource)
        async for group, pods in paced(self._certificates.of(identity.key) if self._certificates else ()):
            created, among = {each.name: each.started.created for each in pods}, None
            if policy_for(identity, group.summary.restart) == "Never":
                among = self._found.left[_NEVER]
            elif not self._usages.serves(identity, group.summary.namespace):
                among = self._found.left[_NOT_SERVED]
            if due := await self._due_for(group, created, among):
                faults = [fault for each in pods for fault in each.faults if not fault.is_of_age]
                due.certificates += pods
                due.tags.update(*(each.tags for each in set(faults)))
                due.pods |= created
                # An edit of the identity may be a mistake, so a rollout that it makes fail stops the others.
                if any(each.kind == "other-subject" for each in faults) and started_otherwise(
                    group, identity.key, present
                ):
                    _add_change(due, change, created, may_hold_others=True)

    async def _due_for(
        self, group: PodGroup, pods: Iterable[str], among: dict[WorkloadRef, Due] | None = None
    ) -> Due | None:
        """Bare pods have no workload, so one of each group stands for the rest."""
        namespace, direct = group.summary.namespace, group.owner_of(min(pods))
        owner: Owner | None = direct
        if direct.kind == "ReplicaSet":
            owner = await self._read(namespace, direct, lambda: top_owner(self._state.client, namespace, direct))
        if owner is None:
            return None
        workload = WorkloadRef(namespace, owner.api_version, owner.kind, owner.name)
        return (self._found.due if among is None else among).setdefault(workload, Due(workload, uid=owner.uid))

    async def _read(self, namespace: str, about: Hashable, read: Callable[[], Awaitable[T]]) -> T | None:
        """Reads once, for as long as each pass asks again. Returns None if a later pass will."""
        key = namespace, about
        if key in self._earlier_answers:
            self._answers[key] = self._earlier_answers[key]
        elif key not in self._answers and self._reads[namespace] < _READS_PER_NAMESPACE:
            self._reads[namespace] += 1
            with suppress(ApiError):
                self._answers[key] = await read()
        if key not in self._answers:
            self._found.unfinished.add(namespace)
        return self._answers.get(key)


def _add_change(due: Due, change: Change, pods: dict[str, int], may_hold_others: bool) -> None:
    """A record on a pod that came after the change may be forged, so it has no say in other namespaces."""
    origin = str(change.resource.origin)
    due.changes[origin] = change
    due.pods |= pods
    if may_hold_others and min(pods.values()) <= change.seen_at and not change.resource.key.namespace:
        due.holds_others.add(origin)
