"""Turns a document into a Resource."""

from typing import Any

import msgspec

from webhook.resources.bundle import BundleSpec
from webhook.resources.common import Spec
from webhook.resources.core import Json, Metadata, Object
from webhook.resources.identity import IDENTITY_TYPES
from webhook.resources.kinds import BrokenSpec, Key, Kind, Resource
from webhook.resources.schema import schema_of
from webhook.resources.status import Status
from webhook.resources.validation import Problem, as_stored, problems


class Stored(Object):
    """One of our objects, as the API server returns it."""

    spec: Any = None
    status: Any = None


def spec_problems(kind: Kind, spec: Any) -> list[Problem]:
    if spec is None:
        return [Problem("spec", "is required")]
    schema = schema_of(kind.spec, kind.scope)
    return list(problems(as_stored(spec, schema), schema, "spec"))


def parse(kind: Kind, metadata: Metadata, spec: Any, status: Any = None) -> Resource:
    """Never fails: the CRD may be newer than this program, and one bad object must not hurt pods that ignore it."""
    found = spec_problems(kind, spec)
    fields = as_stored(spec, schema_of(kind.spec, kind.scope)) if isinstance(spec, dict) else {}
    return Resource(
        key=Key(kind, metadata.namespace if kind.scope == "Namespaced" else "", metadata.name),
        spec=_salvage(kind, fields, found) if found else msgspec.convert(fields, kind.spec),
        status=parse_status(kind, status),
        uid=metadata.uid,
        generation=metadata.generation,
        deleting=metadata.deletion_timestamp is not None,
    )


def _salvage(kind: Kind, fields: Json, found: list[Problem]) -> BrokenSpec:
    shared = schema_of(Spec, kind.scope)["properties"]
    sound = {
        name: value for name, value in fields.items() if name in shared and not any(problems(value, shared[name], ""))
    }
    if kind.spec is BundleSpec:
        claimed = "trust" if fields.get("usage") == "Trust" else "mount"
    else:
        claimed = next((name for name in IDENTITY_TYPES if name in fields), "unknown")
    return msgspec.convert(sound | {"claimedType": claimed, "problem": "; ".join(map(str, found))}, BrokenSpec)


def parse_status(kind: Kind, status: Any) -> Status:
    try:
        return msgspec.convert(status or {}, kind.status)
    except msgspec.ValidationError:
        return kind.status()  # the controller writes it again
