"""Carries out a bundle's writes in the order, and at the pace, that its plan gives."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import groupby

from webhook.bundles.builder import history_name
from webhook.controllers.bundles.pacing.allowance import Allowance
from webhook.controllers.bundles.pacing.plan import Plan, growth, plan, size
from webhook.controllers.bundles.pacing.record import Accounts
from webhook.kube.errors import ApiError
from webhook.kube.pace import paced
from webhook.resources.kinds import CLUSTER_CA_BUNDLE, Key
from webhook.resources.status import NotReady
from webhook.runtime.desired import Need, Write
from webhook.runtime.manager import Manager
from webhook.runtime.owner import Desired, Written
from webhook.runtime.slots import start_in
from webhook.state.data import ObjectRef

log = logging.getLogger(__name__)

FEW = 16  # writes, which are over before their order could matter to a pod
_SAVE_SECONDS = 1
_BEFORE_RUSH_SECONDS = 0.1  # by when most rounds are over. It also limits a tenant who keeps deleting its copy


@dataclass
class _Round:
    """One reconcile, which in a large cluster takes a minute."""

    desired: Desired = field(default_factory=Desired)
    unpaid: dict[ObjectRef, int] = field(default_factory=dict)  # what each write of its turn replaces
    rushed: set[ObjectRef] = field(default_factory=set)  # written meanwhile, from a newer look at the cluster
    should_look: asyncio.Event = field(default_factory=asyncio.Event)
    rushing: asyncio.Task[None] | None = None
    is_over: bool = False


class Pacer:
    """Writes for BundleController. A change waits for room in etcd, and a copy that is needed waits for nothing.

    A key has one reconcile at a time. So a copy that comes to be needed during a long one is rushed beside it, from
    what `desire` gives at that moment. `awaited` names the namespaces that have a pod of a bundle's present revision.
    """

    def __init__(
        self,
        manager: Manager,
        desire: Callable[[Key], Awaitable[Desired]],
        awaited: Callable[[Key], Awaitable[Container[str]]],
    ) -> None:
        self._manager, self._publisher, self._clock = manager, manager.publisher, manager.clock
        self._holdings, self._desire, self._awaited = manager.holdings, desire, awaited
        self.allowance, self._accounts = Allowance(manager.state.features.etcd_quota), manager.start(Accounts(manager))
        self._is_restored = self._is_saving = False
        self._rounds: dict[Key, _Round] = {}
        self.held: set[Key] = set()  # those with writes that wait or are refused
        self._publisher.rewritten.subscribe(lambda written: self._pay(*written))
        manager.observer.gone.subscribe(lambda gone: self._copy_went(*gone))
        manager.state.changes.namespace.subscribe(lambda _: self.hurry(*self._rounds))

    @asynccontextmanager
    async def round(self, key: Key) -> AsyncIterator[None]:
        """Goes around the whole reconcile, since a namespace may appear at any point of it."""
        current = self._rounds[key] = _Round()
        try:
            yield
        finally:
            del self._rounds[key]
            current.is_over = True
            current.should_look.set()
            if not key.namespace and 0 < (left := self._holdings.stored_by(key)) < self.allowance.stored_by(key):
                self.allowance.note_deleted(key, left, self._clock.time())
                self._save_soon()
        if current.rushing:
            await current.rushing

    def hurry(self, *keys: Key) -> None:
        """Has those that are in the middle of their writes look for copies that are needed now."""
        for key in keys:
            if current := self._rounds.get(key):
                current.should_look.set()

    async def write(self, key: Key, desired: Desired, written: Written, failing: Collection[str]) -> Plan:
        """Adds to `written`, and returns the plan, which tells what was left unwritten."""
        self.held.discard(key)
        await self._restore()
        if not desired.objects:
            self.allowance.wait(key, 0)
            return Plan()
        current = self._rounds[key]
        current.desired = desired
        if not key.namespace:
            current.rushing = start_in(self._manager.tasks, self._keep_rushing(key, current))
        if not self._holdings.stored_by(key) and desired.count > FEW:
            self.hurry(key)  # A new leader has every copy to read, which those that are missing must not wait for.
        return await self._carry_out(key, current, written, failing)

    async def _carry_out(self, key: Key, current: _Round, written: Written, failing: Collection[str]) -> Plan:
        writes: list[Write] = []
        for each in current.desired.objects:
            writes += await self._publisher.survey(key, each, written.outcome_of(each), failing)
        awaited = await self._awaited(key) if writes else ()
        if not key.namespace:
            self._note_deleted_bundles(key)
            self.allowance.note_stored(key, self._holdings.stored_by(key))
        made, room = self._plan(key, writes, awaited), self.allowance
        going, replaced = made.first + made.free + made.turn, sum(each.replaces for each in made.turn)
        for write in made.later:
            written.outcome_of(write.desired).synced.add(write.ref.namespace)
        if made.waiting or made.refused:
            self.held.add(key)
        if current.desired.commit and not made.puts_off(history_name(key)):
            current.desired.commit()
        room.begin(key, replaced, growth(going))
        room.wait(key, size(made.waiting))
        current.unpaid = {each.ref: each.replaces for each in made.turn if each.replaces}
        try:
            refs = {each.ref for each in going}
            in_order = going if len(going) > FEW else [each for each in writes if each.ref in refs]
            await self._publish(key, in_order, written, failing, current.rushed)
        finally:
            for ref in list(current.unpaid):  # A write that failed may have arrived, and its retries are free.
                self._pay(key, ref)
            if not key.namespace:
                room.note_stored(key, self._holdings.stored_by(key))
                room.finish(key, replaced, self._clock.time())
                self._save_soon()
        return made

    def _plan(self, key: Key, writes: Sequence[Write], awaited: Container[str]) -> Plan:
        return plan(key, writes, awaited, self._manager.state.webhook_namespace, self.allowance, self._clock.time())

    async def _publish(
        self, key: Key, writes: Sequence[Write], written: Written, failing: Collection[str], done: Container[ObjectRef]
    ) -> None:
        def undone(alike: Iterable[Write]) -> Iterator[str]:
            for write in alike:
                if write.ref in done:
                    written.outcome_of(write.desired).synced.add(write.ref.namespace)
                else:
                    yield write.ref.namespace

        for _, group in groupby(writes, key=lambda each: id(each.desired)):
            desired = (alike := list(group))[0].desired
            await self._publisher.publish(key, desired, written.outcome_of(desired), failing, undone(alike))

    async def _keep_rushing(self, key: Key, current: _Round) -> None:
        while await current.should_look.wait() and not current.is_over:
            await asyncio.sleep(_BEFORE_RUSH_SECONDS)
            if current.is_over:
                return
            current.should_look.clear()
            try:
                await self._rush(key, current)
            except Exception as error:  # which the key's next reconcile will meet too, and report
                is_expected = isinstance(error, ApiError | NotReady)
                log.info("cannot write ahead", extra={"object": str(key), "error": error}, exc_info=not is_expected)

    async def _rush(self, key: Key, current: _Round) -> None:
        desired, awaited = await self._desire(key), await self._awaited(key)
        lacking = [write for each in desired.objects for write in await self._holdings.lacking(key, each)]
        if len(lacking) > FEW:  # The round is still making them, and only the newcomers need to pass it.
            known = {name for each in current.desired.objects for name in each.namespaces}
            lacking = [x async for x in paced(lacking) if x.ref.namespace in awaited or x.ref.namespace not in known]
        made, written = self._plan(key, lacking, awaited), Written()
        needed = made.first + [each for each in made.free if each.need is not Need.UPDATE]
        new = (each for each in needed if each.need is not Need.REPAIR)
        self.allowance.note_stored(key, self.allowance.stored_by(key) + growth(new))
        for write in needed:  # or the round would take it for a leftover
            current.desired.keep(write.ref.kind, write.ref.name, [write.ref.namespace])
        await self._publish(key, needed, written, (), ())
        current.rushed.update(x.ref for x in needed if x.ref.namespace in written.outcome_of(x.desired).synced)

    def _pay(self, key: Key, ref: ObjectRef) -> None:
        """As each write is made, so that a leader that dies half-way leaves the right sum."""
        if (current := self._rounds.get(key)) and (replaced := current.unpaid.pop(ref, 0)):
            self.allowance.spend(key, replaced, self._clock.time())
            self._save_soon()

    def _copy_went(self, key: Key, ref: ObjectRef) -> None:
        if self._holdings.is_known_to_have(key, ref, ()):  # and so was not pruned
            self.hurry(key)
        if self.allowance.stored_by(key):
            self._save_soon()

    def _note_deleted_bundles(self, surveyed: Key | None = None) -> None:
        """Finds those that have no object left. One that is in the middle of its first writes may show none yet."""
        for key in (Key(CLUSTER_CA_BUNDLE, "", name) for name in self.allowance.bundles):
            is_writing = key != surveyed and key in self._rounds and self._rounds[key].desired.objects
            if not is_writing and not self._manager.observer.has_made_any(key):
                self.allowance.note_deleted(key, 0, self._clock.time())

    async def _restore(self) -> None:
        await self._accounts.is_loaded.wait()
        if not self._is_restored:
            self._is_restored = True
            self._accounts.restore(self.allowance)
            self.allowance.tidy(self._clock.time())

    def _save_soon(self) -> None:
        if self._is_restored and not self._is_saving:
            self._is_saving = True
            self._clock.call_later(_SAVE_SECONDS, self._save)

    def _save(self) -> None:
        self._is_saving = False
        self._note_deleted_bundles()
        self.allowance.tidy(self._clock.time())
        self._accounts.keep(self.allowance)
