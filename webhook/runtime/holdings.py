"""What each generated object held when we last wrote or read it, and so which of them need a write."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.kube.errors import ApiError
from webhook.kube.pace import paced
from webhook.resources.generated import belongs_to, may_be_written_for
from webhook.resources.kinds import Key
from webhook.resources.status import NotReady, Reason
from webhook.runtime.desired import DesiredObject, Holding, Need, Write
from webhook.runtime.observer import Observer
from webhook.state.data import ObjectRef


class Verified(NamedTuple):
    """One version of an object."""

    version: str  # its resourceVersion
    right_for: str  # the version of a DesiredObject, or empty
    holding: Holding
    serves_for: str = ""  # the version of one that it needs only a conversion to match


@dataclass
class Results:
    """What became of one key's earlier writes."""

    verified: dict[ObjectRef, Verified] = field(default_factory=dict)
    unfinished: set[ObjectRef] = field(default_factory=set)  # a write has begun, and none has passed since
    refused: dict[ObjectRef, tuple[Reason, str]] = field(default_factory=dict)


class Holdings:
    """Keeps digests and no contents. An object is read again only if the watch shows a version that we do not know."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._results: dict[Key, Results] = defaultdict(Results)

    def of(self, key: Key) -> Results:
        return self._results[key]

    def keep_only(self, key: Key, refs: Collection[ObjectRef]) -> None:
        results = self._results[key]
        results.verified = {ref: each for ref, each in results.verified.items() if ref in refs}
        results.unfinished = {ref for ref in results.unfinished if ref in refs}
        results.refused = {ref: each for ref, each in results.refused.items() if ref in refs}
        if not refs:
            del self._results[key]

    async def lacking(self, key: Key, desired: DesiredObject) -> list[Write]:
        """Finds, with no request, the objects that are absent or known to lack a file, and that we have yet to try."""
        results, writes = self._results[key], []
        async for ref in paced(map(desired.ref_in, desired.namespaces)):
            known = results.verified.get(ref)
            if ref in results.unfinished:
                continue
            if not self._observer.has_copy(key, ref):
                writes.append(Write(desired, ref, Need.REPAIR if known else Need.CREATE))
            elif known and not desired.holding.keys <= known.holding.keys:
                writes.append(Write(desired, ref, Need.UPDATE, known.holding))
        return writes

    def is_known_to_have(self, key: Key, ref: ObjectRef, files: Iterable[str]) -> bool:
        known = self._results[key].verified.get(ref) if key in self._results else None
        return known is not None and known.holding.keys.issuperset(files)

    def stored_by(self, key: Key) -> int:
        """Adds up the bytes in etcd of those of its objects that we have written or read."""
        return sum(each.holding.size for each in self._results[key].verified.values()) if key in self._results else 0

    async def needed(self, key: Key, desired: DesiredObject, ref: ObjectRef) -> Write | None:
        """What is not a plain creation or update counts as a repair, and the publisher then finds out the rest."""
        results, wanted = self._results[key], desired.version_in(ref.namespace)
        try:
            seen = await self._observer.follow(key, ref)
        except (NotReady, ApiError):
            return Write(desired, ref, Need.REPAIR)
        known = results.verified.get(ref)
        if seen and known and seen.version == known.version:
            need = Need.CONVERT if known.serves_for == wanted else Need.UPDATE
            return None if known.right_for == wanted else Write(desired, ref, need, known.holding)
        if ref in results.unfinished or not (seen or known):
            return Write(desired, ref, Need.REPAIR if ref in results.unfinished else Need.CREATE)
        try:
            found = await self._observer.read(key, ref)
        except (NotReady, ApiError):
            return Write(desired, ref, Need.UPDATE, known.holding if known else desired.holding)
        if found is None or found.immutable or not may_be_written_for(key, found.metadata):
            return Write(desired, ref, Need.REPAIR)
        contents, version = found.contents(ref.kind), found.metadata.resource_version
        if desired.is_met_by(contents) and belongs_to(desired.owner, found.metadata):
            results.verified[ref] = Verified(version, wanted, desired.holding)
            return None
        holding = Holding.of(contents)
        # Our watch may be behind our own write, so another version alone does not show that someone has edited it.
        if known and (known.right_for == wanted or known.holding.digest != holding.digest):
            return Write(desired, ref, Need.REPAIR, holding)
        is_served = desired.is_served_by(contents)
        results.verified[ref] = Verified(version, "", holding, wanted if is_served else "")
        return Write(desired, ref, Need.CONVERT if is_served else Need.UPDATE, holding)
