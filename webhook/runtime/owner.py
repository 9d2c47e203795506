"""The usual kind of controller: it says what should exist for a key, and the runtime makes it so."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

from webhook.kube.errors import ApiError
from webhook.kube.pace import paced
from webhook.resources.core import DataKind
from webhook.resources.generated import TargetOf
from webhook.resources.kinds import Key, Kind, Resource
from webhook.resources.status import NotReady, Reason
from webhook.resources.text import quote, some
from webhook.runtime.controller import Controller
from webhook.runtime.desired import DesiredObject
from webhook.runtime.manager import Manager
from webhook.runtime.publisher import Outcome
from webhook.runtime.queue import LONGEST_BACKOFF
from webhook.runtime.slots import Overdue
from webhook.runtime.status import StatusUpdate
from webhook.state.data import ObjectRef

_TRIED_AGAIN = Reason.WRITE_REFUSED, Reason.FAILING  # nothing tells us when they pass


@dataclass
class Written:
    """What became of the writes and deletions of one reconcile."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by the object's name
    targets: dict[tuple[str, str], Outcome] = field(default_factory=dict)  # by kind and name
    pruned: Outcome = field(default_factory=Outcome)

    def outcome_of(self, desired: DesiredObject) -> Outcome:
        """A bundle's targets are kept apart, since no pod that we admit is the worse for their failure."""
        if isinstance(desired.owner, TargetOf):
            return self.targets.setdefault((desired.kind, desired.name), Outcome())
        return self.outcomes.setdefault(desired.name, Outcome())

    @property
    def refused(self) -> dict[str, NotReady]:
        return {namespace: why for outcome in self.outcomes.values() for namespace, why in outcome.refused.items()}

    @property
    def error(self) -> ApiError | None:
        """Of a write. A leftover that will not go harms no pod, and anyone can plant one."""
        return next((each.error for each in (*self.outcomes.values(), *self.targets.values()) if each.error), None)

    @property
    def is_worth_retrying(self) -> bool:
        outcomes = *self.outcomes.values(), *self.targets.values(), self.pruned
        return any(why.reason in _TRIED_AGAIN for each in outcomes for why in each.refused.values())


@dataclass
class Desired:
    """What should exist for one key, and what to say of it afterwards."""

    objects: list[DesiredObject] = field(default_factory=list)  # in the order of writing
    kept: Collection[ObjectRef] | None = ()  # the key's other objects are deleted. None: all stay
    optional: list[DesiredObject] = field(default_factory=list)  # written last. A failure is no news
    report: Callable[[Written], StatusUpdate] | None = None
    commit: Callable[[], None] | None = None  # for a `write` that may put a change off, to call when it does not
    again_in: float | None = None  # seconds until time alone changes it
    changing: Resource | None = None  # its contents are about to

    @property
    def count(self) -> int:
        """How many objects should exist, over all namespaces."""
        return sum(len(each.namespaces) for each in self.objects)

    def keep(self, kind: DataKind, name: str, namespaces: Iterable[str]) -> None:
        """Lets those objects stay, even when there is nothing to write to them."""
        if self.kept is not None:
            self.kept = [*self.kept, *(ObjectRef(kind, namespace, name) for namespace in namespaces)]


class OwnerController(Controller[Key]):
    """Keeps the ConfigMaps, Secrets or ClusterTrustBundles that we generate for the objects of some kinds.

    A subclass only reads, through `observer`, and says what it desires. This class writes, prunes and sets the
    status, in that order. A key is reconciled again when anything that it read or wrote is changed.
    """

    kinds: ClassVar[tuple[Kind, ...]]

    def __init__(self, manager: Manager) -> None:
        super().__init__(manager)
        self.observer, self.statuses = manager.observer, manager.statuses
        self._publisher, self._pruner = manager.publisher, manager.pruner
        manager.owners.update(dict.fromkeys(self.kinds, self))

    @abstractmethod
    async def desire(self, key: Key) -> Desired: ...

    def may_own(self, key: Key, ref: ObjectRef) -> bool:
        """Whether we could have generated an object of this name for the key. Anyone can forge its label and owner."""
        return ref.name == key.generated_name

    def lane_of(self, key: Key) -> Hashable:
        return key.namespace or key

    async def reconcile(self, key: Key) -> float | None:
        try:
            written = await self._carry_out(key)
        except Exception as error:
            if self.queue.is_failing(key) and (resource := self.state.catalog.get(key)):
                with suppress(ApiError):
                    await self.statuses.write(StatusUpdate(resource, self.statuses.last(resource), _failing(error)))
            raise
        if failure := written.error or written.pruned.error:
            raise failure
        return LONGEST_BACKOFF if written.is_worth_retrying else None

    async def write(self, key: Key, desired: Desired, written: Written, failing: Collection[str]) -> None:
        """Writes the objects in their order. A kind whose objects are large or many may do better."""
        for each in desired.objects:
            await self._publisher.publish(key, each, written.outcome_of(each), failing)

    async def _carry_out(self, key: Key) -> Written:
        await self.observer.unfollow(key)  # `desire` follows again what it still needs
        desired = await self.desire(key)
        if desired.again_in is not None:
            self.queue.add_after(key, desired.again_in)  # now, so that a write that fails cannot put it off
        if desired.changing:
            with suppress(ApiError):  # the copies matter more
                await self.statuses.announce_change(desired.changing)
        written, resource = Written(), self.state.catalog.get(key)
        await self.write(key, desired, written, (resource and self.statuses.last(resource).failures) or ())
        for each in desired.optional:
            await self._publisher.publish(key, each, Outcome())
        if desired.kept is not None:
            keep = {each.ref_in(name) for each in desired.objects async for name in paced(each.namespaces)}
            written.pruned = await self._pruner.prune(key, keep.union(desired.kept))
        if desired.report:
            await self.statuses.write(desired.report(written))
        return written


def summary(refused: Mapping[str, NotReady], error: ApiError | None) -> NotReady | None:
    """Names one problem for all namespaces. People switch CA or key once it is Ready, so no copy may be behind."""
    if refused:
        first, *others = sorted(refused)
        also = f" Also failing: {some(map(quote, others))}." if others else ""
        return NotReady(refused[first].reason, f"{refused[first]}{also}")
    if error is None:
        return None
    retrying = f"A write to the API server got {_answer(error)}, and will be tried again."
    return NotReady(Reason.WRITE_REFUSED, str(error) if isinstance(error, Overdue) else retrying)


def _failing(error: Exception) -> NotReady:
    cause = (
        f"a request to the API server got {_answer(error)}" if isinstance(error, ApiError) else "of an internal error"
    )
    return NotReady(Reason.FAILING, f"Its controller keeps failing, because {cause}. The leader's log has more.")


def _answer(error: ApiError) -> str:
    return f"status {error.status}" if error.status else "no answer"
