"""manifests/examples/purposes, for the API server's tests and the node's."""

import yaml

from tests.harness import objects
from tests.harness.programs import PROJECT

FOLDER = PROJECT / "manifests/examples/purposes"
ROOT = "/var/run/identity-webhook"
_FILES = "identities.yaml", "pod.yaml"
VARIABLES = {
    "IDENTITY_SERVER_CERT": f"{ROOT}/certificate-server/tls.crt",
    "IDENTITY_SERVER_KEY": f"{ROOT}/certificate-server/tls.key",
    "IDENTITY_CLIENT_CREDENTIALS": f"{ROOT}/certificate-client/credentials.pem",
    "IDENTITY_CLIENT_CA_BUNDLE": f"{ROOT}/certificate-client/ca.crt",
    "IDENTITY_VAULT_TOKEN_FILE": f"{ROOT}/token-vault/token",
    "IDENTITY_MESSAGE_BUS_TOKEN_FILE": f"{ROOT}/token-message-bus/token",
}
AUDIENCES = {"IDENTITY_VAULT_TOKEN_FILE": "vault", "IDENTITY_MESSAGE_BUS_TOKEN_FILE": "bus.example.com"}


def apply_example(cluster, server_pair, **container):
    """In a new namespace. Returns its pod, with those fields in each container."""
    namespace = cluster.namespace()
    files = {"tls.crt": server_pair.certificate_pem, "tls.key": server_pair.key_pem}
    cluster.api.create(objects.secret("web-tls", namespace, files))
    identities, pod = ((FOLDER / name).read_text().replace(": shop", f": {namespace}") for name in _FILES)
    cluster.kubectl("apply", "-f", "-", input=identities)
    for identity in yaml.safe_load_all(identities):
        cluster.settle(identity)
    pod = yaml.safe_load(pod)
    pod["spec"]["containers"] = [each | container for each in pod["spec"]["containers"]]
    return cluster.api.create(pod)


def audiences_of(cluster, token):
    """Those of the example's for which the API server accepts it."""
    review = {"spec": {"token": token, "audiences": list(AUDIENCES.values())}}
    return cluster.api.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)["status"]["audiences"]
