"""Every object of our four kinds."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from webhook.resources.core import Namespace
from webhook.resources.kinds import Key, Resource
from webhook.state.index import PodIndex

_NAMESPACES_INDEXED = 4096


class Catalog:
    def __init__(self) -> None:
        self._by_namespace: dict[str, dict[Key, Resource]] = {}  # cluster kinds are under ""
        self.specs_dropped = 0  # for whoever keeps things that were derived from them
        # Indexes are built on first use. Namespaces that may use the same objects share one.
        self._index_of = lru_cache(_NAMESPACES_INDEXED)(PodIndex)
        self._indexes_for = lru_cache(_NAMESPACES_INDEXED)(self._find_indexes)

    def get(self, key: Key) -> Resource | None:
        return self._by_namespace.get(key.namespace, {}).get(key)

    def put(self, resource: Resource) -> None:
        if (old := self.get(resource.key)) and old.spec is not resource.spec:
            self.specs_dropped += 1
        self._by_namespace.setdefault(resource.key.namespace, {})[resource.key] = resource
        self._forget_indexes()

    def remove(self, key: Key) -> None:
        self.specs_dropped += 1
        neighbours = self._by_namespace.get(key.namespace, {})
        if neighbours.pop(key, None) and not neighbours:
            del self._by_namespace[key.namespace]
        self._forget_indexes()

    def __iter__(self) -> Iterator[Resource]:
        return iter([resource for group in self._by_namespace.values() for resource in group.values()])

    def within(self, namespace: str) -> list[Resource]:
        """The objects of one namespace, or for "" the cluster's."""
        return list(self._by_namespace.get(namespace, {}).values())

    def usable_in(self, namespace: Namespace) -> list[Resource]:
        return [each for each in self.within(namespace.name) + self.within("") if each.is_usable_in(namespace)]

    def selecting(self, namespace: Namespace, pod_labels: Mapping[str, str]) -> Sequence[Resource]:
        own, cluster = self._indexes_for(namespace)
        return [*own.matching(pod_labels), *cluster.matching(pod_labels)]

    def _find_indexes(self, namespace: Namespace) -> tuple[PodIndex, PodIndex]:
        cluster = (resource for resource in self.within("") if resource.is_usable_in(namespace))
        return self._index_of(tuple(self.within(namespace.name))), self._index_of(tuple(cluster))

    def _forget_indexes(self) -> None:
        self._indexes_for.cache_clear()
        self._index_of.cache_clear()
