"""Deletes the generated objects that are no longer desired."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from webhook.kube.errors import ApiError
from webhook.kube.pace import paced
from webhook.resources.kinds import Key
from webhook.resources.status import NotReady, Reason
from webhook.resources.text import quote
from webhook.runtime.controller import Runtime
from webhook.runtime.holdings import Holdings
from webhook.runtime.observer import Observer
from webhook.runtime.publisher import Outcome
from webhook.runtime.slots import Overdue, WriteSlots
from webhook.state.data import ObjectRef

log = logging.getLogger(__name__)

_DELETE_AGAIN_SECONDS = 25  # and one more for each object, since anyone can store thousands


class _Undeletable(NamedTuple):
    """The leftovers of one key that a namespace has refused to let go."""

    refs: set[ObjectRef]
    again_at: float


class Pruner:
    """Prunes for every OwnerController. An object that will not go does not save the rest."""

    def __init__(self, runtime: Runtime, observer: Observer, holdings: Holdings, slots: WriteSlots) -> None:
        self._writer, self._clock = runtime.writer, runtime.clock
        self._observer, self._holdings, self._slots = observer, holdings, slots
        self._undeletable: dict[Key, dict[str, _Undeletable]] = {}  # by namespace

    async def prune(self, key: Key, keep: Collection[ObjectRef]) -> Outcome:
        """Deletes the other objects that the key owns."""
        leftovers: dict[str, dict[ObjectRef, str]] = defaultdict(dict)
        async for ref, generated in paced(self._observer.made_for(key)):
            if ref not in keep and not generated.is_deleting:
                leftovers[ref.namespace][ref] = generated.version
        self._holdings.keep_only(key, keep)
        undeletable = {name: each for name, each in self._undeletable.pop(key, {}).items() if name in leftovers}
        if undeletable:
            self._undeletable[key] = undeletable
        outcome = Outcome()
        for namespace, versions in leftovers.items():
            known = undeletable.get(namespace)
            try:
                if not known or versions.keys() - known.refs or self._clock.monotonic() > known.again_at:
                    await self._slots.run(namespace, partial(self._delete, key, namespace, versions))
                if namespace not in self._undeletable.get(key, ()):
                    continue
            except ApiError as error:
                if error.status in (0, 429) and not isinstance(error, Overdue):
                    raise  # the API server's own trouble, which more requests would add to
                outcome.error = error
            where = f" in namespace {quote(namespace)}" if namespace else ""
            outcome.refused[namespace] = NotReady(
                Reason.WRITE_REFUSED, f"Its {min(versions).kind}{where} cannot be deleted."
            )
        return outcome

    async def _delete(self, key: Key, namespace: str, versions: Mapping[ObjectRef, str]) -> None:
        """It records its own result, since it may outlast the reconcile."""
        errors: dict[ObjectRef, ApiError] = {}
        for ref, version in versions.items():
            try:
                await self._writer.delete(ref, version)
            except ApiError as error:
                if error.status in (0, 429):
                    raise
                errors[ref] = error
        undeletable = self._undeletable.pop(key, {})
        was_reported = undeletable.pop(namespace, None)
        if refused := {ref for ref, error in errors.items() if not error.is_transient}:
            again_at = self._clock.monotonic() + _DELETE_AGAIN_SECONDS + len(refused)
            undeletable[namespace] = _Undeletable(refused, again_at)
            if not was_reported:
                log.warning("cannot delete a leftover", extra={"object": str(min(refused)), "leftovers": len(refused)})
        if undeletable:
            self._undeletable[key] = undeletable
        if transient := errors.keys() - refused:
            raise errors[min(transient)]
