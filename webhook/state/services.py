"""The Services of each namespace, found by the labels of a pod."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import and_

from webhook.limits import MIB, SERVICE_BYTES, Budget
from webhook.resources.fields import is_dns_label
from webhook.resources.services import Label, Service
from webhook.resources.text import quote


def too_many_services(namespace: str) -> str:
    return (
        f"The Services of namespace {quote(namespace)} take more than {SERVICE_BYTES // MIB} MiB,"
        " so some are in no certificate. Delete some."
    )


class Services:
    """Files each under one label of its selector, so that a pod is held only against those that may select it."""

    def __init__(self) -> None:
        self.over_limit: set[str] = set()  # the namespaces whose Services are not all kept
        self._by_name: dict[tuple[str, str], tuple[Service, Label]] = {}
        self._by_label: dict[tuple[str, Label], dict[str, Service]] = {}
        self._budget = Budget(SERVICE_BYTES)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._by_name)

    def get(self, namespace: str, name: str) -> Service | None:
        found = self._by_name.get((namespace, name))
        return found[0] if found else None

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> tuple[Service, ...]:
        """In the order of their names."""
        found = []
        for label in labels.items():
            if filed := self._by_label.get((namespace, label)):
                found += [each for each in filed.values() if each.selects(labels)]
        return tuple(sorted(found))

    def selecting_any(self, namespace: str, pods: Iterable[Mapping[str, str]]) -> set[Service]:
        """Takes the pods' labels. Holding each pod against each Service would let a tenant stall admissions."""
        having = defaultdict[Label, int](int)  # with a bit for each pod that has the label
        for index, labels in enumerate(pods):
            for label in labels.items():
                having[label] |= 1 << index
        filed = (each for label in having for each in self._by_label.get((namespace, label), {}).values())
        return {each for each in filed if reduce(and_, (having.get(label, 0) for label in each.selector))}

    def of_pod(self, namespace: str, labels: Mapping[str, str], subdomain: str | None) -> tuple[Service, ...]:
        return *self.expected_by(namespace, subdomain), *self.selecting(namespace, labels)

    def expected_by(self, namespace: str, subdomain: str | None) -> list[Service]:
        """Gives the headless Service that a StatefulSet's pod names, if that is yet to come.

        Without its own name the first pod may never be ready, and Kubernetes replaces no such pod of a StatefulSet.
        """
        if subdomain and is_dns_label(subdomain) and not self.get(namespace, subdomain):
            return [Service.expected(subdomain)]
        return []

    def may_fit_again(self) -> list[str]:
        return [each for each in self.over_limit if self._budget.has_room(each, SERVICE_BYTES // 10)]

    def put(self, namespace: str, service: Service) -> None:
        self.remove(namespace, service.name)
        if not self._budget.has_room(namespace, service.memory):
            self.over_limit.add(namespace)
            return
        self._budget.add(namespace, service.memory)
        rarest = min(service.selector, key=lambda label: len(self._by_label.get((namespace, label), ())))
        self._by_name[namespace, service.name] = service, rarest
        self._by_label.setdefault((namespace, rarest), {})[service.name] = service

    def remove(self, namespace: str, name: str) -> None:
        if found := self._by_name.pop((namespace, name), None):
            service, label = found
            self._budget.add(namespace, -service.memory)
            del self._by_label[namespace, label][name]
            if not self._by_label[namespace, label]:
                del self._by_label[namespace, label]
