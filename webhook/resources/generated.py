"""The ConfigMaps, Secrets and ClusterTrustBundles that we make."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from webhook.resources import names
from webhook.resources.core import TRUST_BUNDLE_KEY, DataKind, Json, Metadata
from webhook.resources.kinds import BUNDLES, SERVICE_ACCOUNT, Key


class Parent(Protocol):
    """Any object that we generate others for."""

    @property
    def key(self) -> Key: ...
    @property
    def uid(self) -> str: ...


class CopyOf(NamedTuple):
    """Marks what pods mount. Its resource does not own it, or the garbage collector would take it from running pods."""

    key: Key
    anchors: Mapping[str, str] = {}  # for a Secret: the UID of its anchor, by namespace


class TargetOf(NamedTuple):
    """Marks a bundle's target. The bundle controls it, and may give it labels and annotations."""

    key: Key
    uid: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]

    def marks_over(self, old: Metadata) -> tuple[dict[str, str], dict[str, str]]:
        """Gives its labels and annotations. Those of others stay, so it lists its own, to drop them later."""
        annotations = dict(old.annotations or {})
        labels = _without(old.labels or {}, annotations.pop(names.TARGET_LABELS, ""))
        annotations = _without(annotations, annotations.pop(names.TARGET_ANNOTATIONS, "")) | dict(self.annotations)
        for listing, own in (names.TARGET_LABELS, self.labels), (names.TARGET_ANNOTATIONS, self.annotations):
            annotations |= {listing: ",".join(sorted(own))} if own else {}
        return (
            {**labels, **self.labels, names.MANAGED_BY: names.PRODUCT},
            annotations | {names.TARGET_OF: str(self.key.origin)},
        )


def _without(marks: Mapping[str, str], listed: str) -> dict[str, str]:
    keys = set(listed.split(","))
    return {key: value for key, value in marks.items() if key not in keys}


Belonging = Parent | CopyOf | TargetOf | None


def anchor_name(key: Key) -> str:
    """Names the empty ConfigMap that owns each copy of the resource's Secret.

    We may list and delete ConfigMaps everywhere. So by its anchor we can find a copy, and have the garbage collector
    delete it, even in a namespace that has lost its grant.
    """
    return names.generated_name(f"{key.kind.name}Anchor", f"{key.name}-anchor")


def references_of(owner: Belonging, namespace: str) -> list[Json]:
    if isinstance(owner, CopyOf):
        if namespace not in owner.anchors:
            return []
        # Not as its controller, so that a release which knows no anchors still takes the Secret for its own.
        anchor = {"apiVersion": "v1", "kind": "ConfigMap", "name": anchor_name(owner.key)}
        return [anchor | {"uid": owner.anchors[namespace]}]
    if owner is None:
        return []
    kind, _, name = owner.key
    return [{"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": owner.uid, "controller": True}]


def may_be_written_for(key: Key, metadata: Metadata) -> bool:
    """Whether the object is ours, and not another resource's.

    So of two bundles that want one target, the first keeps it. Only a cluster's bundle takes one from a namespace's.
    """
    if not metadata.is_managed:
        return False
    if owner := metadata.controller:
        is_outranked = metadata.is_target and key.kind is BUNDLES.cluster and BUNDLES.namespaced.is_that_of(owner)
        return is_outranked or (key.kind.is_that_of(owner) and owner.name == key.name)
    # A restore from a backup leaves no owner. Under a name of the user's, our label alone may be on anything.
    if metadata.is_target:
        return (metadata.annotations or {})[names.TARGET_OF] == str(key.origin)
    return key.kind not in BUNDLES or not metadata.namespace or metadata.name.startswith(names.OUR_PREFIX)


def keeping_its_anchor(owner: Belonging, metadata: Metadata) -> Belonging:
    """A copy that has an anchor never goes back to its identity. Our watch may only have yet to show that anchor."""
    if owner is None or isinstance(owner, CopyOf) or metadata.name != owner.key.generated_name:
        return owner
    anchor = next((each for each in metadata.owner_references or () if each.name == anchor_name(owner.key)), None)
    return CopyOf(owner.key, {metadata.namespace: anchor.uid}) if anchor else owner


def belongs_to(owner: Belonging, metadata: Metadata) -> bool:
    """Whether the object is marked as `generated_object` would mark it."""
    if isinstance(owner, TargetOf) and owner.marks_over(metadata) != (metadata.labels, metadata.annotations):
        return False
    if not isinstance(owner, CopyOf):
        return (metadata.controller and metadata.controller.uid) == (owner and owner.uid)
    is_marked = (metadata.annotations or {}).get(names.COPY_OF) == str(owner.key.origin)
    uids = None, *(each.uid for each in metadata.owner_references or ())
    return is_marked and metadata.controller is None and owner.anchors.get(metadata.namespace) in uids


def generated_object(
    kind: DataKind,
    namespace: str,
    name: str,
    files: Mapping[str, bytes],
    owner: Belonging,
    over: Metadata | None = None,
    api_version: str = "v1",
) -> Json:
    """`over` is the version that it replaces, whose labels and annotations stay. Bytes become base64 in JSON."""
    metadata: Json = {"name": name, "namespace": namespace, "labels": {names.MANAGED_BY: names.PRODUCT}}
    if over:
        metadata |= {"labels": (over.labels or {}) | metadata["labels"], "annotations": over.annotations}
        metadata["resourceVersion"] = over.resource_version
    if references := references_of(owner, namespace):
        metadata["ownerReferences"] = references
    if over and references and references[0]["kind"] == SERVICE_ACCOUNT.name:
        # Nobody shares an issued Secret with us, and tracking its fields is a fifth of the API server's work on it.
        metadata["managedFields"] = [{}]
    if isinstance(owner, CopyOf):
        metadata["annotations"] = (metadata.get("annotations") or {}) | {names.COPY_OF: str(owner.key.origin)}
    if isinstance(owner, TargetOf):
        metadata["labels"], metadata["annotations"] = owner.marks_over(over or Metadata())
    document = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
    if kind == "ClusterTrustBundle":
        del metadata["namespace"]
        spec = {"signerName": names.signer_of(name), "trustBundle": files[TRUST_BUNDLE_KEY].decode()}
        return document | {"spec": spec}
    if kind == "Secret":
        return document | {"type": "Opaque", "data": files}
    binary = {key: value for key, value in files.items() if not _is_text(value)}
    text = {key: value.decode() for key, value in files.items() if key not in binary}
    return document | {"data": text} | ({"binaryData": binary} if binary else {})


def _is_text(value: bytes) -> bool:
    """Whether it is UTF-8, which no keystore is."""
    return value.isascii() or value.decode(errors="ignore").encode() == value
