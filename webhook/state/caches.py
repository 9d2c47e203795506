"""Watches that fill a State, keeping only the fields that we read, and only so much of any one namespace."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from webhook.kube import apis
from webhook.kube.pace import in_thread
from webhook.kube.reader import Reader
from webhook.kube.watch import Name, Watch
from webhook.limits import ACCOUNT_BYTES, MIB, RESOURCE_BYTES, Budget, work_time
from webhook.resources.core import Namespace, Object, ServiceAccount
from webhook.resources.kinds import Key, Kind, Resource
from webhook.resources.parse import Stored, parse_status
from webhook.resources.services import Service, ServiceObject
from webhook.state.state import State

log = logging.getLogger(__name__)

_MANY_SMALL = 1000  # objects in a page. Each page costs the API server a walk over all that remain
_LARGE_SPEC = 32 * 2**10
_TOO_MUCH = f"its CABundles and Identities take more than {RESOURCE_BYTES // MIB} MiB"
_TOO_OFTEN = "its largest CABundles or Identities are edited too often, which passes within minutes"


class NamespaceCache(Watch[Object]):
    """Keeps each Namespace's labels, and tells when they change or its deletion begins."""

    page_size = _MANY_SMALL

    def __init__(self, client: Reader, state: State) -> None:
        super().__init__(client, apis.NAMESPACES.path(), Object)
        self._state = state

    def put(self, item: Object) -> None:
        new, old = Namespace.of(item.metadata), self._state.namespaces.get(item.metadata.name)
        # An equal one stays, and with it everything that was derived from it.
        if old is None or (old.labels, old.terminating) != (new.labels, new.terminating):
            self._state.namespaces[new.name] = new
            self._state.changes.namespace.send(new.name)

    def remove(self, name: Name) -> None:
        self._state.quotas.accounts_over_limit.discard(name[1])
        self._state.services.over_limit.discard(name[1])
        if self._state.namespaces.pop(name[1], None):
            self._state.changes.namespace.send(name[1])

    def known(self) -> Iterable[Name]:
        return (("", name) for name in self._state.namespaces)


class AccountCache(Watch[Object]):
    """One that does not fit is left out. Its pods lose nothing but the time of a live read."""

    with_uid, page_size = False, _MANY_SMALL

    def __init__(self, client: Reader, store: dict[Name, ServiceAccount], namespace: str = "") -> None:
        super().__init__(client, apis.SERVICE_ACCOUNTS.path(namespace), Object)
        self._store, self._budget = store, Budget(ACCOUNT_BYTES)

    def put(self, item: Object) -> None:
        name = namespace, _ = item.metadata.namespace, item.metadata.name
        new, old = ServiceAccount.of(item.metadata, self.with_uid), self._store.get(name)
        if old is None or (old.annotations, old.is_too_large, old.uid) != (new.annotations, new.is_too_large, new.uid):
            self.remove(name)
            if self._budget.has_room(namespace, size := new.memory):
                self._budget.add(namespace, size)
                self._store[name] = new

    def remove(self, name: Name) -> None:
        if old := self._store.pop(name, None):
            self._budget.add(name[0], -old.memory)

    def known(self) -> Iterable[Name]:
        return self._store


class ServiceCache(Watch[ServiceObject]):
    """Keeps the Services that select pods, and tells of each change that could alter a certificate's names."""

    def __init__(self, client: Reader, state: State, namespace: str = "") -> None:
        super().__init__(client, apis.SERVICES.path(namespace), ServiceObject)
        self._state, self._namespace = state, namespace

    def put(self, item: ServiceObject) -> None:
        name = item.metadata.namespace, item.metadata.name
        if (service := Service.of(item)) is None:
            self.remove(name)
        elif service != self._state.services.get(*name):
            self._state.services.put(name[0], service)
            self._state.changes.service.send(name)

    def remove(self, name: Name) -> None:
        if self._state.services.get(*name):
            self._state.services.remove(*name)
            self._state.changes.service.send(name)

    def known(self) -> Iterable[Name]:
        return (each for each in self._state.services if self._namespace in ("", each[0]))


class _Parsed(Stored, kw_only=True):
    resource: Resource

    def parse(self, kind: Kind) -> Resource:
        return self.resource


class ResourceCache(Watch[Stored]):
    """Keeps the resources of one kind, and tells of each change. One that its namespace cannot afford is skipped."""

    def __init__(self, client: Reader, kind: Kind, state: State, namespace: str = "") -> None:
        super().__init__(client, apis.Api.of(kind).path(namespace), Stored)
        self._kind, self._state, self._namespace = kind, state, namespace
        self.has_skipped = False

    async def prepare(self, item: Stored) -> Stored:
        """A large spec is parsed in a thread."""
        namespace, share = item.metadata.namespace, self._state.quotas.time_share
        if len(item.spec) < _LARGE_SPEC or self._unchanged(item):
            return item
        if share.wait(namespace) or not self._state.catalog.budget.has_room(namespace, item.memory):
            return item  # `put` will most likely skip it
        resource = await in_thread(namespace, partial(item.parse, self._kind), share)
        return _Parsed(item.metadata, item.spec, item.status, resource=resource)

    def put(self, item: Stored) -> None:
        state, metadata = self._state, item.metadata
        key = Key(self._kind, metadata.namespace, metadata.name)
        old = state.catalog.get(key)
        if old and self._unchanged(item):
            status = parse_status(self._kind, item.status)
            if status.for_admission == old.status.for_admission:
                # In place, so that all that was derived from it stays while its pods come and go.
                object.__setattr__(old, "status", status)
            else:
                state.catalog.put(replace(old, status=status))
            state.changes.status.send(key)
            return
        if not state.catalog.budget.has_room(key.namespace, item.memory - (old.memory if old else 0)):
            self._skip(key.namespace, _TOO_MUCH)
        elif state.quotas.time_share.wait(key.namespace) and not isinstance(item, _Parsed):
            self._skip(key.namespace, _TOO_OFTEN)
            state.quotas.to_list_again.add(key.namespace)
        else:
            started = work_time()
            state.catalog.put(item.parse(self._kind))
            state.changes.resource.send(key)
            state.quotas.time_share.charge(key.namespace, work_time() - started)
        self._edited(key.namespace)

    def remove(self, name: Name) -> None:
        key = Key(self._kind, *name)
        self._state.catalog.remove(key)
        self._state.changes.resource.send(key)
        self._edited(key.namespace)

    def known(self) -> Iterable[Name]:
        catalog = self._state.catalog
        resources = catalog.within(self._namespace) if self._namespace else catalog
        return ((each.key.namespace, each.key.name) for each in resources if each.key.kind is self._kind)

    def listed(self) -> None:
        super().listed()
        for namespace in self._state.quotas.over_limit:
            self._edited(namespace)  # what was skipped may have been deleted while we were not watching

    def _unchanged(self, item: Stored) -> bool:
        metadata = item.metadata
        old = self._state.catalog.get(Key(self._kind, metadata.namespace, metadata.name))
        return old is not None and (old.uid, old.generation) == (metadata.uid, metadata.generation)

    def _skip(self, namespace: str, why: str) -> None:
        if namespace not in self._state.quotas.over_limit:
            log.warning("a namespace is over its limit", extra={"namespace": namespace, "detail": why})
        self._state.quotas.over_limit[namespace], self.has_skipped = why, True

    def _edited(self, namespace: str) -> None:
        if namespace in self._state.quotas.over_limit and not self._namespace:
            self._state.quotas.to_list_again.add(namespace)


class IssuerAccountCache(AccountCache):
    """With the issuer on, it keeps their UIDs too, and tells of each change."""

    with_uid = True

    def __init__(self, client: Reader, state: State) -> None:
        super().__init__(client, state.accounts)
        self._state = state

    def put(self, item: Object) -> None:
        name = item.metadata.namespace, item.metadata.name
        old = self._store.get(name)
        super().put(item)
        if name not in self._store:
            self._state.quotas.accounts_over_limit.add(name[0])
        elif self._store[name] is not old:
            self._state.changes.account.send(name)
