"""The labels of a namespace's ConfigMaps or Secrets, listed once for all the selectors that look there."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field

from webhook.limits import LISTING_BYTES, MIB, BoundedCache
from webhook.resources.core import Object, size_of
from webhook.resources.status import NotReady, Reason
from webhook.state.state import Listing, ObjectRef

_ENTRY_BYTES, _LABEL_BYTES = 300, 150


def every(ref: ObjectRef) -> ObjectRef:
    """Stands for all objects of its kind and namespace."""
    return ref._replace(name="*")


@dataclass
class _Listed:
    labels: dict[str, Mapping[str, str]] = field(default_factory=dict)
    memory: int = 1024
    is_finished: bool = False

    @property
    def is_too_large(self) -> bool:
        return self.memory > LISTING_BYTES


class Listings:
    def __init__(self) -> None:
        self._cache = BoundedCache[ObjectRef, _Listed](16 * MIB)
        self.clear = self._cache.clear

    async def get(self, ref: ObjectRef, objects: Callable[[], AsyncIterator[Object]]) -> Listing:
        listed = self._cache.entries.get(ref)
        if listed is None or not listed.is_finished:
            listed = _Listed()
            self._cache.put(ref.namespace, ref, listed, listed.memory)  # first, so that a change meanwhile discards it
            await _fill(listed, objects())
            if self._cache.entries.get(ref) is listed:
                self._cache.put(ref.namespace, ref, listed, min(listed.memory, LISTING_BYTES))
        if listed.is_too_large:
            raise NotReady(Reason.OVER_LIMIT, f"there are too many {ref.kind}s to select among. Name each source.")
        return listed.labels

    def notice(self, ref: ObjectRef, labels: Mapping[str, str] | None) -> bool:
        """Whether a selector could care that this object changed. `labels` is None if it is gone, or ours."""
        listed = self._cache.entries.get(every(ref))
        if listed and listed.is_finished and not listed.is_too_large and listed.labels.get(ref.name) == labels:
            return labels is not None
        self._cache.discard(ref.namespace, every(ref))
        return True


async def _fill(listed: _Listed, objects: AsyncIterator[Object]) -> None:
    async for each in objects:
        if (labels := each.metadata.selectable_labels) is not None:
            listed.memory += (
                _ENTRY_BYTES + len(each.metadata.name) + _LABEL_BYTES * len(labels) + size_of(labels.items())
            )
            if listed.is_too_large:
                break
            listed.labels[each.metadata.name] = labels
    listed.is_finished = True
