"""A bundle's targets: the ConfigMaps and Secrets, of the user's own naming, in which it is also published."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from webhook.resources import names
from webhook.resources.fields import (
    DataKey,
    LabelValue,
    Model,
    ObjectName,
    Predicate,
    Rule,
    about,
    exactly_one,
    has,
    starts_with,
)
from webhook.resources.text import quote

MOST_TARGETS = 16

Format = Literal["PEM", "PKCS12", "JKS"]
TargetKind = Literal["ConfigMap", "Secret"]
_AnnotationValue = Annotated[str, Meta(max_length=4096)]


class TargetKey(Model, frozen=True, kw_only=True):
    """A key of an object that the webhook makes, in each namespace that may use the bundle."""

    name: ObjectName
    key: DataKey
    format: Annotated[Format, about("Default: PEM. PKCS12 has no password, and that of JKS is changeit.")] = "PEM"
    labels: Annotated[dict[str, LabelValue], Meta(max_length=16), about("ClusterCABundle only.")] = {}
    annotations: Annotated[dict[str, _AnnotationValue], Meta(max_length=16), about("ClusterCABundle only.")] = {}

    rules = (
        Rule(~starts_with("name", names.OUR_PREFIX), f"may not start with {names.OUR_PREFIX}, as ours do", "name"),
        # Other controllers act on these, and some of them do so in other namespaces.
        *(Rule(~has(name), "is only for ClusterCABundle", name, "Namespaced") for name in ("labels", "annotations")),
    )


class Target(Model, frozen=True, kw_only=True):
    """Where else to publish the bundle. Entries that name one object give it several keys."""

    config_map: Annotated[TargetKey | None, about("Its name must be in admissionPolicy.targetNames.")] = None
    secret: Annotated[TargetKey | None, about("Its namespace must be in secretNamespaces.")] = None

    rules = (exactly_one("configMap", "secret"),)


def names_each_key_once(kind: str) -> Rule:
    """Makes the rule of a bundle's spec that no two `targets` of this kind write one key of one object."""
    same = f"has(b.{kind}) && b.{kind}.name == a.{kind}.name && b.{kind}.key == a.{kind}.key"
    cel = f"self.targets.all(a, !has(a.{kind}) || self.targets.exists_one(b, {same}))"

    def holds(spec: Mapping[str, Any]) -> bool:
        targets = spec["targets"] if isinstance(spec["targets"], list) else []
        entries = [each[kind] for each in targets if isinstance(each, dict) and isinstance(each.get(kind), dict)]
        return len({(str(each.get("name")), str(each.get("key"))) for each in entries}) == len(entries)

    return Rule(has("targets").implies(Predicate(cel, holds)), f"names one key of a {kind} twice", "targets")


@dataclass
class TargetObject:
    """All that a bundle's `targets` say of one ConfigMap or Secret."""

    kind: TargetKind
    name: str
    formats: dict[str, Format] = field(default_factory=dict)  # by key
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.kind} {quote(self.name)}"


def objects_of(targets: Iterable[Target]) -> list[TargetObject]:
    objects: dict[tuple[TargetKind, str], TargetObject] = {}
    for target in targets:
        kind: TargetKind = "Secret" if target.secret else "ConfigMap"
        entry = target.secret or target.config_map
        assert entry
        found = objects.setdefault((kind, entry.name), TargetObject(kind, entry.name))
        found.formats[entry.key] = entry.format
        found.labels |= entry.labels
        found.annotations |= entry.annotations
    return list(objects.values())
