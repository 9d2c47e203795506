"""Keeps each issued Secret right for as long as a pod mounts it."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from webhook import metrics
from webhook.controllers.events import Events
from webhook.controllers.issuer.account_ledger import AccountLedger
from webhook.controllers.issuer.doubts import DOUBT_SECONDS
from webhook.controllers.issuer.mounts import Mounts
from webhook.controllers.issuer.retirement import Retirement
from webhook.controllers.issuer.secrets import IssuedSecrets, Overtaken
from webhook.controllers.issuer.wanted import Need, Wanted
from webhook.issuer.orders import Due
from webhook.issuer.workload import OVERDUE_AT
from webhook.kube.errors import ApiError
from webhook.kube.pace import paced, rest_until
from webhook.kube.watch import Name
from webhook.resources import names
from webhook.resources.kinds import CLUSTER_IDENTITY, Resource, issued_spec
from webhook.resources.status import NotReady, Reason
from webhook.resources.text import quote
from webhook.runtime.controller import Controller
from webhook.runtime.manager import Manager
from webhook.runtime.slots import WriteSlots
from webhook.state.services import too_many_services
from webhook.workloads.running import RunningPods

_SWEEP_SECONDS, _SWEEP_SECONDS_IF_BEHIND = 30, 2
# Every Secret is held against its entry once in a third of the shortest lifetime, ten in a second.
_CHECK_SECONDS, _CHECK_PAUSE = 1200, 0.1
_FIRST_LOOK_SECONDS = 1
_LASTING_SECONDS = 5  # a shorter refusal may pass by itself, as when a policy is late to see a label
_PODS_SECONDS = 30  # without a picture of the pods by then, every Secret counts as mounted
_ALL = ""  # in place of a Secret's name

_Signer = tuple[str, tuple[str, ...], str]  # its root, the published roots, and its edition


@dataclass
class Deliveries:
    """The issued Secrets that pods mount, as the last sweep found them. Each set holds namespaces."""

    identities: frozenset[tuple[str, int]] = frozenset()  # the UIDs and generations that this answers for
    ca: _Signer | None = None  # and the CA, unless it could not sign
    behind: set[str] = field(default_factory=set)  # with one that is on its way, or yet to be checked
    untried: set[str] = field(default_factory=set)  # with such a one before any that is refused
    unfit: set[str] = field(default_factory=set)  # with one that pods should not start with
    stale: set[str] = field(default_factory=set)  # with one that is from another CA, or has other roots
    # Why one cannot be written, by identity and then by namespace.
    refused: dict[str, dict[str, tuple[Reason, str]]] = field(default_factory=dict)
    problem: str | None = None  # why none can


class _Refusal(NamedTuple):
    reason: Reason
    message: str
    since: float


class Renewals(Controller[Name | None]):
    """Writes each Secret that the ledger shows to be missing, old or wrong for its pods, and retires the rest.

    Its keys are Secrets, and None for a sweep over all of them. A sweep is cheaper than a timer for each, and a leader
    that has just begun needs no more.

    Others write these Secrets too. So each entry is checked against its Secret's version, by a dry run: when a term
    begins, when an identity or the CA changes, after a write that failed, when we hear of an edit, and now and then.
    """

    name, first_keys = "issuer", (None,)
    turn_seconds = 0.2  # so that a namespace's Secrets are written together, and share a write of its ledger

    def __init__(self, manager: Manager, secrets: IssuedSecrets, pods: RunningPods, events: Events) -> None:
        super().__init__(manager)
        self.ca, self.ledger, self.deliveries = secrets.ca, secrets.ledger, Deliveries()
        self._secrets, self._events, self._slots = secrets, events, WriteSlots(manager.tasks)
        self._mounts = manager.start(Mounts(manager, pods, self.ledger, self.queue.add))
        self._account_ledger = manager.start(AccountLedger(manager))
        self._retirement = Retirement(secrets, self._mounts, self._account_ledger)
        self._wanted = Wanted(secrets, self._mounts, self._retirement)
        self._refusals: dict[Name, _Refusal] = {}
        self._in_doubt: set[Name] = set()  # to be checked before a new spec is called Ready
        self._to_check: set[Name] = set()  # only because it is their turn
        self._checked_at, self._rested_at = self.clock.monotonic(), 0.0
        changes = self.state.changes
        changes.issued_secret.subscribe(self.queue.add)
        for signal in changes.account, changes.service:
            signal.subscribe(lambda name: self.queue.add((name[0], _ALL)))
        changes.namespace.subscribe(lambda _: self._sweep_soon())
        changes.resource.subscribe(lambda key: self._sweep_soon() if key.kind is CLUSTER_IDENTITY else None)

    def has_swept(self, identity: Resource) -> bool:
        """Whether `deliveries` speaks of this version of the identity, and of the present CA."""
        swept = self.deliveries
        return swept.ca == self._signer() and (identity.uid, identity.generation) in swept.identities

    def lane_of(self, name: Name | None) -> str | None:
        return name[0] if name else None

    async def run(self) -> None:
        await self._account_ledger.is_loaded.wait()
        await rest_until(self._mounts.pods.synced, _PODS_SECONDS)
        try:
            await super().run()
        finally:
            metrics.ISSUER_OVERDUE.samples = tuple

    async def reconcile(self, name: Name | None) -> float | None:
        if name is None:
            return await self._sweep()
        if name[1] == _ALL:
            self.queue.add(*((name[0], secret) for secret in self.ledger.within(name[0])))
            return None
        need, entry = self._wanted.need_of(name), self.ledger.get(name)
        # Someone is about to delete or edit it. The checks thin out until that has happened or been refused.
        doubted_for = self.clock.time() - entry.doubted_at if entry and need else inf
        if _FIRST_LOOK_SECONDS <= doubted_for <= 2 * DOUBT_SECONDS:
            self._to_check.add(name)
        try:
            if need is None and self._may_retire(name):
                await self._slots.run(name[0], partial(self._retire, name))
            elif need and (need.due or name in self._in_doubt or name in self._to_check):
                await self._slots.run(name[0], partial(self._bring_up_to_date, name))
        except Overtaken as overtaken:
            return overtaken.retry_after
        if need:
            self._tell_of_names_left_out(need)
        self._in_doubt.discard(name)
        self._to_check.discard(name)
        has_failed = self._refusals.pop(name, None) or self.queue.is_failing(name)
        # To take back a report, or so that Ready comes with the last write.
        if has_failed or (self.queue.is_empty and self.deliveries.behind):
            self._sweep_soon()
        return max(_FIRST_LOOK_SECONDS, doubted_for) if doubted_for < DOUBT_SECONDS else None

    def _may_retire(self, name: Name) -> bool:
        if name[0] not in self.state.namespaces and self.ledger.get(name):
            return True  # its Secret has gone with it, unless our cache is behind
        pods = self._mounts.pods
        if self._mounts.of(name) or not pods.is_following:
            return False
        if not pods.is_current or (self._retirement.account_entry(name) and not self._mounts.has_listed(name[0])):
            self._mounts.queue.add(name[0])  # it may have pods that we have not heard of
        return self._retirement.note_unused(name)

    async def _retire(self, name: Name) -> None:
        if name[0] not in self.state.namespaces:
            if await self.state.read_namespace(name[0]) is None:
                self.ledger.put(name, None)
            return
        async with self._secrets.lock(name):
            if self._may_retire(name):
                await self._retirement.retire(name)

    async def _bring_up_to_date(self, name: Name) -> None:
        self._in_doubt.add(name)  # a write that gets no answer may have been made
        try:
            async with self._secrets.lock(name):
                await self._write_if_due(name)
        except NotReady as problem:
            if name not in self._refusals:
                self._sweep_soon()
            since = self._refusals[name].since if name in self._refusals else self.clock.monotonic()
            self._refusals[name] = _Refusal(problem.reason, str(problem), since)
            raise

    async def _write_if_due(self, name: Name) -> None:
        if (need := self._wanted.need_of(name)) is None:
            return
        entry, due = self.ledger.get(name), need.due
        if not due and entry and not await self._secrets.is_as_written(name, entry):
            due = Due.DAMAGED
        if due and (authority := self.ca.authority):
            written = await self._secrets.write(need.order, authority, due, entry)
            self.ledger.put(name, replace(written, orphaned_at=entry.orphaned_at if entry else 0))

    def _tell_of_names_left_out(self, need: Need) -> None:
        """A name that is left out changes no certificate, so this cannot wait for a write."""
        order, authority = need.order, self.ca.authority
        warnings = order.subject.as_signed_by(authority).warnings if authority else ()
        if warnings and order.secret != names.account_secret(order.account.name):
            self._events.remind(order.namespace, need.owner, "NamesLeftOut", " ".join(warnings))

    def _sweep_soon(self) -> None:
        self.queue.add_after(None, max(0.05, self._rested_at - time.monotonic()))

    async def _sweep(self) -> float:
        # The rest between two sweeps shares the processor and is no period, so it goes by the machine's own time.
        if (rest := self._rested_at - time.monotonic()) > 0:
            return rest
        issued = [each for each in self.state.catalog.within("") if issued_spec(each)]
        last, overdue = self.deliveries, Counter[str]()
        found = Deliveries(frozenset((each.uid, each.generation) for each in issued), self._signer())
        has_changed = (found.identities, found.ca) != (last.identities, last.ca)
        if is_checking := self.clock.monotonic() > self._checked_at + _CHECK_SECONDS:
            self._checked_at = self.clock.monotonic()
        if issued and (has_changed or is_checking or last.problem):
            found.problem = await self._lack_of_permission()
        started = time.monotonic()
        async for name in paced(sorted({*self.ledger, *self._mounts, *await self._retirement.account_secrets()})):
            need, entry = self._wanted.need_of(name), self.ledger.get(name)
            if entry and entry.version and entry.has_lived(OVERDUE_AT, self.clock.time()) and self._mounts.of(name):
                overdue[name[0]] += 1
            if need and has_changed:
                self._in_doubt.add(name)
            if need and (need.due or name in self._in_doubt):
                self._take_up(name, need, found)
            elif need and is_checking:
                self.queue.add_after(name, _CHECK_PAUSE * len(self._to_check))
                self._to_check.add(name)
            elif need is None and self._may_retire(name) and not self.queue.is_pending(name):
                self.queue.add(name)
            if need and name[0] in self.state.services.over_limit:
                why = Reason.OVER_LIMIT, too_many_services(name[0])
                found.refused.setdefault(need.order.identity, {}).setdefault(name[0], why)
        metrics.ISSUER_OVERDUE.samples = lambda: [((namespace,), number) for namespace, number in overdue.items()]
        rest = 2 * (time.monotonic() - started)  # however often it is asked for
        self._rested_at = time.monotonic() + rest
        if found != last:
            self.deliveries = found
            self.ca.wake_identities()
        is_busy = found.problem or found.untried
        return rest + (_SWEEP_SECONDS_IF_BEHIND if is_busy else _SWEEP_SECONDS)

    async def _lack_of_permission(self) -> str | None:
        """Asked ahead of the first pod, which would otherwise be refused under a status that is green."""
        try:
            with suppress(ApiError):
                await self._secrets.exists(("default", names.ISSUED_PREFIX + "probe"))
        except NotReady as problem:
            return str(problem)
        return None

    def _take_up(self, name: Name, need: Need, deliveries: Deliveries) -> None:
        namespace, entry = name[0], self.ledger.get(name)
        deliveries.behind.add(namespace)
        signer = entry and entry.version and (entry.certificate.root, entry.certificate.roots, entry.edition)
        if is_stale := signer and signer != deliveries.ca:
            deliveries.stale.add(namespace)
        if is_stale or need.due is Due.OUT_OF_DATE:
            deliveries.unfit.add(namespace)
        if why := self._lasting_failure(name):
            deliveries.refused.setdefault(need.order.identity, {}).setdefault(namespace, why)
            self._events.remind(namespace, need.owner, "IssuingFailed", why[1])
        elif namespace not in deliveries.refused.get(need.order.identity, ()):
            deliveries.untried.add(namespace)
        if not self.queue.is_pending(name):
            self.queue.add(name)

    def _lasting_failure(self, name: Name) -> tuple[Reason, str] | None:
        refusal, is_failing = self._refusals.get(name), self.queue.is_failing(name)
        if refusal and (is_failing or self.clock.monotonic() > refusal.since + _LASTING_SECONDS):
            return refusal.reason, refusal.message
        if is_failing:
            return Reason.WRITE_REFUSED, f"Writes of Secrets in namespace {quote(name[0])} keep failing."
        return None

    def _signer(self) -> _Signer | None:
        return (authority.root_id, authority.root_ids, authority.edition) if (authority := self.ca.authority) else None
