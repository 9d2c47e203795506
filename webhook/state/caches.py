"""Watches that fill a State, keeping only the fields that we read."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from webhook.kube import apis
from webhook.kube.client import Client
from webhook.kube.watch import Name, Watch
from webhook.resources.core import Namespace, Object, ServiceAccount
from webhook.resources.kinds import Key, Kind
from webhook.resources.parse import Stored, parse, parse_status
from webhook.state.catalog import Catalog


class NamespaceCache(Watch[Object]):
    def __init__(self, client: Client, store: dict[str, Namespace], changed: Callable[[str], None]) -> None:
        super().__init__(client, apis.NAMESPACES.path(), Object)
        self._store, self._changed = store, changed

    def put(self, item: Object) -> None:
        new, old = Namespace.of(item.metadata), self._store.get(item.metadata.name)
        # An equal one stays, and with it everything that was derived from it.
        if old is None or (old.labels, old.terminating) != (new.labels, new.terminating):
            self._store[new.name] = new
            self._changed(new.name)

    def remove(self, name: Name) -> None:
        if self._store.pop(name[1], None):
            self._changed(name[1])

    def known(self) -> Iterable[Name]:
        return (("", name) for name in self._store)


class AccountCache(Watch[Object]):
    def __init__(self, client: Client, store: dict[Name, ServiceAccount], namespace: str = "") -> None:
        super().__init__(client, apis.SERVICE_ACCOUNTS.path(namespace), Object)
        self._store = store

    def put(self, item: Object) -> None:
        name = item.metadata.namespace, item.metadata.name
        new, old = ServiceAccount.of(item.metadata), self._store.get(name)
        if old is None or old.annotations != new.annotations:
            self._store[name] = new

    def remove(self, name: Name) -> None:
        self._store.pop(name, None)

    def known(self) -> Iterable[Name]:
        return self._store


class ResourceCache(Watch[Stored]):
    """Tells of every change but one of status alone."""

    def __init__(
        self, client: Client, kind: Kind, catalog: Catalog, changed: Callable[[Key], None], namespace: str = ""
    ) -> None:
        super().__init__(client, apis.Api.of(kind).path(namespace), Stored)
        self._kind, self._catalog, self._changed, self._namespace = kind, catalog, changed, namespace

    def put(self, item: Stored) -> None:
        metadata = item.metadata
        key = Key(self._kind, metadata.namespace, metadata.name)
        old = self._catalog.get(key)
        if old is None or (old.uid, old.generation) != (metadata.uid, metadata.generation):
            self._catalog.put(parse(self._kind, metadata, item.spec, item.status))
            self._changed(key)
        elif (status := parse_status(self._kind, item.status)) != old.status:
            self._catalog.put(replace(old, status=status))

    def remove(self, name: Name) -> None:
        key = Key(self._kind, *name)
        self._catalog.remove(key)
        self._changed(key)

    def known(self) -> Iterable[Name]:
        resources = self._catalog.within(self._namespace) if self._namespace else self._catalog
        return ((each.key.namespace, each.key.name) for each in resources if each.key.kind is self._kind)
