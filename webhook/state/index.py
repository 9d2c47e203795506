"""Finds the resources that select a pod, without trying those that cannot."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from webhook.resources.kinds import Resource
from webhook.resources.selector import Selector

_Label = tuple[str, str | None]  # None: with any value


class PodIndex:
    """Files each resource under one label that its podSelector cannot match without."""

    def __init__(self, resources: Iterable[Resource]) -> None:
        self._always: list[Resource] = []
        self._unfiled: list[tuple[Selector, Resource]] = []
        filed: dict[_Label, list[tuple[Selector, Resource]]] = defaultdict(list)
        for resource in resources:
            selector = resource.spec.pod_selector
            if selector is None:
                continue
            if needs := _needs(selector):
                # The least used, since many selectors share a label such as team=shop.
                for label in min(needs, key=lambda labels: sum(len(filed.get(label, ())) for label in labels)):
                    filed[label].append((selector, resource))
            elif selector.match_expressions:
                self._unfiled.append((selector, resource))
            else:
                self._always.append(resource)
        self._filed = dict(filed)
        self._keys = frozenset(key for key, _ in filed)

    def matching(self, labels: Mapping[str, str]) -> Sequence[Resource]:
        possible = self._unfiled
        for key in self._keys.intersection(labels):
            possible = [*possible, *self._filed.get((key, labels[key]), ()), *self._filed.get((key, None), ())]
        if not possible:
            return self._always
        return self._always + [resource for selector, resource in possible if selector.matches(labels)]


def _needs(selector: Selector) -> list[set[_Label]]:
    """A matching pod has one label out of each set."""
    needs: list[set[_Label]] = [{label} for label in selector.match_labels.items()]
    for requirement in selector.match_expressions:
        if requirement.operator == "In":
            needs.append({(requirement.key, value) for value in requirement.values})
        elif requirement.operator == "Exists":
            needs.append({(requirement.key, None)})
    return needs
