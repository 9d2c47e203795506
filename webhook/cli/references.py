"""The Secrets and ConfigMaps that a resource depends on."""

from collections.abc import Iterator
from typing import NamedTuple

from webhook.resources.bundle import BundleSpec
from webhook.resources.core import DataKind
from webhook.resources.identity import IdentitySpec
from webhook.resources.kinds import Resource, merged_spec


class Reference(NamedTuple):
    kind: DataKind
    name: str
    keys: frozenset[str]


def named_by(resource: Resource) -> Iterator[Reference]:
    """In its own namespace or, for a cluster kind, the webhook's."""
    spec = resource.spec
    if isinstance(spec, IdentitySpec) and spec.needed_secret:
        yield Reference("Secret", *spec.needed_secret)
    if isinstance(spec, BundleSpec):
        secrets = [spec.secret, *(source.secret for source in spec.sources)]
        yield from (Reference("Secret", each.name, frozenset([each.key])) for each in secrets if each)
        maps = [source.config_map for source in spec.sources]
        yield from (Reference("ConfigMap", each.name, frozenset([each.key])) for each in maps if each)


def mounted_by_pods(resource: Resource) -> tuple[DataKind, str] | None:
    """What must exist in a pod's own namespace before it can start."""
    if merged_spec(resource):
        return "ConfigMap", resource.generated_name
    if secret := next(named_by(resource), None):
        return "Secret", secret.name if resource.key.namespace else resource.generated_name
    return None
