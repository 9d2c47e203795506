"""The ConfigMaps, Secrets and ClusterTrustBundles that we make."""

from collections.abc import Mapping
from typing import Protocol

from webhook.resources import names
from webhook.resources.bundle import TRUSTSTORE_FILE
from webhook.resources.core import TRUST_BUNDLE_KEY, DataKind, Json, Metadata
from webhook.resources.kinds import Key


class Parent(Protocol):
    """Any object that we generate others for."""

    @property
    def key(self) -> Key: ...
    @property
    def uid(self) -> str: ...


def generated_object(
    kind: DataKind,
    namespace: str,
    name: str,
    files: Mapping[str, bytes],
    owner: Parent | None,
    over: Metadata | None = None,
    api_version: str = "v1",
) -> Json:
    """`over` is the version that it replaces, whose labels and annotations stay. Bytes become base64 in JSON."""
    metadata: Json = {"name": name, "namespace": namespace, "labels": {names.MANAGED_BY: names.PRODUCT}}
    if over:
        metadata |= {"labels": (over.labels or {}) | metadata["labels"], "annotations": over.annotations}
        metadata["resourceVersion"] = over.resource_version
    if owner:
        reference = {"apiVersion": owner.key.kind.api_version, "kind": owner.key.kind.name, "name": owner.key.name}
        metadata["ownerReferences"] = [reference | {"uid": owner.uid, "controller": True}]
    document = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
    if kind == "ClusterTrustBundle":
        del metadata["namespace"]
        spec = {"signerName": names.signer_of(name), "trustBundle": files[TRUST_BUNDLE_KEY].decode()}
        return document | {"spec": spec}
    if kind == "Secret":
        return document | {"type": "Opaque", "data": files}
    binary = {key: value for key, value in files.items() if key == TRUSTSTORE_FILE}
    text = {key: value.decode() for key, value in files.items() if key not in binary}
    return document | {"data": text} | ({"binaryData": binary} if binary else {})
