"""Reads merged bundles as their users would, with none of the webhook's own code."""

import base64
import hashlib
import re
import ssl
from pathlib import Path

import certifi

from tests.harness import objects
from tests.harness.programs import PROJECT
from tests.harness.waiting import eventually

EXAMPLES = PROJECT / "manifests/examples"


def fingerprint(authority):
    (only,) = fingerprints(authority.pem)
    return only


def fingerprints(pem):
    blocks = re.findall("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", pem, re.DOTALL)
    return {hashlib.sha256(ssl.PEM_cert_to_DER_cert(block)).hexdigest() for block in blocks}


def public_fingerprints():
    return fingerprints(Path(certifi.where()).read_text(encoding="utf-8"))


def joined(*authorities):
    return "".join(authority.pem for authority in authorities)


def inline(*authorities):
    return {"inline": joined(*authorities)}


def bundle(name, *sources, namespace=None, **spec):
    """A CABundle if it has a namespace, else a ClusterCABundle. By default it is only mounted, and so is small."""
    kind = "CABundle" if namespace else "ClusterCABundle"
    return objects.resource(kind, name, namespace, **{"usage": "Mount", "sources": list(sources), **spec})


def copy_name(resource):
    return _generated_name(resource["kind"], resource["metadata"]["name"])


def history_name(resource):
    return _generated_name(f"{resource['kind']}History", f"{resource['metadata']['name']}-history")


def _generated_name(kind, name):
    return f"identity-webhook-{name}-{hashlib.sha256(f'{kind}/{name}'.encode()).hexdigest()[:8]}"


def copy_of(cluster, resource, namespace):
    return cluster.api.find("ConfigMap", copy_name(resource), namespace)


def wait_for_copy(cluster, resource, namespace, *authorities):
    """Until the copy holds these and nothing else. Returns it."""

    def holds_them():
        copy = copy_of(cluster, resource, namespace)
        assert copy
        (pem,) = copy["data"].values()
        assert fingerprints(pem) == fingerprints(joined(*authorities))
        return copy

    return eventually(holds_them)


def mount(pod, config_map, root):
    """Does kubelet's part under `root`, and returns the first container's variables with their paths moved there."""
    name = config_map["metadata"]["name"]  # of its volume too. The system store has another, which is left out
    (directory,) = [each["mountPath"] for each in objects.find_container(pod)["volumeMounts"] if each["name"] == name]
    target = root / directory.lstrip("/")
    target.mkdir(parents=True)
    for key, text in config_map["data"].items():
        (target / key).write_text(text)
    for key, encoded in config_map.get("binaryData", {}).items():
        (target / key).write_bytes(base64.b64decode(encoded))
    return {variable: value.replace(directory, str(target)) for variable, value in objects.env(pod).items()}


def refusal_of(cluster, pod):
    """Waits until admission refuses the pod, and returns the message."""
    return eventually(lambda: cluster.api.refusal(pod))
