"""Objects for a bundle to select, and the sources that select them."""

from tests.harness import objects

TRUSTED = {"example.com/trusted": "true"}


def labelled(obj, labels=TRUSTED):
    return obj | {"metadata": obj["metadata"] | {"labels": labels}}


def ca_in(kind, name, namespace, authority, labels=TRUSTED):
    make = {"ConfigMap": objects.config_map, "Secret": objects.secret}[kind]
    return labelled(make(name, namespace, {"ca.crt": authority.pem}), labels)


def trust_bundle(name, authority, signer="", labels=TRUSTED):
    prefix = f"{signer.replace('/', ':')}:" if signer else ""
    return {
        "apiVersion": "certificates.k8s.io/v1beta1",
        "kind": "ClusterTrustBundle",
        "metadata": {"name": prefix + name, "labels": labels},
        "spec": {"signerName": signer, "trustBundle": authority.pem},
    }


def selecting(kind, selector=None, **fields):
    reference = {"selector": {"matchLabels": TRUSTED} if selector is None else selector, "key": "ca.crt", **fields}
    return {kind[0].lower() + kind[1:]: reference}
