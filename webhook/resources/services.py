"""The little that we keep of a Service, whose name goes into the certificates of the pods that it selects."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple, Self

from msgspec import Struct, field

from webhook.resources.core import Object

Label = tuple[str, str]


class _Spec(Struct, gc=False):
    selector: dict[str, str] | None = None
    type: str = ""
    cluster_ip: str = field(default="", name="clusterIP")


class ServiceObject(Object):
    spec: _Spec = field(default_factory=_Spec)


class Service(NamedTuple):
    name: str
    selector: tuple[Label, ...]  # sorted
    is_headless: bool = False

    @classmethod
    def of(cls, stored: ServiceObject) -> Self | None:
        """Returns None for one that selects no pod. Kubernetes ignores the selector of an ExternalName."""
        spec = stored.spec
        if not spec.selector or spec.type == "ExternalName":
            return None
        return cls(stored.metadata.name, tuple(sorted(spec.selector.items())), spec.cluster_ip == "None")

    @classmethod
    def expected(cls, name: str) -> Self:
        """One that a pod names as its subdomain, and that does not exist yet."""
        return cls(name, (), is_headless=True)

    @property
    def digest(self) -> str:
        """Changes with what it selects."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:8]

    def selects(self, labels: Mapping[str, str]) -> bool:
        return all(map(labels.items().__contains__, self.selector))

    @property
    def memory(self) -> int:
        return 640 + len(self.name) + sum(192 + len(key) + len(value) for key, value in self.selector)
