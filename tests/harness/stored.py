"""What an installation has stored, to compare before and after an upgrade or a reinstall."""

import base64

from asn1crypto.pkcs12 import Pfx
from cryptography.hazmat.primitives.serialization import pkcs12

from tests.harness.installation import HOME, KINDS, NAME

_CONTENTS = "spec", "status", "type", "data", "binaryData"
_METADATA = "uid", "generation", "labels", "annotations", "ownerReferences"


def stored(api, *namespaces):
    """By kind, namespace and name: the four kinds, and what the webhook wrote there and in its own namespace."""
    found = {}
    for namespace in (HOME, *namespaces):
        for kind in (*KINDS, "ConfigMap", "Secret"):
            for each in api.list(kind, namespace):
                metadata = each["metadata"]
                if kind in KINDS or metadata["name"].startswith(NAME):
                    found[kind, metadata.get("namespace"), metadata["name"]] = _essence(each)
    return found


def _essence(obj):
    """A message may be worded anew. A condition's time stays, so a status that was wrong for a moment shows."""
    if status := obj.get("status"):
        status["conditions"] = {each["type"]: each | {"message": None} for each in status["conditions"]}
    # Who owns a copy is the leader's business. An issued Secret must go on ending with its ServiceAccount.
    owners = obj["metadata"].get("ownerReferences", ())
    obj["metadata"]["ownerReferences"] = [each for each in owners if each["kind"] not in (*KINDS, "ConfigMap")]
    # Releases encode a truststore differently.
    for key in (key for key in obj.get("binaryData", ()) if key.endswith(".p12")):
        obj["binaryData"][key] = _certificates_in(base64.b64decode(obj["binaryData"][key]))
    contents = {key: obj[key] for key in _CONTENTS if key in obj}
    return contents | {key: obj["metadata"][key] for key in _METADATA if key in obj["metadata"]}


def _certificates_in(truststore):
    password = b"changeit" if Pfx.load(truststore)["mac_data"].native else None
    return {each.certificate for each in pkcs12.load_pkcs12(truststore, password).additional_certs}


def losses(before, after, path=()):
    """Each field that has gone or changed, with both values. A later release may add fields and objects."""
    if isinstance(before, dict) and isinstance(after, dict):
        return [loss for key, value in before.items() for loss in losses(value, after.get(key), (*path, key))]
    return [] if before == after else [(path, before, after)]
