"""Keeps a generated ConfigMap or Secret in each of many namespaces, and writes only when one is wrong."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from webhook.kube.apis import Api
from webhook.kube.errors import ApiError, NotPermitted, WebhookFailed
from webhook.kube.pace import backoff, paced
from webhook.resources.core import DataObject, Metadata, Object
from webhook.resources.generated import Belonging, CopyOf, TargetOf, belongs_to, keeping_its_anchor, may_be_written_for
from webhook.resources.kinds import Key
from webhook.resources.status import REMEDIES, NotReady, Reason
from webhook.runtime.controller import Runtime
from webhook.runtime.desired import DesiredObject, Need, Write
from webhook.runtime.holdings import Holdings, Verified
from webhook.runtime.observer import Observer
from webhook.runtime.slots import CONCURRENT_WRITES, Overdue, WriteSlots
from webhook.runtime.writer import Files
from webhook.state.changes import Signal
from webhook.state.data import ObjectRef

# One conflict among a thousand copies should not turn Ready false, so a write gets a few tries before the queue's.
_RETRIES, _LONGEST_PAUSE = 2, 5


@dataclass
class Outcome:
    """What became of one object's writes, by namespace."""

    synced: set[str] = field(default_factory=set)
    refused: dict[str, NotReady] = field(default_factory=dict)
    unserved: dict[str, str] = field(default_factory=dict)  # refused, and with no older copy to fall back on
    behind: set[str] = field(default_factory=set)  # not written, for whatever cause, and with an older copy
    error: ApiError | None = None  # one that a retry may cure


class Publisher:
    """Writes for every OwnerController, so that all of them share one limit on writes.

    It never touches an object that we did not make, and one namespace's failure never stops the work in another.
    """

    def __init__(self, runtime: Runtime, observer: Observer, holdings: Holdings, slots: WriteSlots) -> None:
        self._client, self._writer, self._clock = runtime.state.client, runtime.writer, runtime.clock
        self._observer, self._holdings, self._slots = observer, holdings, slots
        self._hanging: set[str] = set()  # namespaces where a write has used up its tries, and none has passed since
        self.rewritten = Signal[tuple[Key, ObjectRef]]()

    async def publish(
        self,
        key: Key,
        desired: DesiredObject,
        outcome: Outcome,
        failing: Collection[str] = (),
        only: Iterable[str] | None = None,
    ) -> None:
        """Adds to `outcome`, since an object's files may differ between namespaces.

        `failing` are those that the status names, so that a new leader need not find out again whose writes hang.
        """
        writes = count()

        async def publish_in(namespace: str) -> None:
            await self._publish_one(key, desired, desired.ref_in(namespace), outcome, namespace in failing, writes)

        await _a_few_at_once(publish_in, desired.namespaces if only is None else only)

    async def survey(
        self, key: Key, desired: DesiredObject, outcome: Outcome, failing: Collection[str] = ()
    ) -> list[Write]:
        """Finds what `publish` would write, and writes nothing. The other namespaces are added to `outcome`."""
        writes = []

        async def look_in(namespace: str) -> None:
            ref, results = desired.ref_in(namespace), self._holdings.of(key)
            may_have_failed = namespace in failing and ref not in results.verified  # under the last leader
            if write := await self._holdings.needed(key, desired, ref):
                is_retry = may_have_failed and write.need is Need.UPDATE
                writes.append(write._replace(need=Need.REPAIR) if is_retry else write)
            else:
                outcome.synced.add(namespace)

        await _a_few_at_once(look_in, desired.namespaces)
        return writes

    async def _publish_one(
        self,
        key: Key,
        desired: DesiredObject,
        ref: ObjectRef,
        outcome: Outcome,
        was_failing: bool,
        writes: Iterator[int],
    ) -> None:
        """`writes` numbers those of one `publish`."""
        results, wanted = self._holdings.of(key), desired.version_in(ref.namespace)
        try:
            seen = await self._observer.follow(key, ref)
            version, right_for, *_ = results.verified.get(ref, ("", ""))
            is_untouched = seen is not None and seen.version == version  # so it needs no read
            if not is_untouched or right_for != wanted:
                is_replaced_whole = seen and not seen.is_annotated and not desired.keeps_other_keys
                may_lose_anchor = ref.kind == "Secret" and not isinstance(desired.owner, CopyOf)
                known = version if is_untouched and is_replaced_whole and not may_lose_anchor else None
                is_one_of_many = next(writes) >= CONCURRENT_WRITES
                await self._slots.run(ref.namespace, partial(self._write, key, desired, ref, known), is_one_of_many)
            outcome.synced.add(ref.namespace)
            return
        except (NotReady, ApiError) as error:
            failure = error
        has_copy = self._observer.has_copy(key, ref)
        # The write may have been for its owner alone, or have waited for another's in that namespace.
        right = await self._with_right_files(key, desired, ref) if has_copy else None
        if right and not right.immutable and belongs_to(desired.owner, right.metadata):
            results.verified[ref] = Verified(right.metadata.resource_version, wanted, desired.holding)
            results.unfinished.discard(ref)
            outcome.synced.add(ref.namespace)
            return
        if isinstance(failure, Overdue) and ref in results.refused:
            failure = NotReady(*results.refused[ref])  # a refusal that is always slow
        if isinstance(failure, NotReady):
            outcome.refused[ref.namespace] = failure
        elif isinstance(failure, Overdue) and ref.namespace and (was_failing or ref.namespace in self._hanging):
            # One slow write may be the API server's doing. Writes that always hang are that namespace's.
            outcome.refused[ref.namespace] = NotReady(Reason.WRITE_REFUSED, str(failure))
        elif isinstance(failure, WebhookFailed) and ref.namespace:
            why = f"{ref} cannot be written: an admission webhook fails, with status {failure.status}."
            outcome.refused[ref.namespace] = NotReady(Reason.WRITE_REFUSED, why)
        else:
            outcome.error = failure
        if has_copy and not right:
            outcome.behind.add(ref.namespace)
        elif not has_copy and isinstance(failure, NotReady):
            outcome.unserved[ref.namespace] = failure.reason

    async def _with_right_files(self, key: Key, desired: DesiredObject, ref: ObjectRef) -> DataObject | None:
        """Returns the object if its pods get all that they should. No tenant's webhook can hold up a read."""
        with suppress(NotReady, ApiError):
            found = await self._observer.read(key, ref)
            if found and desired.is_met_by(found.contents(ref.kind)):
                return found
        return None

    async def _write(self, key: Key, desired: DesiredObject, ref: ObjectRef, known_version: str | None) -> None:
        results = self._holdings.of(key)
        results.verified.pop(ref, None)
        results.unfinished.add(ref)
        try:
            version = await self._with_retries(key, desired, ref, known_version)
        except NotReady as problem:
            results.refused[ref] = problem.reason, str(problem)
            raise
        except ApiError as error:
            if error.status == 500:  # which is the answer once an admission webhook has timed out
                self._hanging.add(ref.namespace)
            raise
        self._hanging.discard(ref.namespace)
        results.verified[ref] = Verified(version, desired.version_in(ref.namespace), desired.holding)
        results.unfinished.discard(ref)
        results.refused.pop(ref, None)

    async def _with_retries(self, key: Key, desired: DesiredObject, ref: ObjectRef, known_version: str | None) -> str:
        failures = 0
        while True:
            try:
                if known_version and not failures:
                    return await self._rewrite(
                        key, ref, desired.files, desired.owner, Metadata(resource_version=known_version)
                    )
                return await self._compare_and_write(key, desired, ref)
            except ApiError as error:
                if isinstance(error, NotPermitted) and ref.namespace:  # which is no fault of that namespace
                    raise NotReady(Reason.FAILING, f"{error} Restore the webhook's permissions.") from error
                if not error.is_transient and error.status != 404:  # which is a copy or namespace that just went
                    remedy = f" {REMEDIES[Reason.WRITE_REFUSED]}" if ref.kind == "Secret" else ""
                    raise NotReady(Reason.WRITE_REFUSED, f"{error}{remedy}") from error
                if failures == _RETRIES:
                    raise
                await self._clock.sleep(max(min(error.retry_after, _LONGEST_PAUSE), backoff(failures, _LONGEST_PAUSE)))
                failures += 1

    async def _compare_and_write(self, key: Key, desired: DesiredObject, ref: ObjectRef) -> str:
        if (existing := await self._observer.read(key, ref)) is None:
            is_only_a_mark = desired.keeps_other_keys and not desired.files
            return "" if is_only_a_mark else await self._writer.put(ref, desired.files, desired.owner)
        metadata, contents = existing.metadata, existing.contents(ref.kind)
        if not may_be_written_for(key, metadata):
            raise _held_by_another(ref) if metadata.is_target else name_taken(ref)
        files, owner = desired.files_over(contents), keeping_its_anchor(desired.owner, metadata)
        if isinstance(owner, TargetOf) and metadata.controller is None and await self._is_going(owner):
            return metadata.resource_version  # `--cascade=orphan` has freed it, and an owner would take it along
        if desired.is_met_by(contents) and not existing.immutable:
            if belongs_to(owner, metadata):
                return metadata.resource_version
            return await self._writer.put(ref, files, owner, metadata)
        if existing.immutable and metadata.deletion_timestamp:
            raise NotReady(Reason.WRITE_REFUSED, f"{ref} is immutable, and a finalizer keeps it.")
        if existing.immutable:
            await self._writer.delete(ref, metadata.resource_version)
            metadata.resource_version = ""
        return await self._rewrite(key, ref, files, owner, metadata)

    async def _is_going(self, bundle: TargetOf) -> bool:
        """Our watch of bundles may be behind that of their targets."""
        kind, namespace, name = bundle.key
        found = await self._client.find(Api.of(kind).path(namespace, name), Object)
        return found is None or found.metadata.uid != bundle.uid or bool(found.metadata.deletion_timestamp)

    async def _rewrite(self, key: Key, ref: ObjectRef, files: Files, owner: Belonging, over: Metadata) -> str:
        version = await self._writer.put(ref, files, owner, over)
        self.rewritten.send((key, ref))
        return version


async def _a_few_at_once(work: Callable[[str], Awaitable[None]], namespaces: Iterable[str]) -> None:
    remaining = iter(namespaces)

    async def worker() -> None:
        async for namespace in paced(remaining):
            await work(namespace)

    # A TaskGroup would turn our cancellation into a worker's error, and the controller would outlive its term.
    for result in await asyncio.gather(*(worker() for _ in range(CONCURRENT_WRITES)), return_exceptions=True):
        if result:
            raise result


def name_taken(ref: ObjectRef) -> NotReady:
    return NotReady(Reason.NAME_TAKEN, f"{ref} is not ours. {REMEDIES[Reason.NAME_TAKEN]}")


def _held_by_another(ref: ObjectRef) -> NotReady:
    return NotReady(Reason.NAME_TAKEN, f"{ref} is another bundle's target. Give one of the two another name.")
